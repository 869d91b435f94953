"""Each machine is checked before anything is downloaded or written, and each failure says what to do."""

from dataclasses import replace
from pathlib import Path

import pytest
import torch

from dreamreel.cluster import preflight
from dreamreel.cluster.places import Machine, Place
from dreamreel.cluster.preflight import Needs, check_machines
from dreamreel.locations import find_card
from dreamreel.run.plan import make_plan
from dreamreel.run.resources import run_specs
from dreamreel.sandbox import WEIGHTS
from gen.load import load_model
from reelkit import hardware
from reelkit.errors import HardwareError, InputError
from reelkit.hardware import GB, Gpu
from reelkit.storage.folder import Folder
from tests.support import random_cosmos

COMMANDS = ("plan", "pilot"), ("run", "pilot"), ("finetune", "finetune"), ("idm", "train", "idm_heldout")


@pytest.fixture
def gpus(monkeypatch):
    """Ray counts two GPUs on this machine."""
    monkeypatch.setattr("dreamreel.cluster.connect.local_gpu_ids", lambda: ["0", "1"])
    monkeypatch.setattr(preflight, "HOST_BYTES_PER_GPU", 0)


@pytest.fixture(scope="module")
def cosmos(tmp_path_factory, guardrail_weights):
    return random_cosmos.save(random_cosmos.pipeline("predict2"), tmp_path_factory.mktemp("cosmos"))


@pytest.mark.parametrize("command", COMMANDS)
def test_an_old_driver_is_named_and_nothing_goes_to_the_cpu(real, tmp_path, cli, inline, gpus, monkeypatch, command):
    def too_old(*_, **__):
        raise RuntimeError("The NVIDIA driver on your system is too old (found version 12040).")

    def in_this_process(code, **_):
        with pytest.raises(HardwareError) as refusal:
            hardware.require_cuda()
        raise refusal.value

    monkeypatch.setattr(torch, "ones", too_old)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(hardware, "run_python", in_this_process)
    code, _, message = cli(*command, f"dataset={real}", f"out={tmp_path}")
    assert code == 2 and "on GPU 0 of" in message and "needs NVIDIA driver 580" in message
    assert not list(tmp_path.iterdir())


def test_the_probe_of_a_gpu_that_is_not_there_says_that_cuda_does_not_work():
    with pytest.raises(HardwareError, match="CUDA does not work"):
        hardware.probe_gpu("99")


@pytest.mark.parametrize(("command", "key"), [(COMMANDS[1], "model"), (COMMANDS[2], "base")])
def test_cosmos_is_refused_on_a_cpu_unless_it_is_asked_for(
    real, cosmos, tmp_path, cli, inline, monkeypatch, command, key
):
    monkeypatch.setattr("dreamreel.cluster.connect.local_gpu_ids", list)
    code, _, message = cli(*command, f"dataset={real}", f"out={tmp_path}", f"{key}={cosmos}")
    assert code == 2 and "needs a GPU" in message and "device=cpu" in message


def test_training_says_which_device_it_uses(real, tmp_path, cli):
    words = f"dataset={real}", f"out={tmp_path}", "steps=1", "batch=2", "size=32", "model=null", "device=cpu"
    code, _, message = cli(*COMMANDS[3], *words)
    assert code == 0 and "training on the CPU" in message


def test_one_message_names_the_missing_extra_and_every_repository(real, tmp_path, cli, monkeypatch):
    monkeypatch.setattr("gen.load.find_spec", lambda name: name != "peft")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "empty"))
    (tmp_path / "model.yaml").write_bytes(replace(find_card("predict2-2b"), steps_per_frame=1, fps=None).to_yaml())
    words = f"dataset={real}", f"out={tmp_path / 'run'}", f"model={tmp_path}", "device=cpu"
    code, _, message = cli("plan", "pilot", *words)
    needed = "Predict2-2B-Video2World", "Cosmos-Guardrail1", "Cosmos-1.0-Guardrail", "Shieldstral-1.0-3B", "needs peft"
    assert code == 2 and [name for name in needed if name not in message] == []


def test_too_little_host_memory_is_refused(real, cosmos, tmp_path, cli, monkeypatch):
    monkeypatch.setattr(preflight, "host_memory_bytes", lambda: GB / 2)
    code, _, message = cli("plan", "pilot", f"dataset={real}", f"out={tmp_path}", f"model={cosmos}", "device=cpu")
    assert code == 2 and "it has 0.5 GB of memory" in message


def test_a_gpu_that_is_too_small_is_left_out_and_the_other_works(tmp_path, gpus):
    def probe(gpu_id):
        return Gpu("card", (24 if gpu_id == "0" else 80) * GB)

    findings = check_machines(Needs(True, memory_bytes=lambda: 40 * GB, probe_gpu=probe), Folder(tmp_path))
    ((place, problem),) = findings.problems.items()
    assert place.gpu == "0" and "has 24 GB, and this needs at least 40 GB" in problem
    assert [place.gpu for place in findings.working] == ["1"]
    with pytest.raises(InputError, match="needs at least 90 GB"):
        check_machines(Needs(True, memory_bytes=lambda: 90 * GB, probe_gpu=probe), Folder(tmp_path))


@pytest.mark.parametrize("is_exclusive", [False, True])
def test_labellers_share_a_gpu_only_if_its_mode_allows_it(config, gpus, is_exclusive):
    needs = Needs(True, probe_gpu=lambda _: Gpu("card", 80 * GB, is_exclusive))
    findings = preflight.check_machine(Machine(Place("id", "host"), 2, 2), needs)
    roles = {role.name: role for role in run_specs(make_plan(config), True, findings, [], load_model)}
    assert (roles["labeller"].gpus == 0) == is_exclusive


def test_plan_refuses_an_idm_that_is_cut_short(real, tmp_path, cli):
    for path in (WEIGHTS / "idm").iterdir():
        Path(tmp_path, path.name).write_bytes(path.read_bytes()[:100_000])
    code, _, message = cli("plan", "pilot", f"dataset={real}", f"out={tmp_path / 'run'}", f"idm={tmp_path}")
    assert code == 2 and "idm.safetensors" in message
