"""NVIDIA's models: loaded by diffusers, sampled by our loop."""

import gc
from collections.abc import Iterable, Sequence
from typing import Any

import diffusers
import torch
from torch import Tensor

from gen.card import Card
from gen.checkpoint import WeightPatch
from gen.cosmos.family import predict_family
from gen.cosmos.memory import has_room_to_compile_decoder
from gen.cosmos.pipeline import negative_prompt, place_weights, precision
from gen.diffusion.latent_model import LatentModel
from gen.diffusion.solvers import FewStepSolver, Solver, fast_solver
from gen.diffusion.transformer import Network
from gen.diffusion.vae import FastWanVae, WanVae
from gen.files import VAE_FILES, Files


def load_vae(card: Card, device: torch.device) -> WanVae:
    """Load the card's VAE alone onto the device."""
    folder = Files(card.weights, card.revision, VAE_FILES).fetch()
    vae = diffusers.AutoencoderKLWan.from_pretrained(folder / "vae", dtype=precision(card, device))
    return WanVae(vae.to(device))


@torch.no_grad()
def embed_and_place(
    pipeline: Any, patches: Sequence[WeightPatch], prompts: Iterable[str], device: torch.device
) -> dict[str, Tensor]:
    """Return each prompt's embedding, and leave the transformer on the device in place of the text encoder.

    The two are never there together, which saves 10 to 16 GB.
    """
    transformer = pipeline.transformer
    # Predict2.5 narrows each embedding from 100 MB to 1 MB, with a layer of the transformer.
    projection = [name for name in transformer.state_dict() if name.startswith("crossattn_proj.")]
    place_weights(transformer, patches, device, projection)
    project = transformer.crossattn_proj if projection else torch.nn.Identity()
    pipeline.text_encoder.to(device)
    prompt_embeds = {}
    for prompt in dict.fromkeys(prompts):
        embeds = pipeline.encode_prompt(prompt, do_classifier_free_guidance=False, device=device)[0]
        prompt_embeds[prompt] = project(embeds).cpu()
    pipeline.text_encoder = None
    gc.collect()
    torch.cuda.empty_cache()
    place_weights(transformer, patches, device, [name for name in transformer.state_dict() if name not in projection])
    return prompt_embeds


def from_pipeline(
    card: Card,
    pipeline: Any,
    sampler: str,
    prompts: Iterable[str],
    device: torch.device,
    patches: Sequence[WeightPatch] = (),
) -> LatentModel:
    """Turn a Predict pipeline into a model with our sampler, `exact` or `fast`, that knows these prompts."""
    negative = negative_prompt(card, pipeline)
    prompt_embeds = embed_and_place(pipeline, patches, [negative, *prompts], device)
    vae = FastWanVae(pipeline.vae.to(device))
    model = LatentModel(
        card=card,
        network=Network(pipeline.transformer, context_time=card.context_time),
        autoencoder=vae,
        solver=_solver(card, pipeline, sampler),
        prompt_embeds=prompt_embeds,
        negative_embeds=prompt_embeds[negative],
    )
    if device.type == "cuda":
        model.compile(unguided_too=sampler == "fast")
        torch.cuda.empty_cache()
        free_bytes, _ = torch.cuda.mem_get_info(device)
        if model.network.block.is_compiled and has_room_to_compile_decoder(card, free_bytes):
            vae.compile(card.height, card.width)
    return model


def _solver(card: Card, pipeline: Any, sampler: str) -> Solver:
    if card.solver:
        return FewStepSolver(card.step_times(), fresh_noise=card.solver == "fresh_noise")
    if sampler == "fast":
        return fast_solver(card.steps)
    return predict_family(card).exact_solver(pipeline, card)
