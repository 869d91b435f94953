"""Calibrating a trained IDM on held-out episodes, since its errors on the training episodes are too small."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from idm.model import MAX_LAG, Idm
from idm.variants import EncodedVideo

MAX_GAIN = 1.25  # a factor; a dimension that has shrunk further is mostly error, which a gain would enlarge
MIN_FADE_FRAMES = 8  # the correction of the first state fades over at least this long, so that the state never jumps
EPSILON = 1e-12  # prevents a division by zero


def calibrate(idm: Idm, videos: Sequence[EncodedVideo]) -> None:
    """Set the IDM's `gain`, `uncertainty_gain` and `error_autocorr` from held-out videos."""
    _set_gain(idm, videos)

    errors = []
    expected_errors = []
    for video in videos:
        values, expected_error = idm.predict_standardised(video.frame_predictions)
        errors.append(video.targets - values)
        expected_errors.append(expected_error)
    idm.uncertainty_gain *= torch.cat(errors).abs().mean() / torch.cat(expected_errors).mean()

    varying_state_dims = [dim for dim in idm.varying_dims if dim < len(idm.continuous_schema.state)]
    state_errors = [error[:, : len(varying_state_dims)] for error in errors]
    idm.error_autocorr[:, varying_state_dims] = _autocorrelation(state_errors)


def _set_gain(idm: Idm, videos: Sequence[EncodedVideo]) -> None:
    """Scale each delta action so that its root mean square is that of the true one."""
    targets = torch.cat([video.targets for video in videos])
    values = torch.cat([idm.predict_standardised(video.frame_predictions)[0] for video in videos])
    rms_ratio = (targets.square().mean(dim=0) / values.square().mean(dim=0).clamp(min=EPSILON)).sqrt()
    idm.gain[idm.delta_dims] = rms_ratio[idm.delta_dims].clamp(1 / MAX_GAIN, MAX_GAIN)


def _autocorrelation(errors: list[Tensor]) -> Tensor:
    """Return the share of an error that is left after each lag, as [MAX_LAG, D], from each video's errors [T, D]."""
    shares = []
    for lag in range(MAX_LAG):
        earlier = torch.cat([error[: max(len(error) - lag, 0)] for error in errors])
        later = torch.cat([error[lag:] for error in errors])
        shares.append((earlier * later).sum(dim=0) / earlier.square().sum(dim=0).clamp(min=EPSILON))
    never_rising = torch.stack(shares).clamp(0, 1).cummin(dim=0).values
    fastest_fade = np.maximum(1 - np.arange(MAX_LAG) / MIN_FADE_FRAMES, 0)
    return never_rising.maximum(never_rising.new_tensor(fastest_fade)[:, None])
