"""Which of a dataset's columns are its state and its action."""

import re
from collections.abc import Mapping
from typing import Literal

from reelkit.lerobot.layout import ACTION, BOOKKEEPING, STATE, Feature

Vector = Literal["state", "action"]

_STANDARD_KEYS = {"state": STATE, "action": ACTION}
# What a column, or a part of its name between dots, is called when it is that vector.
_NAMES = {"state": {"state", "states", "proprio", "qpos"}, "action": {"action", "actions"}}
_POSITION_WORDS = {"joint", "joints", "pos", "position", "positions", "pose", "gripper", "eef"}


def float_columns(features: Mapping[str, Feature]) -> list[str]:
    """Return the columns that hold a float or a vector of floats, other than the timestamp."""
    return [
        key
        for key, feature in features.items()
        if feature["dtype"].startswith("float") and _is_one_width(feature["shape"]) and key not in BOOKKEEPING
    ]


def _is_one_width(shape: list[object]) -> bool:
    return len(shape) == 1 and isinstance(shape[0], int) and shape[0] > 0


def candidates(features: Mapping[str, Feature], vector: Vector) -> list[str]:
    """Return the columns whose names suggest that they are the state, or the action, or a part of it."""
    return [key for key in float_columns(features) if _suggested_by(key) == vector]


def _suggested_by(key: str) -> Vector | None:
    words = set(re.split(r"[\W_]+", key.lower()))
    if "next" in words:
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
