"""The columns and cameras that a set of demos offers, and their names in a LeRobot dataset."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import groupby
from typing import Any, TypeVar

from reelkit.columns import Part, numbered_names, short_name, sources
from reelkit.robomimic.demos import ACTIONS, OBSERVATIONS, Array, Demo
from reelkit.robomimic.environment import Environment

T = TypeVar("T")
CAMERA_PREFIX = "observation.images."
# The arrays that have a usual column in LeRobot, with its key and type.
OUTCOMES = {"rewards": ("next.reward", "float32"), "dones": ("next.done", "bool")}

_PICTURE_SUFFIX = re.compile(r"_(image|rgb)$")


def column_widths(demos: Sequence[Demo]) -> dict[str, int]:
    """Return the arrays that a state or an action can be made from, each with the width that most demos give it."""
    return _most_common(demos, lambda path, array: array.is_column, lambda array: array.width)


def picture_sizes(demos: Sequence[Demo]) -> dict[str, tuple[int, int]]:
    """Return the RGB observations, each with the height and width that most demos give it."""
    return _most_common(
        demos, lambda path, array: path.startswith(OBSERVATIONS) and array.is_rgb, lambda array: array.image_size
    )


def _most_common(
    demos: Sequence[Demo], is_wanted: Callable[[str, Array], bool], measure: Callable[[Array], T]
) -> dict[str, T]:
    counts: dict[str, Counter[T]] = defaultdict(Counter)
    for demo in demos:
        for path, array in demo.arrays.items():
            if is_wanted(path, array):
                counts[path][measure(array)] += 1
    return {path: counter.most_common(1)[0][0] for path, counter in counts.items()}


def camera_name(path: str) -> str:
    """Return the name of the camera behind an observation, such as `agentview` for `obs/agentview_image`."""
    return _PICTURE_SUFFIX.sub("", path.removeprefix(OBSERVATIONS).replace("/", "_"))


def camera_keys(paths: Iterable[str]) -> dict[str, str]:
    """Return each observation's key in a LeRobot dataset. Those that would share one keep their whole names."""
    names = {path: camera_name(path) for path in paths}
    uses = Counter(names.values())
    return {
        path: CAMERA_PREFIX + (name if uses[name] == 1 else path.removeprefix(OBSERVATIONS).replace("/", "_"))
        for path, name in names.items()
    }


def dimension_groups(widths: Mapping[str, int], environment: Environment) -> dict[str, dict[str, Sequence[str]]]:
    """Return the names of each column's dimensions, group by group. A column of unknown meaning is one group."""
    groups: dict[str, dict[str, Sequence[str]]] = {
        path: {short_name(path): numbered_names(path, width)} for path, width in widths.items()
    }
    if known := environment.action_groups(widths.get(ACTIONS, 0)):
        groups[ACTIONS] = dict(known)
    return groups


def modality_entries(parts: Sequence[Part], groups: Mapping[str, Mapping[str, Sequence[str]]]) -> dict[str, Any]:
    """Return the entries of GR00T's modality.json for a state or an action. Zeros get none."""
    group_of = {path: [group for group, names in named.items() for _ in names] for path, named in groups.items()}
    labels = [group_of[column][index] if column else None for column, index in sources(parts)]
    entries: dict[str, Any] = {}
    start = 0
    for label, run in groupby(labels):
        end = start + len(list(run))
        if label:
            entries[f"{label}_from_{start}" if label in entries else label] = {"start": start, "end": end}
        start = end
    return entries
