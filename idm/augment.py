"""Making real video look generated: softer, off in colour, noisier, and at another pace."""

import torch
from torch import Tensor
from torch.nn import functional


def degrade(pixels: Tensor, whole: bool = False) -> Tensor:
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


def at_pace(values: Tensor, positions: Tensor) -> Tensor:
    """Rows of [rows, D] at fractional positions [B, T]."""
    below = positions.floor().long()
    above = (below + 1).clamp(max=len(values) - 1)
    return values[below].lerp(values[above], (positions - below)[..., None].to(values.dtype))
