"""Training augmentations that make real video look generated: softer, tinted, noisier, shifted, or at another speed."""

import torch
from torch import Tensor
from torch.nn import functional

MAX_SHIFT = 0.1  # of the image's side
MAX_ZOOM = 0.15  # of the image's size
MAX_ROTATION_RAD = 0.2

# Pixel values run from -1 to 1.
TINT_RANGE = 0.16  # in pixel values: the width of the range, around 0, of the offset of each colour channel
MIN_CONTRAST = 0.9  # a factor on pixel values
CONTRAST_RANGE = 0.2  # the factor is at most MIN_CONTRAST + CONTRAST_RANGE
MAX_NOISE_STD = 0.06  # in pixel values


def random_affine(pairs: Tensor, strength: float) -> Tensor:
    """Shift, zoom and rotate each view of [2N, views, H, W, 3], in the same way in frames n and N + n.

    `strength`, from 0 to 1, scales the largest shift, zoom and rotation.
    """
    images = _channels_first(pairs)
    uniform = torch.rand(4, len(images) // 2, device=pairs.device).repeat(1, 2)
    shift_x, shift_y, zoom, rotation = strength * (2 * uniform - 1)
    scale = 1 + MAX_ZOOM * zoom
    angle = MAX_ROTATION_RAD * rotation
    cos = scale * angle.cos()
    sin = scale * angle.sin()
    grid_shift = 2 * MAX_SHIFT  # the sampling grid runs from -1 to 1
    matrices = torch.stack([cos, sin, grid_shift * shift_x, -sin, cos, grid_shift * shift_y], dim=1).view(-1, 2, 3)
    grid = functional.affine_grid(matrices, list(images.shape), align_corners=False)
    moved = functional.grid_sample(images, grid, padding_mode="border", align_corners=False)
    return _channels_last(moved).contiguous().view_as(pairs)


def photometric_jitter(pixels: Tensor, same_for_all_frames: bool = False) -> Tensor:
    """Return [N, views, H, W, 3], from -1 to 1, with a random blur, tint, contrast and noise in each view."""
    num_draws = 1 if same_for_all_frames else len(pixels)

    def uniform(channels: int = 1) -> Tensor:
        return torch.rand(num_draws, pixels.shape[1], 1, 1, channels, device=pixels.device)

    images = _channels_first(pixels)
    half_size = functional.avg_pool2d(images, 2)
    blurred = _channels_last(functional.interpolate(half_size, images.shape[2:], mode="bilinear")).view_as(pixels)
    blur_share = uniform().square()  # squared, so that most frames change little
    pixels = pixels.lerp(blurred, blur_share)

    tint = TINT_RANGE * (uniform(channels=3) - 0.5)
    contrast = MIN_CONTRAST + CONTRAST_RANGE * uniform()
    pixels = tint.addcmul(pixels, contrast)

    noise = torch.randn(pixels.shape[1:], device=pixels.device)
    noise_std = MAX_NOISE_STD * uniform().square()
    return pixels.addcmul_(noise, noise_std)


def resample(values: Tensor, rows: Tensor) -> Tensor:
    """Interpolate `values` [N, D] linearly at the fractional row numbers `rows` [B, T], and return [B, T, D]."""
    below = rows.floor().long()
    above = (below + 1).clamp(max=len(values) - 1)
    fraction = (rows - below)[..., None].to(values.dtype)
    return values[below].lerp(values[above], fraction)


def _channels_first(pixels: Tensor) -> Tensor:
    """[N, views, H, W, 3] becomes [N * views, 3, H, W]."""
    return pixels.flatten(0, 1).permute(0, 3, 1, 2)


def _channels_last(images: Tensor) -> Tensor:
    """[N, 3, H, W] becomes [N, H, W, 3]."""
    return images.permute(0, 2, 3, 1)
