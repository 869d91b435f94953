"""Listing the demos of a file: their instructions, their masks and the shapes of their arrays. No rows are read."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import h5py
import numpy as np

from reelkit.errors import InputError
from reelkit.robomimic.environment import Environment
from reelkit.robomimic.hdf5 import DAMAGE_ERRORS, Hdf5File, plain
from reelkit.serialization import from_json

ACTIONS = "actions"
STATES = "states"  # the simulator's, which are part of the scene
OBSERVATIONS = "obs/"
NEXT_OBSERVATIONS = "next_obs"  # the same observations, one step later
JSON_ATTRIBUTES = "env_args", "env_info", "ep_meta", "problem_info"  # these hold JSON as text
INSTRUCTION_KEYS = "lang", "language_instruction", "instruction", "task_description", "env_lang"
INSTRUCTION_ARRAYS = *INSTRUCTION_KEYS, "language", "language_raw"  # the last is DROID's


@dataclass(frozen=True, slots=True)
class Array:
    """The shape and type of one of a demo's arrays. Its first axis is time."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def is_column(self) -> bool:
        """Whether it has one number or one vector for each step."""
        return len(self.shape) in (1, 2) and self.dtype.kind in "biuf" and self.width > 0

    @property
    def width(self) -> int:
        """The number of values in one step."""
        return math.prod(self.shape[1:])

    @property
    def is_rgb(self) -> bool:
        """Whether it is uint8 [T, H, W, 3] or [T, 3, H, W]."""
        return self.dtype == np.uint8 and len(self.shape) == 4 and 3 in (self.shape[1], self.shape[3])

    @property
    def has_channels_first(self) -> bool:
        """Whether it holds RGB pictures as [T, 3, H, W]."""
        return self.is_rgb and self.shape[3] != 3

    @property
    def image_size(self) -> tuple[int, int]:
        """The height and width of its pictures."""
        height, width = self.shape[2:4] if self.has_channels_first else self.shape[1:3]
        return height, width


@dataclass(frozen=True, eq=False)
class Recording:
    """One file, with what it says about its demos. A demo with `env_args` of its own has a copy with those."""

    file: Hdf5File
    attributes: dict[str, Any]  # of the group `data`
    environment: Environment
    masks: Mapping[str, frozenset[str]]  # the names of the demos in each

    @property
    def is_upside_down(self) -> bool:
        """Whether the pictures are stored as OpenGL renders them. LIBERO's are, while robomimic turns its own."""
        return self.attributes.get("macros_image_convention") == "opengl"

    @property
    def is_from_libero(self) -> bool:
        """Whether LIBERO's script wrote it."""
        return "problem_info" in self.attributes


@dataclass(frozen=True, eq=False)
class Demo:
    """One demonstration in a file."""

    recording: Recording
    name: str  # such as demo_7
    arrays: Mapping[str, Array]  # by path, such as obs/robot0_joint_pos
    attributes: frozenset[str]  # only their names, since a scene's XML is large
    instruction: str | None
    damage: str | None = None  # why it cannot be listed

    def __str__(self) -> str:
        return f"{self.name} of {self.recording.file.location}"

    @property
    def member(self) -> str:
        """The path of its group in the file."""
        return f"data/{self.name}"

    @property
    def length(self) -> int:
        """The number of its steps."""
        return self.arrays[ACTIONS].shape[0] if ACTIONS in self.arrays else 0

    @property
    def masks(self) -> list[str]:
        """The masks that list it."""
        return [mask for mask, members in self.recording.masks.items() if self.name in members]

    @property
    def pictures(self) -> list[str]:
        """The paths of its RGB observations."""
        return [path for path, array in self.arrays.items() if path.startswith(OBSERVATIONS) and array.is_rgb]


def list_demos(file: Hdf5File) -> list[Demo]:
    """Return a file's demos in the order of their numbers. Raises InputError if it is not in robomimic's layout."""
    with file.open() as root:
        if not isinstance(root.get("data"), h5py.Group):
            raise InputError(
                f"{file.location} is not in robomimic's layout: it has {', '.join(root) or 'nothing'}, and no group "
                '"data"\n  convert reads HDF5 files that have data/demo_0/actions, data/demo_0/obs and so on'
            )
        data = root["data"]
        attributes = read_attributes(data, file.location)
        recording = Recording(file, attributes, _environment(attributes, file), _read_masks(root))
        names = sorted(data, key=in_number_order)
        demos = [_list_demo(recording, data, name) for name in names if not _is_array(data, name)]
    if not demos:
        raise InputError(f"{file.location} holds no demos\n  leave this file out")
    return demos


