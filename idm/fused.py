"""The IDM that `dreamreel idm train` makes. It fuses what motion shows with what single frames show."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from idm import flow
from idm.card import IdmCard
from idm.fusion import ErrorModel, fuse, summed
from idm.model import Idm
from idm.motion_net import MotionNet
from idm.protocol import Labels
from reelkit.episode import Floats, Views

STATE_REFINEMENTS = 4  # the steps of the state depend on the state, so the two are estimated in turns
NUM_ERROR_CUES = 5


@dataclass(frozen=True, eq=False)
class Observation:
    """What the two networks see in one video. It does not depend on the calibration or on the start state."""

    readings: Floats  # [T, varying]: the frame encoder's standardised values
    read_paths: Floats  # [T, delta]: its estimate of the sum of the delta actions before each frame
    reading_errors: Floats  # [T]: the error that it expects
    motion_features: Tensor  # [T, features]


@dataclass(frozen=True, eq=False)
class Estimate:
    """One video's standardised labels, and what they were made from."""

    values: Floats  # [T, varying], with logits in `binary_dims`
    motion_values: Floats  # [T, varying]: the motion network's outputs, with steps in the units of `values`
    motion_errors: Floats  # [T, varying]: the error that it expects in each, relative to that output's usual size
    error_cues: Floats  # [T, NUM_ERROR_CUES]: quantities that are large where the labels are wrong


