"""NVIDIA's batch file: a JSON list with one object for each video."""

import os
import posixpath
import shlex
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from dreamreel.curate.sampling import evenly_spaced
from dreamreel.job_copy import as_submitted
from reelkit.episode import Episode, Frames, Origin
from reelkit.errors import InputError
from reelkit.lerobot.reader import Dataset, fingerprint
from reelkit.serialization import from_json, parse_as
from reelkit.storage.locations import open_file, open_store
from reelkit.storage.store import Store
from reelkit.video.clips import VideoFile
from reelkit.video.images import decode_image
from reelkit.video.thumbnails import distance, thumbnails

BATCH_FILE = "batch.json"  # its name in a folder of clips
OUTPUT_VIDEO = "output_video"  # the key that names an entry's clip. It stays among the user's own keys
VIDEO_SUFFIXES = ".mp4", ".mov", ".mkv", ".webm", ".avi"

# The test of whether a dataset's episodes are in the batch file's order.
SAMPLED_EPISODES = 16
MIN_COMPARED_EPISODES = 3
MAX_DISTANCE_RATIO = 1.5  # a first frame's distance from its own start frame, over that from the nearest start frame
NOISE_GREY_LEVELS = 1
MAX_MISMATCHED_SHARE = 0.5


@dataclass(frozen=True)
class OurKeys:
    """What `dreamreel videos` and `dreamreel scenes` write into an entry, under the key `dreamreel`."""

    model: str | None = None  # the id of the world model
    finished: bool | None = None  # whether its task looked done at the end
    scene: str | None = None  # the folder from which a simulator builds its start again


@dataclass(frozen=True)
class Item:
    """One object of a batch file. It starts at a frame of a real episode, or from a start image and a prompt."""

    prompt: str | None = None
    input_video: str | dict[str, str] | None = None  # the start image, or one for each camera
    heldout_ep_idx: int | None = None  # the real episode
    init_frame: int | None = None  # the frame of that episode
    seed: int | None = None
    start_state: tuple[float, ...] | None = None  # the robot's, in the start image
    dreamreel: OurKeys = OurKeys()
    extra: dict[str, Any] = field(default_factory=dict, hash=False)  # the user's own keys

    @property
    def start(self) -> tuple[int, int] | None:
        """The real episode and frame, or None for an item that starts from an image."""
        if self.heldout_ep_idx is None or self.init_frame is None:
            return None
        return self.heldout_ep_idx, self.init_frame

    @property
    def start_image(self) -> str | None:
        """The start image as it was typed, or the first camera's."""
        return first_image(self.input_video)

    def output_name(self, entry: int) -> str:
        """Return the file of this item's clip. Without `output_video`, NVIDIA's script names it by its entry."""
        return str(self.extra.get(OUTPUT_VIDEO) or f"output_{entry}.mp4").replace("\\", "/")


def first_image(input_video: str | dict[str, str] | None) -> str | None:
    return next(iter(input_video.values()), None) if isinstance(input_video, dict) else input_video


_KNOWN_KEYS = {item_field.name for item_field in fields(Item)} - {"extra"}


def read_batch(location: str | Path, real: Dataset) -> list[Item]:
    """Read a batch file. Raises InputError for an item that has no start, or one that `real` does not hold.

    An object with a list of prompts gives one item for each.
    """
    store, key = open_file(location)
    objects = from_json(store.read(key), str(location))
    if not isinstance(objects, list) or not objects:
        raise InputError(f"{location} must be a JSON list with one object for each video")
    items = []
    for number, stored in enumerate(objects):
        where = f"entry {number} of {location}"
        for item in (_parse_item(one, where) for one in _one_for_each_prompt(stored, where)):
            if item.heldout_ep_idx is None and item.init_frame is None:
                _check_image_start(item, real, where)
            else:
                _check_episode_start(item, real, where)
            items.append(item)
    return items


def _one_for_each_prompt(stored: object, where: str) -> list[object]:
    if not (isinstance(stored, dict) and isinstance(stored.get("prompt"), list)):
        return [stored]
    if not stored["prompt"]:
        raise InputError(f"the list of prompts in {where} is empty")
    if len(stored["prompt"]) > 1 and OUTPUT_VIDEO in stored:
        raise InputError(f"{where} has several prompts, so it cannot have one {OUTPUT_VIDEO}")
    return [stored | {"prompt": prompt} for prompt in stored["prompt"]]


