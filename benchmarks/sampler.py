"""Seconds for one whole chunk, VAE included: our samplers beside a plain loop over diffusers' pipeline.

Random weights, so nothing is downloaded: Predict2 2B at 768x432 in bf16 on a GPU, and a small model at 64x64
in fp32 on a CPU. No row runs a real guardrail.
"""

import argparse
import json
import sys
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.gpu import Figures, require
from benchmarks.gpu.instruments import counting_eager_blocks, describe, peak_gpu_gb, timed, working_device
from benchmarks.gpu.workload import NEGATIVE_PROMPT, PROMPT, REAL, Workload
from gen.cosmos.family import predict_family
from gen.cosmos.model import from_pipeline
from gen.diffusion.latent_model import ONE_STEP_OF_EACH_KIND, LatentModel
from gen.diffusion.solvers import EdmSolver, FewStepSolver, fast_solver
from gen.diffusion.transformer import Network
from gen.diffusion.vae import WanVae
from reelkit.hardware import GB
from tests.support import random_cosmos
from tests.support.solver_forwards import forwards

FAMILIES = "predict2", "predict2.5"
STEPS = 35
FEW_STEPS = 10  # at which stock makes as many forwards as `fast`
GPU_ROUNDS = 2
CPU_ROUNDS = 3
TEXT_TOKENS = 512
TERA = 1e12
SMALL = Workload(random_cosmos.SMALL, width=64, height=64, frames=93, dtype=torch.float32)
# Tight tiling keeps 59% of the tokens at real size, and 56% at the small one.
REAL_TIGHT = replace(REAL, height=256)
SMALL_TIGHT = replace(SMALL, width=48, height=48)
WARM_UP_STEPS = 1
STUDENT_SOLVER = FewStepSolver(times=(0.999, 0.937, 0.833, 0.624), fresh_noise=False)


@dataclass(frozen=True)
class Contender:
    """One row of the table."""

    steps: int | None  # None for `fast`, which has levels of its own
    forwards: int
    is_compiled: bool
    run: Callable[[], object]
    warm_up: Callable[[], object]


@torch.no_grad()
def teraflops(workload: Workload) -> tuple[float, float]:
    """Return the work of one forward, counted on meta tensors: the stock module's, and each branch of ours."""
    meta = torch.device("meta")
    inputs = workload.network_inputs(meta)
    with meta:
        transformer = random_cosmos.transformer("predict2", workload.size).bfloat16()
        texts = torch.zeros(2, TEXT_TOKENS, workload.size["text_embed_dim"], dtype=torch.bfloat16)
    with FlopCounterMode(display=False) as stock:
        random_cosmos.stock_forward(transformer, *inputs, texts[:1])
    network = Network(transformer)
    text_kv = network.cache_text_kv(texts)
    with FlopCounterMode(display=False) as ours:
        network(*inputs, text_kv)
    return stock.get_total_flops() / TERA, ours.get_total_flops() / len(texts) / TERA


