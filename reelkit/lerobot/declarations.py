"""What a user declares of the state's and the action's dimensions.

It is stored in the column's own entry in `meta/info.json`, so it goes wherever that column's names go:

    "action": {"dtype": "float32", "shape": [7], "names": [...], "dimensions": {"0:6": "delta", "gripper": "binary"}}
"""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from typing import cast, get_args

from reelkit.dimension_inference import Declaration, Vector
from reelkit.episode import Floats
from reelkit.errors import InputError, choices
from reelkit.lerobot.layout import INFO, DatasetSpec, Feature, dimension_names
from reelkit.rotations import QUATERNION_WIDTH
from reelkit.schema import Dimension, Kind, Mode, Rotation

KEY = "dimensions"
ALL = ":"  # the slice that selects every dimension
INFERRED = "inferred"  # takes a declaration back
KINDS = *get_args(Kind), *get_args(Rotation)
MODES = get_args(Mode)
OPTION = re.compile(r"\s*(?P<vector>state|action)\s*(\[(?P<selector>.+)\])?\s*=(?P<words>[^=]*)")


def declared_vector(values: Floats, feature: Feature, where: str) -> Vector:
    """Return a column's values [frames, dimensions] with its names and declarations. `where` names it in errors."""
    width = values.shape[1]
    return Vector(values, dimension_names(feature, width), read_declarations(feature, where) or [Declaration()] * width)


def read_declarations(feature: Feature, where: str) -> list[Declaration]:
    """Return one declaration for each dimension of a column, or none if it declares nothing."""
    entries = feature.get(KEY)
    if not entries:
        return []
    where = f'"{KEY}" of {where}'
    if not isinstance(entries, dict) or not all(isinstance(words, str) for words in entries.values()):
        raise InputError(
            f'{where} must map dimensions to words\n  for example: {{"0:6": "delta", "gripper": "binary"}}'
        )
    declarations = [Declaration()] * _width(feature)
    for selector, words in entries.items():
        declarations = _applied(declarations, feature, selector, words, where)
    _require_whole_quaternions(declarations, where)
    return declarations


def with_declarations(feature: Feature, declarations: Sequence[Declaration]) -> Feature:
    """Return the feature with these declarations, one for each dimension, in place of its own.

    Where columns were sliced and part of a quaternion is left, that part is no longer declared as one.
    """
    entries = {}
    start = 0
    for declaration, alike in groupby(_without_cut_quaternions(declarations)):
        stop = start + len(list(alike))
        if words := " ".join(word for word in (declaration.kind, declaration.mode) if word):
            entries[f"{start}:{stop}"] = words
        start = stop
    return {key: value for key, value in feature.items() if key != KEY} | ({KEY: entries} if entries else {})


def declarations_of(dimensions: Sequence[Dimension]) -> list[Declaration]:
    """Return what had been declared of the dimensions of a schema."""
    return [Declaration((each.rotation or each.kind) if each.is_declared else None, each.mode) for each in dimensions]


def declare(spec: DatasetSpec, options: Sequence[str]) -> DatasetSpec:
    """Return the spec with declarations such as "action=delta" and "state[3:7]=quaternion". Later ones win."""
    features = dict(spec.features)
    for option in options:
        where = f"--declare {option!r}"
        match = OPTION.fullmatch(option)
        if not match:
            raise InputError(
                f"{where} is not a declaration\n"
                "  write it like action=delta, 'action[gripper]=binary' or 'state[3:7]=quaternion'"
            )
        key = _keys(spec)[match["vector"]]
        if key not in features:
            raise InputError(f"{where}: the dataset has no {match['vector']}")
        if match["vector"] == "state" and set(_split(match["words"])) & set(MODES):
            raise InputError(f"{where}: only an action is a delta or a target")
        declarations = _declarations_or_blanks(features[key], key)
        declarations = _applied(declarations, features[key], match["selector"] or ALL, match["words"], where)
        _require_whole_quaternions(declarations, where)
        features[key] = with_declarations(features[key], declarations)
    return replace(spec, features=features)


