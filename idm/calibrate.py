"""The numbers that only episodes outside the training set can give."""

import numpy as np
import torch
from torch import Tensor

from idm.model import MAX_LAG, Idm

MAX_GAIN = 1.25  # a dimension that shrinks further is mostly guesswork, and stretching it would stretch the errors


def calibrate(idm: Idm, examples: list[tuple[Tensor, Tensor]]) -> None:
    """From the readings and targets of held-out episodes."""
    targets = torch.cat([wanted for _, wanted in examples])
    values = torch.cat([idm.standardised(readings)[0] for readings, _ in examples])
    ratio = (targets.square().mean(dim=0) / values.square().mean(dim=0).clamp(min=1e-12)).sqrt()
    idm.gain[idm.delta_dims] = ratio[idm.delta_dims].clamp(1 / MAX_GAIN, MAX_GAIN)

    labelled = [idm.standardised(readings) for readings, _ in examples]
    errors = [wanted - values for (_, wanted), (values, _) in zip(examples, labelled, strict=True)]
    idm.uncertainty_gain *= torch.cat(errors).abs().mean() / torch.cat([expected for _, expected in labelled]).mean()

    state = [d for d in idm.live if d < len(idm.card.schema.state)]
    idm.persistence[:, state] = _persistence([error[:, : len(state)] for error in errors])


def _persistence(errors: list[Tensor]) -> Tensor:
    """For each lag, how much of the error at a frame is still there that much later: [MEMORY, dimensions]."""
    shares = []
    for lag in range(MAX_LAG):
        earlier = torch.cat([error[: max(len(error) - lag, 0)] for error in errors])
        later = torch.cat([error[lag:] for error in errors])
        shares.append((earlier * later).sum(dim=0) / earlier.square().sum(dim=0).clamp(min=1e-12))
    # It fades over eight frames at the least, so that an anchored state never jumps.
    gentlest = errors[0].new_tensor(np.maximum(1 - np.arange(MAX_LAG) / 8, 0))[:, None]
    return torch.stack(shares).clamp(0, 1).cummin(dim=0).values.maximum(gentlest)
