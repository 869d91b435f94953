import io
import json
import pickle
import re
import subprocess
import sys
from dataclasses import FrozenInstanceError, fields, replace

import pytest

from dreamreel import __version__
from dreamreel.config import FinetuneConfig, IdmConfig, RunConfig, load_config, load_training_config
from reelkit.errors import InputError


def imported_by(code):
    listing = subprocess.run(
        [sys.executable, "-c", f"{code}\nimport sys; print(*sys.modules)"], capture_output=True, check=True
    )
    return set(listing.stdout.decode().split())


def call(*words):
    return f"from dreamreel.cli import main\ntry: main({list(map(str, words))})\nexcept SystemExit: pass"


@pytest.mark.parametrize(
    ("word", "cause"),
    [
        ("dataset=/no/such/place", "no LeRobot dataset at /no/such/place"),
        ("chunk=3", "did you mean chunks?"),
        ("context=4", "must be 1 or 5"),
        ("out=.", "holds other files"),
        ("chunks=three", "chunks: Input should be a valid integer"),
        ("entries=0", "must be from 1"),
        ("entries=99999999", "1,000,000"),
        ("stop=maybe", "'done' or 'never'"),
        ("sampler=stock", "the miniature has none"),
        ("model=predict2", "did you mean predict2-2b?"),
        ("idm=elsewhere", "no trained IDM"),
        ("out=/tmp/ray/working_dir_files/_ray_pkg_1/runs", "would vanish"),
        ("chunks", "key=value"),
    ],
)
def test_bad_input_gets_one_message_and_changes_nothing(cli, real, tmp_path, monkeypatch, word, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    code, printed, message = cli("run", "pilot", f"dataset={real}", word)
    assert (code, printed, message.count("error:")) == (2, "", 1) and cause in message
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_the_sandboxs_weights_refuse_real_footage_and_say_how_to_train(cli, public_data, tmp_path):
    code, _, message = cli("run", "pilot", f"dataset={public_data / 'g1-real-v21-small'}", f"out={tmp_path}")
    assert code == 2
    assert re.search("dreamreel finetune .*dataset=", message)
    assert re.search("dreamreel idm train .*dataset=", message)


def test_help_refusals_and_dataset_commands_load_no_model_code(real, tmp_path):
    assert not {"torch", "ray", "numpy", "pydantic"} & imported_by(call("--help"))
    commands = call("audit", real, "--real", real), call("inspect", real), call("status", tmp_path)
    assert not {"torch", "ray"} & imported_by("\n".join([*commands, call("run", "--help")]))
    assert "torch" not in imported_by(call("run", "pilot", "dataset=/no/such/place", f"out={tmp_path}"))


def test_plan_on_one_machine_starts_no_ray(cli, real, tmp_path, monkeypatch):
    monkeypatch.setattr("ray.init", None)
    code, printed, _ = cli("plan", "full", f"dataset={real}", f"out={tmp_path}")
    assert code == 0 and "7,200 chunks: 12 min of CPU time" in printed


def test_the_sampler_needs_none_of_the_dataset_libraries():
    others = ["av", "pyarrow", "ray", "boto3", "mujoco", "omegaconf", "imageio"]
    absent = f"import sys; sys.modules.update(dict.fromkeys({others}))"
    assert "gen.diffusion.transformer" in imported_by(
        f"{absent}; import gen.cosmos.model, gen.cosmos.stock, benchmarks.sampler"
    )


def test_values_are_taken_as_typed(tmp_path):
    (tmp_path / "mine.yaml").write_bytes(b"\xef\xbb\xbfchunks: '4'\r\nentries: 7\r\n")
    config = load_config(RunConfig, tmp_path / "mine.yaml", ["out=007", "dataset=${oc.env:HOME} #1", "gates=no"])
    assert (config.chunks, config.entries, config.gates) == (4, 7, False)
    assert (config.out, config.dataset) == ("007", "${oc.env:HOME} #1")


@pytest.mark.parametrize(
    "text", ["${oc.env:HOME}", "cost ${", "\\${a}", "a\\\\${b}\\", "???", "{a} 12:30", "[1]", "no"]
)
def test_a_word_is_never_expanded(text):
    config = load_config(RunConfig, "pilot", [f"out={text}", f"tasks={text}", f"split={text}"])
    assert (config.out, config.tasks, config.split) == (text, (text,), text)


def test_a_files_references_and_missing_values_are_filled_from_the_words(tmp_path):
    file = tmp_path / "mine.yaml"
    file.write_text("dataset: ???\nout: runs/${dataset}\ntasks: [a, b]\nwaive: pace\nepisodes: [7, 9-12]\n")
    config = load_config(RunConfig, file, ["dataset=${oc.env:HOME}", "tasks=c", "tasks=d"])
    assert config.out == "runs/${oc.env:HOME}"
    assert (config.tasks, config.waive, config.episodes) == (("c", "d"), ("pace",), "7,9-12")
    config = load_config(RunConfig, file, ["dataset=x", "episodes=3", "waive=null"])
    assert (config.tasks, config.waive, config.episodes) == (("a", "b"), (), "3")
    with pytest.raises(InputError, match=r"Missing mandatory value.*dataset"):
        load_config(RunConfig, file)


def test_settings_are_frozen_dataclasses_that_check_every_new_value(tmp_path):
    config = RunConfig(out=tmp_path, entries="12")
    assert (config.out, config.entries) == (str(tmp_path), 12)
    assert pickle.loads(pickle.dumps(config)) == config
    with pytest.raises(FrozenInstanceError):
        config.chunks = 4
    with pytest.raises(InputError, match="chunks=0 must be from 1 to 200"):
        replace(config, chunks=0)
    with pytest.raises(InputError, match="rate=nan must be from 1e-09 to 1"):
        FinetuneConfig(rate=float("nan"))
    with pytest.raises(InputError, match="did you mean steps"):
        IdmConfig(step=3)


@pytest.mark.parametrize(
    ("kind", "preset"), [(RunConfig, "pilot"), (FinetuneConfig, "finetune"), (IdmConfig, "idm_heldout")]
)
def test_the_defaults_that_help_shows_are_those_of_the_preset(kind, preset):
    assert load_config(kind, preset) == kind()


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ([], {}),
        (["steps=7"], {"steps": 7}),
        (["finetune", "steps=7"], {"steps": 7}),
        (["base=model.yaml"], {"base": "model.yaml"}),
        (["rank=4.yaml", "steps=7"], {"rank": 4, "steps": 7}),
    ],
)
def test_training_needs_no_config(tmp_path, monkeypatch, arguments, expected):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rank=4.yaml").write_text("rank: 4")
    assert load_training_config(FinetuneConfig, arguments) == FinetuneConfig(**expected)


