"""What all IDMs from `dreamreel idm train` share: their files, their standardised values, and the frame encoder."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from idm.card import APPEARANCE_ONLY_FORMAT, CARD, WEIGHTS, IdmCard, read_idm_card
from idm.frame_encoder import FrameEncoder
from idm.postprocess import dataset_labels, debounce, snap_binary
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


class Idm(nn.Module, ABC):
    """Implements `InverseDynamicsModel`. Training makes an `idm.fused.FusedIdm`.

    The networks predict standardised values for `varying_dims`: the dimensions of the state and then the action that
    are not constant. `binary_dims`, `delta_dims` and `absolute_dims` divide those values, and are indices into them.
    All dimensions here are those of the continuous form, which only `targets` and `label` convert to and from.
    """

    # The attributes that have another name in idm.safetensors.
    STORED_NAMES: ClassVar[dict[str, str]] = {
        "frame_encoder": "reader",
        "mean": "centre",
        "std": "scale",
        "action_state_jacobian": "follows",
    }

    mean: Tensor  # [varying], in the dataset's units
    std: Tensor  # [varying], in the dataset's units
    gain: Tensor  # [varying]: a factor that undoes the shrinking of a regression towards its mean
    action_state_jacobian: Tensor  # [state, action]: how absolute actions shift with the state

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
        self.frame_output_widths = [num_values, len(self.delta_dims), 1]
        self.frame_encoder = FrameEncoder(len(schema.cameras), card.size, sum(self.frame_output_widths), pretrained)
        self.register_buffer("mean", torch.zeros(num_values))
        self.register_buffer("std", torch.ones(num_values))
        self.register_buffer("gain", torch.ones(num_values))
        self.register_buffer("action_state_jacobian", torch.zeros(len(schema.state), len(schema.action)))

    @property
    def schema(self) -> Schema:
        """The schema of the dataset that it was trained on."""
        return self.card.schema

    @staticmethod
    def load(store: Store, device: torch.device) -> "Idm":
        """Load the IDM that `save` wrote to this folder, ready to label."""
        from idm.appearance_only import AppearanceOnlyIdm  # both import this module
        from idm.fused import FusedIdm

        card = read_idm_card(store)
        design = AppearanceOnlyIdm if card.format == APPEARANCE_ONLY_FORMAT else FusedIdm
        idm = design(card, backbone(card.backbone) if card.backbone else None)
        load_safetensors(idm, store, WEIGHTS, idm.STORED_NAMES)
        return idm.to(device).eval()

    def save(self, store: Store) -> None:
        """Write the weights, and then the card, which marks the folder as complete."""
        store.write(WEIGHTS, to_safetensors(self, self.STORED_NAMES))
        store.write(CARD, to_json(self.card))

    @torch.no_grad()
    def label(self, parts: Iterable[Views], start_state: Floats | None = None) -> Labels:
        """Label one video, given in consecutive parts. `start_state` is the true state at its first frame, if known."""
        start = None if start_state is None else to_continuous(start_state[None], self.schema.state)[0]
        return dataset_labels(self.predict(parts, start), self.schema, start_state)

    @abstractmethod
    def predict(self, parts: Iterable[Views], start_state: Floats | None) -> Labels:
        """Do the work of `label`, with the start state and the labels in their continuous form."""

    def pixel_batches(self, parts: Iterable[Views]) -> Iterator[Tensor]:
        """Yield a video as the networks take it: [at most INFERENCE_BATCH, views, size, size, 3], from -1 to 1."""
        for views in parts:
            num_frames = len(next(iter(views.values())))
            for start in range(0, num_frames, INFERENCE_BATCH):
                batch = {camera: frames[start : start + INFERENCE_BATCH] for camera, frames in views.items()}
                yield self.pixels(self.images(batch))

    def split_frame_predictions(self, frame_predictions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Split the frame encoder's outputs along their last axis, into three parts.

        They are the values [..., varying]; for each delta action, a position whose changes are that action
        [..., delta]; and the logarithm of the error that the encoder expects [..., 1].
        """
        values, positions, log_error = frame_predictions.split(self.frame_output_widths, dim=-1)
        return values, positions, log_error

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

    def unstandardised(self, values: Floats, uncertainty: Floats) -> Labels:
        """Return labels in the continuous form, from standardised values [T, varying] with logits in `binary_dims`."""
        values = values.copy()
        values[:, self.binary_dims] = np.where(values[:, self.binary_dims] > 0, 1, -1)
        rows = np.tile([dimension.constant for dimension in self.dimensions], (len(values), 1)).astype(float)
        rows[:, self.varying_dims] = values * self.std.cpu().numpy() + self.mean.cpu().numpy()
        debounced_dims = list(self.card.steady)
        rows[:, debounced_dims] = debounce(rows[:, debounced_dims])
        state, action = np.hsplit(rows, [len(self.continuous_schema.state)])
        return Labels(state, action, uncertainty)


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
