"""The losses of the IDM's two networks. Values are standardised, so errors are in standard deviations."""

import torch
from torch import Tensor
from torch.nn import functional

from idm.fused import FusedIdm

SMOOTH_L1_BETA = 0.03  # standard deviations; smaller errors are squared, and larger ones count as they are
BINARY_LOGIT_SCALE = 3  # logits for each unit of the network's output

# Each weight is relative to the error of one continuous dimension.
BINARY_WEIGHT = 0.5
SINGLE_FRAME_DELTA_WEIGHT = 0.2  # low, because a single frame says little about a delta action
DRIFT_WEIGHT = 1.0  # of the mean error of a step over a clip
UNCERTAINTY_WEIGHT = 0.02

MIN_EXPECTED_ERROR = 0.01  # of a step; without it, the expected error of a joint at rest would fall without end
NLL_OFFSET = 4  # nats; it has no gradient, and keeps the loss above 0 for a logarithmic plot


def frame_loss(idm: FusedIdm, frame_predictions: Tensor, targets: Tensor, true_positions: Tensor) -> Tensor:
    """Return the frame encoder's loss on 2N frames, of which n and N + n come from the same episode.

    `targets` is [2N, varying], and `true_positions` [2N, delta] is the running sum of the delta actions.
    """
    values, positions, log_error = idm.split_frame_predictions(frame_predictions)
    value_loss = regression_loss(values, targets, idm.binary_dims)
    weights = torch.ones_like(targets[0])
    weights[idm.delta_dims] = SINGLE_FRAME_DELTA_WEIGHT

    # One frame cannot show a delta action, but two frames show the sum of the deltas between them. A position that
    # is learned from those sums has errors that cancel along a video, where errors in single deltas would add up.
    displacement_loss = _smooth_l1(_pair_differences(positions), _pair_differences(true_positions).float())

    loss_per_frame = (value_loss * weights).sum(dim=1).mean() + displacement_loss.sum(dim=1).mean()
    label_loss = loss_per_frame / len(idm.varying_dims)
    absolute_error = value_loss[:, idm.absolute_dims or idm.binary_dims].mean(dim=1)
    uncertainty_loss = UNCERTAINTY_WEIGHT * laplace_nll(log_error[:, 0], absolute_error)
    return label_loss + uncertainty_loss.mean()


def state_loss(idm: FusedIdm, frame_predictions: Tensor, state: Tensor) -> Tensor:
    """Return the frame encoder's loss on N frames of which only the state, [N, state_dims], is known."""
    values, _, _ = idm.split_frame_predictions(frame_predictions)
    return _smooth_l1(values[:, idm.state_dims], state).sum(dim=1).mean() / len(idm.varying_dims)


def motion_loss(idm: FusedIdm, values: Tensor, log_errors: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """Return the motion network's loss on B clips of T frames. Each argument is [B, T, varying]."""
    value_loss = regression_loss(values, targets, idm.binary_dims)
    uncertainty_loss = UNCERTAINTY_WEIGHT * laplace_nll(log_errors, value_loss + MIN_EXPECTED_ERROR)
    # Steps are summed, by fusion and by a robot that replays them, so a lasting error is worse than one that cancels.
    drift = ((values - targets) * weights)[..., idm.state_dims + idm.delta_dims].sum(dim=1).abs()
    return (((value_loss + uncertainty_loss) * weights).sum() + DRIFT_WEIGHT * drift.sum()) / weights.numel()


def regression_loss(values: Tensor, targets: Tensor, binary_dims: list[int]) -> Tensor:
    """Return the smooth L1 loss of each value, or its cross-entropy in `binary_dims`, whose targets are -1 or 1."""
    loss = _smooth_l1(values, targets)
    cross_entropy = functional.softplus(-BINARY_LOGIT_SCALE * values * targets)
    loss[..., binary_dims] = BINARY_WEIGHT * cross_entropy[..., binary_dims]
    return loss


def laplace_nll(log_expected_error: Tensor, error: Tensor) -> Tensor:
    """Return a Laplace negative log-likelihood, which is least where the expected error is the mean of `error`."""
    return error.detach() * (-log_expected_error).exp() + log_expected_error + NLL_OFFSET


def _smooth_l1(values: Tensor, targets: Tensor) -> Tensor:
    return functional.smooth_l1_loss(values, targets, reduction="none", beta=SMOOTH_L1_BETA)


def _pair_differences(values: Tensor) -> Tensor:
    first, second = values.chunk(2)
    return first - second