@pytest.mark.parametrize(
    ("command", "kind"),
    [("run", RunConfig), ("plan", RunConfig), ("finetune", FinetuneConfig), ("idm train", IdmConfig)],
)
def test_help_lists_every_setting(cli, command, kind):
    code, printed, _ = cli(*command.split(), "--help")
    assert code == 0
    assert re.findall(r"^  (\w+)=", printed, re.MULTILINE) == [field.name for field in fields(kind)]


@pytest.mark.parametrize("command", ["finetune", "idm train"])
def test_a_training_command_takes_a_setting_as_its_first_word(cli, tmp_path, command):
    code, _, message = cli(*command.split(), "dataset=/no/such/place", f"out={tmp_path}")
    assert code == 2 and "no LeRobot dataset at /no/such/place" in message


def test_the_version_is_printed(cli):
    assert cli("--version") == (0, f"dreamreel {__version__}\n", "")


def test_a_terminal_that_shows_only_ascii_gets_escapes_and_valid_json(tmp_path, cli, monkeypatch):
    (tmp_path / "trials.csv").write_text("policy,task,successes,trials\nA,té 🍵,3,9\nB,té 🍵,5,9\n", encoding="utf-8")

    def printed(*options):
        with monkeypatch.context() as patch:
            patch.setattr("sys.stdout", terminal := io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True))
            assert cli("compare", tmp_path / "trials.csv", "--out", tmp_path / f"out-{len(options)}", *options)[0] == 0
        return terminal.buffer.getvalue()

    assert rb"t\xe9 \U0001f375" in printed()
    assert json.loads(printed("--json"))[0]["task"] == "té 🍵"
