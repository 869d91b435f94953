"""Which files a card's model is made of, and the fingerprint that follows from them. Nothing here imports torch."""

from dataclasses import asdict, fields, replace

from gen.card import FILES, Card
from gen.files import HUB, Files
from reelkit.hashing import digest
from reelkit.storage.hub import commit_of

MINIATURE_WEIGHTS = "model.safetensors"
ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHTS = "adapter_model.safetensors"
TRANSFORMER_WEIGHTS = "transformer/*.safetensors"
_PIPELINE = "model_index.json", "*/*.json", "*/*.safetensors", "*/*.model", "*/*.txt", "*/*.jinja"
# These say where the weights are, or act only through the entries, which hold the prompts.
_NOT_IN_FINGERPRINT = (
    "format", "weights", "revision", "checkpoint", "adapter", "schema", "prompt_template", "tuning_size",
)  # fmt: skip


def base_files(card: Card) -> Files:
    if card.family == "miniature":
        return Files(card.weights, None, [MINIATURE_WEIGHTS])
    return Files(card.weights, card.revision, _PIPELINE)


def adapter_files(location: str) -> Files:
    return Files.one(location) if location.endswith(FILES) else Files(location, None, [ADAPTER_WEIGHTS, ADAPTER_CONFIG])


def tuned_files(card: Card) -> list[Files]:
    """The checkpoint and the adapter, where there are any."""
    checkpoint = [Files.one(card.checkpoint)] if card.checkpoint else []
    return checkpoint + ([adapter_files(card.adapter)] if card.adapter else [])


def pinned(card: Card) -> Card:
    """The card with each Hub name resolved to a commit, so that every worker loads the same files."""

    def at_commit(location: str | None) -> str | None:
        if location is None or not location.startswith(HUB):
            return location
        owner, name, *path = location.removeprefix(HUB).split("/", 2)
        commit = commit_of(f"{owner}/{name}")
        return "/".join([f"{HUB}{owner}/{name.partition('@')[0]}@{commit}", *path])

    card = replace(card, checkpoint=at_commit(card.checkpoint), adapter=at_commit(card.adapter))
    if card.weights.startswith(HUB):
        name = card.weights.removeprefix(HUB)
        return replace(card, weights=HUB + name.partition("@")[0], revision=commit_of(name, card.revision))
    return card


def fingerprint(card: Card) -> str:
    """Changes with every byte of the weights and each setting that changes the frames, but not when files move."""
    base = base_files(card)
    if not base.on_hub and _replaces_transformer(card):
        base = base.without(TRANSFORMER_WEIGHTS)
    defaults = {field.name: field.default for field in fields(Card)}
    settings = {key: value for key, value in asdict(card).items() if key not in _NOT_IN_FINGERPRINT}
    stated = sorted((key, value) for key, value in settings.items() if value != defaults[key])
    return digest(stated, [files.identity() for files in (base, *tuned_files(card))])


def _replaces_transformer(card: Card) -> bool:
    if card.checkpoint is None:
        return False
    if card.lora_alpha is None or card.adapter:
        return True
    from gen.checkpoint import read_checkpoint  # only the file can tell whether it holds more than its LoRA

    return bool(read_checkpoint(card.checkpoint, card.lora_alpha, card.ema).whole)
