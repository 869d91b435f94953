"""Optical flow is the motion that was drawn, in the same units at any image size and frame rate."""

import numpy as np
import pytest
import torch

from idm import flow
from idm.augment import augment_flow

INNER = slice(3, -3)  # cells; at the border, things come into view


def sliding_pattern(velocity, side=64, fps=20, frames=3):
    """Return [frames, 1, side, side, 3] of a smooth pattern that moves by (right, down) image widths a second."""
    waves = np.random.default_rng(0).normal(0, 12, (2, 3, 6))
    x, y = np.meshgrid(*[(np.arange(side) + 0.5) / side] * 2)
    places = np.stack([x, y], axis=-1) - np.arange(frames).reshape(-1, 1, 1, 1) * np.array(velocity) / fps
    angles = np.einsum("thwd,dck->thwck", places, waves) + np.arange(6)
    return torch.tensor(np.sin(angles).sum(axis=-1) / 3).float().clamp(-1, 1)[:, None]


def velocities(grids):
    """Return the mean velocity in grids [..., channels, side, side] from -1 to 1, as [..., 2] image widths a second."""
    inner = grids[..., INNER, INNER].flatten(0, -4)
    weights = torch.ones(len(inner), 1, inner[0, 0].numel()) / inner[0, 0].numel()
    return flow.MAX_SPEED * flow.mean_velocities(weights, inner).view(*grids.shape[:-3], 2).numpy()


@pytest.mark.parametrize(("side", "fps"), [(64, 20), (256, 20), (96, 50), (64, 5), (42, 30)])
@pytest.mark.parametrize("velocity", [(0.1, -0.05), (-0.4, 0.7)])
def test_flow_is_the_velocity_of_the_picture(velocity, side, fps):
    grids = flow.flow_grids(sliding_pattern(velocity, side, fps), fps)
    assert grids.shape == (2, 1, flow.CHANNELS, flow.grid_side(side), flow.grid_side(side))
    assert velocities(grids / flow.BYTE_SCALE)[0, 0] == pytest.approx(velocity, rel=0.15)


def test_each_frame_gets_the_flow_to_the_next_however_the_video_is_cut():
    moving = sliding_pattern((0.3, 0), frames=4)
    video = moving[[0, 0, 1, 1, 1, 2, 3]]
    for batch in 1, 2, 7:
        grids = torch.cat(list(flow.video_flow(video.split(batch), fps=20)))
        assert (velocities(grids / flow.BYTE_SCALE)[:, 0, 0] > 0.2).tolist() == [0, 1, 0, 0, 1, 1, 1]
    (only,) = flow.video_flow([video[:1]], fps=20)
    assert len(only) == 1 and not only[:, :, flow.MOTION].any()


def test_augmented_flow_has_the_speed_that_its_labels_get():
    grids = flow.flow_grids(sliding_pattern((0.2, -0.3)), fps=20)[None].repeat(2, 1, 1, 1, 1, 1) / flow.BYTE_SCALE
    changed = augment_flow(grids, torch.tensor([1.5, -0.5]))
    assert velocities(changed)[:, 0, 0] == pytest.approx(np.outer([1.5, -0.5], [0.2, -0.3]), rel=0.15)
