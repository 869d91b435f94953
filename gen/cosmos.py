"""NVIDIA's models: loaded by diffusers, sampled by our loop."""

import gc
import sys
from collections.abc import Iterable
from typing import Any

import diffusers
import torch
from torch import Tensor

from gen.card import Card
from gen.checkpoint import fine_tunes
from gen.files import local_folder
from gen.guardrail import Guardrail
from gen.model import LatentModel
from gen.network import Network
from gen.sampler import Karras, Scheduled, Solver, fast
from gen.wan import WanCodec, quickened
from reelkit.errors import InputError

PIPELINES = {
    "predict2": "Cosmos2VideoToWorldPipeline",
    "predict2.5": "Cosmos2_5_PredictBasePipeline",
    "cosmos3": "Cosmos3OmniPipeline",
}
_FILES = ["model_index.json", "*/*.json", "*/*.safetensors", "*/*.model", "*/*.txt", "*/*.jinja"]


def precision(device: torch.device) -> torch.dtype:
    return torch.float32 if device.type == "cpu" else torch.bfloat16


def load_pipeline(card: Card, dtype: torch.dtype) -> Any:
    """On the CPU, with the card's fine-tunes applied and NVIDIA's own safety checker."""
    tunes = fine_tunes(card.checkpoint, card.lora_alpha, card.adapter)
    folder = local_folder(card.weights, card.revision, _FILES)
    try:
        from cosmos_guardrail import CosmosSafetyChecker

        checker = CosmosSafetyChecker()
    except OSError as error:
        raise InputError(
            f"cannot load the guardrail ({type(error).__name__})\n  its weights are gated: accept the licences of "
            "nvidia/Cosmos-Guardrail1 and nvidia/Cosmos-1.0-Guardrail, and set HF_TOKEN on every machine"
        ) from None
    kind = getattr(diffusers, PIPELINES[card.family])
    try:
        pipeline = kind.from_pretrained(folder, safety_checker=checker, dtype=dtype, use_safetensors=True)
    except (OSError, ValueError) as error:
        raise InputError(
            f"{card.weights} is not a whole diffusers folder of the family {card.family}: {error}"
        ) from None
    if meta := [name for name, value in pipeline.transformer.state_dict().items() if value.is_meta]:
        raise InputError(f"the transformer in {card.weights} lacks {meta[0]}")
    for tune in tunes:
        tune.apply(pipeline.transformer)
    pipeline.set_progress_bar_config(disable=True)
    return pipeline


def load_vae(card: Card, device: torch.device) -> WanCodec:
    folder = local_folder(card.weights, card.revision, ["vae/*.json", "vae/*.safetensors"])
    vae = diffusers.AutoencoderKLWan.from_pretrained(folder / "vae", dtype=precision(device))
    return WanCodec(vae.to(device))


def empty_transformer(card: Card) -> Any:
    """The base model's shapes, without fetching its weights."""
    folder = local_folder(card.weights, card.revision, ["transformer/config.json"])
    kind = diffusers.Cosmos3OmniTransformer if card.family == "cosmos3" else diffusers.CosmosTransformer3DModel
    with torch.device("meta"):
        return kind.from_config(kind.load_config(folder / "transformer"))


def negative_prompt(card: Card, pipeline: Any) -> str:
    if card.negative_prompt is not None:
        return card.negative_prompt
    return str(sys.modules[type(pipeline).__module__].DEFAULT_NEGATIVE_PROMPT)


@torch.no_grad()
def embed_and_free(pipeline: Any, prompts: Iterable[str], device: torch.device) -> dict[str, Tensor]:
    """Each prompt's embedding, on the CPU. The text encoder's 10 to 16 GB are free before the transformer arrives."""
    transformer = pipeline.transformer
    # Predict2.5 narrows each embedding from 100 MB to 1 MB.
    narrow = (
        transformer.crossattn_proj.to(device) if transformer.config.use_crossattn_projection else torch.nn.Identity()
    )
    pipeline.text_encoder.to(device)
    texts = {}
    for prompt in dict.fromkeys(prompts):
        text = pipeline.encode_prompt(prompt, do_classifier_free_guidance=False, device=device)[0]
        texts[prompt] = narrow(text).cpu()
    pipeline.text_encoder = None
    gc.collect()
    torch.cuda.empty_cache()
    return texts


def from_pipeline(card: Card, pipeline: Any, sampler: str, prompts: Iterable[str], device: torch.device) -> LatentModel:
    negative = negative_prompt(card, pipeline)
    texts = embed_and_free(pipeline, [negative, *prompts], device)
    solver: Solver = Karras(card.steps) if card.family == "predict2" else Scheduled(pipeline.scheduler, card.steps)
    return LatentModel(
        card=card,
        network=Network(pipeline.transformer.to(device)),
        codec=WanCodec(quickened(pipeline.vae.to(device))),
        solver=fast(card.steps) if sampler == "fast" else solver,
        texts=texts,
        negative=texts[negative],
        guardrail=Guardrail(pipeline.safety_checker, device),
    )
