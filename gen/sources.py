"""Which files a card's model is made of, and the fingerprint that follows from them. Nothing here imports torch."""

from dataclasses import fields, replace

from gen.card import WEIGHT_SUFFIXES, Card
from gen.families import family_of
from gen.files import HUB, Files
from reelkit.hashing import digest
from reelkit.storage.hub import commit_of

ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHTS = "adapter_model.safetensors"
# These say where the weights are, or act only through the entries, which hold the prompts.
_NOT_IN_FINGERPRINT = (
    "format", "weights", "revision", "checkpoint", "adapter", "schema", "prompt_template", "tuning_size",
)  # fmt: skip


def adapter_files(location: str) -> Files:
    """Return the files of an adapter, which is a LoRA file or a PEFT folder."""
    if location.endswith(WEIGHT_SUFFIXES):
        return Files.one(location)
    return Files(location, None, [ADAPTER_WEIGHTS, ADAPTER_CONFIG])


def tuned_files(card: Card) -> list[Files]:
    """Return the files of the card's checkpoint and of its adapter, where it has them."""
    tuned = []
    if card.checkpoint:
        tuned.append(Files.one(card.checkpoint))
    if card.adapter:
        tuned.append(adapter_files(card.adapter))
    return tuned


def pinned(card: Card) -> Card:
    """Return the card with each Hub name resolved to a commit, so that every worker loads the same files."""
    card = replace(card, checkpoint=_at_commit(card.checkpoint), adapter=_at_commit(card.adapter))
    if not card.weights.startswith(HUB):
        return card
    repository = card.weights.removeprefix(HUB)
    return replace(card, weights=HUB + repository.partition("@")[0], revision=commit_of(repository, card.revision))


def _at_commit(location: str | None) -> str | None:
    if location is None or not location.startswith(HUB):
        return location
    owner, name, *path = location.removeprefix(HUB).split("/", 2)
    commit = commit_of(f"{owner}/{name}")
    return "/".join([f"{HUB}{owner}/{name.partition('@')[0]}@{commit}", *path])


def fingerprint(card: Card) -> str:
    """Return a hash of every byte of the weights, and of each setting that changes the frames. Files may move."""
    stated = [
        (field.name, getattr(card, field.name))
        for field in fields(Card)
        if field.name not in _NOT_IN_FINGERPRINT and getattr(card, field.name) != field.default
    ]
    return digest(sorted(stated), family_of(card).weight_hashes(card))
