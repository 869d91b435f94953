"""A few steps of `dreamreel finetune` must move every LoRA layer, and on a GPU must run compiled."""

import tempfile
from collections.abc import Iterator

import numpy as np
import safetensors.torch
import torch

from benchmarks.gpu import Figures, require
from benchmarks.gpu.episodes import random_episodes
from benchmarks.gpu.instruments import counting_eager_blocks, step_seconds
from benchmarks.gpu.workload import workload_for
from gen.lora import LoraSettings, tune_pipeline
from gen.sources import ADAPTER_WEIGHTS
from reelkit.storage.folder import Folder

SETTINGS = LoraSettings(steps=3, batch=1, lora_rank=16, lr=1e-4, seed=0)
EPISODES = 2  # one to train on, and one held out


def check(device: torch.device) -> Iterator[Figures]:
    workload = workload_for(device)
    yield workload.figures()
    # An episode this short is a single clip. It is encoded once, so the timed steps leave the VAE out.
    episodes, schema = random_episodes(EPISODES, frames=workload.frames // 2, side=workload.height // 2)
    card = workload.card("predict2").fitted(schema)
    pipeline = workload.pipeline("predict2", device)

    with tempfile.TemporaryDirectory() as folder, counting_eager_blocks() as eager, step_seconds(device) as seconds:
        out = Folder(folder)
        losses = tune_pipeline(card, pipeline, episodes, out, SETTINGS, device)
        adapter = safetensors.torch.load(out.read(f"adapter/{ADAPTER_WEIGHTS}"))

    moved = [bool(weight.any()) for name, weight in adapter.items() if "lora_B" in name]  # each starts as zeros
    yield {
        "step_seconds": seconds[0],
        "losses": losses["lora"],
        "held_out_losses": losses["held out"],
        "layers": len(moved),
        "layers_moved": sum(moved),
        "eager_blocks": eager.count,
    }
    require(all(np.isfinite(losses["lora"] + losses["held out"])), f"a loss is not finite: {losses}")
    require(any(moved) and all(moved), f"training moved only {sum(moved)} of the {len(moved)} LoRA layers")
    require(device.type != "cuda" or eager.count == 0, "the block was not compiled: it fell back to eager")
