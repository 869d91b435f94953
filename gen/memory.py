"""The least memory that a model needs, as its family works it out."""

from gen.card import Card
from gen.families import family_of


def generation_bytes(card: Card, device: str, sampler: str) -> int:
    return family_of(card).memory_bytes(card, device, sampler)


def tuning_bytes(card: Card, device: str, batch: int) -> int:
    return family_of(card).tuning_memory_bytes(card, device, batch)
