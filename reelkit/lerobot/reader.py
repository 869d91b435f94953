"""Opening a v2.0, v2.1 or v3.0 dataset. Rows are read at once and video when it is asked for.

Where the metadata disagrees with the rows or the video, those are used and the fault is noted. Where
it cannot be told which is right, the episode is unreadable.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from reelkit.dimension_inference import infer_dimensions
from reelkit.episode import Episode, Floats
from reelkit.errors import InputError
from reelkit.hashing import digest
from reelkit.lerobot import metadata, modality, side_files
from reelkit.lerobot.declarations import declared_vector
from reelkit.lerobot.episode_reader import EpisodeReader
from reelkit.lerobot.layout import INFO, MODALITY, PROVENANCE, DatasetSpec, Feature
from reelkit.lerobot.listing import read_listing
from reelkit.lerobot.metadata import Info
from reelkit.lerobot.splits import Splits, read_splits
from reelkit.lerobot.tables import read_bytes
from reelkit.lerobot.video_reader import VideoLocator
from reelkit.schema import Schema
from reelkit.storage.hub import download
from reelkit.storage.locations import open_store
from reelkit.storage.store import Store
from reelkit.video.clips import DROP_ADVICE, Clip

# Keys of info.json that we do not use, and that hold for any selection of episodes.
_PORTABLE_INFO_KEYS = ("tools",)


@dataclass(frozen=True, eq=False)
class Dataset:
    """An opened LeRobot dataset, or a selection of its episodes."""

    location: str
    version: str  # of the LeRobot format, such as "v3.0"
    template: DatasetSpec
    episodes: list[Episode]
    numbers: list[int]  # each episode's episode_index; these can have gaps
    audit: dict[str, Any] | None  # the audit that was stored with it
    faults: list[str]  # what is wrong but could be read past; it grows as video is opened
    store: Store
    files: dict[str, int]  # each key in the store, with its size in bytes
    splits: Splits
    locator: VideoLocator
    other_files: list[str]  # whose meaning we do not know, so `template` lacks them
    other_info: Mapping[str, Any]  # the same for keys of info.json
    unreadable: Mapping[int, str]  # the cause, for each episode that is there without rows: see `open_dataset`
    has_lost_origins: bool = False  # some episodes are not real, and it is no longer known which
    whole: "Dataset | None" = None  # if this is a selection, the dataset with all of its episodes
    left_out: Mapping[int, str] = field(default_factory=dict)  # why the selection lacks each of the others

    @cached_property
    def state(self) -> Floats:
        """The state of all episodes, [frames, state dimensions]."""
        return np.concatenate([episode.state for episode in self.episodes])

    @cached_property
    def action(self) -> Floats:
        """The actions of all episodes, [frames, action dimensions]."""
        return np.concatenate([episode.action for episode in self.episodes])

    @property
    def frames(self) -> int:
        """The number of frames in all episodes."""
        return sum(map(len, self.episodes))

    @cached_property
    def schema(self) -> Schema:
        """The rate, cameras and dimensions. A selection has the schema of the whole dataset."""
        if self.whole:
            return self.whole.schema
        spec = self.template
        state, action = (
            declared_vector(values, spec.features.get(key, {}), f"{key} in {self.store.where(INFO)}")
            for key, values in ((spec.state_key, self.state), (spec.action_key, self.action))
        )
        lengths = [len(episode) for episode in self.episodes if len(episode)]  # an unreadable one has no rows
        return Schema(spec.fps, spec.robot, spec.cameras, *infer_dimensions(state, action, lengths))

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the rate, cameras and rows, which moving or converting keeps. A selection has that of the whole."""
        if self.whole:
            return self.whole.fingerprint
        spec = self.template
        return digest(spec.fps, spec.all_cameras, self.numbers, list(map(fingerprint, self.episodes)))

    @cached_property
    def numbered(self) -> dict[int, Episode]:
        """The episodes by their numbers."""
        return dict(zip(self.numbers, self.episodes, strict=True))

    @cached_property
    def numbers_by_fingerprint(self) -> dict[str, int]:
        """The number of the first episode that has each fingerprint."""
        return dict(zip(map(fingerprint, reversed(self.episodes)), reversed(self.numbers), strict=True))

    def episode(self, number: int) -> Episode:
        """Return the episode with this `episode_index`. Raises InputError if there is none, or it is left out."""
        if number in self.left_out:
            raise InputError(f"episode {number} of {self.location} is left out: it is {self.left_out[number]}")
        if number not in self.numbered:
            raise InputError(f"{self.location} has no episode {number}: its last is {(self.whole or self).numbers[-1]}")
        return self.numbered[number]

    def whole_videos(self, number: int) -> dict[str, Clip]:
        """Return all the frames that each colour camera's video has of an episode, whatever its rows say."""
        clips = [camera for camera, video in self.episode(number).videos.items() if isinstance(video, Clip)]
        return {camera: self.locator.whole_video(number, camera) for camera in clips}

    def without(self, reasons: Mapping[int, str]) -> "Dataset":
        """Return a selection that lacks these episodes. Each reason is in words that follow "it is"."""
        kept = [position for position, number in enumerate(self.numbers) if number not in reasons]
        return replace(
            self,
            episodes=[self.episodes[position] for position in kept],
            numbers=[self.numbers[position] for position in kept],
            whole=self.whole or self,
            left_out={**reasons, **self.left_out},
        )


