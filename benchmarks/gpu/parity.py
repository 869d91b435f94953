"""In bf16, our network and sampler must be as close to diffusers' fp32 result as diffusers' own bf16 is."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from benchmarks.gpu import Figures, require
from benchmarks.gpu.instruments import relative_error
from benchmarks.gpu.workload import PROMPT, NetworkInputs, workload_for
from gen.card import Card
from gen.cosmos.model import from_pipeline
from gen.cosmos.stock import StockPredict
from reelkit.episode import Frames
from tests.support import random_cosmos

BLOCKS = 2  # the one that both branches of guidance share, and one like all the rest; fp32 is too slow for 28
STEPS = 4
CONTEXT_FRAMES = 5
SEED = 0
MAX_ERROR_RATIO = 1.25  # of our error to that of diffusers: both are rounding noise, so either may be the larger


def check_predict2(device: torch.device) -> Iterator[Figures]:
    return _check("predict2", device)


def check_predict2_5(device: torch.device) -> Iterator[Figures]:
    return _check("predict2.5", device)


@torch.no_grad()
def _check(family: str, device: torch.device) -> Iterator[Figures]:
    workload = workload_for(device).with_blocks(BLOCKS)
    yield workload.figures()
    card = workload.card(family, steps=STEPS)
    context = workload.context(CONTEXT_FRAMES)
    inputs = workload.network_inputs(device)
    # The weights are rounded to bf16 first, so that only the arithmetic differs from the reference.
    pipeline = workload.pipeline(family, device)
    reference = _stock(card, random_cosmos.cast(pipeline, device, torch.float32), context, inputs)
    stock = _stock(card, random_cosmos.cast(pipeline, device, torch.bfloat16), context, inputs)
    ours = _ours(card, pipeline, context, inputs)

    errors = {
        name: {"our_error": relative_error(ours[name], exact), "stock_error": relative_error(stock[name], exact)}
        for name, exact in reference.items()
    }
    yield errors
    for name, error in errors.items():
        is_as_close = error["our_error"] <= MAX_ERROR_RATIO * error["stock_error"]
        require(is_as_close, f"our {name} is further from fp32 than that of diffusers: {error}")


def _stock(card: Card, pipeline: Any, context: Frames, inputs: NetworkInputs) -> dict[str, Tensor]:
    device = pipeline.transformer.device
    text = pipeline.encode_prompt(PROMPT, do_classifier_free_guidance=False, device=device)[0]
    return {
        "network": random_cosmos.stock_forward(pipeline.transformer, *inputs, text),
        "sampler": StockPredict(card, pipeline, device).latents(context, PROMPT, SEED),
    }


def _ours(card: Card, pipeline: Any, context: Frames, inputs: NetworkInputs) -> dict[str, Tensor]:
    with torch.compiler.set_stance("force_eager"):  # compilation has a part of its own
        model = from_pipeline(card, pipeline, "exact", [PROMPT], pipeline.transformer.device)
        return {
            "network": model.network(*inputs, model.network.cache_text_kv(model.prompt_embeds[PROMPT])),
            "sampler": model.latents(context, PROMPT, SEED),
        }
