"""Calibrating a trained IDM on held-out episodes, since its errors on the training episodes are too small.

Calibration says how far each network is trusted in each dimension, and how large an error to expect.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from idm.fused import Estimate, FusedIdm, Observation, as_array
from idm.fusion import ErrorModel, fuse, summed
from idm.losses import regression_loss
from reelkit.episode import Episode, Floats, in_parts
from reelkit.parallel import prefetch_map
from reelkit.progress import track

# The values that are tried for the fields of an `ErrorModel`, and for the frame encoder's share in a weighted mean.
DRIFTS = np.logspace(-2, 2, 9)
MEMORY_SECONDS = 0.1, 0.5, 2.5
BIASES = 0, 1, 10
READING_SHARES = np.linspace(0, 1, 6)

ROUNDS = 2  # the motion network's outputs depend on the fused state, and so on the calibration
STEP_ERROR_WEIGHT = 0.5  # of the log error of the fused steps, beside that of the fused values; it keeps jitter out
PRIOR_VIDEOS = 4  # with this many videos, what one dimension shows counts as much as what is assumed of it
# A frame encoder that has seen few scenes is right in some new ones and far off in others. Fewer videos than this
# cannot show that, and delta actions then come from motion alone.
MIN_VIDEOS_TO_FUSE_ACTIONS = 8
GAIN_SECONDS = 1.0  # delta actions are compared as sums over this time, in which a tremor cancels
MAX_GAIN = 1.25  # a factor; a dimension that has shrunk further is mostly error, which a gain would enlarge
# Of the weights of the error cues. A cue that held-out video never needs must still count in a rollout that goes wrong.
EQUAL_CUE_SHARE = 0.3
LEAST_SQUARES_UPDATES = 1000
EPSILON = 1e-9  # prevents a division by zero, and the logarithm of zero


@dataclass(frozen=True, eq=False)
class _Video:
    """A held-out video, as the IDM labels it with its present calibration."""

    true: Floats  # [T, varying], standardised
    observation: Observation
    estimate: Estimate


def calibrate(idm: FusedIdm, episodes: Sequence[Episode]) -> None:
    """Set the IDM's `gain`, `error_model`, `reading_share` and `cue_weights` from held-out episodes."""
    observed = prefetch_map(lambda episode: idm.observe(in_parts(episode.videos)), episodes)
    observations = list(track(observed, "calibrating", len(episodes)))
    true_values = [as_array(idm.targets(episode)) for episode in episodes]

    def labelled() -> list[_Video]:
        return [
            _Video(true, observation, idm.estimate(observation, true[0, idm.state_dims]))
            for true, observation in zip(true_values, observations, strict=True)
        ]

    for _ in range(ROUNDS):
        _set_state_error_model(idm, labelled())
    _set_gain(idm, labelled())
    videos = labelled()
    _set_delta_error_model(idm, videos)
    _set_reading_share(idm, videos)
    _set_cue_weights(idm, labelled())


def _set_gain(idm: FusedIdm, videos: Sequence[_Video]) -> None:
    """Undo the shrinking of a regression: scale each delta action so that it moves as far as the true one."""
    window_frames = max(1, round(GAIN_SECONDS * idm.schema.fps))

    def size(rows: Floats) -> Floats:
        sums = np.add.reduceat(rows[:, idm.delta_dims], np.arange(0, len(rows), window_frames))
        return np.asarray(np.square(sums).sum(axis=0) + EPSILON)

    true_size = np.sum([size(video.true) for video in videos], axis=0)
    predicted_size = np.sum([size(video.estimate.motion_values) for video in videos], axis=0)
    gain = np.sqrt(true_size / predicted_size) ** _own_share(len(videos))
    idm.gain[idm.delta_dims] = idm.gain.new_tensor(gain.clip(1 / MAX_GAIN, MAX_GAIN))


def _set_state_error_model(idm: FusedIdm, videos: Sequence[_Video]) -> None:
    dims = idm.state_dims
    readings = [video.observation.readings[:, dims] for video in videos]
    _set_error_model(idm, dims, videos, readings, [video.true[:, dims] for video in videos])


def _set_delta_error_model(idm: FusedIdm, videos: Sequence[_Video]) -> None:
    dims = idm.delta_dims
    if len(videos) < MIN_VIDEOS_TO_FUSE_ACTIONS:
        idm.error_model[ErrorModel._fields.index("drift"), dims] = 0
        return
    readings = [video.observation.read_paths for video in videos]
    _set_error_model(idm, dims, videos, readings, [summed(video.true[:, dims]) for video in videos])


