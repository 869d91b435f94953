"""Opening a v2.0, v2.1 or v3.0 dataset. Rows are read at once and video when it is asked for.

Where the metadata disagrees with the rows or the streams, they win and the fault is noted. Where
nothing settles which is right, the dataset is refused.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from reelkit.episode import Episode, Floats, Origin, Video
from reelkit.errors import InputError
from reelkit.hashing import digest
from reelkit.lerobot import metadata
from reelkit.lerobot.features import declare
from reelkit.lerobot.layout import ACTION, INFO, MODALITY, STATE, DatasetSpec, dimension_names
from reelkit.lerobot.metadata import EpisodeMeta
from reelkit.lerobot.splits import Splits, read_splits
from reelkit.lerobot.tables import read_bytes, read_table, to_numpy
from reelkit.lerobot.video_reader import ParquetImages, VideoLocator
from reelkit.parallel import prefetch_map
from reelkit.schema import Dimension, Schema, dimensions
from reelkit.storage.folder import Folder
from reelkit.storage.hub import download
from reelkit.storage.locations import open_store
from reelkit.storage.store import Store


@dataclass(frozen=True, eq=False)
class Dataset:
    location: str
    version: str
    template: DatasetSpec
    episodes: list[Episode]
    numbers: list[int]  # each episode's episode_index; these can have gaps
    audit: dict[str, Any] | None
    faults: list[str]  # grows as video is opened
    store: Store
    files: dict[str, int]
    splits: Splits
    has_lost_origins: bool = False  # some episodes are not real, and it is no longer known which
    whole: "Dataset | None" = None  # if this is a selection, the dataset with all of its episodes
    left_out: Mapping[int, str] = field(default_factory=dict)  # why the selection lacks each of the others

    @cached_property
    def state(self) -> Floats:
        return np.concatenate([episode.state for episode in self.episodes])

    @cached_property
    def action(self) -> Floats:
        return np.concatenate([episode.action for episode in self.episodes])

    @property
    def frames(self) -> int:
        return sum(map(len, self.episodes))

    @cached_property
    def schema(self) -> Schema:
        if self.whole:
            return self.whole.schema

        def described(key: str, values: Floats) -> tuple[Dimension, ...]:
            return dimensions(values, dimension_names(self.template.features.get(key, {}), values.shape[1]))

        t = self.template
        return Schema(t.fps, t.robot, t.cameras, described(STATE, self.state), described(ACTION, self.action))

    @cached_property
    def fingerprint(self) -> str:
        """Stays the same when the dataset is moved or converted. A selection has that of the whole."""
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
    return digest(episode.task, episode.state.astype(np.float32).tobytes(), episode.action.astype(np.float32).tobytes())


@dataclass(frozen=True, eq=False)
class _Rows:
    key: str
    table: pa.Table
    positions: NDArray[np.int64]  # in the file


def open_dataset(location: str | Path) -> Dataset:
    """From a path, `s3://bucket/prefix` or `hf://owner/name`."""
    location = str(location)
    on_hub = location.startswith("hf://")
    store = open_store(download(location.removeprefix("hf://"), "dataset") if on_hub else location)
    keys, faults = store.sizes(), list[str]()
    info = metadata.read_info(store, keys)
    tasks = metadata.read_tasks(store, info, faults)
    listing = metadata.read_listing(store, info, keys, faults)
    provenance = metadata.read_provenance(store, keys)

    embedded = tuple(key for key, feature in info.features.items() if feature["dtype"] == "image")
    video_cameras = _cameras_with_video(store, listing, keys, faults)
    rows = _rows(store, info, listing, keys, embedded, faults)
    locator = VideoLocator(store, listing, faults)
    origins = provenance.origins or [Origin()] * len(listing)
    has_lost_origins = len(origins) != len(listing) and any(origin.synthetic or origin.idm for origin in origins)
    if len(origins) != len(listing):
        faults.append(f"meta/dreamreel.json describes {len(origins)} episodes of {len(listing)}, so it is ignored")
        origins = [Origin()] * len(listing)

    def episode(listed: EpisodeMeta, found: _Rows, origin: Origin) -> Episode:
        table, where = found.table, f"episode {listed.number} in {store.where(found.key)}"
        lead = round(table["timestamp"][0].as_py() * info.fps) if "timestamp" in table.column_names else 0
        videos: dict[str, Video] = {camera: locator.video(listed, camera, len(table), lead) for camera in video_cameras}
        videos |= {camera: ParquetImages(store, found.key, camera, found.positions.tolist()) for camera in embedded}
        texts = _tasks(table, listed, tasks, where)
        return Episode(
            task=texts[0],
            state=_vector(table, STATE, where),
            action=_vector(table, ACTION, where),
            videos=videos,
            origin=origin,
            frame_tasks=texts if len(set(texts)) > 1 else None,
            extras=dict(zip(table.column_names, table.columns, strict=True)),
        )

    episodes = [episode(*parts) for parts in zip(listing, rows, origins, strict=True)]
    for listed, one in zip(listing, episodes, strict=True):
        if (one.state.shape[1], one.action.shape[1]) != (episodes[0].state.shape[1], episodes[0].action.shape[1]):
            raise InputError(f"the state or action in {store.where(listed.data)} is not as wide as in other episodes")
    totals = {"episodes": (info.total_episodes, len(episodes)), "frames": (info.total_frames, sum(map(len, episodes)))}
    faults += [f"{INFO} counts {said} {what}, and there are {n}" for what, (said, n) in totals.items() if said != n]

    fps, features = declare(info, episodes, store.where(INFO), faults)
    modality = read_bytes(store, MODALITY).decode("utf-8-sig") if MODALITY in keys else None
    in_place = tuple(tasks.get(number, f"(no task {number})") for number in range(max(tasks, default=-1) + 1))
    template = DatasetSpec(fps, info.robot_type, features, in_place, modality)
    numbers = [listed.number for listed in listing]
    name = location if on_hub else store.location
    splits = read_splits(info.splits, numbers, faults)
    version = info.codebase_version
    return Dataset(
        name, version, template, episodes, numbers, provenance.audit, faults, store, keys, splits, has_lost_origins
    )


def _cameras_with_video(store: Store, listing: list[EpisodeMeta], keys: dict[str, int], faults: list[str]) -> list[str]:
    """The cameras that have video files."""
    cameras = []
    for camera in listing[0].videos:
        files = dict.fromkeys(episode.videos[camera].key for episode in listing)
        missing = [key for key in files if key not in keys]
        if not missing:
            cameras.append(camera)
        elif link := _broken_link(store, missing[0]):
            raise InputError(
                f"{link} is a link to {link.readlink()}, which is not there\n  mount or restore it, or correct the link"
            )
        elif len(missing) == len(files) and not any(camera in key.split("/") for key in keys):
            faults.append(f"the camera {camera} is declared but has no files, so it is left out")
        else:
            raise InputError(f"{store.where(missing[0])} is missing ({len(missing)} of that camera's files are)")
    if listing[0].videos and not cameras:
        raise InputError(f"{store.where(next(iter(listing[0].videos.values())).key)} is missing, as is all other video")
    return cameras


def _broken_link(store: Store, key: str) -> Path | None:
    """Return the symbolic link on the way to a missing file whose target is gone, as on a disk that is not mounted."""
    if not isinstance(store, Folder):
        return None
    path = store.root / key
    return next((part for part in (path, *path.parents) if part.is_symlink() and not part.exists()), None)


def _rows(
    store: Store,
    info: metadata.Info,
    listing: list[EpisodeMeta],
    keys: dict[str, int],
    embedded: tuple[str, ...],
    faults: list[str],
) -> list[_Rows]:
    v3 = info.codebase_version == "v3.0"
    present = [key for key in keys if key.startswith("data/") and key.endswith(".parquet")]
    files = present if v3 else [episode.data for episode in listing]
    found: dict[int, dict[str, _Rows]] = {episode.number: {} for episode in listing}
    tables = prefetch_map(lambda key: read_table(store, key, leave_out=embedded), files)
    for position, (key, table) in enumerate(zip(files, tables, strict=True)):
        if v3 and "episode_index" not in table.column_names:
            raise InputError(f"{store.where(key)} has no episode_index column")
        owners = to_numpy(table["episode_index"]).ravel() if v3 else np.full(len(table), listing[position].number)
        counted = "frame_index" in table.column_names and len(table)
        steps = to_numpy(table["frame_index"]).ravel() if counted else np.arange(len(table))
        order = np.lexsort((steps, owners))
        if (np.diff(order) != 1).any():
            faults.append(f"the rows of {key} are out of order")
            table = table.take(order)
        for number, start, count in zip(*np.unique(owners[order], return_index=True, return_counts=True), strict=True):
            positions = order[start : start + count]
            if (np.diff(steps[positions]) != 1).any():
                raise InputError(f"episode {number} in {store.where(key)} has a doubled or missing frame_index")
            found.get(number, {})[key] = _Rows(key, table.slice(start, count), positions)

    chosen = []
    for episode in listing:
        places = found[episode.number]
        if episode.data not in places:
            if len(places) != 1:
                raise InputError(f"{store.where(episode.data)} is missing or has no rows of episode {episode.number}")
            faults.append(f"episode {episode.number} is in {next(iter(places))}, not in {episode.data} as listed")
        chosen.append(places.get(episode.data) or next(iter(places.values())))
        if episode.length not in (None, len(chosen[-1].table)):
            faults.append(f"episode {episode.number} has {len(chosen[-1].table)} rows, not {episode.length} as listed")
    stale = sorted(set(present) - {rows.key for rows in chosen})
    faults += [f"{key} belongs to no listed episode, so it is left out" for key in stale]
    return chosen


def _vector(table: pa.Table, key: str, where: str) -> Floats:
    if key not in table.column_names:
        return np.empty((len(table), 0), np.float32)
    try:
        values = to_numpy(table[key]).reshape(len(table), -1)
        return values if values.dtype.kind == "f" else values.astype(np.float64)
    except ValueError as error:
        raise InputError(f"{key} of {where} is not a vector of numbers: {error}") from None


def _tasks(table: pa.Table, listed: EpisodeMeta, tasks: dict[int, str], where: str) -> list[str]:
    if "task_index" not in table.column_names:
        if not listed.tasks:
            raise InputError(f"{where} has no task")
        return listed.tasks[:1]
    try:
        return [tasks[number] for number in to_numpy(table["task_index"]).ravel().tolist()]
    except KeyError as error:
        raise InputError(f"{where} has task_index {error}, which the list of tasks lacks") from None
