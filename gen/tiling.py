"""Several cameras in one frame, and back. Views are stretched to fill their tiles; there are no gutters."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from reelkit.episode import Frames, Views
from reelkit.schema import Camera
from reelkit.video.images import resize

Grid = tuple[tuple[str | None, ...], ...]  # rows of camera keys; None is a black tile


@dataclass(frozen=True)
class Tiling:
    grid: Grid
    height: int
    width: int

    def _places(self) -> Iterator[tuple[str | None, slice, slice]]:
        height, width = self.height // len(self.grid), self.width // len(self.grid[0])
        for row, cameras in enumerate(self.grid):
            for column, camera in enumerate(cameras):
                yield camera, slice(row * height, (row + 1) * height), slice(column * width, (column + 1) * width)

    def join(self, views: Views) -> Frames:
        frames = np.zeros((len(next(iter(views.values()))), self.height, self.width, 3), np.uint8)
        for camera, rows, columns in self._places():
            if camera:
                frames[:, rows, columns] = resize(views[camera], rows.stop - rows.start, columns.stop - columns.start)
        return frames

    def tiles(self, frames: Frames) -> Views:
        """Each camera at the size of its tile."""
        return {camera: frames[:, rows, columns] for camera, rows, columns in self._places() if camera}

    def split(self, frames: Frames, cameras: Sequence[Camera]) -> Views:
        """Each camera at its own size."""
        tiles = self.tiles(frames)
        return {camera.key: resize(tiles[camera.key], camera.height, camera.width) for camera in cameras}


def arrange(cameras: Sequence[Camera], shape: str) -> Grid:
    """`grid` is DreamGen's 2x2 (left, right, wrist, black); `row` is side by side, with no tile wasted."""

    def place(camera: Camera) -> tuple[bool, bool]:
        return "wrist" in camera.name or "hand" in camera.name, "right" in camera.name

    keys: list[str | None] = [camera.key for camera in sorted(cameras, key=place)]
    if shape == "row" or len(keys) == 1:
        return (tuple(keys),)
    columns = max(2, -(-len(keys) // 2))
    keys += [None] * (2 * columns - len(keys))
    return tuple(keys[:columns]), tuple(keys[columns:])
