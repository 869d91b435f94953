"""NVIDIA's batch file: a JSON list with one object for each video."""

from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from dreamreel.curate.sampling import evenly_spaced
from dreamreel.job_copy import as_submitted
from reelkit.episode import Episode, Origin
from reelkit.errors import InputError
from reelkit.lerobot.reader import Dataset, fingerprint
from reelkit.serialization import from_json, parse_as
from reelkit.storage.locations import open_file
from reelkit.video.thumbnails import distance, thumbnails

# The test of whether a dataset's episodes are in the batch file's order.
SAMPLED_EPISODES = 16
MIN_COMPARED_EPISODES = 3
MAX_DISTANCE_RATIO = 1.5  # a first frame's distance from its own start frame, over that from the nearest start frame
NOISE_GREY_LEVELS = 1
MAX_MISMATCHED_SHARE = 0.5


@dataclass(frozen=True)
class Item:
    """One object of a batch file. It starts at a frame of a real episode, or from a start image and a prompt."""

    prompt: str | None = None
    input_video: str | None = None  # the start image
    heldout_ep_idx: int | None = None  # the real episode
    init_frame: int | None = None  # the frame of that episode
    seed: int | None = None
    start_state: tuple[float, ...] | None = None  # the robot's, in the start image
    extra: dict[str, Any] = field(default_factory=dict, hash=False)  # the user's own keys


_KNOWN_KEYS = {item_field.name for item_field in fields(Item)} - {"extra"}


def read_batch(location: str | Path, real: Dataset) -> list[Item]:
    """Read a batch file. Raises InputError for an item that has no start, or one that `real` does not hold."""
    store, key = open_file(location)
    objects = from_json(store.read(key), str(location))
    if not isinstance(objects, list) or not objects:
        raise InputError(f"{location} must be a JSON list with one object for each video")
    items = []
    for number, stored in enumerate(objects):
        where = f"entry {number} of {location}"
        item = _parse_item(stored, where)
        if item.heldout_ep_idx is None and item.init_frame is None:
            _check_image_start(item, real, where)
        else:
            _check_episode_start(item, real, where)
        items.append(item)
    return items


def _parse_item(stored: object, where: str) -> Item:
    if isinstance(stored, dict):
        stored = stored | {"extra": {key: value for key, value in stored.items() if key not in _KNOWN_KEYS}}
    return parse_as(Item, stored, where)


def _check_image_start(item: Item, real: Dataset, where: str) -> None:
    if not item.input_video or not item.prompt:
        raise InputError(f"{where} needs heldout_ep_idx and init_frame, or input_video and prompt")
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


def with_origins(dataset: Dataset, real: Dataset, batch: str | Path | None) -> list[Episode]:
    """Return the dataset's episodes, with the origins that a batch file gives them, if there is one."""
    if batch is None:
        return dataset.episodes
    items = read_batch(batch, real)
    if len(items) != len(dataset.episodes):
        raise InputError(
            f"{batch} has {len(items)} entries, and {dataset.location} has {len(dataset.episodes)} episodes"
        )
    episodes = []
    for entry, (item, episode) in enumerate(zip(items, dataset.episodes, strict=True)):
        stored = episode.origin
        origin = replace(
            origin_in(real, item.heldout_ep_idx, item.init_frame or 0, item.seed),
            entry=entry,
            start_image=item.input_video,
            batch=item.extra or None,
            model=stored.model,
            idm=stored.idm,
            real_frames=stored.real_frames,
            finished=stored.finished,
        )
        episodes.append(replace(episode, origin=origin))
    _require_same_order(episodes, real, batch)
    return episodes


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


def _require_same_order(episodes: list[Episode], real: Dataset, batch: str | Path) -> None:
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
            "  it must list them in episode order: look for files that were sorted as text (1, 10, 2), or skipped"
        )
