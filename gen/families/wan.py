"""Wan 2.2 TI2V-5B, through diffusers' own pipeline. Its weights are ungated, and it needs no guardrail."""

import gc
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from gen.card import Card
from gen.family import PILOT_ADVICE, Family
from gen.files import PIPELINE_FILES, VAE_FILES, Files
from gen.world_model import Reconstruct, WorldModel
from reelkit.episode import Frames
from reelkit.errors import InputError

# Wan's authors give under 9 minutes for 121 frames of 1280x704 at 50 steps, on an RTX 4090.
SECONDS_PER_PIXEL_AND_STEP = 9 * 60 / (121 * 1280 * 704 * 50)
MAX_TOKENS = 512  # of a prompt, as in the pipeline's own call


@dataclass(frozen=True)
class WanModel:
    card: Card
    pipeline: Any  # without its text encoder
    prompt_embeds: dict[str, Any]  # the negative prompt's too
    reconstruct: Reconstruct

    def generate(self, context: Frames, prompt: str, seed: int) -> Frames:
        import torch
        from PIL import Image

        from gen.diffusion.latent_model import to_frames

        card = self.card
        (start,) = context
        device = self.pipeline.transformer.device
        (video,) = self.pipeline(
            image=Image.fromarray(start),
            prompt_embeds=self.prompt_embeds[prompt].to(device),
            negative_prompt_embeds=self.prompt_embeds[card.negative_prompt or ""].to(device),
            height=card.height,
            width=card.width,
            num_frames=card.frames,
            num_inference_steps=card.steps,
            guidance_scale=1 + card.guidance,  # the pipeline counts from the negative prompt's prediction
            generator=torch.Generator().manual_seed(seed),
            output_type="pt",
        ).frames
        return to_frames(video.movedim(1, -1) * 2 - 1)


class Wan(Family):
    name = "wan2.2"
    needs_gpu = True
    packages = "transformers", "accelerate", "ftfy"
    extra = "wan"
    temporal_compression = 4
    side_multiple = 32
    schedules = ("shift",)

    def check_card(self, card: Card) -> None:
        super().check_card(card)
        if card.max_context != 1:
            raise InputError("a Wan card needs `max_context: 1`, because its pipeline starts from one frame")
        if card.checkpoint or card.adapter:
            raise InputError(
                "a Wan card takes no checkpoint or adapter\n"
                "  save the tuned pipeline as a diffusers folder, with any LoRA fused, and name that as `weights`"
            )

    def base_files(self, card: Card) -> Files:
        return Files(card.weights, card.revision, PIPELINE_FILES)

    def estimate(self, card: Card) -> tuple[float, str]:
        seconds = SECONDS_PER_PIXEL_AND_STEP * card.frames * card.width * card.height * card.steps
        return seconds, f"an estimate from the speed that Wan's authors publish for an RTX 4090; {PILOT_ADVICE}"

    def load_autoencoder(self, card: Card, device: str) -> Reconstruct:
        return _reconstruct_with(_load_vae(card).to(device))

    def load_model(self, card: Card, sampler: str, prompts: Sequence[str], device: str) -> WorldModel:
        import torch

        pipeline = _load_pipeline(card, self.base_files(card), getattr(torch, card.dtype_on(device)))
        pipeline.text_encoder.to(device)
        with torch.no_grad():
            encode = partial(pipeline.encode_prompt, do_classifier_free_guidance=False, max_sequence_length=MAX_TOKENS)
            texts = dict.fromkeys([card.negative_prompt or "", *prompts])
            prompt_embeds = {text: encode(text, device=device)[0].cpu() for text in texts}
        pipeline.text_encoder = None  # it is larger than the transformer
        gc.collect()
        pipeline.to(device)
        return WanModel(card, pipeline, prompt_embeds, _reconstruct_with(pipeline.vae))


def _load_pipeline(card: Card, files: Files, dtype: Any) -> Any:
    import diffusers

    try:
        pipeline = diffusers.WanImageToVideoPipeline.from_pretrained(
            files.fetch(), vae=_load_vae(card), dtype=dtype, use_safetensors=True
        )
    except (OSError, ValueError) as error:
        raise InputError(f"{card.weights} is not a whole diffusers folder of Wan 2.2 TI2V: {error}") from None
    if not pipeline.config.expand_timesteps:
        raise InputError(f"{card.weights} is another Wan model than 2.2 TI2V, which is the one that this family runs")
    if card.schedule:
        pipeline.scheduler = pipeline.scheduler.from_config(pipeline.scheduler.config, flow_shift=card.shift)
    pipeline.set_progress_bar_config(disable=True)
    return pipeline


def _load_vae(card: Card) -> Any:
    """Return the VAE in fp32, in which Wan's authors run it."""
    import diffusers

    folder = Files(card.weights, card.revision, VAE_FILES).fetch()
    return diffusers.AutoencoderKLWan.from_pretrained(folder / "vae")


def _reconstruct_with(vae: Any) -> Reconstruct:
    from gen.diffusion.latent_model import reconstruct_frames
    from gen.diffusion.vae import WanVae

    return partial(reconstruct_frames, WanVae(vae), device=vae.device)


FAMILY = Wan()
