"""Measuring time, memory, error and compilation, alike on a GPU and a CPU."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor
from torch.optim.optimizer import register_optimizer_step_post_hook

from benchmarks.gpu import Figures
from reelkit.hardware import GB, require_cuda
from reelkit.training.weights import default_device


def working_device() -> torch.device:
    """Return the CPU only if there is no GPU. A GPU that torch cannot use is an error."""
    if torch.cuda.device_count():  # this count needs no working CUDA
        require_cuda()
    return default_device()


def describe(device: torch.device) -> Figures:
    if device.type != "cuda":
        return {"name": "cpu", "threads": torch.get_num_threads()}
    gpu = require_cuda()
    versions = {"cuda": torch.version.cuda, "cudnn": torch.backends.cudnn.version()}
    return {"name": gpu.name, "memory_gb": gpu.total_bytes / GB, **versions}


def peak_gpu_gb(device: torch.device) -> float | None:
    return torch.cuda.max_memory_allocated(device) / GB if device.type == "cuda" else None


def clock(device: torch.device) -> float:
    """Return the time in seconds, once the device has done all that it was given."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter()


def timed(work: Callable[[], object], device: torch.device) -> float:
    started = clock(device)
    work()
    return clock(device) - started


def relative_error(found: Tensor, expected: Tensor) -> float:
    return float((found.float() - expected).norm() / expected.norm())


@contextmanager
def step_seconds(device: torch.device) -> Iterator[list[float]]:
    """Yield a list that, afterwards, holds the median seconds between two steps of each training stage."""
    step_ends: dict[torch.optim.Optimizer, list[float]] = defaultdict(list)

    def note(optimiser: torch.optim.Optimizer, *_: object) -> None:
        if isinstance(optimiser, torch.optim.AdamW):  # each stage has exactly one
            step_ends[optimiser].append(clock(device))

    medians: list[float] = []
    with register_optimizer_step_post_hook(note):
        yield medians
    medians += [float(np.median(np.diff(ends))) for ends in step_ends.values()]


@dataclass
class EagerBlocks:
    count: int = 0


@contextmanager
def counting_eager_blocks() -> Iterator[EagerBlocks]:
    """Count the transformer blocks, ours or diffusers', that run uncompiled. Enter this before compiling.

    It watches what runs, so it also sees torch's own silent fallbacks, such as that at its limit of recompilations.
    """
    from diffusers.models.attention import FeedForward

    eager = EagerBlocks()
    forward = FeedForward.forward

    def counted(module: Any, hidden: Tensor) -> Any:
        if not torch.compiler.is_compiling():  # a compiled graph leaves this branch out
            eager.count += 1
        return forward(module, hidden)

    with patch.object(FeedForward, "forward", counted):
        yield eager
