"""GR00T's `meta/modality.json`, which names parts of the state and the action, the cameras and the instructions."""

import json
import math
from collections.abc import Mapping
from typing import Any

from reelkit.errors import InputError
from reelkit.lerobot.layout import ACTION, MODALITY, STATE, Feature
from reelkit.lerobot.tables import as_integer
from reelkit.serialization import from_json, to_json

# The column or camera that an entry of each group means if it has no `original_key`.
_DEFAULT_KEYS = {"state": STATE, "action": ACTION, "video": "observation.images.{}", "annotation": "annotation.{}"}

Entries = dict[tuple[str, str], dict[str, Any]]  # by group and name


def entries(modality: str | None) -> Entries:
    """Return the entries of a modality file from `checked_text`."""
    groups = json.loads(modality or "{}")
    return {(group, name): entry for group in _DEFAULT_KEYS for name, entry in (groups.get(group) or {}).items()}


def checked_text(data: bytes) -> str:
    """Return a modality file's text, with its bounds as integers. Raises InputError if GR00T could not read it."""
    text = data.decode("utf-8-sig", errors="replace")
    groups = from_json(text, MODALITY)
    try:
        found = [entry for group in _DEFAULT_KEYS for entry in (groups.get(group) or {}).values()]
        bounds = [(entry, name) for entry in found for name in entry.keys() & {"start", "end"}]
    except AttributeError:
        raise InputError(f"{MODALITY} does not have an object for each group, and for each name in it") from None
    misspelled = [(entry, name) for entry, name in bounds if as_integer(entry[name]) is not entry[name]]
    for entry, name in misspelled:
        entry[name] = as_integer(entry[name])
    return to_json(groups, indent=4).decode() if misspelled else text


def original_key(group: str, name: str, entry: Mapping[str, Any]) -> str:
    """Return the column or camera that an entry describes."""
    return str(entry.get("original_key") or _DEFAULT_KEYS[group].format(name))


def untrue_entries(modality: str | None, features: Mapping[str, Feature]) -> dict[tuple[str, str], str]:
    """Return a sentence for each entry that names a column, a camera or dimensions that are not there."""
    untrue = {}
    for (group, name), entry in entries(modality).items():
        key = original_key(group, name, entry)
        which = f'the {group} "{name}" of {MODALITY}'
        if key not in features:
            untrue[group, name] = f"{which} is in {key}, which the dataset does not have"
        elif group in ("state", "action"):
            width = math.prod(size or 0 for size in features[key]["shape"])
            start = entry.get("start", 0)
            end = entry.get("end", width)
            if not (isinstance(start, int) and isinstance(end, int) and 0 <= start <= end <= width):
                untrue[group, name] = f"{which} has dimensions {start} to {end}, and {key} has {width}"
    return untrue


def true_part(modality: str, features: Mapping[str, Feature]) -> bytes:
    """Return the file without its untrue entries. It is unchanged if it has none."""
    untrue = untrue_entries(modality, features)
    if not untrue:
        return modality.encode()
    groups = json.loads(modality)
    for group, name in untrue:
        del groups[group][name]
    return to_json(groups, indent=4)
