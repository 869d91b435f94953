"""Depth cameras: telling them from colour cameras, and their statistics in their own unit.

Depth is stored as images in the rows, whose values are the depth, or as video of 12-bit codes.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

import av
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from reelkit.episode import Video
from reelkit.lerobot.layout import Feature, camera_info
from reelkit.lerobot.stats import PIXEL_STRIDE, QUANTILES, Stats, sampled_frames
from reelkit.video.clips import Clip

MAX_CODE = 4095
MILLIMETRES_PER_METRE = 1000
# lerobot's defaults for turning codes into depth. The lengths are in metres.
_QUANTISATION = {"video.depth_min": 0.01, "video.depth_max": 10.0, "video.shift": 3.5, "video.use_log": True}


@runtime_checkable
class DepthImages(Video, Protocol):
    """A depth camera's frames that are written as images in the rows. Any other depth camera is a `Clip`."""

    def raw_images(self, numbers: Sequence[int]) -> Iterator[NDArray[Any]]:
        """Yield these frames in their own type, such as uint16 or float32 [H, W]."""
        ...

    def embedded(self) -> pa.Array:
        """Return a column of `IMAGE_TYPE` that holds each frame as a PNG or TIFF file."""
        ...


def looks_like_depth(video: Video) -> bool:
    """Tell whether a camera has one channel of over 8 bits, which RGB cannot hold."""
    if isinstance(video, Clip):
        components = av.VideoFormat(video.file.index.pix_fmt).components
        return len(components) == 1 and components[0].bits > 8
    (image,) = stored_values(video, [0])
    return image.ndim == 2 and image.itemsize > 1


def stored_values(video: Video, numbers: Sequence[int]) -> Iterator[NDArray[Any]]:
    """Yield these frames of a depth camera as lerobot decodes them: an image's own values, or a video's codes."""
    if isinstance(video, Clip):
        for frame in video.file.raw_frames([video.in_file[number] for number in numbers]):
            yield frame.to_ndarray(format="gray12le")
    else:
        assert isinstance(video, DepthImages)
        yield from video.raw_images(numbers)


def _dequantised(codes: NDArray[Any], feature: Feature) -> NDArray[np.float64]:
    """Return the depth that a video's codes stand for, in the camera's `depth_unit`."""
    info = _QUANTISATION | {key: value for key, value in camera_info(feature).items() if value is not None}
    low = info["video.depth_min"]
    high = info["video.depth_max"]
    shift = info["video.shift"]
    share = codes / MAX_CODE
    if info["video.use_log"]:
        metres = (low + shift) * np.exp(share * math.log((high + shift) / (low + shift))) - shift
    else:
        metres = low + share * (high - low)
    return np.asarray(metres if info.get("depth_unit") == "m" else metres * MILLIMETRES_PER_METRE)


@dataclass(frozen=True)
class DepthHistogram:
    """The depths that occur, rising, and the frames' worth of pixels at each."""

    depths: NDArray[np.float64] = field(default_factory=lambda: np.empty(0))
    weights: NDArray[np.float64] = field(default_factory=lambda: np.empty(0))

    @classmethod
    def of(cls, video: Video, feature: Feature, samples: int) -> "DepthHistogram":
        """Estimate a depth camera's histogram from `samples` evenly spaced frames."""
        frames = stored_values(video, sampled_frames(len(video), samples))
        pixels = np.concatenate([frame[::PIXEL_STRIDE, ::PIXEL_STRIDE].ravel() for frame in frames])
        if pixels.dtype.kind == "f":  # rounded, so that the number of distinct depths stays bounded
            limit = np.finfo(np.float16).max
            pixels = pixels[np.isfinite(pixels)].clip(-limit, limit).astype(np.float16)
        values, counts = np.unique(pixels, return_counts=True)
        depths = _dequantised(values, feature) if isinstance(video, Clip) else values.astype(np.float64)
        return cls(depths, counts * len(video) / max(len(pixels), 1))

    def __add__(self, other: "DepthHistogram") -> "DepthHistogram":
        depths, positions = np.unique(np.concatenate([self.depths, other.depths]), return_inverse=True)
        weights = np.bincount(positions, np.concatenate([self.weights, other.weights]))
        return DepthHistogram(depths, weights.astype(np.float64))

    def stats(self) -> Stats:
        """Return the statistics for `meta/stats.json`, each [1, 1, 1]. They are 0 if no depth is finite."""
        depths, weights = (self.depths, self.weights) if len(self.depths) else (np.zeros(1), np.ones(1))
        shares = weights / weights.sum()
        mean = shares @ depths
        stats = {
            "min": depths[0],
            "max": depths[-1],
            "mean": mean,
            "std": np.sqrt(shares @ (depths - mean) ** 2),
            **{name: depths[(shares.cumsum() >= share).argmax()] for name, share in QUANTILES.items()},
        }
        return {name: [[[float(value)]]] for name, value in stats.items()} | {"count": [round(weights.sum())]}
