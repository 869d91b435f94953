"""diffusers' own pipelines as world models, called in the one way that avoids each of their traps."""

from typing import Any

import torch
from PIL import Image
from torch import Tensor

from gen.card import Card
from gen.diffusion.latent_model import draw_noise, reconstruct_frames, to_frames
from gen.diffusion.vae import WanVae
from reelkit.episode import Frames


class StockModel:
    def __init__(self, card: Card, pipeline: Any, device: torch.device) -> None:
        self.card, self.pipeline, self.device = card, pipeline.to(device), device
        self.codec = WanVae(pipeline.vae)

    @torch.no_grad()
    def generate(self, context: Frames, prompt: str, seed: int) -> Frames:
        if self.card.family != "cosmos3":
            # Latents, because these two pipelines truncate pixels instead of rounding them.
            return to_frames(self.codec.decode(self.latents(context, prompt, seed)))
        options = self._options(context, prompt, seed)
        known = tuple(range(1 + len(context) // 4))
        options |= {"condition_frame_indexes_vision": known, "condition_video_keep": "last"}
        video = self.pipeline(**options, fps=self.card.fps or 24, output_type="pt").video
        return to_frames(video.permute(0, 2, 3, 1).float() * 2 - 1)

    @torch.no_grad()
    def latents(self, context: Frames, prompt: str, seed: int) -> Tensor:
        """Return a chunk of Predict2 or Predict2.5 before it is decoded, [1, C, T, h, w]."""
        card = self.card
        options = self._options(context, prompt, seed) | self._conditioning(1 + len(context) // 4)
        noise = draw_noise(card, self.pipeline.vae.config.z_dim, (card.height // 8, card.width // 8), seed)
        latents: Tensor = self.pipeline(**options, latents=noise, output_type="latent").frames
        return latents

    def _options(self, context: Frames, prompt: str, seed: int) -> dict[str, object]:
        card = self.card
        return {
            "prompt": prompt,
            "negative_prompt": card.negative_prompt,
            "video": [Image.fromarray(frame) for frame in context],  # as an array, uint8 would not be rescaled
            "height": card.height,
            "width": card.width,
            "num_frames": card.frames,
            "num_inference_steps": card.steps,
            "guidance_scale": card.guidance,
            "generator": torch.Generator().manual_seed(seed),
        }

    def _conditioning(self, context_latents: int) -> dict[str, object]:
        time = self.card.context_time
        if self.card.family == "predict2":
            assert time != "current"
            return {"fps": None, "sigma_conditioning": time / (1 - time)}
        return {
            "num_latent_conditional_frames": context_latents,
            "conditional_frame_timestep": -1 if time == "current" else time,
        }

    def reconstruct(self, frames: Frames) -> Frames:
        return reconstruct_frames(self.codec, frames, self.device)
