"""diffusers' own pipelines as world models, called in the one way that avoids each of their traps."""

from typing import Any

import torch
from PIL import Image
from torch import Tensor

from gen.card import Card
from gen.cosmos.family import predict_family
from gen.diffusion.latent_model import reconstruct_frames, seeded_noise, to_frames
from gen.diffusion.vae import LATENT_SIDE, WanVae, latent_frames
from reelkit.episode import Frames

DEFAULT_OMNI_FPS = 24


class _StockModel:
    def __init__(self, card: Card, pipeline: Any, device: torch.device) -> None:
        self.card = card
        self.pipeline = pipeline.to(device)
        self.device = device
        self.vae = WanVae(pipeline.vae)

    def reconstruct(self, frames: Frames) -> Frames:
        return reconstruct_frames(self.vae, frames, self.device)

    def _call_pipeline(self, context: Frames, prompt: str, seed: int, **options: object) -> Any:
        card = self.card
        return self.pipeline(
            prompt=prompt,
            negative_prompt=card.negative_prompt,
            video=[Image.fromarray(frame) for frame in context],  # as an array, uint8 would not be rescaled
            height=card.height,
            width=card.width,
            num_frames=card.frames,
            num_inference_steps=card.steps,
            guidance_scale=card.guidance,
            generator=torch.Generator().manual_seed(seed),
            **options,
        )


class StockPredict(_StockModel):
    """The pipeline of Predict2 or Predict2.5."""

    @torch.no_grad()
    def generate(self, context: Frames, prompt: str, seed: int) -> Frames:
        # The latents are decoded here, because these pipelines truncate pixels instead of rounding them.
        return to_frames(self.vae.decode(self.latents(context, prompt, seed)))

    @torch.no_grad()
    def latents(self, context: Frames, prompt: str, seed: int) -> Tensor:
        """Return a chunk before it is decoded, [1, C, T, h, w]."""
        card = self.card
        conditioning = predict_family(card).stock_conditioning(card, latent_frames(len(context)))
        latent_size = card.height // LATENT_SIDE, card.width // LATENT_SIDE
        noise = seeded_noise(card, self.pipeline.vae.config.z_dim, latent_size, seed, self.device)()
        output = self._call_pipeline(context, prompt, seed, latents=noise, output_type="latent", **conditioning)
        latents: Tensor = output.frames
        return latents


class StockOmni(_StockModel):
    """The pipeline of Cosmos 3."""

    @torch.no_grad()
    def generate(self, context: Frames, prompt: str, seed: int) -> Frames:
        output = self._call_pipeline(
            context,
            prompt,
            seed,
            condition_frame_indexes_vision=tuple(range(latent_frames(len(context)))),
            condition_video_keep="last",
            fps=self.card.fps or DEFAULT_OMNI_FPS,
            output_type="pt",
        )
        channels_last = output.video.movedim(1, -1)  # from 0 to 1
        return to_frames(channels_last.float() * 2 - 1)
