"""The first stage of training: the frame encoder, on random pairs of frames."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from idm.augment import augment_pairs
from idm.losses import frame_loss, regression_loss
from idm.model import Idm
from reelkit.episode import Episode
from reelkit.storage.store import Store
from reelkit.training.distributed import rank
from reelkit.training.frame_sampler import FrameSampler
from reelkit.training.loop import Stage, fit
from reelkit.training.weights import mixed_precision

STAGE_NAME = "frames"  # names the checkpoint, and goes into the seed of each step
HELD_OUT_FRAMES = 128


def train_frame_encoder(
    idm: Idm, episodes: Sequence[Episode], held_out: Sequence[Episode], stage: Stage, batch: int, out: Store
) -> list[float]:
    """Train `idm.frame_encoder` in place on `batch` frames a step, and return each step's loss."""
    sampler = FrameSampler(episodes, idm.images, stage.steps, batch, stage.seed + rank())
    targets = torch.cat([idm.targets(episode) for episode in episodes])
    deltas = targets[:, idm.delta_dims].double()
    sum_of_earlier_deltas = deltas.cumsum(dim=0) - deltas
    true_positions = sum_of_earlier_deltas / idm.schema.fps  # in standard deviations times seconds

    def loss(step: int, rng: np.random.Generator) -> Tensor:
        buffer = sampler.buffer(step)
        chosen = _sample_pairs(buffer.rows, sampler.starts, batch // 2, rng)
        rows = torch.from_numpy(buffer.rows[chosen])
        pixels = augment_pairs(idm.pixels(buffer.images[chosen]))
        with mixed_precision(pixels.device):
            frame_predictions = idm.frame_encoder(pixels)
        return frame_loss(idm, frame_predictions, targets[rows], true_positions[rows])

    held_out_sampler = FrameSampler(held_out, idm.images, steps=1, batch=HELD_OUT_FRAMES, seed=stage.seed)
    held_out_targets = torch.cat([idm.targets(episode) for episode in held_out])

    def score() -> dict[str, float]:
        buffer = held_out_sampler.buffer(0)
        frame_predictions = [idm.frame_encoder(pixels) for pixels in idm.pixels(buffer.images).split(batch)]
        values, _, _ = idm.split_frame_predictions(torch.cat(frame_predictions))
        losses = regression_loss(values, held_out_targets[torch.from_numpy(buffer.rows)], idm.binary_dims)
        return {"loss": losses[:, idm.absolute_dims + idm.binary_dims].mean().item()}

    return fit(idm.frame_encoder, loss, stage, out, score)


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
