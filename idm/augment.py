"""Making real video look generated: softer, off in colour, noisier, elsewhere in the frame, and at another pace."""

import torch
from torch import Tensor
from torch.nn import functional

SHIFT, ZOOM, TURN = 0.1, 0.15, 0.2  # the most: of the width, of the size, and in radians


def random_affine(pairs: Tensor, strength: float) -> Tensor:
    """[2N, views, H, W, 3]. Each view is moved, scaled and turned, alike in frames n and N + n."""
    views = pairs.flatten(0, 1).permute(0, 3, 1, 2)
    x, y, zoom, turn = strength * (2 * torch.rand(4, len(views) // 2, device=pairs.device).repeat(1, 2) - 1)
    cos, sin = (1 + ZOOM * zoom) * (TURN * turn).cos(), (1 + ZOOM * zoom) * (TURN * turn).sin()
    matrices = torch.stack([cos, sin, 2 * SHIFT * x, -sin, cos, 2 * SHIFT * y], dim=1).view(-1, 2, 3)
    grid = functional.affine_grid(matrices, list(views.shape), align_corners=False)
    moved = functional.grid_sample(views, grid, padding_mode="border", align_corners=False)
    return moved.permute(0, 2, 3, 1).contiguous().view_as(pairs)


def photometric_jitter(pixels: Tensor, whole: bool = False) -> Tensor:
    """[N, views, H, W, 3] from -1 to 1. Each frame in its own way, or with `whole` all in the same way."""
    count = 1 if whole else len(pixels)

    def uniform(channels: int = 1) -> Tensor:
        return torch.rand(count, pixels.shape[1], 1, 1, channels, device=pixels.device)

    planes = pixels.flatten(0, 1).permute(0, 3, 1, 2)
    halved = functional.avg_pool2d(planes, 2)
    soft = functional.interpolate(halved, planes.shape[2:], mode="bilinear").permute(0, 2, 3, 1).view_as(pixels)
    pixels = pixels.lerp(soft, uniform().square())
    pixels = (0.16 * (uniform(3) - 0.5)).addcmul(pixels, 0.9 + 0.2 * uniform())
    grain = torch.randn(pixels.shape[1:], device=pixels.device)
    return pixels.addcmul_(grain, 0.06 * uniform().square())


def resample(values: Tensor, positions: Tensor) -> Tensor:
    """Rows of [rows, D] at fractional positions [B, T]."""
    below = positions.floor().long()
    above = (below + 1).clamp(max=len(values) - 1)
    return values[below].lerp(values[above], (positions - below)[..., None].to(values.dtype))
