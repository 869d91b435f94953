"""Training augmentations: moved cameras, another light, and the softness and noise of generated video."""

import torch
from torch import Tensor
from torch.nn import functional

from idm import flow

# How far a camera is moved at most, at a strength of 1.
MAX_SHIFT = 0.1  # of the image's side
MAX_ZOOM = 0.15  # of the image's size
MAX_ROTATION_RAD = 0.2
FLOW_MOVE_STRENGTH = 0.3

# Pixel values run from -1 to 1.
TINT_RANGE = 0.16  # in pixel values: the width of the range, around 0, of the offset of each colour channel
COLOUR_GAIN_RANGE = 0.3  # the width of the range, around 1, of the factor on each colour channel
MAX_NOISE_STD = 0.06  # in pixel values
DEGRADED_ONE_IN = 3  # frames of a batch


def augment_pairs(pairs: Tensor) -> Tensor:
    """Change frames [2N, views, H, W, 3], from -1 to 1. Frames n and N + n get the same cameras and light.

    Each pair gets its own strength, from 0 to 1, so that some stay nearly as they are.
    """
    num_images = pairs.shape[0] * pairs.shape[1]
    strength = torch.rand(len(pairs) // 2, device=pairs.device).repeat_interleave(pairs.shape[1])
    images = flow.channels_first(pairs)
    images = _move(images, _random_moves(strength).repeat(2, 1, 1))
    gain, tint = _random_light(num_images // 2, pairs.device).repeat(1, 2, 1)[..., None, None]
    changed: Tensor = tint.addcmul(images, gain).movedim(1, -1).contiguous().view_as(pairs)
    changed[::DEGRADED_ONE_IN] = _degrade(changed[::DEGRADED_ONE_IN])
    return changed


def augment_flow(grids: Tensor, speed: Tensor) -> Tensor:
    """Change clips [B, T, views, channels, side, side], from -1 to 1. Each gets its own cameras and light.

    Its motion is multiplied by its `speed`, [B], which may be negative.
    """
    clips, frames, views, channels, side, _ = grids.shape
    strength = grids.new_full((clips * views,), FLOW_MOVE_STRENGTH)
    stacked = grids.transpose(1, 2).reshape(clips * views, frames * channels, side, side)  # a clip moves as one image
    grids = _move(stacked, _random_moves(strength)).view(clips, views, frames, channels, side, side).transpose(1, 2)

    speed = speed.view(clips, 1, 1, 1, 1, 1)
    grids[:, :, :, flow.MOTION] *= speed.abs().sqrt()
    grids[:, :, :, flow.FLOW] *= speed.sign()
    gain, tint = _random_light(clips * views, grids.device).view(2, clips, 1, views, 3, 1, 1)
    grids[:, :, :, flow.COLOUR] = tint.addcmul(grids[:, :, :, flow.COLOUR], gain)
    return grids


def _random_moves(strength: Tensor) -> Tensor:
    """Return a random shift, zoom and rotation for each strength, [N], as affine matrices [N, 2, 3]."""
    shift_x, shift_y, zoom, rotation = strength * (2 * torch.rand(4, len(strength), device=strength.device) - 1)
    scale = 1 + MAX_ZOOM * zoom
    angle = MAX_ROTATION_RAD * rotation
    cos = scale * angle.cos()
    sin = scale * angle.sin()
    grid_shift = 2 * MAX_SHIFT  # the sampling grid runs from -1 to 1
    return torch.stack([cos, sin, grid_shift * shift_x, -sin, cos, grid_shift * shift_y], dim=1).view(-1, 2, 3)


def _move(images: Tensor, matrices: Tensor) -> Tensor:
    grid = functional.affine_grid(matrices, list(images.shape), align_corners=False)
    return functional.grid_sample(images, grid, padding_mode="border", align_corners=False)


def _random_light(count: int, device: torch.device) -> Tensor:
    """Return so many factors and offsets for red, green and blue, as [2, count, 3]."""
    gain, tint = torch.rand(2, count, 3, device=device) - 0.5
    return torch.stack([1 + COLOUR_GAIN_RANGE * gain, TINT_RANGE * tint])


def _degrade(pixels: Tensor) -> Tensor:
    """Return [N, views, H, W, 3] with a random blur and noise in each view."""
    # Squared, so that most frames change little.
    blur_share, noise_share = torch.rand(2, *pixels.shape[:2], 1, 1, 1, device=pixels.device).square()
    images = flow.channels_first(pixels)
    blurred = functional.interpolate(functional.avg_pool2d(images, 2), images.shape[2:], mode="bilinear")
    pixels = pixels.lerp(blurred.movedim(1, -1).reshape_as(pixels), blur_share)
    return pixels.addcmul_(torch.randn(pixels.shape[1:], device=pixels.device), MAX_NOISE_STD * noise_share)
