"""From noise to latents. Time t runs from 1 to 0, and x = (1 - t) * clean + t * noise; sigma is t / (1 - t)."""

import math
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from gen.diffusion.transformer import Network, TextKV

Denoise = Callable[[Tensor, float, bool], Tensor]  # x, t, and whether to guide: the clean latents


class Solver(Protocol):
    def __call__(self, denoise: Denoise, noise: Tensor, known: int = 0) -> Tensor:
        """The first `known` latent frames are context."""
        ...


@dataclass(frozen=True)
class EdmSolver:
    """Euler steps between noise levels spaced as in Karras et al. (2022), as diffusers samples Predict2.

    NVIDIA's own code takes second-order steps over one more level, so its video is close to this but not equal.
    """

    levels: int
    highest: float = 80.0
    lowest: float = 0.002
    second_order: bool = False  # DPM-Solver++(2M): extrapolates from the last two guesses, at no extra cost
    finish: bool = False  # end with a step from the lowest level to no noise at all
    guide_above: float = 0.0  # guidance decides what happens, which is settled at high noise

    def __call__(self, denoise: Denoise, noise: Tensor, known: int = 0) -> Tensor:
        sigmas = (np.linspace(self.highest ** (1 / 7), self.lowest ** (1 / 7), self.levels) ** 7).tolist()
        x: Tensor = noise * sigmas[0]  # here x is clean + sigma * noise
        previous = None
        for sigma, lower in pairwise(sigmas + [0.0] * self.finish):
            clean = target = denoise(x / (1 + sigma), sigma / (1 + sigma), sigma > self.guide_above)
            if self.second_order and lower:
                stride = math.log(sigma / lower)
                if previous:
                    target = clean + (clean - previous[0]) * (stride / previous[1] / 2)
                # A guided guess and an unguided one lie on different curves.
                previous = None if sigma > self.guide_above >= lower else (clean, stride)
            x = target + (x - target) * (lower / sigma)
        return x


@dataclass(frozen=True)
class DiffusersSolver:
    """A checkpoint's own diffusers scheduler, as Predict2.5 ships with."""

    scheduler: Any
    steps: int

    def __call__(self, denoise: Denoise, noise: Tensor, known: int = 0) -> Tensor:
        scheduler, x = deepcopy(self.scheduler), noise
        scheduler.set_timesteps(self.steps, device=noise.device)
        for label, t in zip(scheduler.timesteps, scheduler.sigmas.tolist(), strict=False):
            clean = denoise(x, t, True)
            velocity = torch.cat([(noise - clean)[:, :, :known], ((x - clean) / t)[:, :, known:]], dim=2)
            x = scheduler.step(velocity, label, x, return_dict=False)[0]
        return x


def fast(steps: int) -> EdmSolver:
    """For 35 steps this makes 20 forwards in place of 68."""
    return EdmSolver(max(4, round(steps / 3)), lowest=0.05, second_order=True, finish=True, guide_above=1.0)


def sample(
    network: Network, solver: Solver, context: Tensor, noise: Tensor, prompts: TextKV, guidance: float
) -> Tensor:
    """Latents that begin with `context`. `prompts` holds the prompt, and after it the negative one if guiding."""
    known = context.shape[2]
    given = (torch.arange(noise.shape[2], device=noise.device) < known)[None]

    def pinned(x: Tensor) -> Tensor:
        return torch.cat([context, x[:, :, known:]], dim=2)

    def denoise(x: Tensor, t: float, guide: bool) -> Tensor:
        guide = guide and guidance > 0
        clean = network.clean(pinned(x), x.new_full((1,), t), given, prompts if guide else prompts.first())
        return pinned(clean[:1] + guidance * (clean[:1] - clean[1:]) if guide else clean)

    return solver(denoise, noise, known)
