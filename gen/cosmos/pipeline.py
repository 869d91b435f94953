"""From a card to diffusers' pipeline, without fetching or holding any weights that a fine-tune replaces."""

import sys
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any
from unittest.mock import patch

import diffusers
import torch

from gen.card import Card
from gen.checkpoint import WeightPatch, weight_patches
from gen.cosmos.family import TRANSFORMER_WEIGHTS, cosmos_family
from gen.cosmos.memory import TRANSFORMER_CONFIG
from gen.files import Files
from gen.guardrail import keeping_autograd
from reelkit.errors import InputError

QK_NORM_EPSILON = 1e-6  # as NVIDIA trains it; diffusers has 1e-5
KARRAS_SIGMAS = {"sigma_max": 200.0, "sigma_min": 0.01}  # of the post-trained Predict2.5
MIN_BYTES_PER_MAPPING = 2**27  # that are read from a checkpoint before it is mapped again
MAX_MAPPINGS = 48


class GuardedByTheChain:
    """Stands where a pipeline expects its safety checker. `gen.chain.next_chunk` applies NVIDIA's own instead."""

    def to(self, *_: object, **__: object) -> None:
        pass

    def check_text_safety(self, prompt: str) -> bool:
        return True

    def check_video_safety(self, frames: Any) -> Any:
        return frames


def precision(card: Card, device: torch.device) -> torch.dtype:
    """Return the dtype in which the card's model computes on the device."""
    dtype: torch.dtype = getattr(torch, card.dtype_on(device.type))
    return dtype


def empty_transformer(card: Card, dtype: torch.dtype = torch.float32) -> Any:
    """Return the base's transformer on the meta device, which has shapes but no weights. None are fetched."""
    from accelerate import init_empty_weights

    folder = Files(card.weights, card.revision, [TRANSFORMER_CONFIG]).fetch()
    kind = getattr(diffusers, cosmos_family(card).transformer_class)
    with init_empty_weights():
        transformer = kind.from_config(kind.load_config(folder / "transformer")).eval()
    for name, parameter in transformer.named_parameters():
        if set(kind._keep_in_fp32_modules).isdisjoint(name.split(".")):
            parameter.data = parameter.data.to(dtype)
    return transformer


def load_pipeline(card: Card, dtype: torch.dtype) -> tuple[Any, list[WeightPatch]]:
    """Return the pipeline on the CPU, and the fine-tunes that `place_weights` has yet to put into its transformer."""
    patches = weight_patches(card)
    family = cosmos_family(card)
    files = family.base_files(card)
    parts: dict[str, object] = {"safety_checker": GuardedByTheChain()}
    if patches:
        empty = empty_transformer(card, dtype)
        for weight_patch in patches:
            weight_patch.check(empty)
        if any(weight_patch.whole for weight_patch in patches):
            files = files.without(TRANSFORMER_WEIGHTS)
            parts["transformer"] = empty

    pipeline = _from_folder(card, files.fetch(), dtype, parts)
    lacking = [name for name, value in pipeline.transformer.state_dict().items() if value.is_meta]
    if lacking and "transformer" not in parts:
        raise InputError(f"the transformer in {card.weights} lacks {lacking[0]}")
    family.configure(pipeline, card)
    pipeline.set_progress_bar_config(disable=True)
    return pipeline, patches


def load_patched_pipeline(card: Card, device: torch.device) -> Any:
    """Return the pipeline with its whole transformer on the device, and the card's fine-tunes applied to it."""
    pipeline, patches = load_pipeline(card, precision(card, device))
    place_weights(pipeline.transformer, patches, device, list(pipeline.transformer.state_dict()))
    return pipeline


def _from_folder(card: Card, folder: Path, dtype: torch.dtype, parts: dict[str, object]) -> Any:
    with keeping_autograd():
        kind = getattr(diffusers, cosmos_family(card).pipeline_class)
    try:
        # diffusers cannot read an index that names the checker's class, and drops the checker if the index says so.
        index = kind.load_config(folder) | {"safety_checker": [None, None]}
        index.pop("enable_safety_checker", None)
        with patch.object(kind, "load_config", return_value=index):
            return kind.from_pretrained(folder, dtype=dtype, use_safetensors=True, **parts)
    except (OSError, ValueError) as error:
        raise InputError(
            f"{card.weights} is not a whole diffusers folder of the family {card.family}: {error}"
        ) from None


def set_qk_norm_epsilon(transformer: Any) -> None:
    """Give the query and key norms of a `CosmosTransformer3DModel` the epsilon that they were trained with."""
    for block in transformer.transformer_blocks:
        for attention in block.attn1, block.attn2:
            attention.norm_q.eps = QK_NORM_EPSILON
            attention.norm_k.eps = QK_NORM_EPSILON


def set_schedule(pipeline: Any, card: Card) -> None:
    """Give the pipeline a UniPC scheduler with the card's noise levels, if the card states any."""
    if card.schedule is None:
        return
    settings: dict[str, object] = {"use_flow_sigmas": True, "prediction_type": "flow_prediction"}
    if card.schedule == "karras":
        settings |= {"use_karras_sigmas": True, **KARRAS_SIGMAS}
    else:
        settings |= {"use_karras_sigmas": False, "flow_shift": card.shift}
    pipeline.scheduler = diffusers.UniPCMultistepScheduler.from_config(pipeline.scheduler.config, **settings)


@torch.no_grad()
def place_weights(
    transformer: Any, patches: Sequence[WeightPatch], device: torch.device, names: Collection[str]
) -> None:
    """Move the named weights to the device one at a time, with the fine-tunes applied. Name each weight only once.

    This needs little memory besides that of the weights themselves. A page of a mapped file counts as this process's
    memory until it is unmapped, so the files are mapped afresh after each share of their bytes.
    """
    weights = transformer.state_dict()
    # All are allocated first, so that no temporary tensor leaves a hole between two of them.
    placed = {name: torch.empty_like(weights[name], device=device) for name in names} if patches else {}
    file_bytes = sum(value.nbytes for weight_patch in patches for value in weight_patch.whole.values())
    bytes_per_mapping = max(MIN_BYTES_PER_MAPPING, file_bytes // MAX_MAPPINGS)
    mapped = [weight_patch.reopen() for weight_patch in patches]
    read_bytes = 0
    for name in names:
        weight = weights.pop(name)
        for weight_patch in mapped:
            weight = weight_patch.applied_to(name, weight, device)
        weight = placed[name].copy_(weight) if patches else weight.to(device)
        owner, _, attribute = name.rpartition(".")
        transformer.get_submodule(owner).load_state_dict({attribute: weight}, strict=False, assign=True)

        read_bytes += sum(weight_patch.whole[name].nbytes for weight_patch in mapped if weight_patch.whole)
        if read_bytes > bytes_per_mapping:
            mapped = [weight_patch.reopen() for weight_patch in patches]
            read_bytes = 0


def negative_prompt(card: Card, pipeline: Any) -> str:
    """Return the card's negative prompt, or else the pipeline's default one."""
    if card.negative_prompt is not None:
        return card.negative_prompt
    return str(sys.modules[type(pipeline).__module__].DEFAULT_NEGATIVE_PROMPT)
