"""The Wan VAE, which Wan and every Cosmos family use."""

from typing import Any

import torch
from torch import Tensor

from gen.diffusion.wan_decoder import WanDecoder

LATENT_SIDE = 8  # pixels on each side of one latent
TEMPORAL_COMPRESSION = 4  # video frames in each latent frame but the first, which holds one


def latent_frames(num_frames: int) -> int:
    """Return how many latent frames hold 1 + 4k video frames."""
    return 1 + (num_frames - 1) // TEMPORAL_COMPRESSION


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
        return self._pixels((latents * self.std + self.mean).to(self.vae.dtype))

    def _pixels(self, raw_latents: Tensor) -> Tensor:
        video: Tensor = self.vae.decode(raw_latents).sample
        return video[0].movedim(0, -1)


class FastWanVae(WanVae):
    """The same mathematics, with our own decoder in place of diffusers'."""

    def __init__(self, vae: Any) -> None:
        super().__init__(vae)
        self.decoder = WanDecoder(vae)

    def compile(self, height: int, width: int) -> None:
        """Compile the decoder for frames of this size in pixels. If the compiler fails, do without it."""
        self.decoder.compile(height // LATENT_SIDE, width // LATENT_SIDE)

    def _pixels(self, raw_latents: Tensor) -> Tensor:
        return self.decoder(raw_latents)
