"""The families of world models. Each module here defines one, as its `FAMILY`, and is found without being listed.

To add a family, write a module like predict2.py and a card in configs/models/. `gen.family.Family` says what the module
must provide. Every command imports these modules, so they import torch only inside the methods that load or train.
"""

import pkgutil
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING

from reelkit.errors import InputError, choices

if TYPE_CHECKING:
    from gen.card import Card
    from gen.family import Family


@cache
def all_families() -> dict[str, "Family"]:
    """Return every family, by its name."""
    modules = [import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__)]
    return {module.FAMILY.name: module.FAMILY for module in modules}


def family_named(name: str) -> "Family":
    """Return the family with this name. Raises InputError if there is none."""
    families = all_families()
    if name not in families:
        raise InputError(f"there is no family called {name}: {choices(name, families)}")
    return families[name]


def family_of(card: "Card") -> "Family":
    """Return the family that the card's model belongs to."""
    return family_named(card.family)


def credit_of(model_id: str | None) -> str | None:
    """Return the credit that the video of a model must carry, from the model's id, `<family>-<fingerprint>`."""
    name = (model_id or "").rpartition("-")[0]
    family = all_families().get(name)
    return family.credit if family else None