def inherit_declarations(spec: DatasetSpec, other: DatasetSpec) -> DatasetSpec:
    """Return the spec with what only `other` declares too, for a dataset that holds the episodes of both."""
    features = dict(spec.features)
    for key, other_key in zip(_keys(spec).values(), _keys(other).values(), strict=True):
        inherited = read_declarations(other.features.get(other_key, {}), f"{other_key} in {INFO}")
        if key not in features or len(inherited) != _width(features[key]):
            continue
        own = _declarations_or_blanks(features[key], key)
        pairs = list(zip(own, inherited, strict=True))
        # Where kinds conflict, none is inherited: taking the others could leave part of a quaternion.
        has_conflict = any(mine.kind and theirs.kind and mine.kind != theirs.kind for mine, theirs in pairs)
        merged = [
            Declaration(mine.kind if has_conflict else mine.kind or theirs.kind, mine.mode or theirs.mode)
            for mine, theirs in pairs
        ]
        if merged != own:
            features[key] = with_declarations(features[key], merged)
    return replace(spec, features=features)


def _keys(spec: DatasetSpec) -> dict[str, str]:
    return {"state": spec.state_key, "action": spec.action_key}


def _width(feature: Feature) -> int:
    return math.prod(feature["shape"])


def _declarations_or_blanks(feature: Feature, key: str) -> list[Declaration]:
    return read_declarations(feature, f"{key} in {INFO}") or [Declaration()] * _width(feature)


def _split(words: str) -> list[str]:
    return words.lower().replace(",", " ").split()


def _applied(
    declarations: Sequence[Declaration], feature: Feature, selector: str, words: str, where: str
) -> list[Declaration]:
    """Return the declarations after these words are said of the selected dimensions."""
    said = _split(words)
    known = *KINDS, *MODES, INFERRED
    for word in said or [""]:
        if word not in known:
            raise InputError(f'{where}: a dimension cannot be "{word}"\n  {choices(word, known)}')
    kinds = [cast(Kind | Rotation, word) for word in said if word in KINDS]
    modes = [cast(Mode, word) for word in said if word in MODES]
    for alternatives in kinds, modes:
        if len(alternatives) > 1:
            raise InputError(f"{where}: a dimension cannot be both {' and '.join(alternatives)}\n  choose one")

    result = list(declarations)
    for dim in _selected(feature, selector, where):
        earlier = Declaration() if INFERRED in said else result[dim]
        result[dim] = Declaration(kinds[0] if kinds else earlier.kind, modes[0] if modes else earlier.mode)
    return result


def _selected(feature: Feature, selector: str, where: str) -> Sequence[int]:
    """Return the dimensions that a name, an index or a half-open slice such as "3:7" stands for."""
    width = _width(feature)
    names = dimension_names(feature, width) or []
    selector = selector if selector in names else selector.strip()
    if match := re.fullmatch(r"(\d*):(\d*)", selector):
        dims = range(int(match[1] or 0), int(match[2] or width))
    elif selector in names:
        return [dim for dim, name in enumerate(names) if name == selector]
    elif selector.isdecimal():
        dims = range(int(selector), int(selector) + 1)
    else:
        advice = choices(selector, names) if names else "they have no names: give an index, or a slice such as 3:7"
        raise InputError(f'{where}: there is no dimension "{selector}"\n  {advice}')
    if not dims or dims.stop > width:
        raise InputError(
            f'{where}: "{selector}" selects no dimension, or one that is not there\n'
            f"  there are {width}: the first is 0, and all of them are 0:{width}"
        )
    return dims


def _without_cut_quaternions(declarations: Sequence[Declaration]) -> list[Declaration]:
    kept = []
    for is_quaternion, group in groupby(declarations, lambda declaration: declaration.kind == "quaternion"):
        run = list(group)
        is_cut = is_quaternion and len(run) % QUATERNION_WIDTH
        kept += [replace(declaration, kind=None) for declaration in run] if is_cut else run
    return kept


def _require_whole_quaternions(declarations: Sequence[Declaration], where: str) -> None:
    if _without_cut_quaternions(declarations) != list(declarations):
        raise InputError(
            f"{where} leaves part of a quaternion\n"
            "  give its four dimensions as one slice, such as 3:7 for 3, 4, 5 and 6"
        )
