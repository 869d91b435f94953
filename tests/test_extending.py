"""The examples of docs/extending.md, through the product."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from dreamreel.config import RunConfig
from dreamreel.locations import find_dataset
from dreamreel.run.driver import plan, run
from dreamreel.run.jobs import MakeChunk
from dreamreel.run.overview import report
from dreamreel.run.status import status
from gen.load import load_model
from reelkit.errors import InputError, WorkError
from tests.conftest import ROOT
from tests.factories import write

MODEL, IDM, GATES = (str(ROOT / f"examples/my_{name}.py") for name in ("model", "idm", "gates"))
SIMULATOR = str(ROOT / "examples/my_simulator.py")  # tests/simulators runs this one


@pytest.fixture
def config(real, tmp_path, inline):
    return RunConfig(dataset=real, out=str(tmp_path / "run"), entries=1, chunks=2, force=True, until="export")


@pytest.mark.parametrize("example", [MODEL, IDM, GATES, SIMULATOR])
def test_the_docs_show_each_example_whole_and_it_is_short(example):
    text = Path(example).read_text()
    assert len(text.splitlines()) < 40 and text in (ROOT / "docs/extending.md").read_text()


def test_the_three_examples_run_together_on_ray(real, tmp_path, cli):
    own = f"model={MODEL}", f"idm={IDM}", f"extra_gates={GATES}"
    code, _, message = cli("run", "pilot", f"dataset={real}", f"out={tmp_path}", "workers=1", *own)
    assert code == 0, message
    made = find_dataset(tmp_path)
    assert made.audit["passed"] and made.frames == 2 * 97 and made.episodes[0].origin.model.startswith("user-")
    metrics = {name for path in tmp_path.glob("*/*/*.json") for name in json.loads(path.read_text()).get("metrics", ())}
    assert {"flicker/left", "gripper_switches"} <= metrics and "uncertain" not in metrics


def test_a_users_idm_labels_an_existing_dataset(real, tmp_path, cli, inline):
    assert cli("idm", "label", IDM, real, "--out", tmp_path, "--real", real)[0] == 0
    true, labelled = find_dataset(real), find_dataset(tmp_path)
    assert 0 < np.abs(labelled.state - true.state).mean() < 0.02 and labelled.episodes[0].origin.idm


def test_an_idm_that_gives_no_state_is_refused_before_anything_is_made(config, tmp_path, cli):
    (tmp_path / "idm.py").write_text(Path(IDM).read_text().replace('["action", "state"]', '["action"]'))
    with pytest.raises(InputError, match="gives no state"):
        plan(replace(config, idm=str(tmp_path / "idm.py")))
    code, _, message = cli("idm", "label", tmp_path / "idm.py", config.dataset, "--out", config.out)
    assert code == 2 and "gives no state" in message and not Path(config.out).exists()


def test_a_gate_that_is_added_to_a_run_rejects_its_stored_chunks_and_status_runs_no_code(config, tmp_path, inline):
    class Flickering:
        def __init__(self, *settings):
            self.model = load_model(*settings)
            self.reconstruct = self.model.reconstruct

        def generate(self, context, prompt, seed):
            frames = self.model.generate(context, prompt, seed)
            frames[1::2] = np.maximum(frames[1::2], 2) - 2
            return frames

    config = replace(config, retries=0, chunks=1, until="generate")
    assert run(config, Flickering).entries.rejected == 0
    gates = shutil.copy(GATES, tmp_path)
    inline.clear()
    with pytest.raises(WorkError, match=r"the gate `flicker`.*\n  The brightness flickers"):
        run(replace(config, extra_gates=gates, until="export"), Flickering)
    assert not any(isinstance(job, MakeChunk) for job in inline)

    Path(gates).write_text("raise SystemExit")
    shutil.rmtree(Path(config.out, "summaries"))
    assert status(config.out).rejections == {"flicker": 1}
    assert "The brightness flickers" in Path(report(config.out)).read_text()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ((r"@\w+_gate.*", ""), "declares no gate"),
        (("def flicker", "def blur"), "called blur"),
        (("numpy", "n"), "line 6"),
    ],
)
def test_a_gate_file_that_cannot_work_is_refused_by_plan(config, tmp_path, change, cause):
    (tmp_path / "gates.py").write_text(re.sub(*change, Path(GATES).read_text()))
    with pytest.raises(InputError, match=cause):
        plan(replace(config, extra_gates=str(tmp_path / "gates.py")))


def test_an_idm_that_gives_only_actions_labels_a_dataset_that_has_no_state(config, real, tmp_path):
    source = find_dataset(real)
    features = {key: feature for key, feature in source.template.features.items() if key != "observation.state"}
    episodes = [replace(episode, state=episode.state[:, :0]) for episode in source.episodes]
    stateless = write(tmp_path / "stateless", episodes, like=replace(source.template, features=features, modality=None))
    text = Path(IDM).read_text().replace('["action", "state"]', '["action"]')
    (tmp_path / "idm.py").write_text(re.sub(r'.*"state": .*\n', "", text))
    own = {"dataset": str(stateless), "model": MODEL, "idm": str(tmp_path / "idm.py")}
    made = find_dataset(run(replace(config, entries=2, chunks=3, force=False, until="report", **own)).dataset)
    assert (made.state.shape, made.action.shape) == ((194, 0), (194, 7)) and made.audit["passed"]
