"""What a dimension is, as found from its rows."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from reelkit.lerobot.reader import open_dataset
from tests.support.rotating import inferred, wrapped

T = np.arange(120)


def wave(rng, size=1.0):
    return size * np.sin(T * rng.uniform(0.05, 0.1) + rng.uniform(0, 7))


def noise(rng, std):
    return rng.normal(0, std, len(T))


def beside_two_joints(columns):
    """Return six episodes in which two joints move, followed by these columns."""
    rngs = map(np.random.default_rng, range(6))
    return [np.column_stack([wave(rng), wave(rng), columns(rng, number)]) for number, rng in enumerate(rngs)]


def state_of(columns, names=None):
    return inferred(beside_two_joints(columns), names=names and ["j0", "j1", *names]).state[2:]


@pytest.mark.parametrize("values", [(0, 1), (0, 100), (0, 0.04), (-3, 3), (2, 5), (0, 255), (0.002, 0.003)])
def test_any_two_values_are_binary(values):
    (gripper,) = state_of(lambda rng, _: np.where(wave(rng) > 0, *values))
    assert gripper.meaning == "binary"


@pytest.mark.parametrize(("unit", "turn"), [("radians", 2 * np.pi), ("degrees", 360)])
@pytest.mark.parametrize("start", [-0.5, 0])
@pytest.mark.parametrize(
    "turns",
    [
        lambda rng, number: wave(rng, 0.03),
        lambda rng, number: T * 0.02 + rng.uniform(),
        lambda rng, number: (-1) ** number * (0.021 + wave(rng, 0.02)),
    ],
    ids=["about the end", "round and round", "on one side in each episode"],
)
def test_an_angle_that_wraps_is_found(unit, turn, start, turns):
    (angle,) = state_of(lambda rng, number: (turns(rng, number) % 1 + start) * turn)
    assert angle.meaning == f"angle in {unit}"


@pytest.mark.parametrize(
    "column",
    [
        lambda rng, _: wave(rng, 3.14),
        lambda rng, _: 180 + wave(rng, 179),
        lambda rng, _: rng.uniform(-3.14, 3.14, len(T)),
        lambda rng, _: 3 * np.sign(wave(rng)) + noise(rng, 0.01),
        lambda rng, _: 3 * rng.integers(-1, 2, 12).repeat(10),
        lambda rng, _: T * 0.2,
    ],
    ids=["a joint with limits", "in degrees", "random", "a noisy switch", "three levels", "several turns"],
)
def test_a_wide_range_is_no_angle(column):
    assert state_of(column)[0].meaning == "continuous"


def turning(rng, roll=0.0):
    return Rotation.from_euler("xyz", np.c_[roll + wave(rng, 0.3), wave(rng, 0.3), wave(rng, 0.5)])


def about_z(rng):
    return Rotation.from_euler("z", np.pi + wave(rng)[:, None])


@pytest.mark.parametrize(
    "quaternion",
    [
        lambda rng: turning(rng).as_quat(),
        lambda rng: turning(rng, np.pi).as_quat(canonical=True)[:, [3, 0, 1, 2]],
        lambda rng: turning(rng).as_quat() * rng.choice([-1, 1], (len(T), 1)),
        lambda rng: turning(rng, np.pi).as_quat(canonical=True).round(3),
        lambda rng: about_z(rng).as_quat(canonical=True),
    ],
    ids=["xyzw", "wxyz that flips", "random signs", "rounded", "about one axis"],
)
def test_a_quaternion_is_found_between_its_neighbours(quaternion):
    found = state_of(lambda rng, _: np.c_[wave(rng, 0.1), quaternion(rng), wave(rng, 0.02)])
    assert [dimension.rotation for dimension in found] == [None, *["quaternion"] * 4, None]


def test_names_tell_a_quaternion_about_one_axis_from_a_cosine_and_sine():
    def columns(rng, _):
        return about_z(rng).as_quat()

    assert {each.rotation for each in state_of(columns, ["qx", "qy", "qz", "qw"])} == {"quaternion"}
    assert {each.rotation for each in state_of(columns, ["pad0", "pad1", "sin", "cos"])} == {None}


@pytest.mark.parametrize(
    "columns",
    [
        lambda rng, _: np.c_[wave(rng, 0.01), wave(rng, 0.01), wave(rng, 0.01), np.sign(wave(rng))],
        lambda rng, _: np.c_[wave(rng, 0.03), wave(rng, 0.03), wave(rng, 0.03), 1 + wave(rng, 0.005)],
        lambda rng, _: np.eye(4)[T // 30],
        lambda rng, _: np.c_[turning(rng).apply([0, 0, 1]), 0 * T],
        lambda rng, _: np.c_[np.cos(T / 9), np.sin(T / 9), wave(rng, 0.01), wave(rng, 0.01)],
    ],
    ids=["deltas and a gripper", "deltas and a joint near 1", "one-hot", "a direction", "cosine, sine and deltas"],
)
def test_unit_length_alone_makes_no_quaternion(columns):
    assert {dimension.rotation for dimension in state_of(columns)} == {None}


@pytest.mark.parametrize(
    ("column", "value"),
    [
        (lambda rng, _: 0.7 + noise(rng, 1e-3), 0.7),
        (lambda rng, _: noise(rng, 1e-7), 0),
        (lambda rng, number: noise(rng, 1e-7) + 0.5 * (T == 3) * (number == 0), 0),
        (lambda rng, _: 0.7 + 1e-4 * rng.integers(2, size=len(T)), 0.7),
        (lambda rng, _: wrapped(np.pi + noise(rng, 1e-4)), np.pi),
    ],
    ids=["noise", "rounding", "one glitch", "two encoder counts", "at the end of an angle's range"],
)
def test_a_parked_joint_is_constant(column, value):
    (joint,) = state_of(column)
    assert joint.kind == "constant" and abs(joint.constant) == pytest.approx(value, abs=2e-4)


def test_a_parked_quaternion_is_one_rotation_whatever_its_signs():
    found = state_of(lambda rng, _: rng.choice([-1, 1], (len(T), 1)) * [0.6, 0, 0, -0.8])
    assert {each.kind for each in found} == {"constant"}
    assert abs(np.dot([each.constant for each in found], [0.6, 0, 0, -0.8])) == pytest.approx(1)


@pytest.mark.parametrize(
    "column",
    [
        lambda rng, _: wave(rng, 1e-6),
        lambda rng, _: 0.7 + wave(rng, 1e-3) + noise(rng, 3e-4),
        lambda rng, number: 0.01 * number + noise(rng, 1e-4),
        lambda rng, number: noise(rng, 1e-4) + 0.01 * (T > 115) * (number == 0),
        lambda rng, _: noise(rng, 0.3),
    ],
    ids=["small units", "a little, with noise", "elsewhere in each episode", "once", "erratic but large"],
)
def test_a_joint_that_moves_is_not_parked(column):
    assert state_of(column)[0].kind == "continuous"


def test_an_erratic_delta_in_small_units_is_not_noise_if_the_state_follows_it():
    actions = beside_two_joints(lambda rng, _: np.c_[noise(rng, 1e-4), noise(rng, 1e-4)])
    states = [np.c_[action[:, :2], action[:, 2].cumsum() - action[:, 2]] for action in actions]
    assert [each.kind for each in inferred(states, actions).action[2:]] == ["continuous", "constant"]


def test_rows_with_nan_hide_nothing():
    episodes = beside_two_joints(lambda rng, _: wrapped(np.pi + wave(rng, 0.2)))
    episodes[1][7] = np.nan
    assert inferred(episodes).state[2].rotation == "radians"


@pytest.mark.parametrize(("name", "binary"), [("gr1-sim-v20", 5), ("g1-real-v21-small", 0), ("g1-real-v21-tiny", 0)])
def test_public_robots_keep_their_joints_that_hardly_move(public_data, name, binary):
    schema = open_dataset(public_data / name).schema
    assert not any(each.rotation or each.parked_at is not None for each in schema.state + schema.action)
    assert sum(each.kind == "binary" for each in schema.action) == binary