def _parse_item(stored: object, where: str) -> Item:
    if isinstance(stored, dict):
        stored = stored | {"extra": {key: value for key, value in stored.items() if key not in _KNOWN_KEYS}}
    return parse_as(Item, stored, where)


def _check_image_start(item: Item, real: Dataset, where: str) -> None:
    if not item.input_video or not item.prompt:
        raise InputError(f"{where} needs heldout_ep_idx and init_frame, or input_video and prompt")
    if isinstance(item.input_video, dict):
        _camera_keys(item.input_video, real, where)
    state = item.start_state
    if state is not None and (len(state) != len(real.schema.state) or not np.isfinite(state).all()):
        raise InputError(f"the start_state of {where} must be {len(real.schema.state)} finite numbers")


def _check_episode_start(item: Item, real: Dataset, where: str) -> None:
    number = item.heldout_ep_idx
    if number is not None and number in real.left_out:
        raise InputError(
            f"{where} starts in episode {number} of {real.location}, which is left out: "
            f"it is {real.left_out[number]}\n"
            "  remove that entry, or choose a `split`, `episodes` and `tasks` that hold its real episode"
        )
    if number is None or item.init_frame is None:
        raise InputError(f"{where} needs both heldout_ep_idx and init_frame, or neither")
    start = f"{where} starts at frame {item.init_frame} of episode {number}"
    if number not in real.numbered:
        raise InputError(f"{start}, but {real.location} has no such episode")
    length = len(real.numbered[number])
    if not 0 <= item.init_frame < length:
        raise InputError(f"{start}, but {real.location} has {length} frames there")
    if item.start_state is not None:
        raise InputError(f"{where} starts in a real episode, whose state is known: leave out start_state")


def _camera_keys(images: dict[str, str], real: Dataset, where: str) -> list[str]:
    """Return the key of each named camera. A name may be only the last part of a key."""
    cameras = real.schema.cameras
    keys = {camera.name: camera.key for camera in cameras} | {camera.key: camera.key for camera in cameras}
    named = [keys.get(name, name) for name in images]
    if sorted(named) != sorted(camera.key for camera in cameras):
        raise InputError(
            f"the input_video of {where} names {', '.join(images)}\n"
            f"  give one image for each camera: {', '.join(camera.key for camera in cameras)}"
        )
    return named


def find_camera_images(images: dict[str, str], batch: str | Path, real: Dataset) -> dict[str, str]:
    """Return the location of each camera's start image, by the camera's key."""
    locations = [find_start_image(typed, batch) for typed in images.values()]
    locations = [location if "://" in location else os.path.abspath(location) for location in locations]
    return dict(sorted(zip(_camera_keys(images, real, str(batch)), locations, strict=True)))


def find_scene(item: Item, batch: str | Path) -> Store | None:
    """Return the folder of an item's scene, if it has one. A relative location starts at the batch file's folder."""
    typed = item.dreamreel.scene
    if typed is None:
        return None
    folder = open_store(typed if "://" in typed else posixpath.join(posixpath.dirname(str(batch)), typed))
    if not folder.sizes():
        raise InputError(f"{batch} names the scene {folder.location}, where there are no files")
    return folder


def find_start_image(typed: str, batch: str | Path) -> str:
    """Return the location of an `input_video`: beside the batch file, or else as typed, as NVIDIA reads it."""
    if "://" in typed:
        return typed
    path = typed.replace("\\", "/")
    folder = posixpath.dirname(str(batch)) or "."
    return posixpath.join(folder, path) if open_store(folder).exists(path) else path


def read_start_image(location: str, data: bytes) -> Frames:
    """Return the image in a file's bytes, or a video's last frame, as uint8 [1, H, W, 3]."""
    if location.lower().endswith(VIDEO_SUFFIXES):
        video = VideoFile(location, data)
        return video.decode([video.num_frames - 1])
    return decode_image(data, location)


def origin_in(real: Dataset, episode: int | None, start_frame: int, seed: int | None) -> Origin:
    """Return the origin of a rollout that begins in a real episode, or in a start image if `episode` is None."""
    origin = Origin(
        synthetic=True,
        source=as_submitted(real.location),
        source_id=real.fingerprint,
        episode=episode,
        start_frame=start_frame,
        seed=seed,
    )
    if episode is None:
        return origin
    source = (real.whole or real).episode(episode)
    return replace(origin, scene=source.origin.scene, episode_id=fingerprint(source))


