"""What a replay says about an episode."""

from collections.abc import Sequence
from typing import Literal

Verdict = Literal["solved", "task failed", "solved at its start"]
SOLVED: Verdict = "solved"
TASK_FAILED: Verdict = "task failed"
SOLVED_AT_START: Verdict = "solved at its start"
# A simulator that cannot repeat a real episode says nothing about what continues it.
REAL_EPISODE_FAILS = "its real episode does not replay"
CHECKS_FOR_NEW_SCENES = 4  # real episodes, which show that the simulator takes this dataset's actions


def verdict_of(solved: Sequence[bool], start_frame: int) -> Verdict:
    """Judge the actions from `start_frame` on. `solved` has a value for each frame, and one for the end."""
    if solved[start_frame]:
        return SOLVED_AT_START
    return SOLVED if solved[-1] else TASK_FAILED
