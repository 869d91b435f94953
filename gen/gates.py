"""What is measured on each chunk, tile by tile, before anything is built on it."""

from dataclasses import dataclass

import numpy as np

from gen.tiling import Tiling
from reelkit.episode import Floats, Frames, Views
from reelkit.limits import Margin
from reelkit.pictures import resize

MARGINS = {  # how far past the worst real clip a chunk may go
    "frozen": Margin(0.5),
    "jump": Margin(1, least=0.2),
    "colour": Margin(1, least=5),
    "blur": Margin(0.5, least=0.15),
    "noise": Margin(1, least=0.25),
}
THUMBNAIL = 16  # pixels on a side: enough to see an arm move, too few to see grain
SPAN = 4  # frames over which motion is measured


@dataclass(frozen=True, eq=False)
class Look:
    measures: dict[str, float]
    motion: list[float]  # for each new frame: the change since a few frames before, in grey levels


def thumbnails(views: Views) -> Floats:
    """[T, cameras, 16, 16, 3], in order of camera key."""
    return np.stack([resize(views[key], THUMBNAIL, THUMBNAIL) for key in sorted(views)], axis=1).astype(np.float32)


def distance(a: Floats | Frames, b: Floats) -> Floats:
    """Between thumbnails, for each camera, in grey levels."""
    return np.asarray(np.sqrt(np.square(a - b).mean(axis=(-3, -2, -1))))


def _detail(frames: Frames) -> Floats:
    """The logarithm of each frame's finest contrast, which blur takes away and noise adds to."""
    grey = frames[..., 1].astype(np.float32)
    curvature = (
        4 * grey[:, 1:-1, 1:-1] - grey[:, :-2, 1:-1] - grey[:, 2:, 1:-1] - grey[:, 1:-1, :-2] - grey[:, 1:-1, 2:]
    )
    return np.asarray(np.log(np.sqrt(np.square(curvature).mean(axis=(1, 2))) + 0.1))


def look_at(drawn: Frames, first: Frames, tiling: Tiling) -> Look:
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
    return Look({name: round(float(value), 4) for name, value in measures.items()}, padded.tolist())
