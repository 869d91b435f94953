"""Fusion gives the mean of the Gaussian model that it describes."""

import numpy as np
import pytest

from idm.fusion import ErrorModel, fuse

FPS = 10


def posterior_mean(steps, step_errors, readings, start, drift, memory_seconds, bias):
    """Solve one dimension from dense covariances, as a Gaussian process."""
    frames = np.arange(len(steps))
    path = np.append(0, steps[:-1].cumsum()) + (start or 0)
    walk = np.append(0, np.square(drift * step_errors[:-1]).cumsum() / FPS)
    path_covariance = np.minimum.outer(walk, walk) + (1e7 if start is None else 0)
    reading_covariance = np.exp(-np.abs(frames[:, None] - frames) / (memory_seconds * FPS)) + bias**2
    return path + path_covariance @ np.linalg.solve(path_covariance + reading_covariance, readings - path)


@pytest.mark.parametrize("frames", [1, 2, 3, 40])
@pytest.mark.parametrize("start", [None, np.array([0.5, -2.0, 1.0])])
def test_fusion_agrees_with_a_dense_gaussian_process(frames, start):
    rng = np.random.default_rng(frames)
    steps, readings = rng.normal(size=(2, frames, 3))
    step_errors = rng.uniform(0.1, 1, (frames, 3))
    model = ErrorModel(np.array([0.1, 1, 30]), np.array([0.1, 2.5, 0.5]), np.array([1, 0, 10]))
    fused = fuse(steps, step_errors, readings, start, model, FPS)
    for dim in range(3):
        columns = steps[:, dim], step_errors[:, dim], readings[:, dim]
        expected = posterior_mean(*columns, None if start is None else start[dim], *(field[dim] for field in model))
        assert fused[:, dim] == pytest.approx(expected, abs=1e-4)


def test_fusion_beats_both_steps_that_drift_and_readings_that_are_biased():
    rng = np.random.default_rng(0)
    true = np.sin(np.arange(601) / 20)[:, None]
    steps = np.diff(true, axis=0) + 0.002
    readings = true[:-1] + 0.5 + rng.normal(0, 0.2, steps.shape)
    fused = fuse(steps, np.ones_like(steps), readings, true[0], ErrorModel(0.3, 0.1, 10), FPS)
    assert np.abs(fused - true[:-1]).mean() < 0.1  # the steps alone are off by 0.6, and the readings by 0.5