def fingerprint(episode: Episode) -> str:
    """Return a hash of an episode's instruction, state and actions. Its video is not part of it."""
    state = episode.state.astype(np.float32).tobytes()
    action = episode.action.astype(np.float32).tobytes()
    return digest(episode.task, state, action)


def open_dataset(location: str | Path, allow_unreadable: bool = False) -> Dataset:
    """Open the LeRobot dataset at a path, `s3://bucket/prefix` or `hf://owner/name`.

    Missing rows and files are an error. With `allow_unreadable`, such an episode is there without rows, or with video
    that cannot be read, so that it can be reported and left out. What is wrong inside a video file is an error only
    when that is read.
    """
    location = str(location)
    is_on_hub = location.startswith("hf://")
    store = open_store(download(location.removeprefix("hf://"), "dataset") if is_on_hub else location)
    keys = {key: size for key, size in store.sizes().items() if not side_files.is_hidden(key)}
    faults: list[str] = []

    info = metadata.read_info(store, keys)
    tasks = metadata.read_tasks(store, info, faults)
    listing = read_listing(store, info, keys, faults)
    provenance = metadata.read_provenance(store, keys)
    reader = EpisodeReader(store, info, listing, keys, faults)
    spec, episodes = reader.read(tasks)
    causes = [*reader.unreadable.values(), *reader.video_errors]
    if causes and not allow_unreadable:
        raise InputError(f"{causes[0]}\n  repair that, or {DROP_ADVICE}")

    origins = provenance.origins
    has_lost_origins = False
    if len(origins) == len(episodes):
        episodes = [replace(episode, origin=origin) for episode, origin in zip(episodes, origins, strict=True)]
    elif origins:
        faults.append(f"{PROVENANCE} describes {len(origins)} episodes of {len(episodes)}, so it is ignored")
        has_lost_origins = any(origin.synthetic or origin.idm for origin in origins)

    _check_totals(info, episodes, faults)
    spec = replace(
        spec,
        tasks=_tasks_by_position(tasks),
        modality=_read_modality(store, spec.features, faults) if MODALITY in keys else None,
        side_files=side_files.dataset_files(store, keys),
        lookup_tables=side_files.lookup_tables(store, keys, spec.extras),
        other_info={key: value for key, value in info.other.items() if key in _PORTABLE_INFO_KEYS},
    )
    listed_files = {key for meta in listing for key in (meta.data, *(span.key for span in meta.videos.values()))}
    if unlisted := [key for key in keys if key.startswith("videos/") and key not in listed_files]:
        faults.append(f"{len(unlisted)} files, such as {unlisted[0]}, are of no listed episode or camera, and left out")
    numbers = [meta.number for meta in listing]
    return Dataset(
        location=location if is_on_hub else store.location,
        version=info.codebase_version,
        template=spec,
        episodes=episodes,
        numbers=numbers,
        audit=provenance.audit,
        faults=faults,
        store=store,
        files=keys,
        splits=read_splits(info.splits, info.discarded_episode_indices or (), numbers, faults),
        locator=reader.locator,
        other_files=side_files.other_files(keys, used={*listed_files, *spec.files}, cameras=info.cameras("image")),
        other_info={key: value for key, value in info.other.items() if key not in spec.other_info},
        unreadable=reader.unreadable,
        has_lost_origins=has_lost_origins,
    )


def _read_modality(store: Store, features: Mapping[str, Feature], faults: list[str]) -> str | None:
    data = read_bytes(store, MODALITY)
    try:
        text = modality.checked_text(data)
    except InputError as error:
        faults.append(f"{error}; so it is left out")
        return None
    faults.extend(modality.untrue_entries(text, features).values())
    return text


def _check_totals(info: Info, episodes: list[Episode], faults: list[str]) -> None:
    if info.total_episodes != len(episodes):
        faults.append(f"{INFO} counts {info.total_episodes} episodes, and there are {len(episodes)}")
    lengths = [len(episode) for episode in episodes]
    if all(lengths) and info.total_frames != sum(lengths):  # an unreadable episode's length is not known
        faults.append(f"{INFO} counts {info.total_frames} frames, and there are {sum(lengths)}")


def _tasks_by_position(tasks: dict[int, str]) -> tuple[str, ...]:
    """Return the instructions with each at its `task_index`. An index that is not used gets a placeholder."""
    count = max(tasks, default=-1) + 1
    return tuple(tasks.get(number, f"(no task {number})") for number in range(count))
