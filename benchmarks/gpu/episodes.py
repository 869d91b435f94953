"""Random episodes in memory, for training with no dataset and no video library."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from reelkit.episode import Episode, Frames
from reelkit.schema import Camera, Schema, dimensions

CAMERAS = "left", "right", "wrist"
FPS = 20
JOINTS = 7


@dataclass(frozen=True, eq=False)
class _Video:
    frames: Frames

    def __len__(self) -> int:
        return len(self.frames)

    def read(self, numbers: Sequence[int] | None = None) -> Frames:
        return self.frames if numbers is None else self.frames[list(numbers)]


def random_episodes(count: int, frames: int, side: int) -> tuple[list[Episode], Schema]:
    """Return episodes whose square views are noise, and whose actions are joint steps and a binary gripper."""
    rng = np.random.default_rng(0)

    def random_episode() -> Episode:
        steps = rng.normal(size=(frames, JOINTS))
        joints = steps.cumsum(axis=0) - steps
        gripper = np.arange(frames) >= frames // 2
        videos = {key: _Video(rng.integers(256, size=(frames, side, side, 3), dtype=np.uint8)) for key in CAMERAS}
        return Episode("close the left drawer", joints, np.column_stack([steps, gripper]), videos)

    episodes = [random_episode() for _ in range(count)]
    schema = Schema(
        fps=FPS,
        robot=None,
        cameras=tuple(Camera(key, side, side) for key in CAMERAS),
        state=dimensions(np.concatenate([episode.state for episode in episodes]), None),
        action=dimensions(np.concatenate([episode.action for episode in episodes]), None),
    )
    return episodes, schema
