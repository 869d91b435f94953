"""Which of a dataset's columns are its state and its action."""

import math
import re
from collections.abc import Mapping
from typing import Literal

from reelkit.lerobot.layout import ACTION, BOOKKEEPING, STATE, Feature

Vector = Literal["state", "action"]

_STANDARD_KEYS = {"state": STATE, "action": ACTION}
# What a column, or a part of its name between dots, is called when it is that vector.
_NAMES = {"state": {"state", "states", "proprio", "qpos"}, "action": {"action", "actions"}}
_POSITION_WORDS = {"joint", "joints", "pos", "position", "positions", "pose", "gripper", "eef"}
_NUMBER_TYPES = "float", "int", "uint", "bool"  # how the names of such types begin
_OTHER_WORDS = {"next", "index", "annotation", "timestamp", "timestamps", "mask"}  # of a column that is about a vector


def number_columns(features: Mapping[str, Feature]) -> dict[str, int]:
    """Return the width of each column whose rows hold the same count of numbers. Bookkeeping is not among them."""
    return {
        key: math.prod(feature["shape"])
        for key, feature in features.items()
        if key not in BOOKKEEPING and feature["dtype"].startswith(_NUMBER_TYPES) and _is_fixed(feature["shape"])
    }


def _is_fixed(shape: list[object]) -> bool:
    return all(isinstance(size, int) and size > 0 for size in shape)


def candidates(features: Mapping[str, Feature], vector: Vector) -> list[str]:
    """Return the columns whose names suggest that they are the state, or the action, or a part of it."""
    return [key for key in number_columns(features) if _suggested_by(key) == vector]


def _suggested_by(key: str) -> Vector | None:
    words = set(re.split(r"[\W_]+", key.lower()))
    if words & _OTHER_WORDS:
        return None
    if words & _NAMES["action"]:
        return "action"
    return "state" if words & (_NAMES["state"] | _POSITION_WORDS) else None


def find_key(features: Mapping[str, Feature], vector: Vector) -> str:
    """Return the column that is the state or the action. Without one clear reading, it is lerobot's key, and absent."""
    standard = _STANDARD_KEYS[vector]
    if standard in features:
        return standard
    possible = candidates(features, vector)
    named_so = [key for key in possible if re.sub(r"^obs\w*\W", "", key.lower()) in _NAMES[vector]]
    if len(named_so) == 1:
        return named_so[0]
    if len(possible) == 1 and _NAMES[vector].intersection(re.split(r"[./]", possible[0].lower())):
        return possible[0]
    return standard
