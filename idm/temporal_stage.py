"""The second stage of training: the temporal network, on random clips of the frame encoder's predictions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from idm.augment import resample
from idm.losses import clip_loss
from idm.model import Idm
from idm.variants import EncodedVideo
from reelkit.episode import Floats
from reelkit.storage.store import Store
from reelkit.training.loop import Stage, fit

STAGE_NAME = "timeline"  # names the checkpoint, and goes into the seed of each step
LEARNING_RATE = 3e-3
BATCH_CLIPS = 64
CLIP_FRAMES = 48
EXTRA_STARTS_AT_ZERO = 12  # frame 0 starts a clip as often as any other frame does, plus this many times as often

# Clips also play at other speeds. Otherwise the network would learn how fast the robot usually moves.
REAL_SPEED_PROBABILITY = 0.5
LOG_SPEED_RANGE = -0.5, 0.4  # natural logarithms: from 0.6 to 1.5 times the real speed

MIN_CHANGE_SCALE = 1e-4  # in units of the frame encoder's outputs; it prevents a division by zero


@dataclass(frozen=True, eq=False)
class _Clips:
    frame_predictions: Tensor  # [B, T, the frame encoder's outputs]
    targets: Tensor  # [B, T, varying]
    mask: Tensor  # [B, T, 1]: 1 within the video, and 0 past its end


def train_temporal_net(idm: Idm, videos: Sequence[EncodedVideo], out: Store, *, steps: int, seed: int) -> list[float]:
    """Train `idm.temporal_net` in place, and return each step's loss."""
    changes = torch.cat([video.frame_predictions.diff(dim=0) for video in videos])
    idm.temporal_net.change_scale = changes.std(dim=0) + MIN_CHANGE_SCALE
    sampler = _ClipSampler(idm, videos)

    def loss(step: int, rng: np.random.Generator) -> Tensor:
        clips = sampler.sample(rng)
        values, log_error = idm(clips.frame_predictions, clips.mask)
        return clip_loss(idm, values, log_error, clips.targets, clips.mask)

    return fit(idm.temporal_net, loss, Stage(STAGE_NAME, steps, LEARNING_RATE, seed), out)


class _ClipSampler:
    """Cuts clips at random places and speeds. A row is a frame's number, counted through all the videos."""

    def __init__(self, idm: Idm, videos: Sequence[EncodedVideo]) -> None:
        self.binary_dims = idm.binary_dims
        self.delta_dims = idm.delta_dims
        self.frame_predictions = torch.cat([video.frame_predictions for video in videos])
        self.targets = torch.cat([video.targets for video in videos])
        self.lengths = np.array([len(video.targets) for video in videos])
        self.first_rows = np.cumsum(self.lengths) - self.lengths
        # The sum of the delta actions before each row. It has one more row, for the sum after the last action.
        summed_deltas = self.targets[:, self.delta_dims].double().cumsum(dim=0)
        self.positions = functional.pad(summed_deltas, (0, 0, 1, 0))

    def sample(self, rng: np.random.Generator) -> _Clips:
        """Return BATCH_CLIPS clips of CLIP_FRAMES frames. A longer video is chosen more often."""
        speed = _random_speeds(rng)[:, None]
        video = rng.choice(len(self.lengths), BATCH_CLIPS, p=self.lengths / self.lengths.sum())[:, None]
        length = self.lengths[video]
        last_frame = length - 1
        start = np.maximum(rng.integers(-EXTRA_STARTS_AT_ZERO, length), 0)

        # Fractional frame numbers. Action t leads from boundary t to boundary t + 1, so there is one more of those.
        boundaries = start + speed * np.arange(CLIP_FRAMES + 1)
        frames = boundaries[:, :-1]
        device = self.targets.device
        frame_rows = torch.from_numpy(self.first_rows[video] + np.minimum(frames, last_frame)).to(device)
        boundary_rows = torch.from_numpy(self.first_rows[video] + np.minimum(boundaries, length)).to(device)

        targets = resample(self.targets, frame_rows)
        nearest_targets = self.targets[frame_rows.round().long()]
        targets[..., self.binary_dims] = nearest_targets[..., self.binary_dims]
        targets[..., self.delta_dims] = resample(self.positions, boundary_rows).diff(dim=1).float()
        mask = self.targets.new_tensor(frames <= last_frame)[..., None]
        return _Clips(resample(self.frame_predictions, frame_rows), targets, mask)


def _random_speeds(rng: np.random.Generator) -> Floats:
    """Return how many real frames each frame of a clip advances by, as [BATCH_CLIPS]."""
    is_real_speed = rng.random(BATCH_CLIPS) < REAL_SPEED_PROBABILITY
    other_speed = np.exp(rng.uniform(*LOG_SPEED_RANGE, BATCH_CLIPS))
    return np.where(is_real_speed, 1, other_speed)
