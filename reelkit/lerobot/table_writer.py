"""Writing all of a dataset but its video: the rows, the lists of episodes and tasks, statistics and `info.json`."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from reelkit.episode import Episode, Origin
from reelkit.errors import InputError
from reelkit.lerobot import layout
from reelkit.lerobot.claim import Destination
from reelkit.lerobot.layout import (
    ACTION,
    FILES_PER_FOLDER,
    INFO,
    MODALITY,
    PROVENANCE,
    STATE,
    DatasetSpec,
    Provenance,
    file_indices,
)
from reelkit.lerobot.splits import TRAIN, Splits, state_splits
from reelkit.lerobot.stats import Histogram, Stats, column_stats, image_stats, summed
from reelkit.lerobot.tables import to_arrow, to_numpy, to_parquet
from reelkit.lerobot.video_writer import Pointers
from reelkit.serialization import to_json

DATA_FILE_MB = 100


class TableWriter:
    """Numbers the episodes, rows and tasks, and writes them. The same episodes always give the same files."""

    def __init__(self, out: Destination, template: DatasetSpec, version: str) -> None:
        self.out = out
        self.template = template
        self.version = version
        self._files = _V3Files(out) if version == "v3.0" else _V2Files(out, template)
        self._task_indices = {task: index for index, task in enumerate(dict.fromkeys(template.tasks))}
        self._num_frames = 0
        self._origins: list[Origin] = []
        self._tables: list[pa.Table] = []  # each episode's rows
        self._colours: dict[str, Histogram] = {}

    def add(self, episode: Episode, pointers: Pointers, colours: Mapping[str, Histogram]) -> None:
        """Add the next episode's rows. `pointers` and `colours` come from writing its video."""
        number = len(self._origins)
        _check_episode(number, episode, self.template)
        rows = self._rows(episode, number)
        tasks = list(dict.fromkeys(episode.tasks))
        repeat_of = episode.origin.repeat_of
        self._files.add(_NumberedEpisode(number, self._num_frames, rows, tasks, repeat_of, pointers, colours))
        self._num_frames += len(episode)
        self._origins.append(episode.origin)
        self._tables.append(rows)
        self.count(colours)

    def count(self, colours: Mapping[str, Histogram]) -> None:
        """Add colour histograms to the statistics of the whole dataset. v3.0 keeps none for single episodes."""
        self._colours = summed(self._colours, colours)

    def finish(self, audit: dict[str, Any] | None, splits: Splits | None = None) -> None:
        """Write the remaining rows and the metadata. `info.json` comes last, and makes the dataset readable."""
        num_episodes = len(self._origins)
        if not num_episodes:
            raise InputError(f"there are no episodes to write to {self.out.location}")
        stated_splits = state_splits(splits or {TRAIN: range(num_episodes)})
        version_keys = self._files.finish(list(self._task_indices))

        stats = _stats(pa.concat_tables(self._tables), self._colours)
        for feature_stats in stats.values():
            feature_stats["count"] = [self._num_frames]
        self.out.write("meta/stats.json", to_json(stats, indent=2))
        self.out.write(PROVENANCE, to_json(Provenance(audit=audit, origins=self._origins)))
        if self.template.modality:
            self.out.write(MODALITY, self.template.modality.encode())

        info = {
            "codebase_version": self.version,
            "robot_type": self.template.robot,
            "fps": self.template.fps,
            "total_episodes": num_episodes,
            "total_frames": self._num_frames,
            "total_tasks": len(self._task_indices),
            "splits": stated_splits,
            "chunks_size": FILES_PER_FOLDER,
            **version_keys,
            "features": self.template.features,
        }
        self.out.write(INFO, to_json(info, indent=2))

    def _rows(self, episode: Episode, number: int) -> pa.Table:
        for task in episode.tasks:
            self._task_indices.setdefault(task, len(self._task_indices))
        frame_indices = np.arange(len(episode))
        values = {
            STATE: episode.state,
            ACTION: episode.action,
            "timestamp": frame_indices / self.template.fps,
            "frame_index": frame_indices,
            "episode_index": np.full_like(frame_indices, number),
            "index": self._num_frames + frame_indices,
            "task_index": np.array([self._task_indices[task] for task in episode.tasks]),
        }
        columns = {
            key: to_arrow(values[key].astype(feature["dtype"]), feature["shape"])
            for key, feature in self.template.features.items()
            if key in values
        }
        for key in self.template.extras:
            column = episode.extras[key]
            if self.template.features[key]["shape"] == [1] and pa.types.is_nested(column.type):
                column = to_arrow(to_numpy(column), [1])  # lerobot expects a scalar, not a list of one
            columns[key] = column

        rows = pa.table(columns)
        if self._tables and rows.schema != self._tables[0].schema:
            return rows.cast(self._tables[0].schema)
        return rows


def _check_episode(number: int, episode: Episode, template: DatasetSpec) -> None:
    assert len(episode.state) == len(episode)
    assert all(len(video) == len(episode) for video in episode.videos.values())
    for key, values in (STATE, episode.state), (ACTION, episode.action):
        assert key not in template.features or values.shape[1] == np.prod(template.features[key]["shape"])
        if not np.isfinite(values).all():
            frame, dimension = np.argwhere(~np.isfinite(values))[0]
            raise InputError(f"episode {number} has NaN or infinity in {key}: frame {frame}, dimension {dimension}")


