"""A trained IDM: video in, labels out."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor, nn

from idm.card import CARD, WEIGHTS, IdmCard, read_idm_card
from idm.networks import FrameEncoder, TemporalConvNet
from idm.protocol import Labels
from reelkit.episode import Episode, Floats, Frames, Views
from reelkit.errors import InputError
from reelkit.schema import Schema, of_kind
from reelkit.serialization import to_json
from reelkit.storage.store import Store
from reelkit.training.weights import load_safetensors, to_safetensors
from reelkit.video.images import resize

INFERENCE_BATCH = 64  # frames read at a time
MAX_LAG = 64  # frames over which the fading of an error is measured
DEBOUNCE_FRAMES = 2  # frames; a steady dimension that switches back this soon has only flickered
DRIFT_FIX_FRAMES = 20  # frames
CORRECTION = 0.2  # the timeline only touches up what a single frame can tell


class Idm(nn.Module):
    """Works on standardised values of the dimensions that vary, state first and then action.

    A frame's reading is a guess at those values; for each stepwise action, a position whose changes
    are that action; and the logarithm of the error that it expects of itself.
    """

    centre: Tensor
    scale: Tensor
    gain: Tensor  # undoes the shrinking that any regression does
    persistence: Tensor  # [MEMORY, state]: the share of an error in state that is still there some frames later
    follows: Tensor  # [state, action]: how absolute actions shift with the state
    uncertainty_gain: Tensor

    def __init__(self, card: IdmCard, pretrained: Any = None) -> None:
        super().__init__()
        self.card, schema = card, card.schema
        self.dimensions = schema.state + schema.action
        self.live = of_kind(self.dimensions, "continuous", "binary")
        kinds = [self.dimensions[d].kind for d in self.live]
        absolute = [True] * len(schema.state) + list(card.absolute)
        self.binary = [n for n, kind in enumerate(kinds) if kind == "binary"]
        self.delta_dims = [n for n, d in enumerate(self.live) if kinds[n] == "continuous" and not absolute[d]]
        self.absolute_dims = [n for n in range(len(kinds)) if n not in self.binary + self.delta_dims]

        readings = len(self.live) + len(self.delta_dims) + 1
        self.reader = FrameEncoder(len(schema.cameras), card.size, readings, pretrained)
        self.timeline = TemporalConvNet(readings, len(self.live) + 1)
        for name, value in {
            "centre": torch.zeros(len(self.live)),
            "scale": torch.ones(len(self.live)),
            "gain": torch.ones(len(self.live)),
            "persistence": torch.ones(MAX_LAG, len(schema.state)),
            "follows": torch.zeros(len(schema.state), len(schema.action)),
            "uncertainty_gain": torch.ones(()),
        }.items():
            self.register_buffer(name, value)

    @property
    def schema(self) -> Schema:
        return self.card.schema

    @classmethod
    def load(cls, store: Store, device: torch.device) -> "Idm":
        card = read_idm_card(store)
        idm = cls(card, backbone(card.backbone) if card.backbone else None)
        load_safetensors(idm, store, WEIGHTS)
        return idm.to(device).eval()

    def save(self, store: Store) -> None:
        store.write(WEIGHTS, to_safetensors(self))
        store.write(CARD, to_json(self.card))

    def pictures(self, views: Views) -> Frames:
        """[T, views, size, size, 3]."""
        size = self.card.size
        return np.stack([resize(views[camera.key], size, size) for camera in self.card.schema.cameras], axis=1)

    def pixels(self, pictures: Frames) -> Tensor:
        return torch.from_numpy(pictures).to(self.centre.device) / 127.5 - 1

    def targets(self, episode: Episode) -> Tensor:
        values = torch.tensor(np.hstack([episode.state, episode.action])[:, self.live], dtype=torch.float32)
        return (values.to(self.centre.device) - self.centre) / self.scale

    @torch.no_grad()
    def read(self, parts: Iterable[Views]) -> Tensor:
        """Each frame is read once, however long the video."""
        batches = (
            self.pictures({camera: frames[start : start + INFERENCE_BATCH] for camera, frames in views.items()})
            for views in parts
            for start in range(0, len(next(iter(views.values()))), INFERENCE_BATCH)
        )
        return torch.cat([self.reader(self.pixels(pictures)) for pictures in batches])

    def forward(self, readings: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
        """Standardised values [B, T, live], with logits for the binary ones, and the log of their error [B, T]."""
        output = self.timeline(readings, present)
        values = output[..., :-1].clone()
        values[..., self.absolute_dims] = (
            readings[..., self.absolute_dims] + CORRECTION * values[..., self.absolute_dims]
        )
        return values, output[..., -1] + readings[..., -1]

    @torch.no_grad()
    def standardised(self, readings: Tensor) -> tuple[Tensor, Tensor]:
        """For one video: its values [T, live], and their expected error [T]."""
        values, log_error = self.forward(readings[None], torch.ones_like(readings[None, :, :1]))
        values = values[0]
        values[:, self.delta_dims] = self._correct_initial_drift(
            values[:, self.delta_dims], readings[:, len(self.live) : -1]
        )
        values *= self.gain
        values[:, self.binary] = torch.where(values[:, self.binary] > 0, 1.0, -1.0)
        return values, log_error[0].exp() * self.uncertainty_gain

    def _correct_initial_drift(self, steps: Tensor, positions: Tensor) -> Tensor:
        """The first steps, made to add up to the distance that was read.

        A rollout changes its look after its one real frame. The timeline takes some of that for motion, and whatever
        it gains or loses there would displace all that follows.
        """
        opening = min(DRIFT_FIX_FRAMES, len(steps) - 1)
        missed = (positions - positions[0]) * self.card.schema.fps - (steps.cumsum(dim=0) - steps)
        steps[:opening] += missed[opening : opening + 4].mean(dim=0) / max(opening, 1)
        return steps

    def label(self, parts: Iterable[Views], start_state: Floats | None = None) -> Labels:
        """Label one video, given in consecutive parts. `start_state` is the true state at its first frame, if known."""
        values, uncertainty = self.standardised(self.read(parts))
        labels = np.tile([dimension.low for dimension in self.dimensions], (len(values), 1))
        labels[:, self.live] = (values * self.scale + self.centre).cpu().numpy()
        steady = list(self.card.steady)
        labels[:, steady] = debounce(labels[:, steady])
        state, action = np.hsplit(labels, [len(self.card.schema.state)])
        if start_state is None:
            return Labels(state, action, uncertainty.cpu().numpy())

        moving, steered = (
            of_kind(vector, "continuous") for vector in (self.card.schema.state, self.card.schema.action)
        )
        error = np.zeros(state.shape[1])
        error[moving] = (start_state - state[0])[moving]
        shift = error * self.persistence.cpu().numpy()[np.minimum(np.arange(len(state)), MAX_LAG - 1)]
        state += shift
        state[0] = start_state
        action[:, steered] += (shift @ self.follows.cpu().numpy())[:, steered]
        scale = self.scale.cpu().numpy()[[self.live.index(d) for d in moving]]
        return Labels(state, action, uncertainty.cpu().numpy(), float(np.abs(error[moving] / scale).mean()))


def debounce(values: Floats) -> Floats:
    """Return the running median of [T, dimensions] over MOMENT frames on each side, mirrored at the ends."""
    padded = np.pad(values, ((DEBOUNCE_FRAMES, DEBOUNCE_FRAMES), (0, 0)), mode="reflect")
    medians: Floats = np.median(sliding_window_view(padded, 2 * DEBOUNCE_FRAMES + 1, axis=0), axis=-1)
    return medians


def backbone(source: str | dict[str, Any]) -> Any:
    """Pretrained, from a folder; or empty, from a configuration."""
    try:
        from transformers import Dinov2Config, Dinov2Model
    except ImportError:
        raise InputError(
            "a pretrained backbone needs transformers\n  install the extra: pip install '.[dino]'"
        ) from None
    return Dinov2Model.from_pretrained(source) if isinstance(source, str) else Dinov2Model(Dinov2Config(**source))
