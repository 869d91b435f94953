"""Renaming, dropping and resizing a dataset's cameras."""

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from reelkit.columns import find_key, short_name
from reelkit.episode import Episode, Frames, Video
from reelkit.errors import InputError
from reelkit.lerobot.language import language_columns, with_cameras_renamed
from reelkit.lerobot.layout import DatasetSpec, Feature, camera_feature
from reelkit.lerobot.modality import original_key
from reelkit.lerobot.reader import Dataset
from reelkit.progress import log
from reelkit.robomimic.cameras import CAMERA_PREFIX, camera_name
from reelkit.schema import Camera
from reelkit.serialization import to_json
from reelkit.video.encoding import Encoding
from reelkit.video.images import resize

MIN_SIDE = 16  # pixels; encoders refuse less
MAX_SIDE = 8192
FRAMES_AT_ONCE = 64  # that are held at their old size

NewKeys = Mapping[str, str | None]  # the new key of each camera that changes, or None for one that is dropped

_SIZE = re.compile(r"\s*(\d+)\s*[xX]\s*(\d+)\s*")
_CAMERA_NAME = re.compile(r"\w[\w.-]*")  # it becomes the name of a folder


@dataclass(frozen=True)
class Resized:
    """A `Video` that shows another at this size."""

    video: Video
    height: int
    width: int

    def __len__(self) -> int:
        return len(self.video)

    def read(self, numbers: Sequence[int] | None = None) -> Frames:
        """Return the frames with these rising numbers, or all frames."""
        numbers = range(len(self)) if numbers is None else numbers
        parts = (numbers[start : start + FRAMES_AT_ONCE] for start in range(0, len(numbers), FRAMES_AT_ONCE))
        return np.concatenate([resize(self.video.read(part), self.height, self.width) for part in parts])


def parse_size(text: str | None) -> tuple[int, int] | None:
    """Return the height and width in a text such as "240x320", or None for no text."""
    if text is None:
        return None
    match = _SIZE.fullmatch(text)
    if not match or not all(MIN_SIDE <= int(side) <= MAX_SIDE for side in match.groups()):
        raise InputError(
            f"--size {text} is not a size\n"
            f"  give the height and the width, each from {MIN_SIDE} to {MAX_SIDE} pixels, as in 240x320"
        )
    return int(match[1]), int(match[2])


def choose_cameras(template: DatasetSpec, options: Sequence[str]) -> NewKeys:
    """Return the changes that `--camera OLD=NEW` and `--camera OLD=` ask for. Two cameras may swap their names."""
    keys = [camera.key for camera in template.all_cameras]
    new_keys: dict[str, str | None] = {}
    for option in options:
        try:
            old, new = _parse_camera(option, keys)
        except InputError as error:
            raise InputError(f"--camera {option}: {error}") from None
        if new_keys.setdefault(old, new) != new:
            raise InputError(f"--camera names {old} twice\n  give each camera once")

    uses = Counter(new_keys.get(key, key) for key in template.features)
    if shared := [key for key, count in uses.items() if key and count > 1]:
        raise InputError(f"--camera would give the key {shared[0]} to two features\n  give each a name of its own")
    if new_keys and not any(new_keys.get(camera.key, camera.key) for camera in template.cameras):
        raise InputError("--camera drops every colour camera\n  keep at least one")
    return new_keys


def _parse_camera(option: str, keys: Sequence[str]) -> tuple[str, str | None]:
    old, equals, new = (word.strip() for word in option.partition("="))
    if not equals:
        raise InputError("it has no =\n  OLD=NEW renames a camera, and OLD= drops one")
    if new and not _CAMERA_NAME.fullmatch(new):
        raise InputError(f'"{new}" cannot name a camera\n  use letters, digits and _; to drop it, put nothing after =')
    if old not in keys and old not in map(short_name, keys) and CAMERA_PREFIX + camera_name(old) in keys:
        old = camera_name(old)  # it was given by its name in an HDF5 file
    key = find_key(old, keys, "camera", ", ".join(keys) or "none")
    return key, _new_key(new)


def _new_key(name: str) -> str | None:
    """Return the key that the NEW of `--camera OLD=NEW` stands for, or None if it is empty."""
    if not name:
        return None
    return name if "." in name else CAMERA_PREFIX + name


def dropping(keys: Sequence[str], options: Sequence[str]) -> list[str]:
    """Return the values of `--camera` that also drop these cameras. `keys` are those that `options` has given them."""
    renames = {_new_key(option.partition("=")[2].strip()): option for option in options}
    kept = [option for option in options if option not in map(renames.get, keys)]
    return [*kept, *(renames.get(key, key).partition("=")[0] + "=" for key in keys)]


def rename_cameras(dataset: Dataset, new_keys: NewKeys) -> Dataset:
    """Return the dataset with these cameras renamed or dropped."""
    if not new_keys:
        return dataset
    old = dataset.template
    modality = old.modality and _renamed_modality(old.modality, new_keys)
    template = replace(old, features=_renamed(old.features, new_keys), modality=modality)

    def renamed(episode: Episode) -> Episode:
        language = [key for key in language_columns(old) if key in episode.extras]  # an unreadable episode has none
        columns = {key: with_cameras_renamed(episode.extras[key], new_keys) for key in language}
        return replace(
            episode,
            videos=_renamed(episode.videos, new_keys),
            depth=_renamed(episode.depth, new_keys),
            extras={**episode.extras, **columns},
        )

    return replace(dataset, template=template, episodes=list(map(renamed, dataset.episodes)))


def resize_cameras(dataset: Dataset, size: tuple[int, int] | None) -> Dataset:
    """Return the dataset with all colour cameras at this height and width. Those that have it already are untouched."""
    if size is None:
        return dataset
    old = dataset.template
    if old.depth:
        log.info(f"depth is copied bit for bit, so it keeps its size: {', '.join(old.depth)}")
    keys = [camera.key for camera in old.cameras if (camera.height, camera.width) != size]
    template = replace(old, features=old.features | {key: _resized_feature(old, Camera(key, *size)) for key in keys})

    def resized(episode: Episode) -> Episode:
        videos = {key: Resized(video, *size) if key in keys else video for key, video in episode.videos.items()}
        return replace(episode, videos=videos)

    return replace(dataset, template=template, episodes=list(map(resized, dataset.episodes)))


def _renamed(by_key: Mapping[str, Any], new_keys: NewKeys) -> dict[str, Any]:
    return {new_key: value for key, value in by_key.items() if (new_key := new_keys.get(key, key))}


def _resized_feature(template: DatasetSpec, camera: Camera) -> Feature:
    """Return the declaration of a resized camera. It keeps its codec, and is encoded finely, as for a second pass."""
    declared = template.encoding(camera.key)
    encoding = Encoding(declared.codec, crf=min(declared.crf, Encoding().crf))
    return camera_feature(camera, template.fps, encoding)


def _renamed_modality(text: str, new_keys: NewKeys) -> str:
    """Return modality.json with each camera's entry pointing to its new key. One named after its key follows it."""
    modality = json.loads(text)
    keys = {name: original_key("video", name, entry) for name, entry in (modality.get("video") or {}).items()}
    kept = {name: new_key for name, key in keys.items() if (new_key := new_keys.get(key, key))}
    names = {name: short_name(key) if name == short_name(keys[name]) else name for name, key in kept.items()}
    if len(set(names.values())) < len(names):
        names = {name: name for name in kept}
    modality["video"] = {names[name]: modality["video"][name] | {"original_key": key} for name, key in kept.items()}
    return to_json(modality, indent=2).decode()
