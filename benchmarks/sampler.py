"""Seconds for one whole chunk, VAE included: our samplers beside a plain loop over diffusers' pipeline.

Random weights, so nothing is downloaded: Predict2 2B at 768x432 in bf16 on a GPU, and a small model at 64x64
in fp32 on a CPU. No row runs a real guardrail.
"""

import argparse
import json
import math
import time
from copy import deepcopy
from dataclasses import replace

import numpy as np
import torch
from PIL import Image
from torch.utils.flop_counter import FlopCounterMode

from benchmarks import random_cosmos
from gen.cosmos import from_pipeline
from gen.network import Network
from gen.sampler import Karras, fast
from reelkit.text import text_table
from reelkit.weights import default_device

PROMPT = "The robot arm is performing a task. Close the left drawer."
# Letters are tokens here, so this is as many tokens as the default negative prompt is for T5.
NEGATIVE = "An ugly, static, blurred and grainy video. " * 3
FRAMES, STEPS = 93, 35
DEVICE = default_device()
ON_GPU = DEVICE.type == "cuda"
DTYPE = torch.bfloat16 if ON_GPU else torch.float32


def forwards(solver):
    """How many times the network runs under one prompt."""
    guided = []
    solver(lambda x, t, guide: guided.append(guide) or x, torch.zeros(1, 1, 1))
    return len(guided) + sum(guided)


