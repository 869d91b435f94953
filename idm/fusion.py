"""Joining two estimates of a quantity that changes along a video: its summed steps, and its reading in each frame.

The error of summed steps is a random walk: it is small at first, and grows. The error of a reading does not grow, but
it lasts for a while, and in a new scene a part of it lasts for the whole video. `fuse` returns the most probable values
under that model, as a Kalman smoother would. Each dimension is treated alone.
"""

from typing import NamedTuple

import numpy as np

from reelkit.episode import Floats

KNOWN_START_PRECISION = 1e12  # relative to that of a reading
MIN_STEP_VARIANCE = 1e-9  # relative to that of a reading; it keeps the equations well conditioned


class ErrorModel(NamedTuple):
    """How the two estimates err. Each field is [D], or one number for all dimensions."""

    drift: Floats  # turns the expected error of a speed into that of its sum over one second, relative to a reading's
    memory_seconds: Floats  # the time in which the error of a reading falls to 1/e
    bias: Floats  # the part of that error that lasts for the whole video, relative to the rest


def summed(steps: Floats) -> Floats:
    """Return the sum of the steps before each frame, as [T, D]. It begins with 0."""
    return np.asarray(steps.cumsum(axis=0, dtype=np.float64) - steps)


def fuse(
    steps: Floats, step_errors: Floats, readings: Floats, start: Floats | None, model: ErrorModel, fps: float
) -> Floats:
    """Return the most probable values at each frame, as [T, D]. They begin at `start`, [D], if that is known.

    `steps[t]` leads from frame t to frame t + 1. It, its expected relative error and `readings` are each [T, D].
    """
    path = summed(steps) + (readings[0] if start is None else start)
    if len(path) == 1 or not path.size:
        return np.asarray(path)
    step_variances = np.square(model.drift * step_errors[:-1]) / fps + MIN_STEP_VARIANCE
    reading_precision = _reading_precision(np.exp(-1 / (model.memory_seconds * fps)), path.shape)
    precision = reading_precision + _walk_precision(step_variances, is_start_known=start is not None)

    # The correction is linear in the gap between the estimates, so a bias of the readings is solved for afterwards.
    gaps = np.stack([readings - path, np.ones_like(path)], axis=-1)
    corrections = _solve(precision, _multiply(reading_precision, gaps))
    of_gap, of_unit_bias = np.moveaxis(_multiply(reading_precision, gaps - corrections).sum(axis=0), -1, 0)
    bias = of_gap * np.square(model.bias) / (of_unit_bias * np.square(model.bias) + 1)
    return np.asarray(path + corrections[..., 0] - bias * corrections[..., 1])


# A precision is a symmetric tridiagonal matrix for each dimension, held as [2, T, D]: the diagonal, and the entries
# below it, of which the last is 0.


def _reading_precision(correlation: Floats, shape: tuple[int, ...]) -> Floats:
    """Return the precision of errors of variance 1 that have this correlation from one frame to the next."""
    bands = np.zeros((2, *shape))
    bands[0] = 1
    bands[0, 1:-1] += np.square(correlation)
    bands[1, :-1] = -correlation
    return np.asarray(bands / (1 - np.square(correlation)))


def _walk_precision(step_variances: Floats, is_start_known: bool) -> Floats:
    """Return the precision of a random walk whose steps have the variances [T - 1, D]."""
    bands = np.zeros((2, len(step_variances) + 1, step_variances.shape[1]))
    bands[0, :-1] += 1 / step_variances
    bands[0, 1:] += 1 / step_variances
    bands[1, :-1] = -1 / step_variances
    if is_start_known:
        bands[0, 0] += KNOWN_START_PRECISION
    return bands


def _multiply(precision: Floats, vectors: Floats) -> Floats:
    """Return the product of a precision with vectors [T, D, N]."""
    diagonal, below = precision[..., None]
    product = diagonal * vectors
    product[1:] += below[:-1] * vectors[:-1]
    product[:-1] += below[:-1] * vectors[1:]
    return np.asarray(product)


def _solve(precision: Floats, vectors: Floats) -> Floats:
    """Do the reverse of `_multiply`, by cyclic reduction: without the even rows, the odd ones are tridiagonal again."""
    frames = len(vectors)
    if frames == 1:
        return np.asarray(vectors / precision[0, ..., None])
    if frames % 2 == 0:  # so that each odd row has an even one on both sides
        precision = np.concatenate([precision, np.zeros_like(precision[:, :1])], axis=1)
        precision[0, -1] = 1
        vectors = np.concatenate([vectors, np.zeros_like(vectors[:1])])
    diagonal, below = precision
    before, after = below[:-1:2], below[1::2]  # what joins each odd row to its two neighbours
    before_share, after_share = before / diagonal[:-1:2], after / diagonal[2::2]

    odd_precision = np.stack([diagonal[1::2] - before * before_share - after * after_share, -after_share * below[2::2]])
    odd_vectors = vectors[1::2] - before_share[..., None] * vectors[:-1:2] - after_share[..., None] * vectors[2::2]
    solution = vectors / diagonal[..., None]
    solution[1::2] = _solve(odd_precision, odd_vectors)
    solution[:-1:2] -= before_share[..., None] * solution[1::2]
    solution[2::2] -= after_share[..., None] * solution[1::2]
    return np.asarray(solution[:frames])
