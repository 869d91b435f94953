"""A clip's instruction, as a policy should be given it."""

import re
from collections.abc import Iterable

from gen.card import DREAMGEN_PREFIX

DREAMGEN_MARK = "<DREAM>"  # GR00T-Dreams puts it before the instructions that it has labelled

Words = tuple[str, ...]


def without_prefixes(text: str) -> str:
    """Return an instruction without what GR00T-Dreams puts before it. A policy is not given that when it is used."""
    return text.removeprefix(DREAMGEN_MARK).removeprefix(DREAMGEN_PREFIX).strip()


def words(text: str) -> Words:
    """Return what is left of an instruction in a file's name: its words, in lower case and without the prefixes."""
    found = _split(text.removeprefix(DREAMGEN_MARK))
    prefix = _split(DREAMGEN_PREFIX)
    return found[len(prefix) :] if found[: len(prefix)] == prefix else found


def by_words(instructions: Iterable[str]) -> dict[Words, str]:
    """Return each instruction under its `words`."""
    return {words(instruction): instruction for instruction in instructions}


def _split(text: str) -> Words:
    return tuple(re.findall(r"[^\W_]+", text.casefold()))
