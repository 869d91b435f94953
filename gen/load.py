"""From a card to a model. The checks come first, and import no torch."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from importlib.util import find_spec

from gen import guardrail
from gen.card import Card
from gen.sources import base_files, tuned_files
from gen.world_model import WorldModel
from reelkit import hardware
from reelkit.episode import Frames
from reelkit.errors import InputError
from reelkit.storage.hub import require_access

_COSMOS_EXTRA = "transformers", "accelerate", "torchvision", "peft", "cosmos_guardrail"


def check_sampler(card: Card, sampler: str) -> None:
    if card.family == "miniature" and sampler == "stock":
        raise InputError("sampler=stock runs a diffusers pipeline, and the miniature has none: use exact or fast")
    if card.family == "cosmos3" and sampler == "fast":
        raise InputError("Cosmos 3 runs only through diffusers' pipeline, so it has no sampler=fast: use exact")


def check_packages(card: Card) -> None:
    """That this machine can import all that the model needs."""
    if not card.is_cosmos:
        return
    if missing := [name for name in _COSMOS_EXTRA if not find_spec(name)]:
        raise InputError(
            f"Cosmos needs {', '.join(missing)}\n  install the extra on every machine: pip install '.[cosmos]'"
        )
    guardrail.require_importable()


def machine_checks(card: Card, with_guardrail: bool) -> list[Callable[[], None]]:
    """Checks of the packages, and of each repository or folder that a worker will read. None downloads anything."""
    checks: list[Callable[[], None]] = [partial(check_packages, card)]
    checks += [files.require_access for files in (base_files(card), *tuned_files(card))]
    if with_guardrail and card.is_cosmos:
        needed = guardrail.BLOCKLIST, guardrail.TEXT_MODEL, guardrail.FACE_FILTER
        checks += [partial(require_access, files) for files in needed]
    return checks


def enough_memory(card: Card) -> AbstractContextManager[None]:
    work = f"{card.frames} frames of {card.width}x{card.height}"
    return hardware.enough_memory(work, "use a larger GPU, a smaller model or a smaller size")


def load_model(card: Card, sampler: str, prompts: Sequence[str], device: str) -> WorldModel:
    """`prompts` is every prompt that the model will be given. Cosmos must be used through `next_chunk`'s guardrail."""
    check_sampler(card, sampler)
    import torch

    from gen.cosmos.model import from_pipeline
    from gen.cosmos.pipeline import load_pipeline, place_weights, precision
    from gen.cosmos.stock import StockModel
    from gen.miniature import load_miniature

    where = torch.device(device)
    with enough_memory(card):
        if card.family == "miniature":
            return load_miniature(card, sampler, where)
        pipeline, tunes = load_pipeline(card, precision(card, where))
        if sampler == "stock" or card.family == "cosmos3":
            place_weights(pipeline.transformer, tunes, where, list(pipeline.transformer.state_dict()))
            return StockModel(card, pipeline, where)
        return from_pipeline(card, pipeline, sampler, prompts, where, tunes)


def load_autoencoder(card: Card, device: str) -> Callable[[Frames], Frames]:
    """A function that encodes and decodes 1 + 4k tiled frames, and so gives them the look of the model's video."""
    import torch

    from gen.cosmos.model import load_vae
    from gen.diffusion.latent_model import reconstruct_frames
    from gen.miniature import read_miniature

    where = torch.device(device)
    codec = read_miniature(card, where).codec if card.family == "miniature" else load_vae(card, where)
    return partial(reconstruct_frames, codec, device=where)
