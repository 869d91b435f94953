"""Making a state or an action from parts of other columns, such as `joint_pos,gripper_qpos[0],zeros[8]`."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reelkit.episode import Floats
from reelkit.errors import InputError

ZEROS = "zeros"
MAX_ZEROS = 4096  # far above any robot's width
SYNTAX = "a part is NAME, NAME[2], NAME[0:7] or zeros[8], and commas separate the parts"

_PART = re.compile(r"([^\[\]]+?)\s*(?:\[\s*(?:(-?\d+)|(-?\d+)?\s*:\s*(-?\d+)?)\s*\])?")


@dataclass(frozen=True)
class Part:
    """Consecutive dimensions of one column, or as many zeros if `column` is None."""

    column: str | None
    dimensions: range
    width: int | None = None  # that the column must have, if the part was counted from its end

    def fits(self, width: int) -> bool:
        """Tell whether the part means the same in a column of this width."""
        return width == self.width if self.width else width >= self.dimensions.stop


def parse_parts(option: str, text: str, widths: Mapping[str, int]) -> list[Part]:
    """Return the parts that the user gave to `option`. `widths` has the columns that can be chosen."""
    try:
        parts = [_parse_part(word.strip(), widths) for word in text.split(",")]
    except InputError as error:
        raise InputError(f"{option} {text}: {error}") from None
    if not any(part.column for part in parts):
        raise InputError(f"{option} {text} takes nothing from any column\n  choose from {describe_columns(widths)}")
    return parts


def _parse_part(word: str, widths: Mapping[str, int]) -> Part:
    match = _PART.fullmatch(word)
    if not match:
        raise InputError(f'"{word}" is not a part\n  {SYNTAX}')
    name, index, start, stop = match.groups()
    if name == ZEROS and ZEROS not in widths:
        if index is None or not 0 < int(index) <= MAX_ZEROS:
            raise InputError(f'"{word}" does not give a number of zeros from 1 to {MAX_ZEROS}\n  {SYNTAX}')
        return Part(None, range(int(index)))

    column = find_key(name, widths, "column of numbers", describe_columns(widths))
    width = widths[column]

    def position(bound: str) -> int:
        return int(bound) + width if int(bound) < 0 else int(bound)

    if index is None:
        dimensions = range(position(start or "0"), position(stop or str(width)))
    else:
        dimensions = range(position(index), position(index) + 1)
    if not 0 <= dimensions.start < dimensions.stop <= width:
        raise InputError(
            f"{column} is {width} wide, so it has no part {word}\n"
            f"  dimensions count from 0, and a slice leaves out its end: {name}[0:{width}] is the whole column"
        )
    counts_from_end = (index is None and stop is None) or any("-" in (bound or "") for bound in (index, start, stop))
    return Part(column, dimensions, width if counts_from_end else None)


def find_key(name: str, keys: Collection[str], kind: str, listed: str) -> str:
    """Return the key that is `name`, or the only one that ends with it after a dot or a slash.

    `kind` says what the keys stand for, and `listed` shows them all, for errors.
    """
    if name in keys:
        return name
    matches = [key for key in keys if key.endswith((f".{name}", f"/{name}"))]
    if not matches:
        raise InputError(f'there is no {kind} named "{name}"\n  choose from {listed}')
    if len(matches) > 1:
        raise InputError(f'"{name}" may mean {" or ".join(matches)}\n  give the whole name')
    return matches[0]


def short_name(column: str) -> str:
    """Return the last part of a column's key, such as `joint_pos` for `obs/joint_pos`."""
    return re.split(r"[./]", column)[-1]


def describe_columns(widths: Mapping[str, int]) -> str:
    """Return the columns with their widths, for messages."""
    return ", ".join(f"{column} ({width} wide)" for column, width in widths.items()) or "none"


def join(parts: Sequence[Part], read: Callable[[str], NDArray[Any]], length: int, dtype: str = "float32") -> Floats:
    """Return the parts side by side, [length, dimensions]. `read` gives a column as [length, ...]."""
    blocks = [
        read(part.column).reshape(length, -1)[:, part.dimensions]
        if part.column
        else np.zeros((length, len(part.dimensions)))
        for part in parts
    ]
    return np.asarray(np.concatenate(blocks or [np.zeros((length, 0))], axis=1), dtype)


def sources(parts: Sequence[Part]) -> list[tuple[str | None, int]]:
    """Return the column that each dimension comes from, and its index there."""
    return [(part.column, index) for part in parts for index in part.dimensions]


def joined_names(parts: Sequence[Part], names: Mapping[str, Sequence[str]]) -> list[str]:
    """Return a name for each dimension. `names` has those of each column. Zeros are `pad_0`, `pad_1` and so on."""
    origins = sources(parts)
    uses = Counter(names[column][index] for column, index in origins if column)
    joined: list[str] = []
    pads = 0
    for column, index in origins:
        if column is None:
            joined.append(f"pad_{pads}")
            pads += 1
        else:
            name = names[column][index]
            joined.append(name if uses[name] == 1 else f"{column}.{name}")
    return joined


def numbered_names(column: str, width: int) -> list[str]:
    """Return names for the dimensions of a column that declares none, such as `joint_pos_0`."""
    name = short_name(column)
    return [name] if width == 1 else [f"{name}_{index}" for index in range(width)]


def unused(parts: Sequence[Part], column: str, width: int) -> list[str]:
    """Return the slices of a column that no part takes, such as `actions[7:12]`."""
    taken = {index for source, index in sources(parts) if source == column}
    if not taken:
        return [column]
    starts = [index for index in range(width) if index not in taken and (index == 0 or index - 1 in taken)]
    return [f"{column}[{start}:{min((n for n in taken if n > start), default=width)}]" for start in starts]


def spans_of(labels: Sequence[str | None], taken: Collection[str] = ()) -> dict[str, dict[str, int]]:
    """Return where each run of equal labels starts and ends, as GR00T's modality.json lists groups of dimensions.

    Dimensions whose label is None are in no group. A label that comes again, or is `taken`, gets its start appended.
    """
    spans = {}
    start = 0
    for label, run in groupby(labels):
        end = start + len(list(run))
        if label:
            name = f"{label}_from_{start}" if label in spans or label in taken else label
            spans[name] = {"start": start, "end": end}
        start = end
    return spans
