"""Counting a solver's work."""

import torch
from torch import Tensor

from gen.diffusion.solvers import Solver


def forwards(solver: Solver, has_guidance: bool = True) -> int:
    """Return how many times the network runs under one prompt."""
    guided = []

    def predict_x0(x: Tensor, t: float, guide: bool) -> Tensor:
        guided.append(guide and has_guidance)
        return x

    solver(predict_x0, lambda: torch.zeros(1, 1, 1))
    return sum(2 if is_guided else 1 for is_guided in guided)
