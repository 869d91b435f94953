"""The sampler benchmark for Predict2, cut to the rows that fit in the time: stock and `exact` take 10 steps."""

from collections.abc import Iterator

import torch

from benchmarks.gpu import Figures
from benchmarks.gpu.workload import workload_for
from benchmarks.sampler import FEW_STEPS, measure

ROUNDS = 1  # a second takes a minute, and on an H200 differed from the first by under 2%


def check(device: torch.device) -> Iterator[Figures]:
    workload = workload_for(device)
    yield workload.figures()
    for rows in measure("predict2", workload, device, steps=FEW_STEPS, rounds=ROUNDS):
        yield {"rows": rows}
