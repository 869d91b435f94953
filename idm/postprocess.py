"""Corrections to an IDM's predictions for one video. Importing this module does not import torch."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from idm.protocol import Labels
from reelkit.episode import Floats
from reelkit.rotations import from_continuous, with_signs_of_state
from reelkit.schema import Dimension, Schema, of_kind

if TYPE_CHECKING:
    from torch import Tensor

DEBOUNCE_FRAMES = 2  # a binary dimension that switches back within this many frames has only flickered
DRIFT_FIX_FRAMES = 20  # the first delta actions, over which the correction of the initial drift is spread
DRIFT_MEASURE_FRAMES = 4  # the frames after those, over which that drift is averaged


def correct_initial_drift(deltas: "Tensor", positions: "Tensor", fps: float) -> "Tensor":
    """Change the first delta actions in place so that they add up to the change in `positions`, and return them all.

    Both are [T, delta dimensions]: `deltas` in standard deviations, and `positions` in those times seconds.
    A rollout changes its look after its one real frame. The temporal network takes some of that for motion, and an
    error there would displace all that follows.
    """
    num_fixed = min(DRIFT_FIX_FRAMES, len(deltas) - 1)
    displacement = (positions - positions[0]) * fps
    sum_of_earlier_deltas = deltas.cumsum(dim=0) - deltas
    shortfall = displacement - sum_of_earlier_deltas
    mean_shortfall = shortfall[num_fixed : num_fixed + DRIFT_MEASURE_FRAMES].mean(dim=0)
    deltas[:num_fixed] += mean_shortfall / max(num_fixed, 1)
    return deltas


def debounce(values: Floats) -> Floats:
    """Return the running median of [T, dimensions] over DEBOUNCE_FRAMES on each side, mirrored at the ends."""
    padded = np.pad(values, ((DEBOUNCE_FRAMES, DEBOUNCE_FRAMES), (0, 0)), mode="reflect")
    windows = sliding_window_view(padded, 2 * DEBOUNCE_FRAMES + 1, axis=0)
    medians: Floats = np.median(windows, axis=-1)
    return medians


def snap_binary(values: Floats, dimensions: Sequence[Dimension]) -> Floats:
    """Return a copy of [T, dimensions] in which each binary dimension has the nearer of its two real values."""
    snapped = values.copy()
    for index in of_kind(dimensions, "binary"):
        dimension = dimensions[index]
        middle = (dimension.low + dimension.high) / 2
        snapped[:, index] = np.where(values[:, index] > middle, dimension.high, dimension.low)
    return snapped


def start_offset(state: Floats, start_state: Floats, dimensions: Sequence[Dimension]) -> Floats:
    """Return the known first state minus the first row of `state`, with 0 in the dimensions that are not continuous."""
    continuous = of_kind(dimensions, "continuous")
    offset = np.zeros(len(dimensions))
    offset[continuous] = (start_state - state[0])[continuous]
    return offset


def dataset_labels(labels: Labels, schema: Schema, start_state: Floats | None) -> Labels:
    """Return labels as a dataset holds them, from their continuous form. They begin at `start_state`, if given."""
    state = dataset_rows(labels.state, schema.state, start_state)
    action = with_signs_of_state(dataset_rows(labels.action, schema.action), state, schema)
    return replace(labels, state=state, action=action)


def dataset_rows(values: Floats, dimensions: Sequence[Dimension], start: Floats | None = None) -> Floats:
    """Return a state or action [T, dimensions] as a dataset holds it, from its continuous form.

    It begins with the row `start`, if that is given. A parked joint has its one value in every row, also in the first:
    a trace of noise in so few rows would be blown up by normalisation.
    """
    rows = from_continuous(values, dimensions, start).copy()
    if start is not None:
        rows[0] = start
    parked = [dim for dim, dimension in enumerate(dimensions) if dimension.parked_at is not None]
    rows[:, parked] = [dimensions[dim].constant for dim in parked]
    return rows
