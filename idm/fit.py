"""Fitting an IDM to episodes: its statistics, its two networks, and then its calibration.

This module and those that it imports need no library for datasets or video files.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from idm import frame_stage, temporal_stage
from idm.calibrate import calibrate
from idm.card import IdmCard
from idm.model import Idm
from idm.postprocess import DEBOUNCE_FRAMES, snap_binary
from idm.protocol import continuous_labels
from idm.variants import encode_variants, variants_of
from reelkit.episode import Episode, Floats
from reelkit.motion import ActionStateRegression
from reelkit.rotations import continuous_dimensions
from reelkit.schema import Schema, of_kind
from reelkit.storage.store import Store

TEMPORAL_STEPS_SHARE = 0.5  # of the frame encoder's training steps
RANGE_PER_MIN_STD = 100  # a dimension's standard deviation counts as at least its range divided by this
MAX_FLICKER_SHARE = 0.02  # of the real holds of a binary dimension; if more are as short as a flicker, none is removed


@dataclass(frozen=True, kw_only=True)
class TrainConfig:
    """The settings of one training."""

    backbone: str  # "small", or a DINOv2 on the Hub or in a folder
    size: int  # pixels; each view is stretched to this square
    steps: int  # optimiser steps of the frame encoder
    batch: int  # frames in each of those steps
    seed: int


def untrained_idm(
    training: Sequence[Episode],
    schema: Schema,
    train_config: TrainConfig,
    pretrained: Any,
    seen: tuple[str, ...],
    device: torch.device,
) -> Idm:
    """Return a new IDM with the statistics of these episodes. `pretrained` is a DINOv2, or None for the small net."""
    regression = ActionStateRegression(training, schema)
    means = np.concatenate([continuous_labels(episode, schema) for episode in training]).mean(axis=0)
    card = IdmCard(
        schema=schema,
        size=train_config.size,
        backbone=pretrained.config.to_diff_dict() if pretrained else None,
        absolute=tuple(regression.absolute.tolist()),
        means=tuple(means.tolist()),
        seen=seen,
        steady=find_debounced_dims(training, schema),
    )
    torch.manual_seed(train_config.seed)
    idm = Idm(card, pretrained).to(device)
    _set_standardisation(idm, training)
    jacobian = torch.from_numpy(regression.action_state_jacobian)
    idm.action_state_jacobian[regression.continuous_state_dims] = jacobian.to(idm.action_state_jacobian)
    return idm


def episodes_to_reconstruct(training: Sequence[Episode], calibration: Sequence[Episode]) -> dict[int, Episode]:
    """Return the episodes that `fit_idm` wants reconstructed, numbered through `training` and then `calibration`."""
    wanted = {
        number: episode
        for number, episode in enumerate(training)
        if "reconstructed" in variants_of(number, len(training))
    }
    return wanted | dict(enumerate(calibration, start=len(training)))


def fit_idm(
    idm: Idm,
    training: Sequence[Episode],
    calibration: Sequence[Episode],
    reconstructed: Mapping[int, Episode],
    train_config: TrainConfig,
    out: Store,
) -> dict[str, list[float]]:
    """Train both networks and calibrate, in place, with checkpoints in `out`. Return each stage's losses.

    `reconstructed` is empty, or holds each of `episodes_to_reconstruct` after a world model's autoencoder.
    """
    frame_losses = frame_stage.train_frame_encoder(
        idm, training, reconstructed, out, steps=train_config.steps, batch=train_config.batch, seed=train_config.seed
    )

    videos = encode_variants(idm, training, reconstructed, train_config.seed)
    temporal_steps = math.ceil(TEMPORAL_STEPS_SHARE * train_config.steps)
    temporal_losses = temporal_stage.train_temporal_net(idm, videos, out, steps=temporal_steps, seed=train_config.seed)

    idm.eval()
    reconstructed_calibration = {
        number - len(training): episode for number, episode in reconstructed.items() if number >= len(training)
    }
    calibrate(idm, encode_variants(idm, calibration, reconstructed_calibration, train_config.seed))
    return {frame_stage.STAGE_NAME: frame_losses, temporal_stage.STAGE_NAME: temporal_losses}


def find_debounced_dims(episodes: Sequence[Episode], schema: Schema) -> tuple[int, ...]:
    """Return the binary dimensions, state first, that almost always hold a value for more than DEBOUNCE_FRAMES."""
    dimensions = continuous_dimensions(schema.state + schema.action)
    labels = [snap_binary(continuous_labels(episode, schema), dimensions) for episode in episodes]
    debounced_dims = []
    for dim in of_kind(dimensions, "binary"):
        hold_frames = [frames for rows in labels for frames in _hold_frames(rows[:, dim])]
        if np.quantile(hold_frames, MAX_FLICKER_SHARE) > DEBOUNCE_FRAMES:
            debounced_dims.append(dim)
    return tuple(debounced_dims)


def _hold_frames(values: Floats) -> list[int]:
    """Return the length of each run of equal values."""
    switches = np.flatnonzero(np.diff(values)) + 1
    return list(np.diff([0, *switches, len(values)]))


def _set_standardisation(idm: Idm, episodes: Sequence[Episode]) -> None:
    """Set `idm.mean` and `idm.std`. They begin as 0 and 1, so `idm.targets` still gives the dataset's own units."""
    values = torch.cat([idm.targets(episode) for episode in episodes])
    low = values.new_tensor([idm.dimensions[dim].low for dim in idm.varying_dims])
    high = values.new_tensor([idm.dimensions[dim].high for dim in idm.varying_dims])
    idm.mean = values.mean(dim=0)
    idm.std = values.std(dim=0, correction=0).maximum((high - low) / RANGE_PER_MIN_STD)
    # A delta action of zero must stay zero at any gain or speed.
    idm.mean[idm.delta_dims] = 0
    # The two values of a binary dimension become -1 and 1.
    idm.mean[idm.binary_dims] = ((low + high) / 2)[idm.binary_dims]
    idm.std[idm.binary_dims] = ((high - low) / 2)[idm.binary_dims]
