"""Cosmos 3, which runs only through diffusers' own pipeline, and is not tuned here."""

from collections.abc import Sequence
from typing import Any

from gen.card import Card
from gen.cosmos.family import CosmosFamily, PublishedSpeed
from gen.world_model import WorldModel
from reelkit.errors import InputError

NANO_SPEED = PublishedSpeed(seconds=68, pixels=189 * 832 * 480)
EDGE_SPEED = PublishedSpeed(seconds=13, pixels=121 * 832 * 480)


class Cosmos3(CosmosFamily):
    name = "cosmos3"
    pipeline_class = "Cosmos3OmniPipeline"
    transformer_class = "Cosmos3OmniTransformer"
    token_side = 32
    schedules = "karras", "shift"
    is_conditioned_on_fps = True

    def check_sampler(self, sampler: str) -> None:
        if sampler == "fast":
            raise InputError("Cosmos 3 runs only through diffusers' pipeline, so it has no sampler=fast: use exact")

    def published_speed(self, card: Card) -> PublishedSpeed:
        return EDGE_SPEED if "Edge" in card.weights else NANO_SPEED

    def configure(self, pipeline: Any, card: Card) -> None:
        from gen.cosmos.pipeline import set_schedule

        set_schedule(pipeline, card)

    def load_model(self, card: Card, sampler: str, prompts: Sequence[str], device: str) -> WorldModel:
        import torch

        from gen.cosmos.pipeline import load_patched_pipeline
        from gen.cosmos.stock import StockOmni

        target = torch.device(device)
        return StockOmni(card, load_patched_pipeline(card, target), target)


FAMILY = Cosmos3()
