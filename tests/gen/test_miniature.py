"""`dreamreel finetune` really teaches a miniature its dataset."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from dreamreel.config import FinetuneConfig
from dreamreel.locations import find_card
from dreamreel.training import finetune
from gen.autoencoder_training import worst_patch_error
from gen.load import load_autoencoder, load_model
from gen.miniature import split_held_out
from reelkit.errors import InputError
from reelkit.lerobot.layout import DatasetSpec
from reelkit.schema import Camera
from reelkit.storage.folder import Folder
from reelkit.video.encoding import Encoding
from tests.factories import episode, write
from tests.support.decoded import Decoded
from tests.support.events import read_curves

CAMERA = Camera("observation.images.left", 64, 64)
START_LEVEL = 128
END_LEVELS = {"brighten": 224, "darken": 32}
FADE_FRAMES = 17
MIN_SHARE_OF_FADE = 1 / 3  # a model that has not learned its prompts goes the wrong way for one of them, or nowhere


def fade(task):
    """Plain frames that go from grey to the task's level."""
    levels = np.linspace(START_LEVEL, END_LEVELS[task], FADE_FRAMES).astype(np.uint8)
    return np.tile(levels[:, None, None, None], (1, CAMERA.height, CAMERA.width, 3))


def lamp_dataset(folder, tasks, video=fade):
    episodes = [
        replace(episode(number, FADE_FRAMES, task), videos={CAMERA.key: Decoded(video(task))})
        for number, task in enumerate(tasks)
    ]
    spec = DatasetSpec.new(20, "lamp", [CAMERA], ["x", "y", "finger", "pad"], ["dx", "dy", "grip"], Encoding())
    return str(write(folder, episodes, like=spec))


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr("gen.miniature.AUTOENCODER_BATCH", 8)  # for speed


def test_a_tuned_miniature_continues_one_start_frame_as_each_task_did(tmp_path, capsys):
    dataset = lamp_dataset(tmp_path / "data", [*END_LEVELS] * 5)
    config = FinetuneConfig(
        dataset=dataset, out=str(tmp_path / "model"), codec_steps=5, steps=1, batch=16, device="cpu"
    )
    finetune(config)
    assert "higher `codec_steps`" in capsys.readouterr().err
    card = find_card(finetune(replace(config, codec_steps=100, steps=24)))
    assert "warning" not in capsys.readouterr().err

    model = load_model(card, "exact", list(END_LEVELS), "cpu")
    for task, end_level in END_LEVELS.items():
        last_frame = model.generate(fade(task)[:1], task, seed=0)[-1]
        share_of_fade = (last_frame.mean() - START_LEVEL) / (end_level - START_LEVEL)
        assert share_of_fade > MIN_SHARE_OF_FADE, task

    explained = read_curves(Folder(config.out), "codec")["held_out/explained_variance"]
    assert list(explained) == [5, 50, 100] and explained[5] < 0.5 < explained[100]

    poor, good = (json.loads(Path(config.out, folder, "samples.json").read_text()) for folder in ("earlier/1", ""))
    assert good["held_out"] and good["episodes"] == 1
    assert good["psnr"]["autoencoder"] > poor["psnr"]["autoencoder"] + 3
    assert good["psnr"]["rollout"] > good["psnr"]["first_frame_held"]


def test_an_autoencoder_of_few_steps_tells_frames_apart(tmp_path):
    dataset = lamp_dataset(tmp_path / "data", END_LEVELS)
    config = FinetuneConfig(
        dataset=dataset, out=str(tmp_path / "model"), codec_steps=60, steps=1, batch=1, device="cpu"
    )
    reconstruct = load_autoencoder(find_card(finetune(config)), "cpu")
    bright, dark = (reconstruct(fade(task))[-1].mean() for task in END_LEVELS)
    assert bright - dark > MIN_SHARE_OF_FADE * (END_LEVELS["brighten"] - END_LEVELS["darken"])


def test_a_camera_that_shows_nothing_does_not_stop_the_training(tmp_path):
    dataset = lamp_dataset(tmp_path / "data", END_LEVELS, lambda task: np.zeros_like(fade(task)))
    assert find_card(finetune(FinetuneConfig(dataset=dataset, out=str(tmp_path / "model"), steps=2, batch=1)))


@pytest.mark.parametrize(
    ("tasks", "held_out_numbers"),
    [("a" * 9, []), ("a" * 9 + "b", [8]), ("abcdefghij", []), ("a" * 50 + "b" * 50, [99, 1])],
)
def test_a_few_episodes_are_held_out_but_never_a_whole_task(tasks, held_out_numbers):
    episodes = [episode(number, 2, task) for number, task in enumerate(tasks)]
    training, held_out = split_held_out(episodes)
    assert [episodes.index(one) for one in held_out] == held_out_numbers
    assert len({*training, *held_out}) == len(training) + len(held_out) == len(episodes)


def test_a_small_object_that_is_missing_counts_in_full_in_its_own_view():
    empty = torch.zeros(1, 64, 128, 3)
    with_object = empty.clone()
    with_object[0, 8:16, 72:80] = 1
    assert worst_patch_error(empty, with_object) == 0.5


def test_a_few_step_student_is_not_tuned(tmp_path):
    dataset = lamp_dataset(tmp_path / "data", END_LEVELS)
    with pytest.raises(InputError, match="undo its distillation"):
        finetune(FinetuneConfig(dataset=dataset, base="predict2.5-2b-dfd", out=str(tmp_path / "model")))
