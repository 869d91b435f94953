"""What a run asks of an inverse dynamics model (IDM). `idm.source` finds and loads one."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from reelkit.episode import Episode, Floats, Views
from reelkit.rotations import to_continuous
from reelkit.schema import Schema


@dataclass(frozen=True, eq=False)
class Labels:
    """The state and action at each of a video's T frames, in the dataset's own units."""

    state: Floats  # [T, state dimensions]; [T, 0] for a dataset without state
    action: Floats  # [T, action dimensions]; action[t] leads from frame t to frame t + 1
    # [T]: the error expected at each frame, or None if the model gives none. A trained IDM gives it in standard
    # deviations of the real labels.
    uncertainty: Floats | None = None
    # How far the predicted first state was from the known one, in standard deviations; None if none was known.
    start_error: float | None = None


@dataclass(frozen=True, eq=False)
class LabelledFrame:
    """A single frame whose state is known, and whose action is not."""

    views: Views  # uint8 [1, H, W, 3] for each camera
    state: Floats  # [state dimensions]


class InverseDynamicsModel(Protocol):
    """A loaded IDM: one that `dreamreel idm train` made, or a user's own."""

    @property
    def schema(self) -> Schema:
        """The cameras that it reads, and the state and action that it gives."""
        ...

    def label(self, parts: Iterable[Views], start_state: Floats | None = None) -> Labels:
        """Label one video, which is given as consecutive parts of uint8 [frames, H, W, 3] for each camera.

        `start_state` is the true state at the first frame, if it is known. The labels then begin at exactly that state.
        """
        ...


def state_and_action(labelled: Labels | Episode) -> Floats:
    """Return the state and action side by side, as [T, state dimensions + action dimensions]."""
    return np.hstack([labelled.state, labelled.action])


def continuous_labels(labelled: Labels | Episode, schema: Schema) -> Floats:
    """Return the state and action side by side in their continuous form, in which no rotation jumps."""
    return to_continuous(state_and_action(labelled), schema.state + schema.action)
