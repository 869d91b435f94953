import subprocess
import sys

import pytest

from dreamreel.config import RunConfig, load_config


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
    assert (
        code == 2 and "dreamreel finetune finetune dataset=" in message and "dreamreel idm train idm_heldout" in message
    )


def test_help_refusals_and_dataset_commands_load_no_model_code(real, tmp_path):
    assert not {"torch", "ray", "numpy"} & imported_by(call("--help"))
    commands = call("audit", real, "--real", real), call("inspect", real), call("status", tmp_path)
    assert not {"torch", "ray"} & imported_by("\n".join(commands))
    assert "torch" not in imported_by(call("run", "pilot", "dataset=/no/such/place", f"out={tmp_path}"))


def test_plan_on_one_machine_starts_no_ray(cli, real, tmp_path, monkeypatch):
    monkeypatch.setattr("ray.init", None)
    code, printed, _ = cli("plan", "full", f"dataset={real}", f"out={tmp_path}")
    assert code == 0 and "7,200 chunks: 12 min of CPU time" in printed


def test_the_sampler_needs_none_of_the_dataset_libraries():
    others = ["av", "pyarrow", "ray", "boto3", "mujoco", "omegaconf", "imageio"]
    absent = f"import sys; sys.modules.update(dict.fromkeys({others}))"
    assert "gen.diffusion.transformer" in imported_by(f"{absent}; import gen.cosmos, gen.stock, benchmarks.sampler")


def test_values_are_taken_as_typed(tmp_path):
    (tmp_path / "mine.yaml").write_bytes(b"\xef\xbb\xbfchunks: '4'\r\nentries: 7\r\n")
    config = load_config(RunConfig, tmp_path / "mine.yaml", ["out=007", "dataset=${oc.env:HOME} #1", "gates=no"])
    assert (config.chunks, config.entries, config.out, config.dataset, config.gates) == (
        4,
        7,
        "007",
        "${oc.env:HOME} #1",
        False,
    )
