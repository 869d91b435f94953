"""From a card to a model of any family. The checks come first, and import no torch."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import partial
from importlib.util import find_spec

from gen import guardrail
from gen.card import Card
from gen.families import family_of
from gen.family import Check
from gen.world_model import Reconstruct, WorldModel
from reelkit import hardware
from reelkit.errors import InputError
from reelkit.storage.hub import require_access


def check_sampler(card: Card, sampler: str) -> None:
    """Raise InputError unless the card's model has this sampler."""
    if card.solver and sampler != "exact":
        raise InputError(
            f"this model was made for its own {card.steps} steps, so it has no sampler={sampler}: use exact"
        )
    family_of(card).check_sampler(sampler)


def check_context(card: Card, context: int) -> None:
    """Raise InputError unless the card's model can start a chunk from this many frames."""
    if context > card.max_context:
        raise InputError(f"this model cannot start a chunk from {context} frames: use context={card.max_context}")


def check_packages(card: Card) -> None:
    """Raise InputError unless this machine can import all that the model needs."""
    family = family_of(card)
    if missing := [name for name in family.packages if not find_spec(name)]:
        advice = "install that on every machine"
        if family.extra:
            advice = f"install the extra on every machine: pip install '.[{family.extra}]'"
        raise InputError(f"the family {family.name} needs {', '.join(missing)}\n  {advice}")
    if family.has_guardrail:
        guardrail.require_importable()


def machine_checks(card: Card, with_guardrail: bool) -> list[Check]:
    """Return the checks of the packages, and of each repository or folder that a worker will read."""
    family = family_of(card)
    checks: list[Check] = [partial(check_packages, card), *family.weight_checks(card)]
    if with_guardrail and family.has_guardrail:
        checks += [partial(require_access, files) for files in guardrail.HUB_FILES]
    return checks


def enough_memory(card: Card) -> AbstractContextManager[None]:
    """Return a context in which running out of memory raises an error that names the chunk's size."""
    work = f"{card.frames} frames of {card.width}x{card.height}"
    return hardware.enough_memory(work, "use a larger GPU, a smaller model or a smaller size")


def load_model(card: Card, sampler: str, prompts: Sequence[str], device: str) -> WorldModel:
    """Load the card's model onto the device. `prompts` holds every prompt that it will be given.

    A model whose family has a guardrail must be used through `gen.chain`, which applies the guardrail.
    """
    check_sampler(card, sampler)
    with enough_memory(card):
        return family_of(card).load_model(card, sampler, prompts, device)


def load_autoencoder(card: Card, device: str) -> Reconstruct:
    """Return a function that encodes and decodes a chunk of tiled frames, which gives them the model's look."""
    return family_of(card).load_autoencoder(card, device)
