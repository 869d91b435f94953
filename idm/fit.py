"""Fitting an IDM to episodes: its statistics, its two networks, and then its calibration.

This module and those that it imports need only torch, NumPy and safetensors, so the GPU checks run anywhere.
"""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from typing import Any

import numpy as np
import torch

from idm import frame_stage, motion_stage
from idm.calibrate import calibrate
from idm.card import IdmCard
from idm.fused import FusedIdm
from idm.motion_stage import FlowVideo
from idm.postprocess import DEBOUNCE_FRAMES, snap_binary
from idm.protocol import LabelledFrame, continuous_labels
from idm.stored_flow import stored_flow
from reelkit.episode import Episode, Floats
from reelkit.motion import ActionStateRegression
from reelkit.rotations import continuous_dimensions
from reelkit.schema import Schema, of_kind
from reelkit.storage.store import Store
from reelkit.training.checkpoint import read_checkpoint
from reelkit.training.loop import Stage

DEFAULT_LR = 3e-3
FRAME_STEPS_SHARE = 0.5  # of the motion network's training steps
BACKBONE_LR_SHARE = 0.01  # of the learning rate, for a pretrained backbone
MAX_RECONSTRUCTED = 500  # training episodes
MIN_SPEED_RMS = 0.01  # standard deviations a second; it prevents a division by zero
RANGE_PER_MIN_STD = 100  # a dimension's standard deviation counts as at least its range divided by this
MAX_FLICKER_SHARE = 0.02  # of the real holds of a binary dimension; if more are as short as a flicker, none is removed


@dataclass(frozen=True, kw_only=True)
class TrainConfig:
    """The settings of one training."""

    backbone: str  # "small", or a DINOv2 on the Hub or in a folder
    size: int  # pixels; each view is stretched to this square
    steps: int  # optimiser steps of the motion network
    batch: int  # frames in a step of the frame encoder; the motion network's batch grows with it
    seed: int
    lr: float = DEFAULT_LR  # the peak learning rate


def untrained_idm(
    training: Sequence[Episode],
    schema: Schema,
    train_config: TrainConfig,
    pretrained: Any,
    seen: tuple[str, ...],
    device: torch.device,
) -> FusedIdm:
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
    idm = FusedIdm(card, pretrained).to(device)
    _set_standardisation(idm, training)
    jacobian = torch.from_numpy(regression.action_state_jacobian)
    idm.action_state_jacobian[regression.continuous_state_dims] = jacobian.to(idm.action_state_jacobian)
    return idm


def episodes_to_reconstruct(training: Sequence[Episode], calibration: Sequence[Episode]) -> dict[int, Episode]:
    """Return the episodes that `fit_idm` wants reconstructed, numbered through `training` and then `calibration`."""
    return dict(enumerate(training[:MAX_RECONSTRUCTED])) | dict(enumerate(calibration, start=len(training)))


def fit_idm(
    idm: FusedIdm,
    training: Sequence[Episode],
    calibration: Sequence[Episode],
    reconstructed: Mapping[int, Episode],
    train_config: TrainConfig,
    out: Store,
    start_images: Iterable[LabelledFrame] = (),
) -> dict[str, list[float]]:
    """Train both networks and calibrate, in place, with checkpoints in `out`. Return each stage's losses.

    `reconstructed` is empty, or holds each of `episodes_to_reconstruct` after a world model's autoencoder.
    """
    episodes = {f"real-{number}": episode for number, episode in enumerate([*training, *calibration])}
    episodes |= {f"reconstructed-{number}": episode for number, episode in reconstructed.items()}
    training_names = _video_names(range(len(training)), reconstructed)
    held_out_names = _video_names(range(len(training), len(training) + len(calibration)), reconstructed)
    held_out = [episodes[name] for name in held_out_names]

    frame_losses = frame_stage.train_frame_encoder(
        idm,
        [episodes[name] for name in training_names],
        held_out,
        _frame_stage(idm, train_config, out),
        train_config.batch,
        out,
        start_images,
    )
    videos = {name: FlowVideo(episodes[name], path) for name, path in stored_flow(idm, episodes, out).items()}
    motion_losses = motion_stage.train_motion_net(
        idm,
        [videos[name] for name in training_names],
        [videos[name] for name in held_out_names],
        Stage(motion_stage.STAGE_NAME, train_config.steps, train_config.lr, train_config.seed),
        train_config.batch,
        out,
    )
    calibrate(idm.eval(), held_out)
    return {frame_stage.STAGE_NAME: frame_losses, motion_stage.STAGE_NAME: motion_losses}


def _video_names(numbers: range, reconstructed: Collection[int]) -> list[str]:
    """Return the names of these episodes' videos. Any reconstructed ones are repeated until they are half of them."""
    real_names = [f"real-{number}" for number in numbers]
    reconstructed_names = [f"reconstructed-{number}" for number in numbers if number in reconstructed]
    return real_names + list(islice(cycle(reconstructed_names), len(real_names)))


def _frame_stage(idm: FusedIdm, train_config: TrainConfig, out: Store) -> Stage:
    steps = math.ceil(FRAME_STEPS_SHARE * train_config.steps)
    # Where an appearance-only IDM was begun, the frame encoder had all of `steps`, and it keeps what it has learned.
    if checkpoint := read_checkpoint(out, frame_stage.STAGE_NAME):
        steps = max(steps, len(checkpoint.losses))
    backbone_lr = BACKBONE_LR_SHARE * train_config.lr
    pretrained = idm.frame_encoder.pretrained
    return Stage(frame_stage.STAGE_NAME, steps, train_config.lr, train_config.seed, pretrained, backbone_lr)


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


def _set_standardisation(idm: FusedIdm, episodes: Sequence[Episode]) -> None:
    """Set `idm.mean`, `idm.std` and `idm.step_rms`. Until then, `idm.targets` gives the dataset's own units."""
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
    steps = torch.cat([idm.targets(episode)[:, idm.state_dims].diff(dim=0) for episode in episodes])
    if len(steps):
        idm.step_rms[idm.state_dims] = steps.square().mean(dim=0).sqrt().clamp(min=MIN_SPEED_RMS / idm.schema.fps)
