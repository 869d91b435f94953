"""The main job at real model size, on real footage: `python -m benchmarks.real_size [DATASET]`.

Predict2 2B with all 28 blocks and the full VAE, in random weights, is saved as NVIDIA's LoRA recipe saves it. It goes
through `dreamreel card` and a 2 x 3 `dreamreel run`, with NVIDIA's guardrail package on stand-in weights. The text
encoder is tiny. The video is noise, so the gates and the audit are off. It needs 13 GB of disk, and downloads nothing.
"""

import argparse
import os
import re
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from multiprocessing import get_context
from pathlib import Path

import psutil

from benchmarks import PUBLIC_DATA
from dreamreel.cluster.connect import local_gpu_ids
from dreamreel.locations import find_dataset
from dreamreel.run.status import status
from reelkit.hardware import GB
from reelkit.text import text_table

LORA_RANK = 16
MAX_MEMORY_OVER_WEIGHTS = 1.5
ON_GPU = {"width": 768, "height": 432, "frames": 93, "steps": 35}
ON_CPU = {"width": 64, "height": 48, "frames": 9, "steps": 2}


def build(folder, chunk):
    """Write the base folder, the checkpoint and the guardrail's weights. Returns the bytes of the model's weights."""
    import torch

    from tests.support import random_cosmos
    from tests.support.random_guardrail import write_guardrail

    write_guardrail(folder / "hub")
    pipeline = random_cosmos.cast(random_cosmos.pipeline("predict2", random_cosmos.REAL_2B), "cpu", torch.bfloat16)
    tensors = {}
    for name, weight in pipeline.transformer.state_dict().items():
        for key, value in random_cosmos.with_native_lora(name, weight, LORA_RANK).items():
            tensors |= {f"net.{key}": value.bfloat16(), f"net_ema.{key}": value.to(torch.float32, copy=True)}
    torch.save(tensors, folder / "iter_2000.pt")
    parts = pipeline.transformer, pipeline.vae, pipeline.text_encoder
    weight_bytes = sum(weight.nbytes for part in parts for weight in part.parameters())

    # The base's own transformer has a configuration and no weights: the checkpoint must make them needless.
    pipeline.transformer.save_pretrained = lambda directory, **_: pipeline.transformer.save_config(directory)
    random_cosmos.save(pipeline, folder / "base", dtype="bfloat16", **chunk)
    return weight_bytes


def dreamreel(*words):
    """Run a command. Returns its log, its seconds, and the peak bytes of its largest process and of all of them."""
    started = time.monotonic()
    largest = together = 0
    with tempfile.TemporaryFile("w+") as log:
        command = psutil.Popen([sys.executable, "-m", "dreamreel", *map(str, words)], stdout=log, stderr=log)
        while command.poll() is None:
            total = 0
            with suppress(psutil.Error, OSError, TypeError):  # a process may end at any moment
                for process in [command, *command.children(recursive=True)]:
                    # The kernel's own high-water mark, which misses no moment and counts mapped files.
                    peak = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())
                    largest = max(largest, 1024 * int(peak[1]) if peak else 0)
                    total += process.memory_full_info().pss
            together = max(together, total)
            time.sleep(1)
        log.seek(0)
        printed = log.read()
    if command.returncode:
        sys.exit(printed)
    return printed, time.monotonic() - started, largest, together


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", nargs="?", default=PUBLIC_DATA / "g1-real-v21-small")
    dataset = find_dataset(parser.parse_args().dataset).location
    device, chunk = ("cuda", ON_GPU) if local_gpu_ids() else ("cpu", ON_CPU)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_CACHE=str(folder / "hub"), XDG_CACHE_HOME=str(folder / "cache"))
        with ProcessPoolExecutor(1, get_context("spawn")) as builder:  # its memory is not the product's
            weight_bytes = builder.submit(build, folder, chunk).result()
        model, idm, out = folder / "model", folder / "idm", folder / "run"
        adopting = "--base", folder / "base", "--steps-per-frame", 1, "--lora-alpha", LORA_RANK, "--out", model
        _, card_seconds, card_peak, _ = dreamreel("card", folder / "iter_2000.pt", "--dataset", dataset, *adopting)
        dreamreel("idm", "train", f"dataset={dataset}", f"out={idm}", "steps=20")
        settings = f"dataset={dataset}", f"model={model}", f"idm={idm}", f"out={out}", f"device={device}"
        log, seconds, largest, together = dreamreel("run", "pilot", *settings, "workers=1", "gates=false", "force=true")
        result, exported = status(out), find_dataset(out)
        assert result.complete and (result.chunks, len(exported.episodes)) == (6, 2), result
        assert all(len(next(iter(e.views().values()))) == 1 + 3 * (chunk["frames"] - 1) for e in exported.episodes)
        file_bytes = (folder / "iter_2000.pt").stat().st_size

    def memory(peak):
        return f"{peak / GB:.2f} GB, {peak / weight_bytes:.2f} times the weights"

    rows = {
        "chunks": f"{chunk['frames']} frames of {chunk['width']}x{chunk['height']}, {chunk['steps']} steps, {device}",
        "weights in bf16; checkpoint file": f"{weight_bytes / GB:.2f} GB; {file_bytes / GB:.1f} GB",
        "card": f"{card_seconds:.0f} s, {card_peak / GB:.2f} GB",
        "run": f"{seconds:.0f} s, {result.seconds_per_chunk:.1f} s a chunk, {exported.frames} frames exported",
        "the generator's load time": re.search(r"generator ready on .*, after (.*)", log)[1],
        "peak host memory of the generator": memory(largest),
        "of all processes, Ray's included": memory(together),
    }
    print(text_table(("", ""), rows.items()))
    if largest > MAX_MEMORY_OVER_WEIGHTS * weight_bytes:
        sys.exit(f"the peak is over {MAX_MEMORY_OVER_WEIGHTS} times the weights")


if __name__ == "__main__":
    main()
