"""What the docs show works as written."""

import os
import re
import signal
from dataclasses import fields

import pytest

from dreamreel.config import FinetuneConfig, IdmConfig, RunConfig
from dreamreel.settings_help import with_current_tables
from gen.card import Card
from tests.conftest import ROOT
from tests.support.servers import running, wait_for


def example(page, language):
    return (ROOT / f"docs/{page}.md").read_text().split(f"```{language}\n")[1].split("```")[0]


def anchors(page):
    """The names by which GitHub links to the headings of a page."""
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize(
    ("kind", "page"), [(RunConfig, "running"), (IdmConfig, "idm"), (FinetuneConfig, "finetuning"), (Card, "generation")]
)
def test_every_setting_is_documented(kind, page):
    text = (ROOT / f"docs/{page}.md").read_text()
    assert [field.name for field in fields(kind) if f"`{field.name}`" not in text] == []


@pytest.mark.parametrize("page", ["running", "finetuning", "idm"])
def test_the_tables_of_settings_are_up_to_date(page):
    text = (ROOT / f"docs/{page}.md").read_text()
    assert "<!-- end of settings -->" in text
    assert text == with_current_tables(text), "run: python -m dreamreel.settings_help docs/*.md"


def test_every_link_between_pages_leads_somewhere():
    broken = []
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def test_the_python_example_runs(real, tmp_path, monkeypatch, inline, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("dreamreel.sandbox.recorded", lambda: real)
    exec(example("python", "python"))
    assert "(161, 16)" in capsys.readouterr().out and (tmp_path / "runs/mine-mixed/meta/info.json").exists()


def test_the_notebook_example_runs_and_writes_nothing(real, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("dreamreel.sandbox.recorded", lambda: real)
    exec((ROOT / "docs/python.md").read_text().split("```python\n")[2].split("```")[0])
    assert re.fullmatch(r"True \((\d+), 7\) \(\1, 64, 64, 3\)\n", capsys.readouterr().out) and not os.listdir()


def test_the_slurm_script_takes_one_node_and_requeues_itself_before_its_time_limit(tmp_path):
    script = example("cluster", "bash")
    (tmp_path / "worker.sh").write_text(script.replace("/path/to/dreamreel/.venv/bin", str(tmp_path)))
    called = tmp_path / "called"
    called.touch()
    (tmp_path / "activate").write_text(
        f'ray() {{ echo "ray $*" >>{called}; sleep 5; }}\nscontrol() {{ echo "scontrol $*" >>{called}; }}\n'
    )
    slurm = {"SLURM_JOB_ID": "7", "SLURM_GPUS_ON_NODE": "8", "SLURM_CPUS_ON_NODE": "64"}
    warning = signal.Signals["SIG" + re.search(r"#SBATCH .*--signal=B:(\w+)@", script)[1]]
    with running("bash", tmp_path / "worker.sh", "head", env=os.environ | slurm) as job:
        wait_for(called.read_text)
        job.send_signal(warning)
        wait_for(lambda: "scontrol" in called.read_text(), 4)
    assert re.search("#SBATCH .*--nodes=1", script) and called.read_text().splitlines() == [
        "ray start --block --address head:6379 --num-gpus 8 --num-cpus 64",
        "scontrol requeue 7",
    ]
