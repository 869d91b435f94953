"""NVIDIA's batch file: a JSON list with one object for each video."""

from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from dreamreel.job_copy import as_submitted
from reelkit.episode import Episode, Origin
from reelkit.errors import InputError
from reelkit.lerobot.reader import Dataset, fingerprint
from reelkit.serialization import from_json, parse_as
from reelkit.storage.locations import open_file
from reelkit.video.thumbnails import distance, thumbnails


@dataclass(frozen=True)
class Item:
    prompt: str | None = None
    input_video: str | None = None
    heldout_ep_idx: int | None = None
    init_frame: int | None = None
    seed: int | None = None
    start_state: tuple[float, ...] | None = None  # the robot's, in the start picture
    extra: dict[str, Any] = field(default_factory=dict, hash=False)  # the user's own keys


_KNOWN_KEYS = {one.name for one in fields(Item)} - {"extra"}


def read_batch(location: str | Path, real: Dataset) -> list[Item]:
    """Each item names a frame of a real episode, or else a start picture and a prompt."""
    store, key = open_file(location)
    listed = from_json(store.read(key), str(location))
    if not isinstance(listed, list) or not listed:
        raise InputError(f"{location} must be a JSON list with one object for each video")
    items, lengths = [], dict(zip(real.numbers, map(len, real.episodes), strict=True))
    for number, plain in enumerate(listed):
        where = f"entry {number} of {location}"
        item = _item(plain, where)
        if item.heldout_ep_idx is not None and item.heldout_ep_idx in real.left_out:
            raise InputError(
                f"{where} starts in episode {item.heldout_ep_idx} of {real.location}, which is left out: "
                f"it is {real.left_out[item.heldout_ep_idx]}\n"
                "  remove that entry, or choose a `split`, `episodes` and `tasks` that hold its real episode"
            )
        if (item.heldout_ep_idx is None) != (item.init_frame is None):
            raise InputError(f"{where} needs both heldout_ep_idx and init_frame, or neither")
        if item.heldout_ep_idx is None:
            if not item.input_video or not item.prompt:
                raise InputError(f"{where} needs heldout_ep_idx and init_frame, or input_video and prompt")
        elif item.init_frame not in range(lengths.get(item.heldout_ep_idx, 0)):
            has = (
                f"{lengths[item.heldout_ep_idx]} frames there" if item.heldout_ep_idx in lengths else "no such episode"
            )
            raise InputError(
                f"{where} starts at frame {item.init_frame} of episode {item.heldout_ep_idx}, "
                f"but {real.location} has {has}"
            )
        if (state := item.start_state) is not None:
            if item.heldout_ep_idx is not None:
                raise InputError(f"{where} starts in a real episode, whose state is known: leave out start_state")
            if len(state) != len(real.schema.state) or not np.isfinite(state).all():
                raise InputError(f"the start_state of {where} must be {len(real.schema.state)} finite numbers")
        items.append(item)
    return items


def _item(plain: object, where: str) -> Item:
    if isinstance(plain, dict):
        plain = plain | {"extra": {key: value for key, value in plain.items() if key not in _KNOWN_KEYS}}
    return parse_as(Item, plain, where)


def origin_in(real: Dataset, episode: int | None, start_frame: int, seed: int | None) -> Origin:
    """Return the origin of a rollout that begins in a real episode, or in a start picture if `episode` is None."""
    origin = Origin(True, as_submitted(real.location), real.fingerprint, episode, start_frame, seed=seed)
    if episode is None:
        return origin
    source = (real.whole or real).episode(episode)
    return replace(origin, scene=source.origin.scene, episode_id=fingerprint(source))


def with_origins(dataset: Dataset, real: Dataset, batch: str | Path | None) -> list[Episode]:
    """The dataset's episodes, with the origins that a batch file gives them, if there is one."""
    if batch is None:
        return dataset.episodes
    items = read_batch(batch, real)
    if len(items) != len(dataset.episodes):
        raise InputError(
            f"{batch} has {len(items)} entries, and {dataset.location} has {len(dataset.episodes)} episodes"
        )
    episodes = []
    for entry, (item, episode) in enumerate(zip(items, dataset.episodes, strict=True)):
        known = episode.origin
        origin = replace(
            origin_in(real, item.heldout_ep_idx, item.init_frame or 0, item.seed),
            entry=entry,
            picture=item.input_video,
            batch=item.extra or None,
            model=known.model,
            idm=known.idm,
            real_frames=known.real_frames,
            finished=known.finished,
        )
        episodes.append(replace(episode, origin=origin))
    _require_same_order(episodes, real, batch)
    return episodes


def source_of(episode: Episode, real: Dataset) -> Episode | None:
    """The real episode that this one continues, if it is in `real`."""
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
    """A video begins with its start frame, so it must look more like its own than like the others'."""
    pairs = [(e, s) for e in episodes[:: max(1, len(episodes) // 16)] if (s := source_of(e, real))]
    if len(pairs) < 3 or pairs[0][0].videos.keys() != pairs[0][1].videos.keys():
        return
    mine = np.concatenate([thumbnails(episode.views([episode.origin.real_frames])) for episode, _ in pairs])
    claimed = np.concatenate([thumbnails(source.views([episode.origin.start_frame])) for episode, source in pairs])
    apart = distance(mine[:, None], claimed[None]).mean(axis=2)
    if (apart.diagonal() > 1.5 * apart.min(axis=1) + 1).mean() > 0.5:
        raise InputError(
            f"the videos do not begin with the frames that {batch} names\n"
            "  it must list them in episode order: look for files that were sorted as text (1, 10, 2), or skipped"
        )
