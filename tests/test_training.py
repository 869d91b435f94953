"""What the two training commands learn from, and what may go on in their `out`."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from dreamreel.config import FinetuneConfig, IdmConfig
from dreamreel.locations import find_card
from dreamreel.scoring import evaluate_idm
from dreamreel.training import finetune, train_idm
from gen.sources import fingerprint
from idm.card import idm_fingerprint
from idm.split import split_episodes
from reelkit.episode import Origin
from reelkit.errors import InputError
from reelkit.lerobot.reader import open_dataset
from reelkit.storage.folder import Folder
from reelkit.training import loop as training
from reelkit.video.encoding import Encoding
from tests.factories import CAMERAS, dataset, episode, template, with_splits, write
from tests.support.decoded import Decoded
from tests.support.events import read_curves
from tests.support.mishaps import truncate, zero_middle

COMMANDS = ("idm", "train", "idm_heldout"), ("finetune", "finetune")


@pytest.fixture
def config(tmp_path):
    data = dataset(tmp_path / "data", [40] * 4)
    return IdmConfig(dataset=str(data), out=str(tmp_path / "idm"), steps=4, batch=4, size=32)


@pytest.mark.parametrize(
    ("choice", "lengths"),
    [({}, {40, 41, 43}), ({"tasks": ("pull",)}, {41, 43}), ({"split": "all", "episodes": "3-5"}, {43, 44, 45})],
)
def test_both_learn_only_from_the_chosen_real_episodes(tmp_path, monkeypatch, choice, lengths):
    origins = {2: Origin(synthetic=True)}
    episodes = [episode(n, 40 + n, ("push", "pull")[n % 2], origins.get(n)) for n in range(6)]
    data = str(with_splits(write(tmp_path / "data", episodes), train="0:4", test="4:6"))

    def seen(*groups):
        raise LookupError({len(one) for group in groups for one in group})

    monkeypatch.setattr("gen.miniature.train_miniature", lambda episodes, *_, **__: seen(episodes))
    monkeypatch.setattr("idm.train.train_idm", lambda split, *_: seen(*vars(split).values()))
    for train, kind in (train_idm, IdmConfig), (finetune, FinetuneConfig):
        with pytest.raises(LookupError) as used:
            train(kind(dataset=data, out=str(tmp_path / kind.__name__), **choice))
        assert used.value.args[0] == lengths


def test_corrected_video_is_not_answered_with_the_old_scores(config):
    train_idm(config)
    left, wrist = (next(Path(config.dataset, "videos", key).rglob("*.mp4")) for key in CAMERAS)
    first, second = left.read_bytes(), wrist.read_bytes()
    left.write_bytes(second)
    wrist.write_bytes(first)
    with pytest.raises(InputError, match="video has changed"):
        train_idm(config)


def test_the_scores_are_those_of_the_idm_as_it_is_stored(config, tmp_path):
    scores = train_idm(config)
    scoring = split_episodes(open_dataset(config.dataset), config.seed).scoring
    again = evaluate_idm(config.out, write(tmp_path / "scoring", scoring))
    assert again == scores


@pytest.mark.parametrize("damage", [truncate, zero_middle])
@pytest.mark.parametrize("pattern", ["checkpoints/frames.pt", "scores.json", "idm.safetensors"])
def test_a_damaged_checkpoint_or_result_is_made_again(config, damage, pattern):
    scores = train_idm(config)
    weights = Path(config.out, "idm.safetensors").read_bytes()
    damage(next(Path(config.out).glob(pattern)))
    if pattern.endswith(".pt"):
        Path(config.out, "scores.json").unlink()
    assert train_idm(config) == scores and Path(config.out, "idm.safetensors").read_bytes() == weights


def test_a_first_try_that_fails_does_not_lock_its_out(config, monkeypatch):
    def no_memory(*_):
        raise RuntimeError("DefaultCPUAllocator: can't allocate memory")

    with pytest.raises(InputError, match="backbone=smal must be"):
        train_idm(replace(config, backbone="smal", size=None))
    with monkeypatch.context() as patch, pytest.raises(Exception, match="lower `batch`"):
        patch.setattr(training._Optimisers, "step", no_memory)
        train_idm(replace(config, batch=8))
    assert train_idm(config).episodes == 1


def test_an_unfinished_tuning_may_go_on_with_a_lower_rate_and_nothing_else(config, monkeypatch):
    def stop(episodes, schema, out, **_):
        out.write("checkpoints/codec.pt", b"half")
        raise LookupError

    monkeypatch.setattr("gen.miniature.train_miniature", stop)
    tuning = FinetuneConfig(dataset=config.dataset, out=config.out, rate=0.1)
    for rate in 0.1, 0.01:
        with pytest.raises(LookupError):
            finetune(replace(tuning, rate=rate))
    assert json.loads(Path(config.out, "training.json").read_text())["rate"] == 0.01
    with pytest.raises(InputError, match="another training run"):
        finetune(replace(tuning, rate=0.01, seed=1))


@pytest.fixture
def tuning(config, monkeypatch):
    monkeypatch.setattr("gen.miniature.AUTOENCODER_BATCH", 4)  # for speed
    monkeypatch.setattr(training, "BATCH_NORM_BATCHES", 2)
    return FinetuneConfig(dataset=config.dataset, out=config.out, steps=2, batch=2, device="cpu")


@pytest.fixture
def steps_taken(monkeypatch):
    """The peak learning rate of each optimiser step since the list was last cleared."""
    rates, step = [], training._Optimisers.step

    def noting(optimisers, lr_factor):
        rates.append(optimisers.peak_lrs[0][0])
        step(optimisers, lr_factor)

    monkeypatch.setattr(training._Optimisers, "step", noting)
    return rates


def model_id(folder):
    return fingerprint(find_card(folder))


def test_a_finished_miniature_goes_on_under_a_new_id_and_the_earlier_one_is_kept(tuning, steps_taken):
    first = model_id(finetune(tuning))
    assert steps_taken == [4e-3, 4e-3, 3e-3, 3e-3]

    steps_taken.clear()
    longer = replace(tuning, steps=5, rate=6e-3)
    second = model_id(finetune(longer))
    assert steps_taken == [6e-3] * 3, "the autoencoder stays as it was"
    assert model_id(finetune(longer)) == second != first and len(steps_taken) == 3
    for other in replace(longer, steps=4), replace(longer, rate=1e-3), replace(longer, steps=6, batch=3):
        with pytest.raises(InputError, match="another training run"):
            finetune(other)

    steps_taken.clear()
    third = model_id(finetune(replace(longer, codec_steps=3)))
    assert steps_taken == [8e-3] + [6e-3] * 5, "the transformer starts again over the new latents"
    assert [model_id(f"{tuning.out}/earlier/{number}") for number in (1, 2)] == [first, second] and third != second
    assert list(read_curves(Folder(tuning.out), "transformer")["loss"]) == [1, 2, 3, 4, 5]


def test_added_steps_that_were_never_taken_can_be_given_up(tuning, monkeypatch):
    first = model_id(finetune(tuning))
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(training._Optimisers, "step", lambda *_: 1 / 0)
        finetune(replace(tuning, steps=2000))
    assert not Path(tuning.out, "model.yaml").exists(), "the earlier model must not pass for the longer one"
    assert model_id(finetune(tuning)) == first


def test_a_miniature_of_format_2_keeps_its_rate_its_episodes_and_its_autoencoder(tuning, steps_taken, monkeypatch):
    finetune(tuning)
    path = Path(tuning.out, "training.json")
    stored = json.loads(path.read_text()) | {"format": 2, "rate": 1e-4, "codec_steps": None}
    del stored["holds_out"]
    path.write_text(json.dumps(stored))
    monkeypatch.setattr("gen.miniature.split_held_out", lambda _: pytest.fail("it has trained on every episode"))

    steps_taken.clear()
    finetune(tuning)
    finetune(replace(tuning, steps=3))
    assert steps_taken == [3e-3]


def test_a_finished_idm_goes_on_under_a_new_id_and_the_earlier_one_is_kept(config, capsys):
    scores = train_idm(config)
    first = idm_fingerprint(Folder(config.out))
    assert train_idm(replace(config, steps=8)) != scores
    assert "the motion goes on from step 4 to step 8" in capsys.readouterr().err
    assert idm_fingerprint(Folder(config.out)) != first == idm_fingerprint(Folder(f"{config.out}/earlier/1"))


@pytest.mark.parametrize("command", COMMANDS)
def test_single_frames_are_refused_before_training(tmp_path, cli, command):
    still = dataset(tmp_path / "still", [1] * 4)
    code, _, message = cli(*command, f"dataset={still}", f"out={tmp_path / 'out'}", "steps=1")
    assert code == 2 and "one frame each" in message and not (tmp_path / "out").exists()


def test_both_learn_from_cameras_of_odd_sizes(config, tuning, tmp_path):
    like = template(encoding=Encoding(pix_fmt="yuv444p"), side=63)
    videos = {
        key: Decoded(np.random.default_rng(0).integers(256, size=(40, 63, 63, 3), dtype=np.uint8)) for key in CAMERAS
    }
    odd = str(write(tmp_path / "odd", [replace(episode(n, 40), videos=videos) for n in range(4)], like=like))
    model = finetune(replace(tuning, dataset=odd, out=str(tmp_path / "model")))
    assert {camera.width for camera in find_card(model).schema.cameras} == {63}
    assert train_idm(replace(config, dataset=odd, model=model)).episodes == 1


def test_a_lora_of_the_release_f1aaa2e_goes_on_past_its_end_and_then_again(tmp_path, monkeypatch, steps_taken):
    shutil.unpack_archive(Path(__file__).parent / "stored/release-f1aaa2e.zip", tmp_path)
    monkeypatch.chdir(tmp_path)
    half = FinetuneConfig(dataset="real", base="base", out="half-lora", steps=7, rate=5e-3, rank=4, device="cpu")
    first = model_id(finetune(half))
    second = model_id(finetune(replace(half, steps=9)))
    assert len(steps_taken) == 9 - 3, "the archive holds three of six steps"
    assert second != first == model_id("half-lora/earlier/1")
    curves = read_curves(Folder("half-lora"), "lora")
    assert list(curves["loss"]) == list(range(1, 10)) and list(curves["held_out/loss"]) == [7, 9]
    samples = json.loads(Path("half-lora/samples.json").read_text())
    assert samples["held_out"] and set(samples["psnr"]) == {"autoencoder", "first_frame_held"}
