"""The episodes and frames that the audit's checks look at."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from reelkit.episode import Episode, Floats

T = TypeVar("T")


def evenly_spaced(episodes: Sequence[T], count: int) -> Sequence[T]:
    """Return every nth episode, so that from `count` to twice as many are left. Fewer than that are all returned."""
    return episodes[:: max(1, len(episodes) // count)]


def generated_rows(episode: Episode, vector: str) -> Floats:
    """Return an episode's "state" or "action", [frames, dimensions], without a real prefix that was stitched on."""
    return np.asarray(getattr(episode, vector)[episode.origin.real_frames :])
