"""The first stage of training: the frame encoder, on random pairs of frames."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from idm.augment import photometric_jitter, random_affine
from idm.losses import frame_loss
from idm.model import Idm
from idm.variants import variant_in_turn
from reelkit.episode import Episode
from reelkit.storage.store import Store
from reelkit.training.distributed import rank
from reelkit.training.frame_sampler import FrameSampler
from reelkit.training.loop import Stage, fit
from reelkit.training.weights import mixed_precision

STAGE_NAME = "frames"  # names the checkpoint, and goes into the seed of each step
LEARNING_RATE = 3e-3
BACKBONE_LEARNING_RATE = 3e-5  # for a pretrained backbone

# A few episodes can be told apart by where things stand in the image, and the network would memorise them.
AUGMENT_BELOW_EPISODES = 100  # with fewer episodes than this, images are also shifted, zoomed and rotated
JITTER_EVERY_FRAMES = 3  # one frame in this many of a batch gets photometric jitter


def train_frame_encoder(
    idm: Idm,
    episodes: Sequence[Episode],
    reconstructed: Mapping[int, Episode],
    out: Store,
    *,
    steps: int,
    batch: int,
    seed: int,
) -> list[float]:
    """Train `idm.frame_encoder` in place on `batch` frames a step, and return each step's loss."""
    augment_strength = max(0.0, 1 - len(episodes) / AUGMENT_BELOW_EPISODES) ** 2
    episodes = _mix_in_reconstructed(episodes, reconstructed)
    sampler = FrameSampler(episodes, idm.images, steps, batch, seed + rank())
    targets = torch.cat([idm.targets(episode) for episode in episodes])
    deltas = targets[:, idm.delta_dims].double()
    sum_of_earlier_deltas = deltas.cumsum(dim=0) - deltas
    true_positions = sum_of_earlier_deltas / idm.schema.fps  # in standard deviations times seconds

    def loss(step: int, rng: np.random.Generator) -> Tensor:
        buffer = sampler.buffer(step)
        chosen = _sample_pairs(buffer.rows, sampler.starts, batch // 2, rng)
        rows = torch.from_numpy(buffer.rows[chosen])
        pixels = idm.pixels(buffer.images[chosen])
        if augment_strength:
            pixels = random_affine(pixels, augment_strength)
        pixels[::JITTER_EVERY_FRAMES] = photometric_jitter(pixels[::JITTER_EVERY_FRAMES])
        with mixed_precision(pixels.device):
            frame_predictions = idm.frame_encoder(pixels)
        return frame_loss(idm, frame_predictions, targets[rows], true_positions[rows])

    stage = Stage(STAGE_NAME, steps, LEARNING_RATE, seed, idm.frame_encoder.pretrained, BACKBONE_LEARNING_RATE)
    return fit(idm.frame_encoder, loss, stage, out)


def _mix_in_reconstructed(episodes: Sequence[Episode], reconstructed: Mapping[int, Episode]) -> Sequence[Episode]:
    """Return the episodes to train on. If any are reconstructed, those are a third of them."""
    if not reconstructed:
        return episodes
    mixed = []
    for number, episode in enumerate(episodes):
        if len(episodes) < AUGMENT_BELOW_EPISODES:
            mixed += [episode, episode, reconstructed[number]]
        elif variant_in_turn(number) == "reconstructed":
            mixed.append(reconstructed[number])
        else:
            mixed.append(episode)
    return mixed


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
