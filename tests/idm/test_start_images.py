"""Start images that come with their state teach the IDM scenes that no episode shows."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from dreamreel.config import IdmConfig
from dreamreel.locations import find_card, find_dataset, find_idm
from dreamreel.training import train_idm
from reelkit.errors import InputError
from reelkit.video.images import encode_image


@pytest.fixture
def config(real, tmp_path, monkeypatch):
    """Training with one start image: a white scene, with a state that lies beyond those of the episodes."""
    monkeypatch.setattr("dreamreel.training.reconstruct_through", lambda *_: None)  # for speed
    monkeypatch.setattr("idm.fit.FRAME_STEPS_SHARE", 50)  # only the frame encoder learns from images
    dataset = find_dataset(real)
    (tmp_path / "white.png").write_bytes(encode_image(np.full((64, 192, 3), 255, np.uint8)))
    item = {"input_video": "white.png", "prompt": "open the drawer", "start_state": dataset.state.max(axis=0).tolist()}
    (tmp_path / "batch.json").write_text(json.dumps([item, {"heldout_ep_idx": 0, "init_frame": 0}]))
    locations = {"out": str(tmp_path / "idm"), "start_images": str(tmp_path / "batch.json")}
    return IdmConfig(dataset=real, episodes="0-1", model="sandbox", steps=2, batch=4, size=32, **locations)


def test_a_start_image_is_read_as_its_state_and_belongs_to_the_training(config):
    train_idm(config)
    dataset = find_dataset(config.dataset)
    white = find_card("sandbox").tiling.split(np.full((1, 64, 192, 3), 255, np.uint8), dataset.schema.cameras)
    state = find_idm(config.out).load(dataset.schema, "cpu").label([white]).state[0]
    given, usual = dataset.state.max(axis=0), dataset.state.mean(axis=0)
    assert np.abs(state - given).mean() < 0.3 * np.abs(usual - given).mean()

    Path(config.start_images).with_name("white.png").write_bytes(encode_image(np.zeros((64, 192, 3), np.uint8)))
    with pytest.raises(InputError, match="other start images"):
        train_idm(config)


def test_start_images_that_cannot_teach_are_refused_before_training(config):
    with pytest.raises(InputError, match="set `model` as well"):
        train_idm(replace(config, model=None))
    Path(config.start_images).write_text(json.dumps([{"input_video": "white.png", "prompt": "open the drawer"}]))
    with pytest.raises(InputError, match=r"no entry .* has a start_state"):
        train_idm(config)
    assert not Path(config.out, "training.json").exists()
