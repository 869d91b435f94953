"""An IDM labels rotations, parked joints and two-valued dimensions as what they are."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from idm.evaluate import score
from idm.fit import TrainConfig, fit_idm, untrained_idm
from idm.gates import RealStatistics, measure_labels
from idm.model import Idm
from idm.protocol import Labels
from idm.source import find_idm_source
from idm.training_schema import training_schema
from idm.user_model import UserIdm
from reelkit.storage.folder import Folder
from tests.support.rotating import (
    GRIPPER,
    PARKED,
    PARKED_AT,
    QUATERNION,
    ROLL,
    degrees_apart,
    hand_episode,
    schema_of,
    wrapped,
)

CPU = torch.device("cpu")
SETTINGS = TrainConfig(backbone="small", size=16, steps=100, batch=32, seed=0)
EPISODES = [hand_episode(seed, frames=30) for seed in range(104)]
SCHEMA = schema_of(EPISODES)
UNSEEN = [hand_episode(seed) for seed in range(200, 204)]


@pytest.fixture(scope="module")
def labels(tmp_path_factory):
    out = Folder(tmp_path_factory.mktemp("hand"))
    idm = untrained_idm(EPISODES[:100], SCHEMA, SETTINGS, None, (), CPU)
    fit_idm(idm, EPISODES[:100], EPISODES[100:], {}, SETTINGS, out)
    idm.save(out)
    stored = Idm.load(out, CPU)
    return [stored.label([episode.views()], episode.state[0]) for episode in UNSEEN]


@pytest.mark.parametrize("vector", ["state", "action"])
def test_a_trained_idm_gives_what_the_dataset_could_hold(labels, vector):
    true = np.concatenate([getattr(episode, vector) for episode in UNSEEN])
    given = np.concatenate([getattr(each, vector) for each in labels])
    # Both turn by about 30 degrees in an episode.
    assert np.degrees(np.abs(wrapped(given[:, ROLL] - true[:, ROLL]))).max() < 8
    assert degrees_apart(given[:, QUATERNION], true[:, QUATERNION]).max() < 12
    assert np.abs(given[:, ROLL]).max() <= np.pi
    assert np.linalg.norm(given[:, QUATERNION], axis=1) == pytest.approx(1)
    assert given[:, QUATERNION][:, 3].min() >= 0
    assert set(given[:, GRIPPER]) == {0, 100}
    assert list(set(given[:, PARKED])) == pytest.approx([PARKED_AT], abs=1e-4)


def written_otherwise(rows):
    """Return the same rotations, with a turn added to the angle and the quaternion's sign changed in some rows."""
    other = rows.astype(float)
    other[::2, ROLL] += 2 * np.pi
    other[::3, QUATERNION] *= -1
    return other


def test_a_users_idm_is_anchored_the_short_way_round():
    episode = next(each for each in EPISODES if abs(each.state[0, ROLL]) > 3.1)
    state = written_otherwise(episode.state)
    state[:, ROLL] += 0.1 * np.sign(episode.state[0, ROLL])  # over the end of the range
    state[:, QUATERNION] *= 0.7
    idm = UserIdm(lambda views: {"state": state, "action": episode.action}, ["state", "action"], SCHEMA, "mine.py")
    given = idm.label([episode.views()], episode.state[0]).state
    assert np.abs(wrapped(given[:, ROLL] - episode.state[:, ROLL])).max() == pytest.approx(0.1, abs=1e-4)
    assert np.abs(given[:, ROLL]).max() <= np.pi
    assert given[:, QUATERNION] == pytest.approx(episode.state[:, QUATERNION], abs=1e-5)


def test_a_target_quaternion_has_the_sign_of_the_state_where_the_dataset_has_no_rule():
    signs = np.ones((2, 9))
    signs[1, QUATERNION] = -1
    episodes = [replace(e, state=e.state * signs[n % 2], action=e.action * signs[n % 2]) for n, e in enumerate(UNSEEN)]
    first = episodes[0]
    prediction = {"state": first.state, "action": first.action}
    idm = UserIdm(lambda views: prediction, list(prediction), schema_of(episodes), "mine.py")
    for sign in signs:
        given = idm.label([first.views()], first.state[0] * sign)
        assert (given.state[:, QUATERNION] * given.action[:, QUATERNION]).sum(axis=1).min() > 0.9


def test_scores_count_the_error_of_the_rotation_and_not_of_its_numbers():
    labels = [Labels(written_otherwise(episode.state), written_otherwise(episode.action)) for episode in UNSEEN]
    for each in labels:
        each.state[:, ROLL] += 0.1
    scores = score(SimpleNamespace(schema=SCHEMA), UNSEEN, labels).continuous
    roll = scores.pop(ROLL)
    true_variance = np.var([0.4 * episode.state[:, 0] for episode in UNSEEN])
    assert (roll.mae, roll.r2) == pytest.approx((0.1, 1 - 0.1**2 / true_variance), abs=1e-3)
    assert max(each.mae for each in scores) < 1e-5
    assert max(roll.mae_of_mean, roll.mae_of_holding) < 0.3


def test_gates_see_a_wrong_rotation_and_not_a_wrap():
    state, action = (np.concatenate([getattr(each, vector) for each in EPISODES]) for vector in ("state", "action"))
    real = RealStatistics(SimpleNamespace(episodes=EPISODES, schema=SCHEMA, state=state, action=action))
    episode = EPISODES[0]
    true = measure_labels(Labels(episode.state, episode.action), real)
    assert true["speed"] < 0.2 and true["range"] <= 1
    same = Labels(written_otherwise(episode.state), written_otherwise(episode.action))
    assert measure_labels(same, real) == pytest.approx(true, abs=1e-4)
    wrong = episode.state.copy()
    wrong[10, ROLL] = 0  # within the range of the numbers, and half a turn off
    assert measure_labels(Labels(wrong, episode.action), real)["range"] > 10


def with_mode(schema, mode):
    return replace(schema, action=(replace(schema.action[0], mode=mode), *schema.action[1:]))


def test_a_declared_mode_replaces_the_guess():
    def is_absolute(schema):
        return untrained_idm(UNSEEN, schema, SETTINGS, None, (), CPU).card.absolute[0]

    assert is_absolute(SCHEMA) and not is_absolute(with_mode(SCHEMA, "delta"))


def test_a_training_resumes_with_the_schema_that_it_began_with(tmp_path):
    out = Folder(tmp_path)
    assert training_schema(SCHEMA, out) == SCHEMA
    out.write("checkpoints/frames.pt", b"")
    assert training_schema(with_mode(SCHEMA, "delta"), out) == SCHEMA


def test_an_idm_from_before_rotations_resumes_fits_and_says_what_it_lacks(tmp_path, capsys):
    out = Folder(tmp_path)
    out.write("checkpoints/frames.pt", b"")
    plain = training_schema(SCHEMA, out)
    assert {each.meaning for each in plain.state + plain.action} == {"continuous"}
    untrained_idm(UNSEEN, plain, SETTINGS, None, (), CPU).save(out)
    assert b"rotation" not in out.read("idm.json")  # whose keys go into its fingerprint
    find_idm_source(tmp_path).require_fits(SCHEMA, "data")
    assert "state 2: angle in radians" in capsys.readouterr().err
