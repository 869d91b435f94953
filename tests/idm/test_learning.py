"""Training an IDM from nothing, on video whose labels can be read from its pixels."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from idm.fit import TrainConfig, fit_idm, untrained_idm
from idm.protocol import state_and_action
from idm.reconstructed import reconstructed_episodes
from idm.split import Split
from idm.train import train_idm
from reelkit.episode import Episode
from reelkit.schema import Camera, Schema, dimensions
from reelkit.storage.folder import Folder
from tests.support.decoded import Decoded

CPU = torch.device("cpu")
CAMERA = "top"
SIDE = 16
FRAMES = 40


def moving_spot(seed):
    """The state is where a spot is. The actions are its steps, and a gripper that turns it from yellow to cyan."""
    rng = np.random.default_rng(seed)
    time = np.arange(FRAMES + 1)[:, None]
    position = 0.6 * np.sin(time * rng.uniform(0.1, 0.3, 2) + rng.uniform(0, 7, 2))
    is_closed = (time[:-1] + rng.integers(20)) // 10 % 2 == 1
    grid = np.stack(np.meshgrid(*[np.linspace(-1, 1, SIDE)] * 2), axis=-1)
    spot = np.exp(-np.square(grid - position[:-1, None, None]).sum(axis=-1, keepdims=True) / 0.5)
    colour = np.where(is_closed, [0, 255, 255], [255, 255, 0])
    frames = (spot * colour[:, None, None]).astype(np.uint8)
    action = np.hstack([np.diff(position, axis=0), np.where(is_closed, 1, -1)])
    return Episode("follow", position[:-1], action, {CAMERA: Decoded(frames)})


def schema_of(episodes):
    state = dimensions(np.concatenate([episode.state for episode in episodes]), None)
    action = dimensions(np.concatenate([episode.action for episode in episodes]), None)
    return Schema(fps=20, robot=None, cameras=(Camera(CAMERA, SIDE, SIDE),), state=state, action=action)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """An IDM, and its labels for episodes that it has not seen."""
    training = [moving_spot(seed) for seed in range(100)]
    calibration = [moving_spot(seed) for seed in range(100, 104)]
    unseen = [moving_spot(seed) for seed in range(200, 208)]
    train_config = TrainConfig(backbone="small", size=SIDE, steps=130, batch=32, seed=0)
    idm = untrained_idm(training, schema_of(training), train_config, None, (), CPU)
    fit_idm(idm, training, calibration, {}, train_config, Folder(tmp_path_factory.mktemp("spot")))
    return idm, unseen, [idm.label([episode.views()]) for episode in unseen]


@pytest.mark.parametrize(("vector", "max_share"), [("state", 0.2), ("action", 0.35)])
def test_the_error_on_unseen_episodes_is_far_below_that_of_the_mean(trained, vector, max_share):
    _, unseen, labels = trained
    true = np.concatenate([getattr(episode, vector) for episode in unseen])[:, :2]
    predicted = np.concatenate([getattr(each, vector) for each in labels])[:, :2]
    error = np.abs(predicted - true).mean(axis=0)
    error_of_mean = np.abs(true - true.mean(axis=0)).mean(axis=0)
    assert (error / error_of_mean).max() < max_share


def test_the_gripper_is_learned(trained):
    _, unseen, labels = trained
    true = np.concatenate([episode.action[:, 2] for episode in unseen])
    predicted = np.concatenate([each.action[:, 2] for each in labels])
    assert (predicted == true).mean() > 0.97


def test_the_frame_encoder_learns_positions_whose_changes_are_the_delta_actions(trained):
    idm, unseen, _ = trained
    for episode in unseen:
        _, positions, _ = idm.split_frame_predictions(idm.encode_frames([episode.views()]))
        moved = (positions - positions[0]) * idm.schema.fps * idm.std[idm.delta_dims]
        assert np.abs(moved.numpy() - (episode.state - episode.state[0])).mean() < 0.2


def test_the_uncertainty_is_about_as_large_as_the_error(trained):
    idm, unseen, labels = trained
    true = np.concatenate([state_and_action(episode) for episode in unseen])
    predicted = np.concatenate([state_and_action(each) for each in labels])
    uncertainty = np.concatenate([each.uncertainty for each in labels])
    assert uncertainty.mean() == pytest.approx(np.abs((predicted - true) / true.std(axis=0)).mean(), rel=0.5)
    assert 0.25 < idm.uncertainty_gain < 4  # it was learned, and calibration only adjusted it


def unchanged(episode):
    yield episode.views()


def test_a_stored_reconstruction_of_a_frame_does_not_depend_on_the_encoders_choices(tmp_path):
    forwards = moving_spot(0)
    frames = forwards.views()[CAMERA]
    backwards = replace(forwards, videos={CAMERA: Decoded(frames[::-1])})
    stored = reconstructed_episodes({0: forwards, 1: backwards}, unchanged, SIDE, Folder(tmp_path))
    assert np.array_equal(stored[0].views()[CAMERA], stored[1].views()[CAMERA][::-1])
    assert np.abs(stored[0].views()[CAMERA].astype(int) - frames).max() <= 2  # the rounding of RGB to YUV


def test_training_on_reconstructed_video_gives_the_same_weights_each_time(tmp_path):
    episodes = [moving_spot(seed) for seed in range(4)]
    split = Split(episodes[:3], episodes[3:], [])
    train_config = TrainConfig(backbone="small", size=SIDE, steps=2, batch=4, seed=0)
    for name in "first", "second":
        train_idm(split, schema_of(episodes), train_config, Folder(tmp_path / name), CPU, unchanged)
    assert (tmp_path / "first/idm.safetensors").read_bytes() == (tmp_path / "second/idm.safetensors").read_bytes()
