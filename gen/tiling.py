"""Several cameras in one frame, and back. Views are stretched to fill their tiles; there are no gutters."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from reelkit.episode import Frames, Views
from reelkit.schema import Camera
from reelkit.video.images import resize

MIN_GRID_COLUMNS = 2
WRIST_WORDS = "wrist", "hand"  # in a camera's name
RIGHT_WORD = "right"

Grid = tuple[tuple[str | None, ...], ...]  # rows of camera keys; None is a black tile


@dataclass(frozen=True)
class Tiling:
    """Where each camera is in a frame of `height` by `width` pixels."""

    grid: Grid
    height: int
    width: int

    def _places(self) -> Iterator[tuple[str | None, slice, slice]]:
        height = self.height // len(self.grid)
        width = self.width // len(self.grid[0])
        for row, cameras in enumerate(self.grid):
            for column, camera in enumerate(cameras):
                yield camera, slice(row * height, (row + 1) * height), slice(column * width, (column + 1) * width)

    def join(self, views: Views) -> Frames:
        """Return all cameras in one frame, uint8 [T, height, width, 3]."""
        num_frames = len(next(iter(views.values())))
        frames = np.zeros((num_frames, self.height, self.width, 3), np.uint8)
        for camera, rows, columns in self._places():
            if camera:
                frames[:, rows, columns] = resize(views[camera], rows.stop - rows.start, columns.stop - columns.start)
        return frames

    def tiles(self, frames: Frames) -> Views:
        """Return each camera's frames at the size of its tile."""
        return {camera: frames[:, rows, columns] for camera, rows, columns in self._places() if camera}

    def split(self, frames: Frames, cameras: Sequence[Camera]) -> Views:
        """Return each camera's frames at its own size."""
        tiles = self.tiles(frames)
        return {camera.key: resize(tiles[camera.key], camera.height, camera.width) for camera in cameras}


def arrange(cameras: Sequence[Camera], shape: str) -> Grid:
    """Return the cameras as a `grid`, DreamGen's two rows (left, right; wrist, black), or side by side in a `row`."""
    keys: list[str | None] = [camera.key for camera in sorted(cameras, key=_left_right_wrist)]
    if shape == "row" or len(keys) == 1:
        return (tuple(keys),)
    columns = max(MIN_GRID_COLUMNS, math.ceil(len(keys) / 2))
    keys += [None] * (2 * columns - len(keys))
    return tuple(keys[:columns]), tuple(keys[columns:])


def _left_right_wrist(camera: Camera) -> tuple[bool, bool]:
    is_on_wrist = any(word in camera.name for word in WRIST_WORDS)
    return is_on_wrist, RIGHT_WORD in camera.name
