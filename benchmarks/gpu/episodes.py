"""Random episodes in memory, for training with no dataset and no video library."""

import numpy as np

from reelkit.episode import Episode
from reelkit.schema import Camera, Schema, dimensions
from tests.support.decoded import Decoded

CAMERAS = "left", "right", "wrist"
FPS = 20
JOINTS = 7


def random_episodes(count: int, frames: int, side: int) -> tuple[list[Episode], Schema]:
    """Return episodes whose square views are noise, and whose actions are joint steps and a binary gripper."""
    rng = np.random.default_rng(0)

    def random_episode() -> Episode:
        steps = rng.normal(size=(frames, JOINTS))
        joints = steps.cumsum(axis=0) - steps
        gripper = np.arange(frames) >= frames // 2
        videos = {key: Decoded(rng.integers(256, size=(frames, side, side, 3), dtype=np.uint8)) for key in CAMERAS}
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