def _set_error_model(
    idm: FusedIdm, dims: list[int], videos: Sequence[_Video], readings: list[Floats], true_paths: list[Floats]
) -> None:
    """Give each of these dimensions the error model with which fusion comes nearest to the true paths, [T, dims]."""
    if not dims:
        return

    def cost(model: ErrorModel) -> Floats:
        path_error = step_error = np.full(len(dims), EPSILON)
        for video, read, true in zip(videos, readings, true_paths, strict=True):
            steps, expected_errors = video.estimate.motion_values[:, dims], video.estimate.motion_errors[:, dims]
            error = fuse(steps, expected_errors, read, true[0], model, idm.schema.fps) - true
            path_error = path_error + np.abs(error).sum(axis=0)
            step_error = step_error + np.abs(np.diff(error, axis=0)).sum(axis=0)
        return np.asarray(np.log(path_error) + STEP_ERROR_WEIGHT * np.log(step_error))

    candidates = np.array(list(itertools.product(DRIFTS, MEMORY_SECONDS, BIASES)))
    best = _cheapest(np.stack([cost(ErrorModel(*candidate)) for candidate in candidates]), len(videos))
    idm.error_model[:, dims] = idm.error_model.new_tensor(candidates[best].T)


def _set_reading_share(idm: FusedIdm, videos: Sequence[_Video]) -> None:
    """Give each absolute action and binary dimension the weighted mean of the networks that has the least loss."""
    true = torch.tensor(np.concatenate([video.true for video in videos]))
    costs = []
    for share in READING_SHARES:
        idm.reading_share.fill_(share)
        values = [idm.estimate(video.observation, video.true[0, idm.state_dims]).values for video in videos]
        loss = regression_loss(torch.tensor(np.concatenate(values)), true, idm.binary_dims).mean(dim=0)
        costs.append(np.log(loss.numpy() + EPSILON))
    for dims in filter(None, [idm.target_dims, idm.binary_dims]):
        best = _cheapest(np.stack(costs)[:, dims], len(videos))
        idm.reading_share[dims] = idm.reading_share.new_tensor(READING_SHARES[best])


def _set_cue_weights(idm: FusedIdm, videos: Sequence[_Video]) -> None:
    """Weight the error cues so that their sum is, on average, a frame's mean absolute error."""
    values = np.concatenate([video.estimate.values for video in videos])
    values[:, idm.binary_dims] = np.sign(values[:, idm.binary_dims])
    errors = np.abs(values - np.concatenate([video.true for video in videos])).mean(axis=1)
    cues = np.concatenate([video.estimate.error_cues for video in videos])
    cue_means = cues.mean(axis=0)
    is_used = cue_means > 0
    relative_cues = cues[:, is_used] / cue_means[is_used]

    fitted = _non_negative_least_squares(relative_cues, errors) + EPSILON
    fitted_share = (1 - EQUAL_CUE_SHARE) * _own_share(len(videos))
    shares = fitted_share * fitted / fitted.sum() + (1 - fitted_share) / len(fitted)
    weights = np.zeros_like(cue_means)
    weights[is_used] = errors.mean() * shares / cue_means[is_used]
    idm.cue_weights = idm.cue_weights.new_tensor(weights)


def _non_negative_least_squares(inputs: Floats, outputs: Floats) -> Floats:
    """Return weights [inputs], by Lee and Seung's multiplicative updates. No input or output may be negative."""
    gram = inputs.T @ inputs
    moments = inputs.T @ outputs
    weights = np.ones(len(gram))
    for _ in range(LEAST_SQUARES_UPDATES):
        weights *= moments / (gram @ weights + EPSILON)
    return weights


def _cheapest(costs: Floats, num_videos: int) -> list[int]:
    """Return the best candidate for each dimension, from costs [candidates, dimensions].

    A few videos say little about one dimension, so the mean cost over all dimensions then counts more.
    """
    share = _own_share(num_videos)
    return list((share * costs + (1 - share) * costs.mean(axis=1, keepdims=True)).argmin(axis=0))


def _own_share(num_videos: int) -> float:
    return num_videos / (num_videos + PRIOR_VIDEOS)
