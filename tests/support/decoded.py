"""Frames in memory, as an episode's video."""

from collections.abc import Sequence
from dataclasses import dataclass

from reelkit.episode import Frames


@dataclass(frozen=True, eq=False)
class Decoded:
    """A `Video` made of frames that are in memory, for writing a dataset from arrays."""

    frames: Frames

    def __len__(self) -> int:
        return len(self.frames)

    def read(self, numbers: Sequence[int] | None = None) -> Frames:
        """Return the frames with these numbers, or all frames."""
        return self.frames if numbers is None else self.frames[list(numbers)]