def item_origin(item: Item, entry: int, real: Dataset, stored: Origin) -> Origin:
    """Return the origin that an item gives a clip, with what only the clip's `stored` origin knows."""
    generated = item.dreamreel if item.dreamreel.model else stored
    return replace(
        origin_in(real, item.heldout_ep_idx, item.init_frame or 0, item.seed),
        entry=entry,
        start_image=item.start_image,
        batch=item.extra or None,
        model=generated.model,
        idm=stored.idm,
        real_frames=stored.real_frames,
        finished=generated.finished,
        verified=stored.verified,
    )


def with_origins(dataset: Dataset, real: Dataset, batch: str | Path | None) -> list[Episode]:
    """Return the dataset's episodes, with the origins that a batch file gives them, if there is one.

    The file lists them in episode order, unless they have their origins from it already.
    """
    if batch is None:
        return dataset.episodes
    items = read_batch(batch, real)
    if all(_is_matched(episode.origin, items, real) for episode in dataset.episodes):
        return dataset.episodes
    if len(items) != len(dataset.episodes):
        raise InputError(
            f"{batch} has {len(items)} entries, and {dataset.location} has {len(dataset.episodes)} episodes\n"
            f"  {_advice_to_match(dataset, real, batch)}"
        )
    episodes = [
        replace(episode, origin=item_origin(item, entry, real, episode.origin))
        for entry, (item, episode) in enumerate(zip(items, dataset.episodes, strict=True))
    ]
    _require_same_order(episodes, dataset, real, batch)
    return episodes


def _is_matched(origin: Origin, items: list[Item], real: Dataset) -> bool:
    """Tell whether an origin is the one that its entry gives. Without an entry, any item with its start will do."""
    if origin.source_id != real.fingerprint:
        return False
    if origin.entry is None:
        return any(item.start == (origin.episode, origin.start_frame) for item in items)
    if origin.entry >= len(items):
        return False
    return replace(item_origin(items[origin.entry], origin.entry, real, origin), source=origin.source) == origin


def _advice_to_match(dataset: Dataset, real: Dataset, batch: str | Path) -> str:
    words = [dataset.location, "--real", real.location, "--batch", str(batch)]
    return f"have each clip's entry found by its first frame: dreamreel idm label IDM {shlex.join(words)} --out NEW"


def source_of(episode: Episode, real: Dataset) -> Episode | None:
    """Return the real episode that this one continues, if it is in `real`."""
    number = source_number(episode.origin, real)
    return None if number is None else (real.whole or real).episode(number)


def source_number(origin: Origin, real: Dataset) -> int | None:
    """Return the number in `real` of the episode that was continued, also if `real` is a selection or a mix."""
    if not origin.synthetic or origin.episode is None:
        return None
    if origin.source_id == real.fingerprint:
        return origin.episode
    return (real.whole or real).numbers_by_fingerprint.get(origin.episode_id or "")


def _require_same_order(episodes: list[Episode], dataset: Dataset, real: Dataset, batch: str | Path) -> None:
    """Refuse a batch file in another order than the videos. Each must begin with its own item's start frame."""
    pairs = [
        (episode, source)
        for episode in evenly_spaced(episodes, SAMPLED_EPISODES)
        if (source := source_of(episode, real))
    ]
    if len(pairs) < MIN_COMPARED_EPISODES:
        return
    first_episode, first_source = pairs[0]
    if first_episode.videos.keys() != first_source.videos.keys():
        return
    first_frames = np.concatenate([thumbnails(episode.views([episode.origin.real_frames])) for episode, _ in pairs])
    start_frames = np.concatenate([thumbnails(source.views([episode.origin.start_frame])) for episode, source in pairs])
    distances = distance(first_frames[:, None], start_frames[None]).mean(axis=2)  # [first frames, start frames]
    is_mismatched = distances.diagonal() > MAX_DISTANCE_RATIO * distances.min(axis=1) + NOISE_GREY_LEVELS
    if is_mismatched.mean() > MAX_MISMATCHED_SHARE:
        raise InputError(
            f"the videos do not begin with the frames that {batch} names\n"
            f"  it must list them in episode order, or else {_advice_to_match(dataset, real, batch)}"
        )