def _stats(rows: pa.Table, colours: Mapping[str, Histogram]) -> dict[str, Stats]:
    """Return the statistics of each numeric column and each camera."""
    stats = {}
    for name in rows.column_names:
        values = to_numpy(rows[name])
        if values.dtype.kind in "biuf":  # booleans, integers and floats
            stats[name] = column_stats(values)
    return stats | {camera: image_stats(counts) for camera, counts in colours.items()}


@dataclass(frozen=True)
class _NumberedEpisode:
    """One episode, with its place in the dataset."""

    number: int
    first_row: int
    rows: pa.Table
    tasks: list[str]
    repeat_of: int | None
    pointers: Pointers
    colours: Mapping[str, Histogram]


class _V3Files:
    """Writes the rows of many episodes to each file, and the lists of episodes and tasks as parquet."""

    DATA = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"

    def __init__(self, out: Destination) -> None:
        self.out = out
        self.listing: list[dict[str, Any]] = []  # the rows of meta/episodes
        self.pending: list[pa.Table] = []  # the episodes of the next data file
        self.pending_bytes = 0
        self.files_written = 0

    def add(self, episode: _NumberedEpisode) -> None:
        if self.pending and self.pending_bytes + episode.rows.nbytes > DATA_FILE_MB * 2**20:
            self._write_pending()
        self.pending.append(episode.rows)
        self.pending_bytes += episode.rows.nbytes

        row: dict[str, Any] = {"episode_index": episode.number, "tasks": episode.tasks, "length": len(episode.rows)}
        row |= {f"data/{name}": value for name, value in file_indices(self.files_written).items()}
        row |= {"dataset_from_index": episode.first_row, "dataset_to_index": episode.first_row + len(episode.rows)}
        if episode.repeat_of is not None:
            original = self.listing[episode.repeat_of]
            row |= {key: value for key, value in original.items() if key.startswith("videos/")}
        row |= episode.pointers
        row |= {"meta/episodes/chunk_index": 0, "meta/episodes/file_index": 0}
        self.listing.append(row)

    def _write_pending(self) -> None:
        self.out.write(self.DATA.format(**file_indices(self.files_written)), to_parquet(self.pending))
        self.files_written += 1
        self.pending = []
        self.pending_bytes = 0

    def finish(self, tasks: list[str]) -> dict[str, Any]:
        """Write what is left, and return the keys of `info.json` that are particular to v3.0."""
        self._write_pending()
        self.out.write("meta/episodes/chunk-000/file-000.parquet", to_parquet([pa.Table.from_pylist(self.listing)]))
        self.out.write("meta/tasks.parquet", to_parquet([_tasks_table(tasks)]))
        return {
            "data_files_size_in_mb": DATA_FILE_MB,
            "video_files_size_in_mb": layout.VIDEO_FILE_MB,
            "data_path": self.DATA,
            "video_path": layout.V30_VIDEO,
        }


def _tasks_table(tasks: list[str]) -> pa.Table:
    # lerobot takes a task's text from the pandas index. Without this, every instruction silently becomes a number.
    columns = [
        {"name": name, "field_name": name, "pandas_type": pandas_type, "numpy_type": numpy_type, "metadata": None}
        for name, pandas_type, numpy_type in (("task_index", "int64", "int64"), ("task", "unicode", "object"))
    ]
    pandas_metadata = json.dumps({"index_columns": ["task"], "column_indexes": [], "columns": columns})
    return pa.table({"task_index": range(len(tasks)), "task": tasks}, metadata={"pandas": pandas_metadata})


class _V2Files:
    """Writes the rows of one episode to each file, and the lists as JSON Lines, as openpi and GR00T read them."""

    DATA = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"

    def __init__(self, out: Destination, template: DatasetSpec) -> None:
        self.out = out
        self.template = template
        self.episode_lines: list[bytes] = []
        self.stats_lines: list[bytes] = []

    def add(self, episode: _NumberedEpisode) -> None:
        number = episode.number
        key = self.DATA.format(episode_chunk=number // FILES_PER_FOLDER, episode_index=number)
        self.out.write(key, to_parquet([episode.rows]))
        listed = {"episode_index": number, "tasks": episode.tasks, "length": len(episode.rows)}
        self.episode_lines.append(to_json(listed))
        self.stats_lines.append(to_json({"episode_index": number, "stats": _stats(episode.rows, episode.colours)}))

    def finish(self, tasks: list[str]) -> dict[str, Any]:
        """Write the lists, and return the keys of `info.json` that are particular to v2.1."""
        task_lines = [to_json({"task_index": number, "task": task}) for number, task in enumerate(tasks)]
        self.out.write("meta/tasks.jsonl", b"".join(task_lines))
        self.out.write("meta/episodes.jsonl", b"".join(self.episode_lines))
        self.out.write("meta/episodes_stats.jsonl", b"".join(self.stats_lines))
        num_episodes = len(self.episode_lines)
        return {
            "total_videos": num_episodes * len(self.template.cameras),
            "total_chunks": math.ceil(num_episodes / FILES_PER_FOLDER),
            "data_path": self.DATA,
            "video_path": layout.V21_VIDEO,
        }
