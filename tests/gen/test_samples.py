"""The samples at the end of `finetune` put each stage's fault in its own row and its own score."""

import json
import math
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from dreamreel.locations import find_card
from gen.samples import CAPTION_WIDTH, write_samples
from reelkit.storage.memory import MemoryStore
from reelkit.video.images import decode_image
from tests.factories import episode
from tests.support.decoded import Decoded

FRAMES = 43  # a chunk and a part of one
SIDE = 64  # pixels


def ramp(first_level, num_frames):
    """Plain frames, each one grey level above the one before."""
    levels = first_level + np.arange(num_frames, dtype=np.uint8)
    return np.tile(levels[:, None, None, None], (1, SIDE, SIDE, 3))


def psnr(error):
    return pytest.approx(20 * math.log10(255 / error))


@pytest.mark.parametrize("is_held_out", [True, False])
def test_each_stage_is_scored_and_drawn_against_the_real_frames(is_held_out):
    card = replace(find_card("sandbox"), tiles=(("lamp",),), width=SIDE, prompts=("glow",))
    shown, other = (replace(episode(0, FRAMES, "glow"), videos={"lamp": Decoded(ramp(n, FRAMES))}) for n in (100, 0))
    perfect = SimpleNamespace(generate=lambda context, prompt, seed: ramp(context[0, 0, 0, 0], card.frames))
    out = MemoryStore()
    training, held_out = ([other], [shown]) if is_held_out else ([shown], [])
    write_samples(card, training, held_out, lambda frames: frames + 10, perfect, out)

    stored = json.loads(out.read("samples.json"))
    assert stored["held_out"] == is_held_out
    assert stored["psnr"]["autoencoder"] == psnr(10) and stored["psnr"]["rollout"] > 55
    assert stored["psnr"]["first_frame_held"] == psnr(np.sqrt(np.mean(np.arange(FRAMES) ** 2)))

    picture = decode_image(out.read("samples.png"), "samples.png")
    real, autoencoder, rollout = picture[..., ::SIDE, CAPTION_WIDTH::SIDE, 0].reshape(3, -1).tolist()
    assert real == rollout == list(range(100, 143, 7)) and autoencoder == list(range(110, 153, 7))
