"""diffusers' own pipelines as world models, called in the one way that avoids each of their traps."""

from typing import Any

import torch
from PIL import Image

from gen.card import Card
from gen.model import draw_noise, through_codec, to_frames
from gen.wan import WanCodec
from reelkit.episode import Frames


class StockModel:
    def __init__(self, card: Card, pipeline: Any, device: torch.device) -> None:
        self.card, self.pipeline, self.device = card, pipeline.to(device), device
        self.codec = WanCodec(pipeline.vae)

    @torch.no_grad()
    def generate(self, context: Frames, prompt: str, seed: int) -> Frames:
        card, vae, known = self.card, self.pipeline.vae.config, 1 + len(context) // 4
        options: dict[str, object] = {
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
        if card.family == "cosmos3":
            options |= {"condition_frame_indexes_vision": tuple(range(known)), "condition_video_keep": "last"}
            video = self.pipeline(**options, fps=card.fps or 24, output_type="pt").video
            pixels = video.permute(0, 2, 3, 1).float() * 2 - 1
        else:
            options |= self._conditioning(known)
            noise = draw_noise(card, vae.z_dim, (card.height // 8, card.width // 8), seed)
            # Latents, because these two pipelines truncate pixels instead of rounding them.
            pixels = self.codec.decode(self.pipeline(**options, latents=noise, output_type="latent").frames)
        return to_frames(pixels)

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
        return through_codec(self.codec, frames, self.device)
