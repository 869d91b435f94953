"""Plots of training, as PNG files."""

import io
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from reelkit.episode import Floats

PANEL_WIDTH_INCHES = 3.2
PANEL_HEIGHT_INCHES = 2.3
DPI = 90
SMOOTHING_WINDOWS = 100  # a loss is smoothed over a window that fits this many times into its steps
SCATTER_POINTS = 2000  # a scatter plot skips frames, down to about this many


def loss_curves(losses: Mapping[str, Sequence[float]]) -> bytes:
    """Return a PNG with one panel for each stage of training, from its loss at each step."""
    figure, panels = _panels(len(losses), max_columns=3)
    for panel, (stage, values) in zip(panels, losses.items(), strict=True):
        window = max(1, len(values) // SMOOTHING_WINDOWS)
        smoothed = np.convolve(values, np.ones(window) / window, "valid")
        panel.plot(np.arange(window, len(values) + 1), smoothed)
        panel.set(title=f"{stage} loss", xlabel="step", yscale="log" if min(values) > 0 else "linear")
    return _png(figure)


def predicted_against_true(names: Sequence[str], true: Floats, predicted: Floats, first: int) -> bytes:
    """Return a PNG with two panels for each dimension of `true` and `predicted`, which are [frames, len(names)].

    One panel shows all frames as points. The other shows the `first` frames, which are one episode, through time.
    """
    figure, panels = _panels(2 * len(names), max_columns=6)
    stride = max(1, len(true) // SCATTER_POINTS)
    for index, name in enumerate(names):
        scatter = panels[2 * index]
        scatter.plot(
            true[::stride, index], predicted[::stride, index], ".", markersize=2, alpha=0.4, color="tab:orange"
        )
        on_diagonal = true[0, index], true[0, index]
        scatter.axline(on_diagonal, slope=1, color="grey", linewidth=0.8)
        scatter.set(xlabel="true", ylabel="predicted")
        scatter.set_title(name, parse_math=False)

        curves = panels[2 * index + 1]
        curves.plot(true[:first, index], label="true")
        curves.plot(predicted[:first, index], label="predicted")
        curves.set(xlabel="frame")
        curves.set_title(name, parse_math=False)
    panels[1].legend()
    return _png(figure)


def _panels(count: int, max_columns: int) -> tuple[Figure, Any]:
    """Return a figure and its `count` axes, row by row."""
    columns = min(max_columns, count)
    rows = math.ceil(count / columns)
    figure = Figure(figsize=(PANEL_WIDTH_INCHES * columns, PANEL_HEIGHT_INCHES * rows))
    panels = figure.subplots(rows, columns, squeeze=False).ravel()
    figure.subplots_adjust(
        left=0.25 / columns, bottom=0.22 / rows, right=0.98, top=1 - 0.15 / rows, wspace=0.35, hspace=0.55
    )
    for panel in panels[count:]:
        panel.set_visible(False)
    return figure, panels[:count]


def _png(figure: Figure) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, dpi=DPI)
    return file.getvalue()