def peak_cpu_gb(work: Callable[[], object]) -> float:
    """Return the most memory in tensors alive at once, beyond the weights."""
    with torch.profiler.profile(profile_memory=True) as profile:
        work()
    events = sorted(profile.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    return float(np.cumsum([event.nbytes() for event in events if event.name() == "[memory]"]).max()) / GB


def stock_rows(family: str, pipeline: Any, workload: Workload, steps: int, compile_too: bool) -> dict[str, Contender]:
    card = workload.card(family)
    call = partial(
        pipeline,
        video=[Image.fromarray(frame) for frame in workload.context(1)],
        height=workload.height,
        width=workload.width,
        num_frames=workload.frames,
        **predict_family(card).stock_conditioning(card, num_cond_latents=1),
    )

    def row(steps: int, prompts: dict[str, Any], is_compiled: bool) -> Contender:
        def run(steps: int) -> None:
            with torch.compiler.set_stance("default" if is_compiled else "force_eager"):
                call(num_inference_steps=steps, **prompts)

        return Contender(steps, 2 * steps, is_compiled, partial(run, steps), partial(run, WARM_UP_STEPS))

    texts = {"prompt": PROMPT, "negative_prompt": NEGATIVE_PROMPT}
    rows = {"stock": row(steps, texts, is_compiled=False)}
    if compile_too:
        for block in pipeline.transformer.transformer_blocks:
            block.compile(dynamic=False)  # our network calls only the layers inside, so this does not reach it
        with torch.no_grad():
            positive, negative = pipeline.encode_prompt(**texts, device=pipeline.transformer.device)
        cached = {"prompt_embeds": positive, "negative_prompt_embeds": negative}
        rows["stock, compiled, cached prompts"] = row(steps, cached, is_compiled=True)
    if steps != FEW_STEPS:
        rows[f"stock, {FEW_STEPS} steps"] = row(FEW_STEPS, texts, is_compiled=False)
    return rows


def our_row(model: LatentModel, workload: Workload, steps: int | None) -> Contender:
    model = replace(model, card=replace(model.card, width=workload.width, height=workload.height))
    chunk = workload.context(1), PROMPT, 0
    return Contender(
        steps=steps,
        forwards=forwards(model.solver, model.card.guidance > 0),
        is_compiled=model.network.device.type == "cuda",
        run=partial(model.generate, *chunk),
        warm_up=partial(replace(model, solver=ONE_STEP_OF_EACH_KIND).generate, *chunk),
    )


def contenders(
    family: str, workload: Workload, device: torch.device, steps: int, tight: Workload | None
) -> dict[str, Contender]:
    pipeline = workload.pipeline(family, device)
    # Loading our model frees the text encoder and changes the VAE, and the stock rows need both as they were.
    text_encoder = pipeline.text_encoder
    stock_vae = deepcopy(pipeline.vae)
    exact = from_pipeline(workload.card(family, steps=steps), pipeline, "exact", [PROMPT], device)
    pipeline.text_encoder = text_encoder
    pipeline.vae = stock_vae
    if device.type != "cuda":  # these two save far more on a CPU than they can on a GPU
        exact.network.folds_padding = False
        exact = replace(exact, autoencoder=WanVae(stock_vae))

    rows = stock_rows(family, pipeline, workload, steps, compile_too=device.type == "cuda")
    rows["fast"] = our_row(replace(exact, solver=fast_solver(STEPS)), workload, steps=None)
    rows["exact"] = our_row(exact, workload, steps)
    if tight:
        rows["exact, tight tiling"] = our_row(exact, tight, steps)
        student = replace(exact, card=replace(exact.card, guidance=0), solver=STUDENT_SOLVER)
        rows["4-step student"] = our_row(student, workload, steps=4)
        rows["4-step student, tight tiling"] = our_row(student, tight, steps=4)
    return rows


def measure(
    family: str, workload: Workload, device: torch.device, steps: int, rounds: int, tight: Workload | None = None
) -> Iterator[dict[str, Figures]]:
    """Yield the table so far after each timed chunk. `steps` is for stock and `exact`; `fast` is always the same."""
    torch.compiler.reset()
    with counting_eager_blocks() as eager_blocks:
        rows = contenders(family, workload, device, steps, tight)
        seconds: dict[str, list[float]] = {name: [] for name in rows}
        peaks_gb = {}
        # Rows take turns, so that a slow spell of the machine falls on all alike.
        for name, row in list(rows.items()) * rounds:
            if not seconds[name]:
                peaks_gb[name] = _warm_up(row, device)
            eager_blocks.count = 0
            seconds[name].append(timed(row.run, device))
            print(f"{family}, {name}: {seconds[name][-1]:.2f} s", file=sys.stderr)
            require(not (row.is_compiled and eager_blocks.count), f"the row `{name}` fell back to eager")
            yield {name: _figures(rows[name], seconds[name], peaks_gb[name], seconds["stock"]) for name in peaks_gb}


def _warm_up(row: Contender, device: torch.device) -> float | None:
    """Return the peak memory in GB, which does not depend on the number of steps."""
    if device.type != "cuda":
        return peak_cpu_gb(row.warm_up)
    torch.cuda.reset_peak_memory_stats(device)
    row.warm_up()
    return peak_gpu_gb(device)


def _figures(row: Contender, seconds: list[float], peak_gb: float | None, stock_seconds: list[float]) -> Figures:
    best = min(seconds)
    return {
        "steps": row.steps,
        "forwards": row.forwards,
        "compiled": row.is_compiled,
        "seconds": best,
        "rounds": list(seconds),
        "peak_gb": peak_gb,
        "speedup": min(stock_seconds) / best,
    }


def real_size_work() -> dict[str, Figures]:
    """Return the forwards and PFLOP of a chunk of Predict2 2B at 768x432, for the transformer alone."""
    stock, ours = teraflops(REAL)
    counted = {
        "stock": (2 * STEPS, stock),
        "exact": (forwards(EdmSolver(STEPS)), ours),
        "fast": (forwards(fast_solver(STEPS)), ours),
        "exact, tight tiling": (forwards(EdmSolver(STEPS)), teraflops(REAL_TIGHT)[1]),
    }
    return {name: {"forwards": count, "petaflops": count * each / 1000} for name, (count, each) in counted.items()}


def print_tables(result: Figures) -> None:
    from reelkit.text import text_table  # not at the top, so that `make gpu` needs no table printer

    device = ", ".join(f"{key} {value}" for key, value in result["device"].items() if key != "name")
    print(f"{result['device']['name']} ({device})\n")
    rows = [
        (family, name, row["forwards"], row["seconds"], max(row["rounds"]), row["peak_gb"], row["speedup"])
        for family, table in result["families"].items()
        for name, row in table.items()
    ]
    print(text_table(("family", "sampler", "forwards", "best s", "worst s", "peak GB", "speed-up"), rows))
    print("\nPredict2 2B at 768x432, the transformer alone, counted on meta tensors:\n")
    counted = [(name, *row.values()) for name, row in result["real_size"].items()]
    print(text_table(("sampler", "forwards", "PFLOP"), counted))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--family", choices=FAMILIES, help="measure only this one")
    parser.add_argument("--rounds", type=int, help=f"by default {GPU_ROUNDS} on a GPU, and {CPU_ROUNDS} on a CPU")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    device = working_device()
    on_gpu = device.type == "cuda"
    workload = REAL if on_gpu else SMALL
    rounds = arguments.rounds or (GPU_ROUNDS if on_gpu else CPU_ROUNDS)
    tight_workloads = {FAMILIES[0]: REAL_TIGHT if on_gpu else SMALL_TIGHT}  # one family shows what tiling saves

    families = {}
    for family in [arguments.family] if arguments.family else FAMILIES:
        *_, families[family] = measure(family, workload, device, STEPS, rounds, tight_workloads.get(family))
    result = {
        "device": describe(device),
        "families": families,
        "real_size": real_size_work(),
    }
    if arguments.json:
        print(json.dumps(result, indent=2))
    else:
        print_tables(result)


if __name__ == "__main__":
    main()
