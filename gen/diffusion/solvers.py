"""From noise to latents. Time t runs from 1 to 0, x = (1 - t) * x0 + t * noise, and sigma = t / (1 - t)."""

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

KARRAS_RHO = 7  # the higher, the more of the steps are at low noise
FAST_SIGMA_MIN = 0.05
FAST_GUIDE_ABOVE_SIGMA = 1.0
FAST_STEPS_PER_SIGMA = 3  # `fast` has one noise level for this many of the card's steps
MIN_FAST_SIGMAS = 4

PredictX0 = Callable[[Tensor, float, bool], Tensor]  # from x, t and whether to guide, to the clean latents
DrawNoise = Callable[[], Tensor]  # each call gives new unit noise, [1, C, T, h, w]


class Solver(Protocol):
    def __call__(self, predict_x0: PredictX0, draw_noise: DrawNoise, num_cond_latents: int = 0) -> Tensor:
        """Turn noise into latents, [1, C, T, h, w]. The first `num_cond_latents` frames are context."""
        ...


@dataclass(frozen=True)
class EdmSolver:
    """Euler steps between noise levels spaced as in Karras et al. (2022), as diffusers samples Predict2.

    NVIDIA's own code takes second-order steps over one more level, so its video is close to this but not equal.
    """

    num_sigmas: int
    sigma_max: float = 80.0
    sigma_min: float = 0.002
    second_order: bool = False  # DPM-Solver++(2M): extrapolates from the last two predictions, at no extra cost
    ends_at_zero: bool = False  # take a last step from `sigma_min` to no noise at all
    guide_above: float = 0.0  # a sigma; guidance decides what happens, which is settled at high noise

    def sigmas(self) -> list[float]:
        """Return the noise levels, from the highest to the lowest."""
        roots = np.linspace(self.sigma_max ** (1 / KARRAS_RHO), self.sigma_min ** (1 / KARRAS_RHO), self.num_sigmas)
        sigmas: list[float] = (roots**KARRAS_RHO).tolist()
        return [*sigmas, 0.0] if self.ends_at_zero else sigmas

    def __call__(self, predict_x0: PredictX0, draw_noise: DrawNoise, num_cond_latents: int = 0) -> Tensor:
        sigmas = self.sigmas()
        x = draw_noise() * sigmas[0]  # in this loop, x = x0 + sigma * noise
        previous: tuple[Tensor, float] | None = None  # the last step's x0, and its length in log sigma
        for sigma, next_sigma in pairwise(sigmas):
            is_guided = sigma > self.guide_above
            x0 = predict_x0(x / (1 + sigma), sigma / (1 + sigma), is_guided)
            target = x0
            if self.second_order and next_sigma > 0:
                step = math.log(sigma / next_sigma)
                if previous is not None:
                    previous_x0, previous_step = previous
                    target = x0 + (x0 - previous_x0) * (step / previous_step / 2)
                # A guided prediction and an unguided one lie on different curves.
                ends_guidance = is_guided and next_sigma <= self.guide_above
                previous = None if ends_guidance else (x0, step)
            x = target + (x - target) * (next_sigma / sigma)
        return x


@dataclass(frozen=True)
class DiffusersSolver:
    """A checkpoint's own diffusers scheduler, as Predict2.5 ships with."""

    scheduler: Any
    steps: int

    def __call__(self, predict_x0: PredictX0, draw_noise: DrawNoise, num_cond_latents: int = 0) -> Tensor:
        noise = draw_noise()
        scheduler = deepcopy(self.scheduler)  # it keeps state between steps
        scheduler.set_timesteps(self.steps, device=noise.device)
        x = noise
        for timestep, t in zip(scheduler.timesteps, scheduler.sigmas.tolist(), strict=False):
            x0 = predict_x0(x, t, True)
            cond_velocity = (noise - x0)[:, :, :num_cond_latents]
            new_velocity = ((x - x0) / t)[:, :, num_cond_latents:]
            velocity = torch.cat([cond_velocity, new_velocity], dim=2)
            x = scheduler.step(velocity, timestep, x, return_dict=False)[0]
        return x


@dataclass(frozen=True)
class FewStepSolver:
    """One prediction at each of the times that a model was distilled for. The last is the result."""

    times: tuple[float, ...]
    fresh_noise: bool  # between steps, draw new noise, where an Euler step keeps the noise that the prediction implies

    def __call__(self, predict_x0: PredictX0, draw_noise: DrawNoise, num_cond_latents: int = 0) -> Tensor:
        x = self.times[0] * draw_noise()
        for t, next_t in pairwise(self.times):
            x0 = predict_x0(x, t, True)
            noise = draw_noise() if self.fresh_noise else (x - (1 - t) * x0) / t
            x = (1 - next_t) * x0 + next_t * noise
        return predict_x0(x, self.times[-1], True)


def fast_solver(steps: int) -> EdmSolver:
    """Return the solver of `sampler=fast`. For a card of 35 steps it makes 20 forwards in place of 68."""
    return EdmSolver(
        num_sigmas=max(MIN_FAST_SIGMAS, round(steps / FAST_STEPS_PER_SIGMA)),
        sigma_min=FAST_SIGMA_MIN,
        second_order=True,
        ends_at_zero=True,
        guide_above=FAST_GUIDE_ABOVE_SIGMA,
    )


def sample(
    network: Network, solver: Solver, cond_latents: Tensor, draw_noise: DrawNoise, text_kv: TextKV, guidance: float
) -> Tensor:
    """Return latents [1, C, T, h, w], in the shape of the noise, that begin with `cond_latents`.

    `text_kv` holds the prompt, and after it the negative prompt if there is guidance.
    """
    num_cond_latents = cond_latents.shape[2]

    def replace_cond(x: Tensor) -> Tensor:
        return torch.cat([cond_latents, x[:, :, num_cond_latents:]], dim=2)

    def predict_x0(x: Tensor, t: float, guide: bool) -> Tensor:
        time = x.new_full((1,), t)
        cond_mask = (torch.arange(x.shape[2], device=x.device) < num_cond_latents)[None]
        if guide and guidance > 0:
            positive, negative = network.predict_x0(replace_cond(x), time, cond_mask, text_kv).chunk(2)
            return replace_cond(positive + guidance * (positive - negative))
        return replace_cond(network.predict_x0(replace_cond(x), time, cond_mask, text_kv.first()))

    return solver(predict_x0, draw_noise, num_cond_latents)
