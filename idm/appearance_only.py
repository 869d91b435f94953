"""The IDM of format 1, which reads each frame alone and sees no flow. It still labels, but none is trained any more."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from idm.card import IdmCard
from idm.model import Idm
from idm.postprocess import start_offset
from idm.protocol import Labels
from reelkit.episode import Floats, Views
from reelkit.schema import of_kind

TEMPORAL_WIDTH = 96  # channels
DILATIONS = 1, 2, 4, 8, 1  # frames
MAX_LAG = 64  # frames over which the autocorrelation of errors was measured
RESIDUAL_SCALE = 0.2  # a factor on the temporal network's correction to a value that a single frame shows
DRIFT_FIX_FRAMES = 20  # the first delta actions, over which the correction of the initial drift is spread
DRIFT_MEASURE_FRAMES = 4  # the frames after those, over which that drift is averaged


class AppearanceOnlyIdm(Idm):
    """A temporal network combines the frame encoder's predictions along the video."""

    STORED_NAMES = Idm.STORED_NAMES | {"temporal_net": "timeline", "error_autocorr": "persistence"}

    error_autocorr: Tensor  # [MAX_LAG, state]: the share of an error in the state that is left after so many frames
    uncertainty_gain: Tensor  # a factor that makes the expected error match the held-out one

    def __init__(self, card: IdmCard, pretrained: Any = None) -> None:
        super().__init__(card, pretrained)
        num_outputs = len(self.varying_dims) + 1  # the last is the log error
        self.temporal_net = TemporalConvNet(sum(self.frame_output_widths), num_outputs)
        self.register_buffer("error_autocorr", torch.ones(MAX_LAG, len(self.continuous_schema.state)))
        self.register_buffer("uncertainty_gain", torch.ones(()))

    def predict(self, parts: Iterable[Views], start_state: Floats | None) -> Labels:
        frame_predictions = torch.cat([self.frame_encoder(pixels) for pixels in self.pixel_batches(parts)])
        frame_values, positions, frame_log_error = self.split_frame_predictions(frame_predictions)
        output = self.temporal_net(frame_predictions)
        values = output[:, :-1].clone()
        absolute = self.absolute_dims
        values[:, absolute] = frame_values[:, absolute] + RESIDUAL_SCALE * values[:, absolute]
        values[:, self.delta_dims] = _correct_initial_drift(values[:, self.delta_dims], positions, self.schema.fps)
        uncertainty = (output[:, -1] + frame_log_error[:, 0]).exp() * self.uncertainty_gain
        labels = self.unstandardised((values * self.gain).cpu().numpy(), uncertainty.cpu().numpy())
        return labels if start_state is None else self._anchored(labels, start_state)

    def _anchored(self, labels: Labels, start_state: Floats) -> Labels:
        """Return the labels shifted to begin at `start_state`. The shift fades as fast as held-out errors do."""
        schema = self.continuous_schema
        offset = start_offset(labels.state, start_state, schema.state)
        lags = np.minimum(np.arange(len(labels.state)), MAX_LAG - 1)
        state_shift = offset * self.error_autocorr.cpu().numpy()[lags]
        state = labels.state + state_shift

        continuous_actions = of_kind(schema.action, "continuous")
        action_shift = state_shift @ self.action_state_jacobian.cpu().numpy()
        action = labels.action.copy()
        action[:, continuous_actions] += action_shift[:, continuous_actions]

        continuous_state = of_kind(schema.state, "continuous")
        if not continuous_state:
            return labels
        stds = self.std.cpu().numpy()[[self.varying_dims.index(dim) for dim in continuous_state]]
        start_error = np.abs(offset[continuous_state] / stds).mean()
        return replace(labels, state=state, action=action, start_error=float(start_error))


class TemporalConvNet(nn.Module):
    """Dilated convolutions over time. A video of any length takes one pass, so its labels have no window edges."""

    change_scale: Tensor  # [inputs]: the standard deviation of each input's change from one frame to the next

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        width = TEMPORAL_WIDTH
        self.register_buffer("change_scale", torch.ones(inputs))
        num_features = 2 * inputs + 1  # the inputs, their changes, and whether there is a next frame
        self.enter = nn.Conv1d(num_features, width, 3, padding=1)
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.Conv1d(width, width, 3, padding=dilation, dilation=dilation), nn.SiLU(), nn.Conv1d(width, width, 1)
            )
            for dilation in DILATIONS
        )
        self.leave = nn.Conv1d(width, outputs, 1)

    def forward(self, frame_predictions: Tensor) -> Tensor:
        """Map [T, inputs] to [T, outputs]."""
        has_next = functional.pad(frame_predictions.new_ones(len(frame_predictions) - 1, 1), (0, 0, 0, 1))
        changes = frame_predictions.diff(dim=0, append=frame_predictions[-1:]) / self.change_scale
        hidden = self.enter(torch.cat([frame_predictions, changes, has_next], dim=1).T)  # [width, T]
        for block in self.blocks:
            hidden = hidden + block(hidden)
        outputs: Tensor = self.leave(hidden).T
        return outputs


def _correct_initial_drift(deltas: Tensor, positions: Tensor, fps: float) -> Tensor:
    """Change the first delta actions in place so that they add up to the change in `positions`, and return them all.

    Both are [T, delta dimensions]: `deltas` in standard deviations, and `positions` in those times seconds.
    A rollout changes its look after its one real frame. The temporal network takes some of that for motion, and an
    error there would displace all that follows.
    """
    num_fixed = min(DRIFT_FIX_FRAMES, len(deltas) - 1)
    displacement = (positions - positions[0]) * fps
    sum_of_earlier_deltas = deltas.cumsum(dim=0) - deltas
    shortfall = displacement - sum_of_earlier_deltas
    mean_shortfall = shortfall[num_fixed : num_fixed + DRIFT_MEASURE_FRAMES].mean(dim=0)
    deltas[:num_fixed] += mean_shortfall / max(num_fixed, 1)
    return deltas
