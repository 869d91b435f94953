"""Corrections to an IDM's predictions for one video. They need numpy only."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from reelkit.episode import Floats
from reelkit.schema import Dimension, of_kind

DEBOUNCE_FRAMES = 2  # a binary dimension that switches back within this many frames has only flickered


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
