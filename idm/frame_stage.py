"""The first stage of training: the frame encoder, on random pairs of frames."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from idm.augment import augment_pairs
from idm.fused import FusedIdm
from idm.losses import frame_loss, regression_loss, state_loss
from idm.protocol import LabelledFrame
from reelkit.episode import Episode, Floats, Frames
from reelkit.rotations import to_continuous
from reelkit.storage.store import Store
from reelkit.training.distributed import rank
from reelkit.training.frame_sampler import FrameSampler
from reelkit.training.loop import Stage, fit
from reelkit.training.weights import mixed_precision

STAGE_NAME = "frames"  # names the checkpoint, and goes into the seed of each step
HELD_OUT_FRAMES = 128
START_IMAGE_SHARE = 0.25  # of the batch: so many start images are added to each step, with as much weight in its loss


def train_frame_encoder(
    idm: FusedIdm,
    episodes: Sequence[Episode],
    held_out: Sequence[Episode],
    stage: Stage,
    batch: int,
    out: Store,
    start_images: Iterable[LabelledFrame] = (),
) -> list[float]:
    """Train `idm.frame_encoder` in place on `batch` frames a step, and return each step's loss."""
    sampler = FrameSampler(episodes, idm.images, stage.steps, batch, stage.seed + rank())
    targets = torch.cat([idm.targets(episode) for episode in episodes])
    deltas = targets[:, idm.delta_dims].double()
    sum_of_earlier_deltas = deltas.cumsum(dim=0) - deltas
    true_positions = sum_of_earlier_deltas / idm.schema.fps  # in standard deviations times seconds
    starts = [(idm.images(frame.views)[0], _standardised_state(idm, frame)) for frame in start_images]

    def predict(images: Frames) -> Tensor:
        pixels = augment_pairs(idm.pixels(images))
        with mixed_precision(pixels.device):
            frame_predictions: Tensor = idm.frame_encoder(pixels)
        return frame_predictions

    def start_image_loss(rng: np.random.Generator) -> Tensor:
        chosen = rng.integers(len(starts), size=2 * math.ceil(START_IMAGE_SHARE * batch / 2))  # they count as pairs
        images, state = (np.stack(parts) for parts in zip(*(starts[index] for index in chosen), strict=True))
        return START_IMAGE_SHARE * state_loss(idm, predict(images), targets.new_tensor(state))

    def loss(step: int, rng: np.random.Generator) -> Tensor:
        buffer = sampler.buffer(step)
        chosen = _sample_pairs(buffer.rows, sampler.starts, batch // 2, rng)
        rows = torch.from_numpy(buffer.rows[chosen])
        episode_loss = frame_loss(idm, predict(buffer.images[chosen]), targets[rows], true_positions[rows])
        return episode_loss + start_image_loss(rng) if starts else episode_loss

    held_out_sampler = FrameSampler(held_out, idm.images, steps=1, batch=HELD_OUT_FRAMES, seed=stage.seed)
    held_out_targets = torch.cat([idm.targets(episode) for episode in held_out])

    def score() -> dict[str, float]:
        buffer = held_out_sampler.buffer(0)
        frame_predictions = [idm.frame_encoder(pixels) for pixels in idm.pixels(buffer.images).split(batch)]
        values, _, _ = idm.split_frame_predictions(torch.cat(frame_predictions))
        losses = regression_loss(values, held_out_targets[torch.from_numpy(buffer.rows)], idm.binary_dims)
        return {"loss": losses[:, idm.absolute_dims + idm.binary_dims].mean().item()}

    return fit(idm.frame_encoder, loss, stage, out, score)


def _standardised_state(idm: FusedIdm, frame: LabelledFrame) -> Floats:
    return idm.standardised_state(to_continuous(frame.state[None], idm.schema.state)[0])


def _sample_pairs(
    rows: NDArray[np.int64], episode_starts: NDArray[np.int64], num_pairs: int, rng: np.random.Generator
) -> NDArray[np.int64]:
    """Return 2 * num_pairs indices into the rising `rows`, of which n and num_pairs + n lie in the same episode."""
    first = rng.integers(len(rows), size=num_pairs)
    episode = np.searchsorted(episode_starts, rows[first], side="right") - 1
    episode_begin = np.searchsorted(rows, episode_starts[episode])
    episode_end = np.searchsorted(rows, episode_starts[episode + 1])
    second = rng.integers(episode_begin, episode_end)
    return np.concatenate([first, second])
