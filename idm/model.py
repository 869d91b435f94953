"""The IDM that `dreamreel idm train` makes: a frame encoder, a temporal network, and their calibration."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from idm.card import CARD, WEIGHTS, IdmCard, read_idm_card
from idm.networks import FrameEncoder, TemporalConvNet
from idm.postprocess import correct_initial_drift, dataset_labels, debounce, snap_binary, start_offset
from idm.protocol import Labels, continuous_labels
from reelkit.episode import Episode, Floats, Frames, Views
from reelkit.errors import InputError
from reelkit.rotations import continuous_schema, to_continuous
from reelkit.schema import Schema, of_kind
from reelkit.serialization import to_json
from reelkit.storage.store import Store
from reelkit.training.weights import load_safetensors, to_safetensors
from reelkit.video.images import resize

INFERENCE_BATCH = 64  # frames that pass through the frame encoder at a time
MAX_LAG = 64  # frames over which the autocorrelation of errors is measured
RESIDUAL_SCALE = 0.2  # a factor on the temporal network's correction to a value that a single frame shows

# The attributes of `Idm` that have another name in idm.safetensors.
STORED_NAMES = {
    "frame_encoder": "reader",
    "temporal_net": "timeline",
    "mean": "centre",
    "std": "scale",
    "error_autocorr": "persistence",
    "action_state_jacobian": "follows",
}


class Idm(nn.Module):
    """Implements `InverseDynamicsModel`.

    The networks predict standardised values for `varying_dims`: the dimensions of the state and then the action that
    are not constant. `binary_dims`, `delta_dims` and `absolute_dims` divide those values, and are indices into them.
    All dimensions here are those of the continuous form, which only `targets` and `label` convert to and from.
    """

    mean: Tensor  # [varying], in the dataset's units
    std: Tensor  # [varying], in the dataset's units
    gain: Tensor  # [varying]: a factor that undoes the shrinking of a regression towards its mean
    error_autocorr: Tensor  # [MAX_LAG, state]: the share of an error in the state that is left after so many frames
    action_state_jacobian: Tensor  # [state, action]: how absolute actions shift with the state
    uncertainty_gain: Tensor  # a factor that makes the expected error match the held-out one

    def __init__(self, card: IdmCard, pretrained: Any = None) -> None:
        super().__init__()
        self.card = card
        self.continuous_schema = schema = continuous_schema(card.schema)
        self.dimensions = schema.state + schema.action
        self.varying_dims = of_kind(self.dimensions, "continuous", "binary")

        is_absolute = [True] * len(schema.state) + list(card.absolute)
        self.binary_dims: list[int] = []
        self.absolute_dims: list[int] = []  # continuous state, and actions that say where to be
        self.delta_dims: list[int] = []  # actions that say how far to move
        for index, dim in enumerate(self.varying_dims):
            if self.dimensions[dim].kind == "binary":
                self.binary_dims.append(index)
            elif is_absolute[dim]:
                self.absolute_dims.append(index)
            else:
                self.delta_dims.append(index)

        num_values = len(self.varying_dims)
        self._frame_output_widths = [num_values, len(self.delta_dims), 1]
        num_frame_outputs = sum(self._frame_output_widths)
        self.frame_encoder = FrameEncoder(len(schema.cameras), card.size, num_frame_outputs, pretrained)
        self.temporal_net = TemporalConvNet(num_frame_outputs, outputs=num_values + 1)  # the last is the log error
        self.register_buffer("mean", torch.zeros(num_values))
        self.register_buffer("std", torch.ones(num_values))
        self.register_buffer("gain", torch.ones(num_values))
        self.register_buffer("error_autocorr", torch.ones(MAX_LAG, len(schema.state)))
        self.register_buffer("action_state_jacobian", torch.zeros(len(schema.state), len(schema.action)))
        self.register_buffer("uncertainty_gain", torch.ones(()))

    @property
    def schema(self) -> Schema:
        """The schema of the dataset that it was trained on."""
        return self.card.schema

    @classmethod
    def load(cls, store: Store, device: torch.device) -> "Idm":
        """Load the IDM that `save` wrote to this folder, ready to label."""
        card = read_idm_card(store)
        idm = cls(card, backbone(card.backbone) if card.backbone else None)
        load_safetensors(idm, store, WEIGHTS, STORED_NAMES)
        return idm.to(device).eval()

    def save(self, store: Store) -> None:
        """Write the weights, and then the card, which marks the folder as complete."""
        store.write(WEIGHTS, to_safetensors(self, STORED_NAMES))
        store.write(CARD, to_json(self.card))

    def label(self, parts: Iterable[Views], start_state: Floats | None = None) -> Labels:
        """Label one video, given in consecutive parts. `start_state` is the true state at its first frame, if known."""
        values, uncertainty = self.predict_standardised(self.encode_frames(parts))
        constants = [dimension.constant for dimension in self.dimensions]
        rows = np.tile(constants, (len(values), 1))
        rows[:, self.varying_dims] = (values * self.std + self.mean).cpu().numpy()
        debounced_dims = list(self.card.steady)
        rows[:, debounced_dims] = debounce(rows[:, debounced_dims])
        state, action = np.hsplit(rows, [len(self.continuous_schema.state)])
        labels = Labels(state, action, uncertainty.cpu().numpy())
        if start_state is not None:
            labels = self._anchored(labels, to_continuous(start_state[None], self.schema.state)[0])
        return dataset_labels(labels, self.schema, start_state)

    @torch.no_grad()
    def encode_frames(self, parts: Iterable[Views]) -> Tensor:
        """Return the frame encoder's predictions for one video, as [T, outputs]."""
        frame_predictions = []
        for views in parts:
            num_frames = len(next(iter(views.values())))
            for start in range(0, num_frames, INFERENCE_BATCH):
                batch = {camera: frames[start : start + INFERENCE_BATCH] for camera, frames in views.items()}
                frame_predictions.append(self.frame_encoder(self.pixels(self.images(batch))))
        return torch.cat(frame_predictions)

    def split_frame_predictions(self, frame_predictions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Split the frame encoder's outputs along their last axis, into three parts.

        They are the values [..., varying]; for each delta action, a position whose changes are that action
        [..., delta]; and the logarithm of the error that the encoder expects [..., 1].
        """
        values, positions, log_error = frame_predictions.split(self._frame_output_widths, dim=-1)
        return values, positions, log_error

    def forward(self, frame_predictions: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Return standardised values [B, T, varying], with logits in `binary_dims`, and their log error [B, T].

        `frame_predictions` is [B, T, outputs], and `mask` [B, T, 1] is 0 past a video's end.
        """
        frame_values, _, frame_log_error = self.split_frame_predictions(frame_predictions)
        output = self.temporal_net(frame_predictions, mask)
        values = output[..., :-1].clone()
        absolute = self.absolute_dims
        values[..., absolute] = frame_values[..., absolute] + RESIDUAL_SCALE * values[..., absolute]
        log_error = output[..., -1] + frame_log_error[..., 0]
        return values, log_error

    @torch.no_grad()
    def predict_standardised(self, frame_predictions: Tensor) -> tuple[Tensor, Tensor]:
        """Return one video's calibrated values [T, varying] and expected error [T], in standard deviations."""
        mask = frame_predictions.new_ones(1, len(frame_predictions), 1)
        (values,), (log_error,) = self.forward(frame_predictions[None], mask)
        _, positions, _ = self.split_frame_predictions(frame_predictions)
        values[:, self.delta_dims] = correct_initial_drift(values[:, self.delta_dims], positions, self.schema.fps)
        values *= self.gain
        values[:, self.binary_dims] = torch.where(values[:, self.binary_dims] > 0, 1.0, -1.0)
        return values, log_error.exp() * self.uncertainty_gain

    def images(self, views: Views) -> Frames:
        """Return the cameras' frames at the network's size, as uint8 [T, views, size, size, 3]."""
        size = self.card.size
        return np.stack([resize(views[camera.key], size, size) for camera in self.schema.cameras], axis=1)

    def pixels(self, images: Frames) -> Tensor:
        """Return uint8 images as floats from -1 to 1, on the model's device."""
        return torch.from_numpy(images).to(self.mean.device) / 127.5 - 1

    def targets(self, episode: Episode) -> Tensor:
        """Return an episode's true labels as standardised values, [T, varying]."""
        rows = snap_binary(continuous_labels(episode, self.schema), self.dimensions)  # one declared so has more values
        values = torch.tensor(rows[:, self.varying_dims], dtype=torch.float32)
        return (values.to(self.mean.device) - self.mean) / self.std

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


def backbone(source: str | dict[str, Any]) -> Any:
    """Return a DINOv2: a pretrained one from a folder, or one with random weights from a configuration."""
    try:
        from transformers import Dinov2Config, Dinov2Model
    except ImportError:
        raise InputError(
            "a pretrained backbone needs transformers\n  install the extra: pip install '.[dino]'"
        ) from None
    if isinstance(source, str):
        return Dinov2Model.from_pretrained(source)
    return Dinov2Model(Dinov2Config(**source))
