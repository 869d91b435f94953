"""Cosmos-Predict2 Video2World."""

import math
from typing import TYPE_CHECKING, Any

from gen.card import Card
from gen.cosmos.family import PredictFamily

if TYPE_CHECKING:
    from gen.diffusion.solvers import Solver


class Predict2(PredictFamily):
    name = "predict2"
    pipeline_class = "Cosmos2VideoToWorldPipeline"

    def configure(self, pipeline: Any, card: Card) -> None:
        from gen.cosmos.pipeline import set_qk_norm_epsilon

        set_qk_norm_epsilon(pipeline.transformer)

    def exact_solver(self, pipeline: Any, card: Card) -> "Solver":
        from gen.diffusion.solvers import EdmSolver

        return EdmSolver(card.steps)

    def stock_conditioning(self, card: Card, num_cond_latents: int) -> dict[str, object]:
        time = card.context_time
        assert time != "current"
        # No fps, as in NVIDIA's code. The pipeline's default of 16 stretches time by a half.
        return {"fps": None, "sigma_conditioning": time / (1 - time)}

    def median_training_sigma(self, card: Card) -> float:
        return math.sqrt(card.latent_frames)


FAMILY = Predict2()
