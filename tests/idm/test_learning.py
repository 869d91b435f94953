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
from reelkit.episode import Episode, in_parts
from reelkit.schema import Camera, Schema, dimensions
from reelkit.storage.folder import Folder
from tests.support.decoded import Decoded
from tests.support.events import read_curves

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
def out(tmp_path_factory):
    return Folder(tmp_path_factory.mktemp("spot"))


@pytest.fixture(scope="module")
def trained(out):
    """An IDM, and its labels for episodes that it has not seen."""
    training = [moving_spot(seed) for seed in range(100)]
    calibration = [moving_spot(seed) for seed in range(100, 104)]
    unseen = [moving_spot(seed) for seed in range(200, 208)]
    train_config = TrainConfig(backbone="small", size=SIDE, steps=260, batch=32, seed=0)
    idm = untrained_idm(training, schema_of(training), train_config, None, (), CPU)
    fit_idm(idm, training, calibration, {}, train_config, out)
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
        moved = idm.observe([episode.views()]).read_paths * idm.std[idm.delta_dims].numpy()
        assert np.abs(moved - (episode.state - episode.state[0])).mean() < 0.2


def test_the_uncertainty_is_about_as_large_as_the_error(trained):
    _, unseen, labels = trained
    true = np.concatenate([state_and_action(episode) for episode in unseen])
    predicted = np.concatenate([state_and_action(each) for each in labels])
    uncertainty = np.concatenate([each.uncertainty for each in labels])
    assert uncertainty.mean() == pytest.approx(np.abs((predicted - true) / true.std(axis=0)).mean(), rel=0.5)


def test_the_uncertainty_rises_where_motion_and_appearance_disagree(trained):
    idm, unseen, labels = trained
    for episode, clean in zip(unseen, labels, strict=True):
        half = FRAMES // 2
        jumping = np.concatenate([episode.views()[CAMERA][:half], episode.views()[CAMERA][half:, ::-1, ::-1]])
        assert idm.label([{CAMERA: jumping}]).uncertainty[half:].mean() > 1.5 * clean.uncertainty[half:].mean()


def test_the_actions_add_up_to_the_change_of_the_state(trained):
    idm, unseen, _ = trained
    for episode in unseen:
        labels = idm.label([episode.views()], episode.state[0])
        assert np.abs(labels.action[:-1, :2].cumsum(axis=0) - (labels.state[1:] - labels.state[0])).mean() < 0.1


def test_how_a_video_is_cut_into_parts_does_not_change_its_labels(trained):
    idm, unseen, labels = trained
    for frames in 1, 7:
        in_pieces = idm.label(in_parts(unseen[0].videos, frames))
        assert state_and_action(in_pieces) == pytest.approx(state_and_action(labels[0]), abs=1e-3)


def test_both_stages_are_scored_on_held_out_episodes_while_they_train(trained, out):
    for stage in "frames", "motion":
        first, *_, last = read_curves(out, stage)["held_out/loss"].values()
        assert last < first


def unchanged(episode):
    yield episode.views()


def test_a_stored_reconstruction_of_a_frame_does_not_depend_on_the_encoders_choices(tmp_path):
    forwards = moving_spot(0)
    frames = forwards.views()[CAMERA]
    backwards = replace(forwards, videos={CAMERA: Decoded(frames[::-1])})
    stored = reconstructed_episodes({0: forwards, 1: backwards}, unchanged, SIDE, Folder(tmp_path))
    assert np.array_equal(stored[0].views()[CAMERA], stored[1].views()[CAMERA][::-1])
    assert np.abs(stored[0].views()[CAMERA].astype(int) - frames).max() <= 2  # the rounding of RGB to YUV


def test_a_reconstructed_video_begins_with_its_real_frame_as_a_rollout_does(tmp_path):
    episode = moving_spot(0)
    real = episode.views()[CAMERA]
    stored = reconstructed_episodes({0: episode}, lambda _: [{CAMERA: 0 * real}], SIDE, Folder(tmp_path))
    frames = stored[0].views()[CAMERA]
    assert np.abs(frames[0].astype(int) - real[0]).max() <= 2 and not frames[1:].any()


def test_training_on_reconstructed_video_gives_the_same_weights_each_time(tmp_path):
    episodes = [moving_spot(seed) for seed in range(4)]
    split = Split(episodes[:3], episodes[3:], [])
    train_config = TrainConfig(backbone="small", size=SIDE, steps=2, batch=4, seed=0)
    for name in "first", "second":
        train_idm(split, schema_of(episodes), train_config, Folder(tmp_path / name), CPU, unchanged)
    assert (tmp_path / "first/idm.safetensors").read_bytes() == (tmp_path / "second/idm.safetensors").read_bytes()
