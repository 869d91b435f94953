"""Statistics over all rows at once. Quantiles cannot be combined from those of single episodes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reelkit.episode import Video

QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}
Stats = dict[str, Any]
Histogram = NDArray[np.floating[Any]]  # [3, 256]: the frames' worth of pixels at each level of each colour


def column_stats(values: NDArray[Any]) -> Stats:
    """For [rows, ...]. One dimension at a time, which keeps the float64 copy small."""
    shape = values.shape[1:] or (1,)
    table = []
    for dimension in values.reshape(len(values), -1).T:
        column = dimension.astype(np.float64)
        table.append(
            [column.min(), column.max(), column.mean(), column.std(), *np.quantile(column, [*QUANTILES.values()])]
        )
    names = "min", "max", "mean", "std", *QUANTILES
    stats = {name: row.reshape(shape).tolist() for name, row in zip(names, np.array(table).T, strict=True)}
    return stats | {"count": [len(values)]}


def histogram(video: Video, samples: int) -> Histogram:
    """Estimated from a few frames spread through the video."""
    numbers = np.unique((np.arange(samples) + 0.5) * len(video) // samples).astype(int).tolist()
    pixels = video.read(numbers)[:, ::2, ::2].reshape(-1, 3)
    return np.stack([np.bincount(colour, minlength=256) for colour in pixels.T]) * (len(video) / len(pixels))


def summed(a: Mapping[str, Histogram], b: Mapping[str, Histogram]) -> dict[str, Histogram]:
    """Camera by camera."""
    return {**a} | {camera: counts + a.get(camera, 0) for camera, counts in b.items()}


def image_stats(counts: Histogram) -> Stats:
    """Each [3, 1, 1], on a scale of 0 to 1."""
    levels, frames = np.arange(256) / 255, counts[0].sum()
    shares = counts / frames
    mean, below = shares @ levels, shares.cumsum(axis=1)
    stats = {
        "min": levels[(counts > 0).argmax(axis=1)],
        "max": levels[255 - (counts[:, ::-1] > 0).argmax(axis=1)],
        "mean": mean,
        "std": np.sqrt((shares * (levels - mean[:, None]) ** 2).sum(axis=1)),
        **{name: levels[(below >= share).argmax(axis=1)] for name, share in QUANTILES.items()},
    }
    return {name: value.reshape(3, 1, 1).tolist() for name, value in stats.items()} | {"count": [round(frames)]}
