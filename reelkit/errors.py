"""The ways in which a command can end badly. Each message names the thing, the cause and the next step."""

from collections.abc import Collection
from difflib import get_close_matches


class InputError(ValueError):
    """What was asked for cannot be done as given. Exit code 2."""


class WorkError(RuntimeError):
    """The work was tried and failed. Exit code 1."""


class HardwareError(WorkError):
    """This machine or its GPU cannot do the work, though another one might."""


def choices(wrong: str, known: Collection[str]) -> str:
    """Return the end of a message about a name that is not in `known`: the nearest name, or else all of them."""
    close = get_close_matches(wrong, list(known), n=1)
    return f"did you mean {close[0]}?" if close else f"choose from {', '.join(known)}"
