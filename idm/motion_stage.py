"""The second stage of training: the motion network, on random clips of flow."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from idm import flow
from idm.augment import augment_flow
from idm.fused import FusedIdm, as_array
from idm.losses import motion_loss
from reelkit.episode import Episode
from reelkit.storage.store import Store
from reelkit.training.loop import Stage, fit

STAGE_NAME = "motion"  # names the checkpoint, and goes into the seed of each step
CLIP_SECONDS = 1.0
MIN_CLIP_FRAMES = 8
FRAMES_PER_BATCH_UNIT = 2.5  # a step has this many frames for each that a step of the frame encoder has
HELD_OUT_CLIPS = 32

# Flow and labels are scaled alike. Otherwise the network would learn how the robot usually moves, and not look.
LOG_SPEED_STD = 0.2  # natural logarithms
BACKWARD_PROBABILITY = 0.3  # that the factor is negative, which is the same poses with the opposite motion

# In labelling, the network is given an estimate of the state, so in training it is given a wrong one.
MAX_STATE_NOISE = 0.6  # standard deviations
PLACE_NOISE = 0.05  # half widths of the image, added to where the trackers are, as a moved camera would


@dataclass(frozen=True, eq=False)
class FlowVideo:
    """An episode's labels, and the file that holds the flow of its real or its reconstructed video."""

    episode: Episode
    path: Path


@dataclass(frozen=True, eq=False)
class _Clips:
    grids: Tensor  # [B, T, views, channels, side, side], from -1 to 1
    state: Tensor  # [B, T, state_dims], standardised
    targets: Tensor  # [B, T, varying]: what the motion network should give
    weights: Tensor  # [B, T, varying]: 1 where a target counts, and otherwise 0


def train_motion_net(
    idm: FusedIdm, videos: Sequence[FlowVideo], held_out: Sequence[FlowVideo], stage: Stage, batch: int, out: Store
) -> list[float]:
    """Train `idm.motion_net` in place, and return each step's loss."""
    sampler = _ClipSampler(idm, videos)
    num_clips = math.ceil(FRAMES_PER_BATCH_UNIT * batch / sampler.clip_frames)
    held_out_clips = _ClipSampler(idm, held_out).sample(HELD_OUT_CLIPS, np.random.default_rng(stage.seed))

    def loss_of(clips: _Clips, place_noise: float) -> Tensor:
        tracks = idm.motion_net.track(clips.grids.flatten(0, 1))
        velocities, places = (each.unflatten(0, clips.grids.shape[:2]) for each in tracks)
        places = places + place_noise * torch.randn_like(places[:, :1])
        values, log_errors = idm.motion_net(idm.motion_net.features(velocities, places), clips.state)
        return motion_loss(idm, values, log_errors, clips.targets, clips.weights)

    def loss(step: int, rng: np.random.Generator) -> Tensor:
        return loss_of(_augmented(idm, sampler.sample(num_clips, rng)), PLACE_NOISE)

    return fit(idm.motion_net, loss, stage, out, lambda: {"loss": loss_of(held_out_clips, place_noise=0).item()})


def _augmented(idm: FusedIdm, clips: _Clips) -> _Clips:
    """Return the clips at random speeds, forward or backward, through moved cameras, and with a wrong state."""
    per_clip = clips.state.new_empty(len(clips.state), 1, 1)
    is_backward = torch.rand_like(per_clip) < BACKWARD_PROBABILITY
    speed = (LOG_SPEED_STD * torch.randn_like(per_clip)).exp() * torch.where(is_backward, -1, 1)
    targets = clips.targets.clone()
    targets[..., idm.state_dims + idm.delta_dims] *= speed
    weights = clips.weights.clone()
    weights[..., idm.direct_dims] *= ~is_backward  # nothing says what a gripper would be told in a backward clip
    state_noise = MAX_STATE_NOISE * torch.rand_like(per_clip) * torch.randn_like(clips.state[:, :1])
    return _Clips(augment_flow(clips.grids, speed.flatten()), clips.state + state_noise, targets, weights)


class _ClipSampler:
    """Cuts clips at random places. Flow stays in its files, so memory does not grow with the video."""

    def __init__(self, idm: FusedIdm, videos: Sequence[FlowVideo]) -> None:
        self.device = idm.mean.device
        self.clip_frames = max(MIN_CLIP_FRAMES, round(CLIP_SECONDS * idm.schema.fps))
        self.videos = videos
        self.labels = {episode: _labels(idm, episode) for episode in {video.episode for video in videos}}
        self.lengths = np.array([len(video.episode) for video in videos])

    def sample(self, count: int, rng: np.random.Generator) -> _Clips:
        """Return so many clips. A longer video is chosen more often, and one that is too short is filled up."""
        clips = []
        for number in rng.choice(len(self.videos), count, p=self.lengths / self.lengths.sum()):
            video, length = self.videos[number], self.lengths[number]
            middle = rng.integers(length)
            first = max(0, min(middle - self.clip_frames // 2, length - self.clip_frames))
            frames = np.arange(first, first + self.clip_frames)
            rows = np.minimum(frames, length - 1)
            grids = torch.from_numpy(np.load(video.path, mmap_mode="r")[rows])
            state, targets = (values[rows] for values in self.labels[video.episode])
            weights = torch.from_numpy(frames < length)[:, None].expand_as(targets).float()
            clips.append((grids, state, targets, weights))
        grids, state, targets, weights = (torch.stack(parts).to(self.device) for parts in zip(*clips, strict=True))
        return _Clips(grids / flow.BYTE_SCALE, state, targets, weights)


def _labels(idm: FusedIdm, episode: Episode) -> tuple[Tensor, Tensor]:
    """Return an episode's standardised state [T, state_dims], and the motion network's targets [T, varying]."""
    values = as_array(idm.targets(episode))
    state = values[:, idm.state_dims]
    targets = values - idm.following_from(state)
    steps = np.diff(state, axis=0)
    # The last frame has the flow of the frame before it, and so it gets that frame's step.
    targets[:, idm.state_dims] = np.vstack([steps, steps[-1:]]) if len(steps) else 0
    return torch.tensor(state).float(), torch.tensor(targets / as_array(idm.step_rms)).float()
