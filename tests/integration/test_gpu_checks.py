"""`make gpu` in its CPU form."""

import json
import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import torch

from benchmarks.gpu import CheckError, compiled_block, parity
from benchmarks.gpu.__main__ import PARTS
from benchmarks.gpu.instruments import working_device
from benchmarks.gpu.runner import GRACE_SECONDS, Part, run_parts
from benchmarks.gpu.workload import TINY
from reelkit.errors import HardwareError
from tests.support.random_cosmos import pipeline_on

ROOT = Path(__file__).parents[2]
CPU = torch.device("cpu")
ABSENT = [
    *("av", "boto3", "cosmos_guardrail", "cv2", "einops", "imageio", "joblib", "matplotlib", "mujoco", "omegaconf"),
    *("pandas", "pyarrow", "pydantic", "ray", "scipy", "sklearn", "tabulate", "tenacity", "torchvision"),
]
TROUBLED_PARTS = """
import json, os, pathlib, signal, subprocess, time

HERE = pathlib.Path(__file__).parent

def raises(device):
    yield {"loss": float("nan")}
    raise ValueError("a planted fault")

def crashes(device):
    os.kill(os.getpid(), signal.SIGKILL)

def hangs(device):
    yield {"helper": subprocess.Popen(["sleep", "600"]).pid}
    time.sleep(600)

def passes(device):
    yield {"reported": json.loads((HERE / "gpu.json").read_text())["parts"]}
"""


@pytest.fixture(autouse=True)
def no_gpu(monkeypatch, tmp_path):
    """Child processes see no GPU, and import from `tmp_path` too."""
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}{os.pathsep}{ROOT}")


def test_every_part_passes_with_only_torch_diffusers_transformers_and_peft(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(f"import sys; sys.modules.update(dict.fromkeys({ABSENT}))")
    assert subprocess.run([sys.executable, "-c", "import scipy"], capture_output=True).returncode

    command = "make", "gpu", f"PYTHON={sys.executable}", f"OUT={tmp_path / 'out'}"
    ended = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    report = json.loads((tmp_path / "out/gpu.json").read_text())
    assert report["passed"] and report["device"]["name"] == "cpu"
    assert torch.__version__.startswith(report["versions"]["torch"])

    figures = {name: part["figures"] for name, part in report["parts"].items()}
    assert list(figures) == ["idm", "parity_predict2", "parity_predict2.5", "decoder", "compile", "lora", "sampler"]
    assert len(figures["idm"]["small"]["losses"]["motion"]) == len(figures["idm"]["dinov2"]["losses"]["motion"]) == 6
    for name in "parity_predict2", "parity_predict2.5":
        assert 1e-3 < figures[name]["network"]["our_error"] < 0.05, "bf16 keeps two or three digits"
    assert figures["compile"]["eager_blocks"] == 0
    assert figures["lora"]["layers_moved"] == 2 * 10  # two blocks, each with two attentions of 4 layers and an MLP
    rows = {name: (row["forwards"], len(row["rounds"])) for name, row in figures["sampler"]["rows"].items()}
    assert rows == {"stock": (20, 1), "exact": (18, 1), "fast": (20, 1)}


def test_an_error_a_crash_and_a_hang_hide_nothing(tmp_path):
    (tmp_path / "troubled.py").write_text(TROUBLED_PARTS)
    seconds = {"hangs": 15, "raises": 60, "crashes": 60, "passes": 60}
    assert not run_parts([Part(name, f"troubled:{name}", s) for name, s in seconds.items()], tmp_path / "gpu.json")

    report = json.loads((tmp_path / "gpu.json").read_text())
    hangs, raises, crashes, passes = report["parts"].values()
    assert not report["passed"] and [part["passed"] for part in report["parts"].values()] == [False] * 3 + [True]
    assert "limit" in hangs["error"] and "in hangs" in hangs["traceback"]
    helper = hangs["figures"]["helper"]
    assert not psutil.pid_exists(helper) or psutil.Process(helper).status() == psutil.STATUS_ZOMBIE
    assert "ValueError: a planted fault" in raises["traceback"] and raises["figures"] == {"loss": "NaN"}
    assert "code -9" in crashes["error"]
    assert passes["figures"]["reported"] == {"hangs": hangs, "raises": raises, "crashes": crashes, "passes": None}


def test_the_limits_add_up_to_under_nine_minutes():
    assert sum(part.seconds for part in PARTS) + 2 * GRACE_SECONDS < 9 * 60


def test_a_silent_fall_back_to_eager_fails_the_compile_part(monkeypatch):
    monkeypatch.setattr(torch, "compile", lambda function, **_: function)
    with pytest.raises(CheckError, match="fell back to eager"):
        list(compiled_block.check(CPU))


def test_a_network_without_positions_fails_parity(monkeypatch):
    monkeypatch.setattr("gen.diffusion.transformer._rotated", lambda x, *_: x)
    with pytest.raises(CheckError, match="further from fp32"):
        list(parity.check_predict2(CPU))


def test_a_gpu_that_torch_cannot_use_is_not_taken_for_no_gpu(monkeypatch):
    def old_driver(*_, **__):
        raise RuntimeError("The NVIDIA driver on your system is too old")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", old_driver)
    with pytest.raises(HardwareError, match="driver"):
        working_device()


def test_weights_are_drawn_on_the_device_and_the_schedule_stays_on_the_cpu():
    pipeline = pipeline_on("predict2.5", TINY.size, torch.device("meta"), torch.bfloat16)
    pipeline.scheduler.set_timesteps(4)
    assert pipeline.transformer.device.type == "meta" and pipeline.scheduler.sigmas.device == CPU
