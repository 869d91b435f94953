"""What a run asks of an inverse dynamics model."""

from dataclasses import dataclass

from reelkit.episode import Floats


@dataclass(frozen=True, eq=False)
class Labels:
    state: Floats  # [T, state dimensions]
    action: Floats  # [T, action dimensions]
    uncertainty: Floats  # [T]: the error expected at each frame, in standard deviations of the real labels
    start_error: float | None = None  # how far the first frame's state was from the known one, in the same unit
