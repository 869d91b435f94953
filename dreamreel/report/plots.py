"""Plots of training, as PNG files."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from reelkit.episode import Floats


def _panels(count: int, columns: int) -> tuple[Figure, Any]:
    columns = min(columns, count)
    rows = -(-count // columns)
    figure = Figure(figsize=(3.2 * columns, 2.3 * rows))
    panels = figure.subplots(rows, columns, squeeze=False).ravel()
    figure.subplots_adjust(0.25 / columns, 0.22 / rows, 0.98, 1 - 0.15 / rows, wspace=0.35, hspace=0.55)
    for panel in panels[count:]:
        panel.set_visible(False)
    return figure, panels


def _png(figure: Figure) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, dpi=90)
    return file.getvalue()


def loss_curves(losses: Mapping[str, Sequence[float]]) -> bytes:
    figure, panels = _panels(len(losses), 3)
    for panel, (stage, values) in zip(panels, losses.items(), strict=False):
        width = max(1, len(values) // 100)
        panel.plot(np.arange(width, len(values) + 1), np.convolve(values, np.ones(width) / width, "valid"))
        panel.set(title=f"{stage} loss", xlabel="step", yscale="log" if min(values) > 0 else "linear")
    return _png(figure)


def predicted_against_true(names: Sequence[str], true: Floats, predicted: Floats, first: int) -> bytes:
    """Two panels for each column: all frames as points, and the `first` frames, one episode, through time."""
    figure, panels = _panels(2 * len(names), 6)
    some = slice(None, None, max(1, len(true) // 2000))
    for index, name in enumerate(names):
        points, curves = panels[2 * index : 2 * index + 2]
        points.plot(true[some, index], predicted[some, index], ".", markersize=2, alpha=0.4, color="tab:orange")
        points.axline((true[0, index],) * 2, slope=1, color="grey", linewidth=0.8)
        points.set(xlabel="true", ylabel="predicted")
        curves.plot(true[:first, index], label="true")
        curves.plot(predicted[:first, index], label="predicted")
        curves.set(xlabel="frame")
        for panel in points, curves:
            panel.set_title(name, parse_math=False)
    panels[1].legend()
    return _png(figure)
