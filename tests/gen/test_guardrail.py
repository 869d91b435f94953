"""NVIDIA's real guardrail package, with stand-in weights."""

import gc
import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from cosmos_guardrail import cosmos_guardrail as nvidia

from dreamreel.config import RunConfig
from dreamreel.locations import find_dataset
from dreamreel.run.driver import run
from dreamreel.run.jobs import CheckPrompts
from dreamreel.run.media import load_npz
from dreamreel.run.status import status
from gen import guardrail
from gen.chain import next_chunk
from gen.guardrail import BlockedError, Guardrail, blocked_prompts
from reelkit.errors import InputError, WorkError
from reelkit.storage.folder import Folder
from tests.support import random_cosmos
from tests.support.random_guardrail import write_face_filter

pytestmark = pytest.mark.usefixtures("guardrail_weights")
NOISE = np.random.default_rng(0).integers(256, size=(9, 64, 64, 3), dtype=np.uint8)


class Noise:
    def __init__(self, *_):
        pass

    def generate(self, context, prompt, seed):
        return NOISE.copy()


@pytest.fixture
def faces(guardrail_weights):
    write_face_filter(guardrail_weights, sees_faces=True)
    yield
    write_face_filter(guardrail_weights, sees_faces=False)


@pytest.fixture
def config(real, tmp_path, inline):
    model = random_cosmos.save(random_cosmos.pipeline("predict2"), tmp_path / "model")
    settings = {"chunks": 1, "gates": False, "force": True, "device": "cpu"}
    return RunConfig(dataset=real, model=str(model), out=str(tmp_path / "run"), **settings)


def with_prompts(config, *prompts):
    batch = [{"heldout_ep_idx": 0, "init_frame": n, "prompt": prompt} for n, prompt in enumerate(prompts)]
    Path(f"{config.out}.json").write_text(json.dumps(batch))
    return replace(config, entries=f"{config.out}.json")


def test_our_parts_and_repositories_are_all_of_the_pinned_packages():
    checker = nvidia.CosmosSafetyChecker()
    assert [type(model) for model in checker.video_guardrail.models] == [nvidia.RetinaFaceFilter]
    assert [(files.repository, files.revision) for files in (guardrail.BLOCKLIST, guardrail.TEXT_MODEL)] == [
        (nvidia.BLOCKLIST_CHECKPOINT, nvidia.BLOCKLIST_REVISION),
        (nvidia.Shieldstral.MODEL_ID, nvidia.Shieldstral.REVISION),
    ]
    assert guardrail.FACE_FILTER.repository == nvidia.COSMOS_GUARDRAIL_CHECKPOINT


def test_prompts_are_checked_and_the_text_model_is_then_freed(monkeypatch):
    harmless = "The robot arm is performing a task. the sock is turned inside out"
    assert blocked_prompts(["go", "a forbidden thing", harmless, ""], "cpu") == ["a forbidden thing", ""]
    assert not any(type(thing) is nvidia.Shieldstral for thing in gc.get_objects())
    monkeypatch.setattr(nvidia.Shieldstral, "UNSAFE_THRESHOLD", 0.01)
    assert blocked_prompts(["go"], "cpu") == ["go"]


def test_a_chain_refuses_a_prompt_that_was_not_allowed():
    checks = Guardrail(["go"], "cpu")
    chunk = next_chunk(Noise(), NOISE[:1], "go", 0, 1, checks)
    assert np.array_equal(chunk.frames, NOISE[1:]) and chunk.pixelated_frames == 0
    with pytest.raises(BlockedError):
        next_chunk(Noise(), NOISE[:1], "stop", 0, 1, checks)


def test_face_weights_that_were_saved_from_a_gpu_load_without_one(guardrail_weights, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:0")
        write_face_filter(guardrail_weights, sees_faces=False)
    try:
        assert np.array_equal(Guardrail([], "cpu").pixelate_faces(NOISE[:1]), NOISE[:1])
    finally:
        write_face_filter(guardrail_weights, sees_faces=False)


def test_pixelated_frames_are_counted_shown_and_chained_from(config, faces, cli):
    result = run(replace(config, entries=1, chunks=2), Noise)
    assert (result.pixelated_frames, result.pixelated_rollouts) == (16, 1)
    assert "pixelated 16 frames" in cli("status", config.out)[1]
    assert "frames pixelated by the guardrail" in Path(result.report).read_text()
    record = json.loads(next(Path(config.out).glob("rollouts/*/*-0-0-0-*.json")).read_text())
    assert (load_npz(Folder(config.out), record["media"]["tail"])["context"] != NOISE[-1:]).mean() > 0.5


def test_prompts_are_checked_once_before_any_chunk_and_a_block_costs_only_its_entry(config, inline, capsys):
    config = with_prompts(config, "one", "forbidden", "two", "two")
    result = run(config)
    assert (result.entries.done, result.rejections) == (3, {"the guardrail blocked the prompt": 1})
    assert "blocks 1 of the 3 prompts:\n  forbidden" in capsys.readouterr().err
    run(replace(config, chunks=2))
    assert inline[0].prompts == ("forbidden", "one", "two")
    assert sum(isinstance(job, CheckPrompts) for job in inline) == 1
    assert [episode.task for episode in find_dataset(config.out).episodes] == ["one", "two", "two"]


def test_if_every_prompt_is_blocked_no_model_is_loaded(config):
    with pytest.raises(WorkError, match="blocks 1 of the 1 prompts"):
        run(with_prompts(config, "forbidden"), lambda *_: pytest.fail("a model was loaded"))
    assert status(config.out).entries.rejected == 1


def test_a_missing_system_library_is_named_with_its_package(tmp_path, monkeypatch):
    (tmp_path / "cosmos_guardrail.py").write_text("raise ImportError('libGL.so.1: cannot open shared object file')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.delitem(sys.modules, "cosmos_guardrail")
    with pytest.raises(InputError, match=r"(?s)libGL.so.1.*apt install libgl1 libglib2.0-0"):
        guardrail.require_importable()
    monkeypatch.setattr(guardrail, "version", lambda name: "0.3.2")
    with pytest.raises(InputError, match=r"is at 0\.3\.2"):
        guardrail.require_importable()


def test_loading_cosmos_leaves_autograd_on(config):
    code = (
        "import sys, torch; from dreamreel.locations import find_card; from gen.cosmos.pipeline import load_pipeline;"
        "load_pipeline(find_card(sys.argv[1]), torch.float32);"
        "print('retinaface' in sys.modules, torch.is_grad_enabled())"
    )
    assert subprocess.check_output([sys.executable, "-c", code, config.model]).split() == [b"True", b"True"]
