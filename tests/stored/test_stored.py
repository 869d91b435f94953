"""What an earlier release stored must open whole. Never make these archives again: add one for each new format."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from dreamreel.config import FinetuneConfig, IdmConfig, RunConfig
from dreamreel.locations import find_card, find_dataset, find_idm
from dreamreel.run.driver import run
from dreamreel.run.jobs import MakeChunk
from dreamreel.run.overview import report
from dreamreel.run.status import status
from dreamreel.training import finetune, train_idm
from gen.load import load_model
from idm.model import Idm
from reelkit.storage.locations import open_store
from reelkit.training import loop as training
from tests.support.mishaps import swap_cameras

LEFT = "observation.images.left"
RUN = RunConfig(
    dataset="real", out="half-run", entries=2, chunks=5, stop="done", start="spread", force=True, until="export"
)


def test_a_run_of_format_1_opens_and_goes_on(tmp_path, inline):
    shutil.unpack_archive(Path(__file__).with_name("format-1.zip"), tmp_path)
    stored = tmp_path / "run"
    assert status(stored).complete and status(stored).chunks == 2 and Path(report(stored)).exists()
    (episode,) = find_dataset(stored).episodes
    assert episode.origin.synthetic and episode.views()["observation.images.left"].shape == (65, 64, 64, 3)

    shutil.rmtree(stored / "summaries")
    assert status(stored).entries.done == 1  # from the records alone
    longer = run(
        RunConfig(dataset=str(tmp_path / "real"), out=str(stored), entries=1, chunks=3, gates=False, force=True)
    )
    assert longer.chunks == 3 and chunks_made(inline) == 1


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """What the release f1aaa2e stored, and the values that it gave then."""
    shutil.unpack_archive(Path(__file__).with_name("release-f1aaa2e.zip"), tmp_path)
    monkeypatch.chdir(tmp_path)
    return json.loads((tmp_path / "expected.json").read_text())


def chunks_made(jobs):
    return sum(isinstance(job, MakeChunk) for job in jobs)


def assert_episodes_as_then(location, then, tolerance):
    episodes = find_dataset(location).episodes
    assert ([len(e) for e in episodes], [e.task for e in episodes]) == (then["lengths"], then["tasks"])
    assert [e.state.mean() for e in episodes] == pytest.approx(then["mean_state"], abs=tolerance)
    assert [abs(e.action).mean() for e in episodes] == pytest.approx(then["mean_abs_action"], abs=tolerance)
    assert [e.views()[LEFT].mean() for e in episodes] == pytest.approx(then["mean_pixel"], abs=0.1)


def test_a_finished_run_and_its_dataset_open_as_they_were(stored):
    result = status("finished-run")
    assert (
        result.complete
        and result.chunks == stored["run"]["chunks"]
        and result.dataset.endswith(stored["run"]["dataset"])
    )
    assert result.exports[0].settings["chunks"] == 5 and Path(report("finished-run")).exists()
    assert_episodes_as_then("finished-run", stored["run"], 1e-7)
    shutil.rmtree("finished-run/summaries")
    assert status("finished-run").entries.done == 2


def test_a_half_finished_run_resumes_without_making_any_chunk_again(stored, inline):
    then = stored["run"]
    assert status("half-run").chunks == then["half_chunks"]
    assert run(RUN).complete and chunks_made(inline) == then["chunks"] - then["half_chunks"]
    assert_episodes_as_then("half-run", then, 1e-3)


def test_an_old_export_stays_listed_with_its_settings_beside_a_new_one(stored, inline):
    old, new = run(replace(RUN, out="finished-run", entries=1)).exports
    assert (old.episodes, old.settings["entries"], new.settings["entries"], chunks_made(inline)) == (2, 2, 1, 0)
    assert_episodes_as_then(old.folder, stored["run"], 1e-7)


def test_old_chunks_are_not_taken_for_those_of_swapped_cameras(stored, inline):
    swap_cameras("real")
    result = run(replace(RUN, gates=False, stop="never", chunks=1))
    assert result.chunks == chunks_made(inline) == 2


def test_a_model_gives_the_frames_that_it_gave(stored):
    card, then = find_card("lora"), stored["model"]
    assert card.prompt("go") == then["prompt"]
    start = card.tiling.join(find_dataset("real").episodes[0].views([0]))
    frames = load_model(card, "exact", [then["prompt"]], "cpu").generate(start, then["prompt"], 0)
    assert frames[-1, ::16, ::16].ravel().tolist() == pytest.approx(then["pixels"], abs=1)


def test_an_idm_gives_the_labels_that_it_gave_and_its_training_is_still_over(stored):
    labels = Idm.load(open_store(find_idm("idm").location), torch.device("cpu")).label(
        [find_dataset("real").episodes[0].views()]
    )
    assert labels.state[10] == pytest.approx(stored["idm"]["state"], abs=1e-4)
    assert labels.action[10] == pytest.approx(stored["idm"]["action"], abs=1e-4)
    weights = Path("idm/idm.safetensors").read_bytes()
    assert train_idm(IdmConfig(dataset="real", out="idm", steps=4, batch=4, size=32)).episodes == 1
    assert Path("idm/idm.safetensors").read_bytes() == weights


def test_a_training_checkpoint_goes_on_to_the_weights_that_it_would_have_reached(stored, monkeypatch):
    steps, step = [], training._Optimisers.step
    monkeypatch.setattr(training._Optimisers, "step", lambda *given: steps.append(step(*given)))
    finetune(FinetuneConfig(dataset="real", base="base", out="half-lora", steps=6, rate=5e-3, rank=4, device="cpu"))
    resumed, whole = (load_file(f"{out}/adapter/adapter_model.safetensors") for out in ("half-lora", "lora"))
    assert len(steps) == 3
    assert sum((resumed[name] - whole[name]).abs().sum() for name in whole) < 0.02 * sum(
        whole[name].abs().sum() for name in whole if "lora_B" in name
    )
