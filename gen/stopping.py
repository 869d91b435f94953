"""The stop rule. A rollout is done when it has lasted long enough, looks like the end of its task, and is at rest."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from gen.progress import HALFWAY

DONE_PROGRESS = 0.85  # of an episode's whole movement. A pause is as still as an end, but has less progress
MIN_SHARE_OF_SHORTEST = 0.7  # no task is done in less of the time that its shortest real episode took
REST_SECONDS = 0.3  # of an idle ending that are kept
MIN_REST_FRAMES = 2
BRISK_QUANTILE = 0.75  # of the real frames' motion
REST_SHARE_OF_BRISK = 0.2


class MeasuredChunk(Protocol):
    @property
    def motion(self) -> Sequence[float]:
        """For each new frame, in grey levels."""

    @property
    def progress(self) -> float:
        """How far through its task the last frame looks, from 0 to 1."""

    @property
    def late_progress(self) -> float:
        """The same, compared only with the second halves of real episodes."""


Chain = Sequence[MeasuredChunk]


@dataclass(frozen=True)
class RestDetector:
    max_motion: float  # in grey levels; a frame with no more than this is at rest
    rest_frames: int

    @classmethod
    def fit(cls, real_motion: Sequence[float], frames_per_second: float) -> "RestDetector":
        brisk_motion = float(np.quantile(real_motion, BRISK_QUANTILE))
        return cls(REST_SHARE_OF_BRISK * brisk_motion, max(MIN_REST_FRAMES, round(REST_SECONDS * frames_per_second)))

    def frames_to_keep(self, motion: Sequence[float]) -> int | None:
        """Return how many frames remain without the idle ending, or None if they have not come to rest."""
        moving = np.flatnonzero(np.asarray(motion) > self.max_motion)
        if not len(moving):
            return None
        last_moving = int(moving[-1])
        if len(motion) - last_moving <= self.rest_frames // 2:
            return None
        return min(len(motion), last_moving + 1 + self.rest_frames)


@dataclass(frozen=True, kw_only=True)
class StopRule:
    """For one entry. Steps are control steps, counted from the beginning of the real episode."""

    start_step: int
    steps_per_frame: float
    shortest_steps: int  # of the real episodes of its task
    longest_steps: int
    is_known_task: bool  # some real episode has its instruction
    rest: RestDetector | None  # None if the real episodes were not measured

    def frames_if_done(self, chain: Chain) -> int | None:
        """Return how many of the chain's frames to keep if its task is done, and otherwise None."""
        if self.rest and chain and self.looks_done(chain):
            return self.rest.frames_to_keep(_motion(chain))
        return None

    def looks_done(self, chain: Chain) -> bool:
        # Some tasks end as they began, so looking like the end counts only after a plausible time.
        return self._is_long_enough(chain) and chain[-1].progress >= DONE_PROGRESS

    def is_finished(self, chain: Chain) -> bool | None:
        """Judge a chain whose chunks have run out. It need not be at rest, because some tasks end in motion.

        The answer is None for a chain at rest whose instruction no real episode has.
        """
        if not self._is_long_enough(chain):
            return False
        last = chain[-1]
        was_past_halfway = any(chunk.progress >= HALFWAY for chunk in chain)
        if last.progress >= DONE_PROGRESS or (was_past_halfway and last.late_progress >= DONE_PROGRESS):
            return True
        is_moving = self.rest is not None and self.rest.frames_to_keep(_motion(chain)) is None
        return False if self.is_known_task or is_moving else None

    def needs_more_chunks(self, chain: Chain) -> bool:
        """Return whether some real episodes last longer than this chain. More chunks are then the better cure."""
        return self._steps(chain) < self.longest_steps

    def _is_long_enough(self, chain: Chain) -> bool:
        return self._steps(chain) >= MIN_SHARE_OF_SHORTEST * self.shortest_steps

    def _steps(self, chain: Chain) -> float:
        return self.start_step + sum(len(chunk.motion) for chunk in chain) * self.steps_per_frame


def _motion(chain: Chain) -> list[float]:
    return [value for chunk in chain for value in chunk.motion]
