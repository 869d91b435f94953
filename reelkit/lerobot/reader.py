"""Opening a v2.0, v2.1 or v3.0 dataset. Rows are read at once and video when it is asked for.

Where the metadata disagrees with the rows or the video, those are used and the fault is noted. Where
it cannot be told which is right, the dataset is refused.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from reelkit.episode import Episode, Floats, Video
from reelkit.errors import InputError
from reelkit.hashing import digest
from reelkit.lerobot import metadata
from reelkit.lerobot.features import checked_features
from reelkit.lerobot.layout import ACTION, INFO, MODALITY, PROVENANCE, STATE, DatasetSpec, dimension_names
from reelkit.lerobot.metadata import EpisodeMeta, Info
from reelkit.lerobot.splits import Splits, read_splits
from reelkit.lerobot.table_reader import read_rows
from reelkit.lerobot.tables import read_bytes
from reelkit.lerobot.video_reader import ParquetImages, VideoLocator, cameras_with_video
from reelkit.schema import Dimension, Schema, dimensions
from reelkit.storage.hub import download
from reelkit.storage.locations import open_store
from reelkit.storage.store import Store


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

        def describe(key: str, values: Floats) -> tuple[Dimension, ...]:
            return dimensions(values, dimension_names(self.template.features.get(key, {}), values.shape[1]))

        spec = self.template
        return Schema(spec.fps, spec.robot, spec.cameras, describe(STATE, self.state), describe(ACTION, self.action))

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the rate, cameras and rows, which moving or converting keeps. A selection has that of the whole."""
        if self.whole:
            return self.whole.fingerprint
        return digest(self.template.fps, self.template.cameras, self.numbers, list(map(fingerprint, self.episodes)))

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


def open_dataset(location: str | Path) -> Dataset:
    """Open the LeRobot dataset at a path, `s3://bucket/prefix` or `hf://owner/name`."""
    location = str(location)
    is_on_hub = location.startswith("hf://")
    store = open_store(download(location.removeprefix("hf://"), "dataset") if is_on_hub else location)
    keys = store.sizes()
    faults: list[str] = []

    info = metadata.read_info(store, keys)
    tasks = metadata.read_tasks(store, info, faults)
    listing = metadata.read_listing(store, info, keys, faults)
    provenance = metadata.read_provenance(store, keys)
    episodes = _read_episodes(store, info, listing, tasks, keys, faults)

    origins = provenance.origins
    has_lost_origins = False
    if len(origins) == len(episodes):
        episodes = [replace(episode, origin=origin) for episode, origin in zip(episodes, origins, strict=True)]
    elif origins:
        faults.append(f"{PROVENANCE} describes {len(origins)} episodes of {len(episodes)}, so it is ignored")
        has_lost_origins = any(origin.synthetic or origin.idm for origin in origins)

    _check_totals(info, episodes, faults)
    fps, features = checked_features(info, episodes, store.where(INFO), faults)
    modality = read_bytes(store, MODALITY).decode("utf-8-sig") if MODALITY in keys else None
    numbers = [meta.number for meta in listing]
    return Dataset(
        location=location if is_on_hub else store.location,
        version=info.codebase_version,
        template=DatasetSpec(fps, info.robot_type, features, _tasks_by_position(tasks), modality),
        episodes=episodes,
        numbers=numbers,
        audit=provenance.audit,
        faults=faults,
        store=store,
        files=keys,
        splits=read_splits(info.splits, numbers, faults),
        has_lost_origins=has_lost_origins,
    )


def _read_episodes(
    store: Store, info: Info, listing: list[EpisodeMeta], tasks: dict[int, str], keys: dict[str, int], faults: list[str]
) -> list[Episode]:
    """Return the listed episodes, without their origins."""
    video_cameras = cameras_with_video(store, listing, keys, faults)
    all_rows = read_rows(store, info, listing, keys, faults)
    locator = VideoLocator(store, listing, faults)

    episodes: list[Episode] = []
    for meta, rows in zip(listing, all_rows, strict=True):
        videos: dict[str, Video] = {}
        for camera in video_cameras:
            videos[camera] = locator.video(meta, camera, len(rows.table), rows.leading_frames(info.fps))
        for camera in info.cameras("image"):
            videos[camera] = ParquetImages(store, rows.key, camera, rows.positions.tolist())
        instructions = rows.instructions(meta, tasks)
        episode = Episode(
            task=instructions[0],
            state=rows.vector(STATE),
            action=rows.vector(ACTION),
            videos=videos,
            frame_tasks=instructions if len(set(instructions)) > 1 else None,
            extras=dict(zip(rows.table.column_names, rows.table.columns, strict=True)),
        )
        if episodes and _widths(episode) != _widths(episodes[0]):
            raise InputError(f"the state or action in {store.where(meta.data)} is not as wide as in other episodes")
        episodes.append(episode)
    return episodes


def _widths(episode: Episode) -> tuple[int, int]:
    return episode.state.shape[1], episode.action.shape[1]


def _check_totals(info: Info, episodes: list[Episode], faults: list[str]) -> None:
    if info.total_episodes != len(episodes):
        faults.append(f"{INFO} counts {info.total_episodes} episodes, and there are {len(episodes)}")
    num_frames = sum(map(len, episodes))
    if info.total_frames != num_frames:
        faults.append(f"{INFO} counts {info.total_frames} frames, and there are {num_frames}")


def _tasks_by_position(tasks: dict[int, str]) -> tuple[str, ...]:
    """Return the instructions with each at its `task_index`. An index that is not used gets a placeholder."""
    count = max(tasks, default=-1) + 1
    return tuple(tasks.get(number, f"(no task {number})") for number in range(count))
