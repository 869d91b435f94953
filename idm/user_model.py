"""A user's own prediction function as an IDM. Its results are checked, and anchored to the known start state."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from threading import Lock
from typing import Any

import numpy as np

from idm.postprocess import dataset_labels, snap_binary, start_offset
from idm.protocol import Labels
from reelkit.episode import Floats, Views
from reelkit.errors import InputError
from reelkit.rotations import continuous_dimensions, to_continuous
from reelkit.schema import Schema, of_kind

ANCHOR_FADE_SECONDS = 1.0  # the correction of the first state falls linearly to zero over this time
# A schema holds ranges but no standard deviations, so values are taken to be spread evenly over their range.
STD_PER_RANGE = 1 / math.sqrt(12)

# From each camera's uint8 [T, H, W, 3], to arrays named "action", "state" and "uncertainty".
Predict = Callable[[Views], Mapping[str, Any]]


class UserIdm:
    """Implements `InverseDynamicsModel`. `outputs` names the arrays of `predict`, and `location` its file."""

    def __init__(self, predict: Predict, outputs: Collection[str], schema: Schema, location: str) -> None:
        self.schema = schema
        self._predict = predict
        self._outputs = outputs
        self._location = location
        self._predict_lock = Lock()  # a user's model need not be safe to call from several threads

    def label(self, parts: Iterable[Views], start_state: Floats | None = None) -> Labels:
        """Label one video, whose parts are joined for `predict`. Raises InputError if the prediction is malformed."""
        all_parts = list(parts)
        cameras = [camera.key for camera in self.schema.cameras]
        views = {camera: np.concatenate([part[camera] for part in all_parts]) for camera in cameras}
        num_frames = len(views[cameras[0]])
        with self._predict_lock:
            arrays = self._checked(self._predict(views), num_frames)
        schema = self.schema
        state = arrays.get("state", np.empty((num_frames, 0)))
        labels = Labels(
            state=to_continuous(snap_binary(state, schema.state), schema.state),
            action=to_continuous(snap_binary(arrays["action"], schema.action), schema.action),
            uncertainty=arrays.get("uncertainty"),
        )
        if start_state is not None:
            labels = self._anchored(labels, to_continuous(start_state[None], schema.state)[0])
        return dataset_labels(labels, schema, start_state)

    def _checked(self, prediction: object, num_frames: int) -> dict[str, Floats]:
        if not isinstance(prediction, Mapping) or set(prediction) != set(self._outputs):
            found = f"the keys {list(prediction)}" if isinstance(prediction, Mapping) else type(prediction).__name__
            raise InputError(
                f"the IDM {self._location} returned {found}\n"
                f"  return a dict with the keys that its OUTPUTS lists: {list(self._outputs)}"
            )
        shapes = {
            "action": (num_frames, len(self.schema.action)),
            "state": (num_frames, len(self.schema.state)),
            "uncertainty": (num_frames,),
        }
        return {name: self._checked_array(name, prediction[name], shapes[name]) for name in self._outputs}

    def _checked_array(self, name: str, values: Any, shape: tuple[int, ...]) -> Floats:
        what = f'the "{name}" that the IDM {self._location} returned'
        try:
            array = np.asarray(values).astype(np.float64)
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"{what} is not an array of numbers: {error}\n  return a numpy array") from None
        if array.shape != shape:
            raise InputError(
                f"{what} has the shape {list(array.shape)}, and must have {list(shape)}\n"
                f"  return one row for each of the {shape[0]} frames, also for the last"
            )
        if not np.isfinite(array).all():
            frame = np.argwhere(~np.isfinite(array))[0, 0]
            raise InputError(f"{what} has NaN or infinity at frame {frame}\n  return finite values for any video")
        if name == "uncertainty" and (array < 0).any():
            raise InputError(f"{what} is negative\n  return the size of the error that is expected at each frame")
        return array

    def _anchored(self, labels: Labels, start_state: Floats) -> Labels:
        """Return the labels with their state shifted to begin at `start_state`. Both are in the continuous form."""
        dimensions = continuous_dimensions(self.schema.state)
        offset = start_offset(labels.state, start_state, dimensions)
        seconds = np.arange(len(labels.state)) / self.schema.fps
        remaining = np.maximum(1 - seconds / ANCHOR_FADE_SECONDS, 0)
        state = labels.state + remaining[:, None] * offset

        continuous = of_kind(dimensions, "continuous")
        if not continuous:
            return replace(labels, state=state)
        ranges = np.array([dimensions[index].high - dimensions[index].low for index in continuous])
        start_error = np.abs(offset[continuous] / (STD_PER_RANGE * ranges)).mean()
        return replace(labels, state=state, start_error=float(start_error))
