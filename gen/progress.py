"""How far through its task a frame looks, from the frames of real episodes that are most like it."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from gen.tiling import Tiling
from reelkit.episode import Episode, Floats, Frames, Views
from reelkit.hashing import digest
from reelkit.parallel import prefetch_map
from reelkit.video.thumbnails import distance, thumbnails

REFERENCE_FRAMES = 24  # of each real episode, evenly from its start to its end
MAX_EPISODES_PER_TASK = 32
NEIGHBOURS = 5  # real episodes, of whose progress the median is taken
HALFWAY = 0.5
MIN_MOVEMENT = 1e-6  # grey levels; it keeps an episode without motion from dividing by zero


def reference_frames(episodes: Sequence[Episode], tiling: Tiling) -> Views:
    """Return thumbnails of some real episodes, by their task's digest: uint8 [episodes, frames, cameras, h, w, 3]."""

    def episode_thumbnails(episode: Episode) -> Frames:
        numbers = np.linspace(0, len(episode) - 1, REFERENCE_FRAMES).round().astype(int).tolist()
        tiles = tiling.tiles(tiling.join(episode.views(numbers)))
        return thumbnails(tiles).astype(np.uint8)

    by_task = defaultdict(list)
    for episode in episodes:
        by_task[digest(episode.task)].append(episode)
    return {
        task: np.stack(list(prefetch_map(episode_thumbnails, of_task[:MAX_EPISODES_PER_TASK])))
        for task, of_task in by_task.items()
    }


class ProgressEstimator:
    def __init__(self, references: Views) -> None:
        """`references` is the result of `reference_frames`."""
        self.references = references
        self.reference_progress = {task: _progress_by_movement(frames) for task, frames in references.items()}

    def progress(self, task: str, frame: Views, since: float = 0.0) -> float:
        """Return the progress of the real frames that are most like this one, among those from `since` to 1.

        A task that no real episode shows is compared with all tasks.
        """
        tasks = [digest(task)] if digest(task) in self.references else list(self.references)
        thumbnail = thumbnails(frame)
        episodes = [episode for key in tasks for episode in self.references[key]]
        progress = np.concatenate([self.reference_progress[key] for key in tasks])  # [episodes, frames]
        distances = np.stack([distance(episode, thumbnail).sum(axis=1) for episode in episodes])
        distances[progress < since] = np.inf
        nearest_episodes = np.argsort(distances.min(axis=1))[:NEIGHBOURS]
        nearest_frames = distances[nearest_episodes].argmin(axis=1)
        return float(np.median(progress[nearest_episodes, nearest_frames]))


def _progress_by_movement(references: Frames) -> Floats:
    """[episodes, frames] from 0 to 1. It counts movement and not time, so all of an idle ending is at 1."""
    steps = distance(references[:, 1:], references[:, :-1].astype(np.float32)).sum(axis=2)
    moved = steps.cumsum(axis=1)
    shares = moved / (moved[:, -1:] + MIN_MOVEMENT)
    return np.asarray(np.pad(shares, ((0, 0), (1, 0))))