def teraflops(size, width, height):
    """Of one forward, counted on meta tensors: the stock module's, and each branch of ours."""
    with torch.device("meta"), torch.no_grad():
        transformer = random_cosmos.transformer("predict2", size).bfloat16()
        latents = torch.zeros(1, 16, 1 + FRAMES // 4, height // 8, width // 8, dtype=torch.bfloat16)
        times, text = torch.zeros(latents.shape[2]), latents.new_zeros(2, 512, size["text_embed_dim"])
        with FlopCounterMode(display=False) as stock:
            masks = {"condition_mask": latents[:, :1], "padding_mask": latents[:, :1, 0]}
            transformer(latents, times.view(1, 1, -1, 1, 1), text[:1], **masks)
        network = Network(transformer)
        prompts = network.read(text)
        with FlopCounterMode(display=False) as ours:
            network(latents, times[None], times[None] > 0, prompts)
    return stock.get_total_flops() / 1e12, ours.get_total_flops() / 2e12


def timed(work):
    """Seconds, and peak GB on a GPU."""
    if ON_GPU:
        torch.cuda.synchronize()
        torch.cuda.reset_peak_memory_stats()
    started = time.perf_counter()
    work()
    if ON_GPU:
        torch.cuda.synchronize()
    return time.perf_counter() - started, torch.cuda.max_memory_allocated() / 1e9 if ON_GPU else None


def peak_on_cpu(work):
    """GB of tensors alive at once, beyond the weights."""
    with torch.profiler.profile(profile_memory=True) as profile:
        work()
    events = sorted(profile.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    return float(np.cumsum([event.nbytes() for event in events if event.name() == "[memory]"]).max()) / 1e9


def ceiling():
    """TFLOP/s of one large matrix product."""
    side = 8192 if ON_GPU else 1024
    matrix = torch.randn(side, side, device=DEVICE, dtype=DTYPE)
    return 2 * side**3 * 10 / min(timed(lambda: [matrix @ matrix for _ in range(10)])[0] for _ in range(3)) / 1e12


def contenders(family, size, width, height, tight):
    """For each row: forwards, the frame's size, and a function of whether to only warm up."""
    with torch.device(DEVICE):
        pipeline = random_cosmos.cast(random_cosmos.pipeline(family, size), DEVICE, DTYPE)
    card = random_cosmos.card(family, width=width, height=height, frames=FRAMES, steps=STEPS, negative_prompt=NEGATIVE)
    encoder, vae = pipeline.text_encoder, deepcopy(pipeline.vae)  # stock keeps its own, untouched
    exact = from_pipeline(card, pipeline, "exact", [PROMPT], DEVICE)
    pipeline.text_encoder, pipeline.vae = encoder, vae
    start = np.random.default_rng(0).integers(256, size=(1, max(height, tight[1]), width, 3), dtype=np.uint8)

    def stock(steps):
        options = {"fps": None} if family == "predict2" else {}
        options |= {
            "prompt": PROMPT,
            "negative_prompt": NEGATIVE,
            "height": height,
            "width": width,
            "num_frames": FRAMES,
        }
        picture = Image.fromarray(start[0, :height])
        return (
            2 * steps,
            (width, height),
            lambda brief: pipeline(picture, num_inference_steps=2 if brief else steps, **options),
        )

    def ours(model):
        context = start[:, : model.card.height, : model.card.width]
        quick = replace(model, solver=Karras(3, guide_above=10))  # meets both compiled shapes, guided and not
        shape = model.card.width, model.card.height
        return forwards(model.solver), shape, lambda brief: (quick if brief else model).generate(context, PROMPT, 0)

    rows = {"stock": stock(STEPS), "exact": ours(exact), "fast": ours(replace(exact, solver=fast(STEPS)))}
    if family == "predict2":
        rows["stock, as few forwards"] = stock(math.ceil(rows["fast"][0] / 2))
        rows["exact, tight tiling"] = ours(replace(exact, card=replace(card, width=tight[0], height=tight[1])))
    return rows


def measure(family):
    # Tight tiling keeps 59% of the tokens at real size, and 48x48 keeps 56% of 64x64's.
    size, width, height, tight = (
        (random_cosmos.REAL_2B, 768, 432, (768, 256)) if ON_GPU else (random_cosmos.SMALL, 64, 64, (48, 48))
    )
    rows, results = contenders(family, size, width, height, tight), {}
    for _, _, work in rows.values():
        work(True)
    # Rows take turns, so that a slow spell of the machine falls on all alike.
    rounds = [
        {name: timed(lambda work=work: work(False)) for name, (_, _, work) in rows.items()}
        for _ in range(1 if ON_GPU else 3)
    ]
    for name, (count, shape, work) in rows.items():
        seconds, peak = min(one[name] for one in rounds)
        flops = count * teraflops(size, *shape)[not name.startswith("stock")]
        peak = peak or peak_on_cpu(lambda work=work: work(True))
        results[name] = {"forwards": count, "seconds": seconds, "peak_gb": peak, "tflops": flops / seconds}
    return {name: row | {"speedup": results["stock"]["seconds"] / row["seconds"]} for name, row in results.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true")
    as_json = parser.parse_args().json
    families = {family: measure(family) for family in ("predict2", "predict2.5")}
    (stock, ours), (_, tight) = (teraflops(random_cosmos.REAL_2B, 768, height) for height in (432, 256))
    whole, few = forwards(Karras(STEPS)), forwards(fast(STEPS))
    counted = {
        "stock": (2 * STEPS, stock),
        "exact": (whole, ours),
        "fast": (few, ours),
        "exact, tight tiling": (whole, tight),
    }
    result = {
        "device": torch.cuda.get_device_name() if ON_GPU else "cpu",
        "threads": torch.get_num_threads(),
        "speedup": {name: families["predict2"][name]["speedup"] for name in ("exact", "fast")},
        "ceiling_tflops": ceiling(),
        "families": families,
        "real_size": {name: {"forwards": n, "petaflops": n * each / 1000} for name, (n, each) in counted.items()},
    }
    if as_json:
        print(json.dumps(result, indent=2))
        return
    print(f"{result['device']}, {result['threads']} threads; ceiling {result['ceiling_tflops']:.3g} TFLOP/s\n")
    rows = [(family, name, *row.values()) for family, some in families.items() for name, row in some.items()]
    print(text_table(("family", "sampler", "forwards", "seconds", "peak GB", "TFLOP/s", "speed-up"), rows))
    print("\nPredict2 2B at 768x432, the transformer alone, counted on meta tensors:\n")
    print(
        text_table(
            ("sampler", "forwards", "PFLOP"), ((name, *row.values()) for name, row in result["real_size"].items())
        )
    )


if __name__ == "__main__":
    main()
