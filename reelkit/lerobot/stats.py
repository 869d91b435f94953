"""Statistics over all rows at once. Quantiles cannot be combined from those of single episodes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reelkit.episode import Video

QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}
MAX_VALUES_AT_ONCE = 2**18  # of a column, which keeps its float64 copy small
PIXEL_STRIDE = 2  # a histogram counts every second pixel of every second row

Stats = dict[str, Any]
Histogram = NDArray[np.floating[Any]]  # [3, 256]: the frames' worth of pixels at each level of each colour


def column_stats(values: NDArray[Any]) -> Stats:
    """Return the min, max, mean, std, quantiles and count of a column [rows, ...], as `meta/stats.json` holds them.

    They are those of the finite values, and 0 for a dimension that has none.
    """
    shape = values.shape[1:] or (1,)
    dimensions = values.reshape(len(values), -1).T
    step = max(1, MAX_VALUES_AT_ONCE // len(values))
    table = np.hstack([_summary(dimensions[start : start + step]) for start in range(0, len(dimensions), step)])
    names = "min", "max", "mean", "std", *QUANTILES
    stats = {name: row.reshape(shape).tolist() for name, row in zip(names, table, strict=True)}
    return stats | {"count": [len(values)]}


def _summary(dimensions: NDArray[Any]) -> NDArray[np.float64]:
    """Return the min, max, mean, std and quantiles of the finite values in [dimensions, rows], as [9, dimensions]."""
    values = np.ascontiguousarray(dimensions, np.float64)
    is_finite = np.isfinite(values)
    if not is_finite.all():
        finite_parts = (row[keep] if keep.any() else np.zeros(1) for row, keep in zip(values, is_finite, strict=True))
        return np.hstack([_summary(part[None]) for part in finite_parts])
    quantiles = np.quantile(values, list(QUANTILES.values()), axis=1)
    return np.vstack([values.min(axis=1), values.max(axis=1), values.mean(axis=1), values.std(axis=1), quantiles])


def sampled_frames(length: int, samples: int) -> list[int]:
    """Return up to `samples` evenly spaced frame numbers of a video."""
    midpoints = (np.arange(samples) + 0.5) * length // samples
    return sorted({int(midpoint) for midpoint in midpoints})


def histogram(video: Video, samples: int) -> Histogram:
    """Estimate a video's colour histogram from `samples` evenly spaced frames. Each channel sums to its length."""
    frames = video.read(sampled_frames(len(video), samples))
    pixels = frames[:, ::PIXEL_STRIDE, ::PIXEL_STRIDE].reshape(-1, 3)
    counts = np.stack([np.bincount(channel, minlength=256) for channel in pixels.T])
    return counts * (len(video) / len(pixels))


def summed(a: Mapping[str, Histogram], b: Mapping[str, Histogram]) -> dict[str, Histogram]:
    """Add two sets of histograms, camera by camera. A camera may be in only one of them."""
    return {**a} | {camera: counts + a.get(camera, 0) for camera, counts in b.items()}


def image_stats(counts: Histogram) -> Stats:
    """Return a camera's statistics for `meta/stats.json` from its histogram, each [3, 1, 1] on a scale of 0 to 1."""
    levels = np.arange(256) / 255
    num_frames = counts[0].sum()
    shares = counts / num_frames
    mean = shares @ levels
    cumulative = shares.cumsum(axis=1)
    occurs = counts > 0
    stats = {
        "min": levels[occurs.argmax(axis=1)],
        "max": levels[255 - occurs[:, ::-1].argmax(axis=1)],
        "mean": mean,
        "std": np.sqrt((shares * (levels - mean[:, None]) ** 2).sum(axis=1)),
        **{name: levels[(cumulative >= share).argmax(axis=1)] for name, share in QUANTILES.items()},
    }
    return {name: value.reshape(3, 1, 1).tolist() for name, value in stats.items()} | {"count": [round(num_frames)]}