class FusedIdm(Idm):
    """The motion network has one output for each varying dimension, whose meaning depends on the dimension.

    For the continuous state (`state_dims`) it is the step to the next frame, and for a delta action it is that action.
    Both are summed, and fused with the frame encoder's readings. The other dimensions (`direct_dims`) are a weighted
    mean of the two networks. Of an absolute action, they give only the part that does not follow from the state.
    """

    step_rms: Tensor  # [varying]: of the standardised state's steps, and 1 in other dimensions
    error_model: Tensor  # [3, varying]: the fields of an `ErrorModel`, for the dimensions that are summed
    reading_share: Tensor  # [varying]: the frame encoder's weight, from 0 to 1, in `direct_dims`
    cue_weights: Tensor  # [NUM_ERROR_CUES]: they turn the cues into an expected error, in standard deviations

    def __init__(self, card: IdmCard, pretrained: Any = None) -> None:
        super().__init__(card, pretrained)
        state_width = len(self.continuous_schema.state)
        self.state_dims = [index for index in self.absolute_dims if self.varying_dims[index] < state_width]
        self.target_dims = [index for index in self.absolute_dims if index not in self.state_dims]
        self.direct_dims = self.target_dims + self.binary_dims
        num_values = len(self.varying_dims)
        views = len(self.schema.cameras)
        self.motion_net = MotionNet(views, flow.grid_side(card.size), self.schema.fps, len(self.state_dims), num_values)
        self.register_buffer("step_rms", torch.ones(num_values))
        self.register_buffer("error_model", torch.ones(len(ErrorModel._fields), num_values))
        self.register_buffer("reading_share", torch.full((num_values,), 0.5))
        self.register_buffer("cue_weights", torch.ones(NUM_ERROR_CUES) / NUM_ERROR_CUES)

    def predict(self, parts: Iterable[Views], start_state: Floats | None) -> Labels:
        observation = self.observe(parts)
        start = None if start_state is None else self.standardised_state(start_state)
        estimate = self.estimate(observation, start)
        labels = self.unstandardised(estimate.values, estimate.error_cues @ as_array(self.cue_weights))
        if start is None or not self.state_dims:
            return labels
        return replace(labels, start_error=float(np.abs(start - observation.readings[0, self.state_dims]).mean()))

    @torch.no_grad()
    def observe(self, parts: Iterable[Views]) -> Observation:
        """Pass one video through both networks, a few frames at a time."""
        frame_predictions = []

        def read_while_passing() -> Iterator[Tensor]:
            for pixels in self.pixel_batches(parts):
                frame_predictions.append(self.frame_encoder(pixels))
                yield pixels

        batches = flow.video_flow(read_while_passing(), self.schema.fps)
        tracks = [self.motion_net.track(grids / flow.BYTE_SCALE) for grids in batches]
        velocities, places = (torch.cat(parts)[None] for parts in zip(*tracks, strict=True))
        readings, positions, log_error = map(as_array, self.split_frame_predictions(torch.cat(frame_predictions)))
        return Observation(
            readings=readings,
            read_paths=(positions - positions[0]) * self.schema.fps,
            reading_errors=np.exp(log_error[:, 0]),
            motion_features=self.motion_net.features(velocities, places)[0],
        )

    @torch.no_grad()
    def estimate(self, observation: Observation, start: Floats | None) -> Estimate:
        """Fuse the two networks' outputs. `start` is the standardised state at the first frame, in `state_dims`."""
        readings = observation.readings
        state_readings = readings[:, self.state_dims]
        state = state_readings if start is None else state_readings + (start - state_readings[0])
        for _ in range(STATE_REFINEMENTS):
            outputs, log_errors = self.motion_net(observation.motion_features, self.mean.new_tensor(state))
            motion_values = as_array(outputs * self.step_rms * self.gain)
            motion_errors = as_array(log_errors.exp())
            state = self._fuse(self.state_dims, motion_values, motion_errors, state_readings, start)

        no_path = np.zeros(len(self.delta_dims))
        path = self._fuse(self.delta_dims, motion_values, motion_errors, observation.read_paths, no_path)
        values = motion_values.copy()
        values[:, self.state_dims] = state
        values[:-1, self.delta_dims] = np.diff(path, axis=0)  # no frame shows where the last action leads

        share = as_array(self.reading_share)
        unexplained = (1 - share) * motion_values + share * (readings - self.following_from(state_readings))
        values[:, self.direct_dims] = (self.following_from(state) + unexplained)[:, self.direct_dims]
        cues = self._error_cues(observation, state, path, motion_values, motion_errors)
        return Estimate(values, motion_values, motion_errors, cues)

    def following_from(self, state: Floats) -> Floats:
        """Return the part of the absolute actions that follows from a state [T, state_dims], as [T, varying].

        Both are standardised. The result is 0 in all other dimensions.
        """
        std = as_array(self.std)
        rows = [self.varying_dims[index] for index in self.state_dims]
        columns = [self.varying_dims[index] - len(self.continuous_schema.state) for index in self.target_dims]
        jacobian = as_array(self.action_state_jacobian)[rows][:, columns]
        following = np.zeros((len(state), len(self.varying_dims)))
        following[:, self.target_dims] = (state * std[self.state_dims]) @ jacobian / std[self.target_dims]
        return following

    def _fuse(self, dims: list[int], steps: Floats, errors: Floats, readings: Floats, start: Floats | None) -> Floats:
        model = ErrorModel(*as_array(self.error_model)[:, dims])
        return fuse(steps[:, dims], errors[:, dims], readings, start, model, self.schema.fps)

    def _error_cues(
        self, observation: Observation, state: Floats, path: Floats, motion_values: Floats, motion_errors: Floats
    ) -> Floats:
        """Return what each network expects of itself, and how far the fusion had to move from each, as [T, cues]."""
        fused = np.hstack([state, path / self.schema.fps])
        steps = np.hstack([motion_values[:, self.state_dims], motion_values[:, self.delta_dims] / self.schema.fps])
        read = np.hstack([observation.readings[:, self.state_dims], observation.read_paths / self.schema.fps])
        step_errors = (motion_errors * as_array(self.step_rms))[:, self.state_dims]
        by_dimension = [
            observation.reading_errors[:, None],
            motion_errors,
            np.sqrt(summed(np.square(step_errors))),
            np.abs(fused - read),
            np.abs(fused - fused[0] - summed(steps)),
        ]
        return np.stack([cue.sum(axis=1) / max(1, cue.shape[1]) for cue in by_dimension], axis=1)

    def standardised_state(self, state: Floats) -> Floats:
        """Return one state in its continuous form as standardised values, [state_dims]."""
        values = state[[self.varying_dims[index] for index in self.state_dims]]
        return (values - as_array(self.mean)[self.state_dims]) / as_array(self.std)[self.state_dims]


def as_array(tensor: Tensor) -> Floats:
    """Return a tensor from any device as an array of float64."""
    return tensor.cpu().double().numpy()
