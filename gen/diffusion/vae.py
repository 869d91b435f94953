"""The Wan VAE, which every Cosmos family uses."""

from typing import Any

import torch
from diffusers.models.autoencoders.autoencoder_kl_wan import WanRMS_norm
from torch import Tensor, nn

MIN_NORM = 1e-12  # as in torch's own `normalize`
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
        length = x.square().sum(dim=1, keepdim=True).sqrt().clamp(min=MIN_NORM)
        normed: Tensor = x * (self.stock.scale / length) * self.stock.gamma + self.stock.bias
        return normed


def patch_cpu_norm(vae: Any) -> Any:
    """Change the VAE in place and return it. On a CPU, torch's norm across channels is far slower than a plain sum."""
    if vae.device.type == "cpu" and vae.dtype == torch.float32:
        for name, module in list(vae.named_modules()):
            if isinstance(module, WanRMS_norm) and module.channel_first:
                vae.set_submodule(name, _ChannelNorm(module))
    return vae


class WanVae:
    """diffusers' `AutoencoderKLWan` as an `Autoencoder`: channels last in pixels, and standardised latents."""

    def __init__(self, vae: Any) -> None:
        self.vae = vae
        self.mean = torch.tensor(vae.config.latents_mean, device=vae.device).view(1, -1, 1, 1, 1)
        self.std = torch.tensor(vae.config.latents_std, device=vae.device).view(1, -1, 1, 1, 1)

    def encode(self, pixels: Tensor) -> Tensor:
        video = pixels.movedim(-1, 0)[None].to(self.vae.dtype)  # [1, 3, T, H, W]
        # The posterior's mean, as in NVIDIA's code. A sample of it would spend the seed's randomness.
        latents: Tensor = self.vae.encode(video).latent_dist.mode().float()
        return (latents - self.mean) / self.std

    def decode(self, latents: Tensor) -> Tensor:
        video: Tensor = self.vae.decode((latents * self.std + self.mean).to(self.vae.dtype)).sample
        return video[0].movedim(0, -1)
