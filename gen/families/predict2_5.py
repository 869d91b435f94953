"""Cosmos-Predict2.5."""

from typing import TYPE_CHECKING, Any

from gen.card import Card
from gen.cosmos.family import PredictFamily

if TYPE_CHECKING:
    from gen.diffusion.solvers import Solver

MEDIAN_TRAINING_SIGMA = 5
CURRENT_TIMESTEP = -1  # tells the pipeline to give context frames the timestep of the generated ones


class Predict25(PredictFamily):
    name = "predict2.5"
    pipeline_class = "Cosmos2_5_PredictBasePipeline"
    schedules = "karras", "shift"
    takes_current_context_time = True
    base_advice = "NVIDIA's robot recipe starts from a -pretrained one"

    def configure(self, pipeline: Any, card: Card) -> None:
        from gen.cosmos.pipeline import set_qk_norm_epsilon, set_schedule

        set_qk_norm_epsilon(pipeline.transformer)
        set_schedule(pipeline, card)

    def exact_solver(self, pipeline: Any, card: Card) -> "Solver":
        from gen.diffusion.solvers import DiffusersSolver

        return DiffusersSolver(pipeline.scheduler, card.steps)

    def stock_conditioning(self, card: Card, num_cond_latents: int) -> dict[str, object]:
        timestep = CURRENT_TIMESTEP if card.context_time == "current" else card.context_time
        return {"num_latent_conditional_frames": num_cond_latents, "conditional_frame_timestep": timestep}

    def median_training_sigma(self, card: Card) -> float:
        return MEDIAN_TRAINING_SIGMA


FAMILY = Predict25()
