"""Rotations go to their continuous form and back, and are subtracted the short way round."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from reelkit.rotations import continuous_dimensions, difference, from_continuous, mean_row, to_continuous
from reelkit.schema import Dimension
from tests.support.rotating import degrees_apart

SEEDS = st.integers(0, 2**32 - 1)
RANGES = [("radians", -np.pi, np.pi), ("radians", 0, 2 * np.pi), ("degrees", -180, 180), ("degrees", 0, 360)]
PLAIN = Dimension("x", "continuous", -1, 1)


def angle(unit, low, high):
    return Dimension("angle", "continuous", low, high, rotation=unit)


def quaternion(lows=(-1, -1, -1, -1)):
    return [Dimension(None, "continuous", low, 1, rotation="quaternion") for low in lows]


@given(SEEDS, st.sampled_from(RANGES), st.integers(0, 3))
def test_rows_come_back_in_the_datasets_own_range_and_sign(seed, turn, w):
    rng = np.random.default_rng(seed)
    quaternions = Rotation.random(20, rng).as_quat()
    quaternions *= np.sign(quaternions[:, [w]])
    rows = np.c_[rng.uniform(*turn[1:], 20), quaternions, rng.normal(size=20)]
    dimensions = [angle(*turn), *quaternion(np.eye(4)[w] - 1), PLAIN]
    continuous = to_continuous(rows, dimensions)
    assert continuous.shape[1] == len(continuous_dimensions(dimensions))
    assert from_continuous(continuous, dimensions) == pytest.approx(rows, abs=1e-9)


@given(SEEDS)
def test_a_rough_prediction_gives_unit_quaternions_that_keep_the_sign_of_the_start(seed):
    rng = np.random.default_rng(seed)
    true = (Rotation.random(1, rng) * Rotation.from_euler("z", np.arange(40)[:, None] * 0.3)).as_quat()
    rough = 0.8 * to_continuous(true, quaternion()) + rng.normal(0, 0.003, (40, 10))
    labels = from_continuous(rough, quaternion(), start=-true[0])
    assert np.linalg.norm(labels, axis=1) == pytest.approx(1)
    assert degrees_apart(labels, true).max() < 3
    assert labels[0] @ true[0] < 0 and ((labels[1:] * labels[:-1]).sum(axis=1) > 0.9).all()


def test_halfway_between_two_angles_is_across_the_end_of_the_range():
    assert mean_row(np.array([[350.0], [20.0]]), [angle("degrees", 0, 360)]) == pytest.approx([5])


def test_a_difference_goes_the_short_way_round():
    dimensions = [angle("degrees", -180, 180), *quaternion(), PLAIN]
    first, second = np.array([[-179, 0.6, 0, 0, 0.8, -179]]), np.array([[178, -0.6, 0, 0, -0.8, 178]])
    assert difference(first, second, dimensions)[0] == pytest.approx([3, 0, 0, 0, 0, -357])
