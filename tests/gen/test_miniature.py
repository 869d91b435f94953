"""`dreamreel finetune` really teaches a miniature its dataset."""

from dataclasses import replace

import numpy as np

from dreamreel.config import FinetuneConfig
from dreamreel.locations import find_card
from dreamreel.training import finetune
from gen.load import load_model
from reelkit.lerobot.layout import DatasetSpec
from reelkit.schema import Camera
from reelkit.video.encoding import Encoding
from tests.factories import episode, write
from tests.support.decoded import Decoded

CAMERA = Camera("observation.images.left", 64, 64)
START_LEVEL = 128
END_LEVELS = {"brighten": 224, "darken": 32}
FADE_FRAMES = 17
MIN_SHARE_OF_FADE = 1 / 3  # a model that has not learned its prompts goes the wrong way for one of them, or nowhere


def fade(task):
    """Plain frames that go from grey to the task's level."""
    levels = np.linspace(START_LEVEL, END_LEVELS[task], FADE_FRAMES).astype(np.uint8)
    return np.tile(levels[:, None, None, None], (1, CAMERA.height, CAMERA.width, 3))


def test_a_tuned_miniature_continues_one_start_frame_as_each_task_did(tmp_path, monkeypatch):
    monkeypatch.setattr("gen.miniature.AUTOENCODER_BATCH", 8)  # for speed
    episodes = [
        replace(episode(number, FADE_FRAMES, task), videos={CAMERA.key: Decoded(fade(task))})
        for number, task in enumerate(END_LEVELS)
    ]
    spec = DatasetSpec.new(20, "lamp", [CAMERA], ["x", "y", "finger", "pad"], ["dx", "dy", "grip"], Encoding())
    dataset = write(tmp_path / "data", episodes, like=spec)
    settings = {"codec_steps": 200, "steps": 24, "batch": 16, "device": "cpu"}
    card = find_card(finetune(FinetuneConfig(dataset=str(dataset), out=str(tmp_path / "model"), **settings)))

    model = load_model(card, "exact", list(END_LEVELS), "cpu")
    for task, end_level in END_LEVELS.items():
        last_frame = model.generate(fade(task)[:1], task, seed=0)[-1]
        share_of_fade = (last_frame.mean() - START_LEVEL) / (end_level - START_LEVEL)
        assert share_of_fade > MIN_SHARE_OF_FADE, task
