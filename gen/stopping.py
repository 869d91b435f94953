"""When a rollout is over: it has come to rest, and it looks as real episodes of its task do at their end."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gen.tiling import Tiling
from reelkit.episode import Episode, Floats, Frames, Views
from reelkit.hashing import digest
from reelkit.parallel import prefetch_map
from reelkit.video.thumbnails import distance, thumbnails

MILESTONES = 24  # frames kept of each real episode
EPISODES_PER_TASK = 32
NEIGHBOURS = 5  # real episodes that vote on how far along a frame is
DONE_PROGRESS = 0.85  # of an episode's whole movement; a pause is as still as an end, but not as far along
HALFWAY = 0.5
REST_SECONDS = 0.3
STILL = 0.2  # of brisk real motion


def collect_milestones(episodes: Sequence[Episode], tiling: Tiling) -> Views:
    """For each task, thumbnails from start to end of some real episodes: [episodes, MILESTONES, cameras, h, w, 3]."""

    def small(episode: Episode) -> Frames:
        views = episode.views(np.linspace(0, len(episode) - 1, MILESTONES).round().astype(int).tolist())
        return thumbnails(tiling.tiles(tiling.join(views))).astype(np.uint8)

    by_task: dict[str, list[Episode]] = {}
    for episode in episodes:
        by_task.setdefault(digest(episode.task), []).append(episode)
    return {task: np.stack(list(prefetch_map(small, some[:EPISODES_PER_TASK]))) for task, some in by_task.items()}


class ProgressEstimator:
    def __init__(self, collected: Views) -> None:
        self.real, self.along = collected, {task: _along(real) for task, real in collected.items()}

    def progress(self, task: str, frame: Views, since: float = 0.0) -> float:
        """How far along the real frames most like this one are, from `since` to 1.

        A task that no real episode shows is compared with all.
        """
        tasks = [digest(task)] if digest(task) in self.real else list(self.real)
        seen = thumbnails(frame)
        along = np.concatenate([self.along[name] for name in tasks])
        apart = np.stack([distance(episode, seen).sum(axis=1) for name in tasks for episode in self.real[name]])
        apart[along < since] = np.inf
        closest = np.argsort(apart.min(axis=1))[:NEIGHBOURS]
        return float(np.median(along[closest, apart[closest].argmin(axis=1)]))


def looks_finished(along: Sequence[float], last_in_second_half: float) -> bool:
    """From the progress at the end of each chunk, and that of the last frame among the second halves of episodes.

    Some tasks end much as they began. Once a rollout has been past halfway, such a frame is taken as the end.
    """
    was_past_halfway = max(along) >= HALFWAY
    return along[-1] >= DONE_PROGRESS or (was_past_halfway and last_in_second_half >= DONE_PROGRESS)


def _along(real: Frames) -> Floats:
    """Counted in movement, not in time, so that an idle ending is all the way along."""
    moved = distance(real[:, 1:], real[:, :-1].astype(np.float32)).sum(axis=2).cumsum(axis=1)
    return np.asarray(np.pad(moved / (moved[:, -1:] + 1e-6), ((0, 0), (1, 0))))


@dataclass(frozen=True)
class StopCriterion:
    still: float  # motion below this is rest
    rest: int  # frames

    @classmethod
    def fit(cls, real_motion: Sequence[float], frames_per_second: float) -> "StopCriterion":
        return cls(STILL * float(np.quantile(real_motion, 0.75)), max(2, round(REST_SECONDS * frames_per_second)))

    def frames_to_keep(self, motion: Sequence[float]) -> int | None:
        """Of the new frames so far, without their idle tail; None if they have not come to rest."""
        moving = np.flatnonzero(np.asarray(motion) > self.still)
        if not len(moving) or len(motion) - moving[-1] <= self.rest // 2:
            return None
        return min(len(motion), int(moving[-1]) + 1 + self.rest)