def usual_arrays(demos: Sequence[Demo], is_wanted: Callable[[str, Array], bool]) -> dict[str, Array]:
    """Return each wanted array that any demo has, by path, with no rows and the shape and type that most demos give."""
    counts: dict[str, Counter[Array]] = defaultdict(Counter)
    for demo in demos:
        for path, array in demo.arrays.items():
            if is_wanted(path, array):
                counts[path][replace(array, shape=(0, *array.shape[1:]))] += 1
    return {path: counter.most_common(1)[0][0] for path, counter in counts.items()}


def in_number_order(name: str) -> list[Any]:
    """Return a key for sorting that puts demo_2 before demo_10."""
    return [int(part) if position % 2 else part for position, part in enumerate(re.split(r"(\d+)", name))]


def read_attributes(group: Any, where: str, leave_out: tuple[str, ...] = ()) -> dict[str, Any]:
    """Return a group's attributes as plain values, with those that hold JSON parsed."""
    attributes = {name: plain(group.attrs[name]) for name in group.attrs if name not in leave_out}
    for name in JSON_ATTRIBUTES:
        if isinstance(attributes.get(name), str):
            attributes[name] = from_json(attributes[name], f"{name} in {where}")
    return attributes


def _environment(attributes: dict[str, Any], file: Hdf5File) -> Environment:
    try:
        return Environment.of(attributes.get("env_args") or {})
    except (AttributeError, TypeError, ValueError, IndexError):
        raise InputError(
            f"env_args in {file.location} is not as robomimic writes it\n"
            "  it must be a JSON object with env_name, and with an object under env_kwargs"
        ) from None


def _read_masks(root: Any) -> dict[str, frozenset[str]]:
    masks = root["mask"] if isinstance(root.get("mask"), h5py.Group) else {}
    return {name: frozenset(plain(np.ravel(masks[name][()]))) for name in masks if _is_array(masks, name)}


def _is_array(group: Any, name: str) -> bool:
    try:
        return isinstance(group[name], h5py.Dataset)
    except DAMAGE_ERRORS:
        return False


def _list_demo(recording: Recording, data: Any, name: str) -> Demo:
    try:
        group = data[name]
        attributes = read_attributes(group, "it", leave_out=("model_file",))
        if "env_args" in attributes:  # a file that was merged from several tasks
            own = recording.attributes | {"env_args": attributes["env_args"]}
            recording = replace(recording, attributes=own, environment=_environment(own, recording.file))
        arrays = dict(_list_arrays(group))
        instruction = (
            _instruction(attributes) or _instruction_in_arrays(group, arrays) or _instruction(recording.attributes)
        )
        return Demo(recording, name, arrays, frozenset(group.attrs), instruction)
    except (*DAMAGE_ERRORS, InputError) as error:
        return Demo(recording, name, {}, frozenset(), None, damage=str(error))


def _list_arrays(group: Any, prefix: str = "") -> Iterator[tuple[str, Array]]:
    for name in group:
        member = group[name]
        if isinstance(member, h5py.Dataset):
            yield prefix + name, Array(member.shape or (0,), member.dtype)
        elif prefix + name == NEXT_OBSERVATIONS:  # as many arrays again, of which none is used
            yield NEXT_OBSERVATIONS, Array((0,), np.dtype(object))
        else:
            yield from _list_arrays(member, f"{prefix}{name}/")


def _instruction_in_arrays(group: Any, arrays: Mapping[str, Array]) -> str | None:
    """Return the instruction that a demo holds as an array of text, if all steps have the same one."""
    for path, array in arrays.items():
        if path.rpartition("/")[2] in INSTRUCTION_ARRAYS and h5py.check_string_dtype(array.dtype):
            texts = {text.strip() for text in plain(np.ravel(group[path][()]))} - {""}
            if len(texts) == 1:
                return str(texts.pop())
    return None


def _instruction(attributes: Mapping[str, Any]) -> str | None:
    """Return the instruction among a demo's or a file's attributes."""
    if isinstance(problem := attributes.get("problem_info"), dict):
        words = problem.get("language_instruction") or ""  # LIBERO's may be a list of words, and have quotes around it
        text = words if isinstance(words, str) else " ".join(map(str.strip, words))
        if text := text.strip().strip('"'):
            return text
    places = attributes.get("ep_meta"), attributes, attributes.get("env_args")
    texts = (place.get(key) for place in places if isinstance(place, dict) for key in INSTRUCTION_KEYS)
    return next((text for text in texts if isinstance(text, str) and text.strip()), None)
