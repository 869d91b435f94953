"""`make gpu`: checks of the code that needs a GPU, with random weights. See docs/gpu.md.

Each part is a function `check(device)` that yields figures as it measures them, and raises if it fails.
"""

from typing import Any

Figures = dict[str, Any]


class CheckError(Exception):
    """A part ran, and its result is wrong."""


def require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise CheckError(otherwise)
