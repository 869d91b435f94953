"""The Wan VAE, which every Cosmos family uses, as a codec."""

from typing import Any

import torch
from diffusers.models.autoencoders.autoencoder_kl_wan import WanRMS_norm
from torch import Tensor, nn

LATENT_SIDE = 8  # pixels on each side of one latent
TEMPORAL_COMPRESSION = 4  # video frames in each latent frame but the first, which holds one


def latent_frames(num_frames: int) -> int:
    """Return how many latent frames hold 1 + 4k video frames."""
    return 1 + (num_frames - 1) // TEMPORAL_COMPRESSION


class _ChannelNorm(nn.Module):
    def __init__(self, stock: Any) -> None:
        super().__init__()
        self.stock = stock

    def forward(self, x: Tensor) -> Tensor:
        length = x.square().sum(dim=1, keepdim=True).sqrt().clamp(min=1e-12)
        normed: Tensor = x * (self.stock.scale / length) * self.stock.gamma + self.stock.bias
        return normed


def patch_cpu_norm(vae: Any) -> Any:
    """The same VAE, changed in place. On a CPU, torch's own norm across channels is far slower than a plain sum."""
    if vae.device.type == "cpu" and vae.dtype == torch.float32:
        for name, module in list(vae.named_modules()):
            if isinstance(module, WanRMS_norm) and module.channel_first:
                vae.set_submodule(name, _ChannelNorm(module))
    return vae


class WanVae:
    def __init__(self, vae: Any) -> None:
        self.vae = vae
        self.mean, self.spread = (
            torch.tensor(values, device=vae.device).view(1, -1, 1, 1, 1)
            for values in (vae.config.latents_mean, vae.config.latents_std)
        )

    def encode(self, pixels: Tensor) -> Tensor:
        video = pixels.permute(3, 0, 1, 2)[None].to(self.vae.dtype)
        # The posterior's mean, as in NVIDIA's code. A sample of it would spend the seed's randomness.
        latents: Tensor = self.vae.encode(video).latent_dist.mode().float()
        return (latents - self.mean) / self.spread

    def decode(self, latents: Tensor) -> Tensor:
        video: Tensor = self.vae.decode((latents * self.spread + self.mean).to(self.vae.dtype)).sample
        return video[0].permute(1, 2, 3, 0)
