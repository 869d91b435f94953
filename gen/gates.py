"""What is measured on each chunk, tile by tile, before anything is built on it."""

from dataclasses import dataclass

import numpy as np

from gen.tiling import Tiling
from reelkit.episode import Floats, Frames
from reelkit.gates import Margin
from reelkit.video.thumbnails import distance, thumbnails

MARGINS = {  # how far past the worst real clip a chunk may go
    "frozen": Margin(0.5),
    "jump": Margin(1, least=0.2),
    "colour": Margin(1, least=5),
    "blur": Margin(0.5, least=0.15),
    "noise": Margin(1, least=0.25),
}
SPAN = 4  # frames over which motion is measured


@dataclass(frozen=True, eq=False)
class ChunkMetrics:
    measures: dict[str, float]
    motion: list[float]  # for each new frame: the change since a few frames before, in grey levels


def _detail(frames: Frames) -> Floats:
    """The logarithm of each frame's finest contrast, which blur takes away and noise adds to."""
    grey = frames[..., 1].astype(np.float32)
    curvature = (
        4 * grey[:, 1:-1, 1:-1] - grey[:, :-2, 1:-1] - grey[:, 2:, 1:-1] - grey[:, 1:-1, :-2] - grey[:, 1:-1, 2:]
    )
    return np.asarray(np.log(np.sqrt(np.square(curvature).mean(axis=(1, 2))) + 0.1))


def measure_chunk(drawn: Frames, first: Frames, tiling: Tiling) -> ChunkMetrics:
    """`drawn` is a chunk after the last frame of its context. `first` is the rollout's real start, [1, H, W, 3]."""
    tiles, start = tiling.tiles(drawn), tiling.tiles(first)
    small = thumbnails(tiles)
    steps = distance(small[1:], small[:-1])
    motion = distance(small[SPAN:], small[:-SPAN]).max(axis=1)
    # The median over the picture sees the light change and not the arm move.
    shift = np.median((small[1::2] - thumbnails(start)).reshape(len(small) // 2, len(tiles), -1, 3), axis=2)

    measures = {"frozen": -np.log(motion.max() + 0.01)}
    for index, camera in enumerate(sorted(tiles)):
        name = camera.removeprefix("observation.images.")
        detail = _detail(tiles[camera][::-SPAN][:-1]) - _detail(start[camera])
        measures |= {
            f"jump/{name}": np.log((steps[0, index] + 0.5) / (steps[1:4, index].max() + 0.5)),
            f"colour/{name}": np.abs(shift[:, index]).max(),
            f"blur/{name}": -detail.min(),
            f"noise/{name}": detail.max(),
        }
    padded = np.pad(motion, (SPAN - 1, 0), mode="edge").astype(float).round(2)
    return ChunkMetrics({name: round(float(value), 4) for name, value in measures.items()}, padded.tolist())
