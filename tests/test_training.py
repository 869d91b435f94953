"""What the two training commands learn from, and what may go on in their `out`."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from dreamreel.config import FinetuneConfig, IdmConfig
from dreamreel.scoring import evaluate_idm
from dreamreel.training import finetune, train_idm
from idm.split import split_episodes
from reelkit.episode import Origin
from reelkit.errors import InputError
from reelkit.lerobot.reader import open_dataset
from reelkit.training import loop as training
from reelkit.video.encoding import Encoding
from tests.factories import CAMERAS, dataset, episode, template, with_splits, write
from tests.support.decoded import Decoded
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


@pytest.mark.parametrize("command", COMMANDS)
def test_odd_sizes_and_single_frames_are_refused_before_training(tmp_path, cli, command):
    like = template(encoding=Encoding(pix_fmt="yuv444p"), side=63)
    videos = {key: Decoded(np.zeros((40, 63, 63, 3), np.uint8)) for key in CAMERAS}
    odd = write(tmp_path / "odd", [replace(episode(n, 40), videos=videos) for n in range(4)], like=like)
    still = dataset(tmp_path / "still", [1] * 4)
    for data, cause in (odd, "needs even sizes"), (still, "one frame each"):
        code, _, message = cli(*command, f"dataset={data}", f"out={tmp_path / 'out'}", "steps=1")
        assert code == 2 and cause in message and not (tmp_path / "out").exists()
