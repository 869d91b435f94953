"""In bf16, our decoder must be as close to diffusers' fp32 pixels as diffusers' own bf16 is, and must run compiled."""

from collections.abc import Iterator
from copy import deepcopy
from functools import partial

import torch

from benchmarks.gpu import Figures, require
from benchmarks.gpu.instruments import clock, relative_error, timed
from benchmarks.gpu.parity import MAX_ERROR_RATIO
from benchmarks.gpu.workload import workload_for
from gen.diffusion.vae import FastWanVae, WanVae
from tests.support import random_cosmos

COMPARED_LATENT_FRAMES = 4  # fp32 is slow, and every later frame takes the same steps
ROUNDS = 2


@torch.no_grad()
def check(device: torch.device) -> Iterator[Figures]:
    workload = workload_for(device)
    yield workload.figures()
    latents, _, _ = workload.network_inputs(device)
    with device:
        vae = random_cosmos.vae(real=device.type == "cuda")
    torch.nn.Module.to(vae, workload.dtype)
    reference = WanVae(torch.nn.Module.to(deepcopy(vae), torch.float32))
    stock = WanVae(deepcopy(vae))
    ours = FastWanVae(vae)

    if device.type == "cuda":
        started = clock(device)
        ours.compile(workload.height, workload.width)
        yield {"compile_seconds": clock(device) - started}
        require(ours.decoder.later_frames.is_compiled, "the decoder was not compiled: it fell back to eager")

    beginning = latents[:, :, :COMPARED_LATENT_FRAMES]
    exact = reference.decode(beginning)
    with torch.compiler.set_stance("fail_on_recompile"):
        our_error = relative_error(ours.decode(beginning), exact)
        our_seconds = min(timed(partial(ours.decode, latents), device) for _ in range(ROUNDS))
    stock_error = relative_error(stock.decode(beginning), exact)
    stock_seconds = min(timed(partial(stock.decode, latents), device) for _ in range(ROUNDS))
    errors = {"our_error": our_error, "stock_error": stock_error}
    yield errors | {"our_seconds": our_seconds, "stock_seconds": stock_seconds}
    require(our_error <= MAX_ERROR_RATIO * stock_error, f"our decoder is further from fp32 than diffusers': {errors}")
