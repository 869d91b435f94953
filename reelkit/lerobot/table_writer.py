"""Writing all of a dataset but its video: the rows, the lists of episodes and tasks, statistics and `info.json`."""

import json
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from reelkit.episode import Episode, Origin
from reelkit.errors import InputError
from reelkit.lerobot import layout, modality
from reelkit.lerobot.claim import Destination
from reelkit.lerobot.depth import DepthHistogram, DepthImages
from reelkit.lerobot.layout import (
    FILES_PER_FOLDER,
    INFO,
    MODALITY,
    PROVENANCE,
    STATS,
    DatasetSpec,
    Provenance,
    episode_folder,
    file_indices,
)
from reelkit.lerobot.splits import TRAIN, Splits, state_splits
from reelkit.lerobot.stats import Histogram, Stats, column_stats, image_stats, summed
from reelkit.lerobot.tables import is_list, is_number, is_text, row_layout, to_arrow, to_numpy, to_parquet
from reelkit.lerobot.video_writer import Pointers
from reelkit.progress import log
from reelkit.serialization import to_json

NO_TASK = -1  # in a column of task numbers, for a row that has none
DATA_FILE_MB = 100


class TableWriter:
    """Numbers the episodes, rows and tasks, and writes them. The same episodes always give the same files.

    An extra column that is declared as integers may be given as instructions. It is written as their task numbers.
    """

    def __init__(self, out: Destination, template: DatasetSpec, version: str) -> None:
        self.out = out
        self.template = template
        self.version = version
        self._files = _V3Files(out) if version == "v3.0" else _V2Files(out, template)
        self._tasks = list(template.tasks)
        self._task_indices = {task: index for index, task in reversed(list(enumerate(template.tasks)))}
        self._num_frames = 0
        self._origins: list[Origin] = []
        self._schema: pa.Schema | None = None  # of the first episode's rows
        self._numeric_rows: list[pa.Table] = []  # of each episode, for the statistics
        self._colours: dict[str, Histogram] = {}
        self._depths: dict[str, DepthHistogram] = defaultdict(DepthHistogram)

    def add(
        self,
        episode: Episode,
        pointers: Pointers,
        colours: Mapping[str, Histogram],
        depths: Mapping[str, DepthHistogram] | None = None,
    ) -> None:
        """Add the next episode's rows and side files. `pointers` and the histograms come from writing its video."""
        number = len(self._origins)
        _check_episode(number, episode, self.template)
        rows = self._rows(episode, number)
        numbered = _NumberedEpisode(episode, number, self._num_frames, rows, pointers, colours, depths or {})
        self._files.add(numbered)
        for name, read in episode.side_files.items():
            self.out.write(f"{episode_folder(number)}/{name}", read())
        self._num_frames += len(episode)
        self._origins.append(episode.origin)
        self._numeric_rows.append(rows.select([field.name for field in rows.schema if _holds_numbers(field.type)]))
        self.count(colours)
        for camera, counts in numbered.depths.items():
            self._depths[camera] += counts

    def count(self, colours: Mapping[str, Histogram]) -> None:
        """Add colour histograms to the statistics of the whole dataset. v3.0 keeps none for single episodes."""
        self._colours = summed(self._colours, colours)

    def finish(self, audit: dict[str, Any] | None, splits: Splits | None = None) -> None:
        """Write the remaining rows and the metadata. `info.json` comes last, and makes the dataset readable."""
        num_episodes = len(self._origins)
        if not num_episodes:
            raise InputError(f"there are no episodes to write to {self.out.location}")
        version_keys = self._files.finish(self._tasks)
        self._write_stats()
        self.out.write(PROVENANCE, to_json(Provenance(audit=audit, origins=self._origins)))
        self._write_modality()
        for key, data in self.template.files.items():
            self.out.write(key, data)

        info = {
            "codebase_version": self.version,
            "robot_type": self.template.robot,
            "fps": self.template.fps,
            "total_episodes": num_episodes,
            "total_frames": self._num_frames,
            "total_tasks": len(self._tasks),
            **state_splits(splits or {TRAIN: range(num_episodes)}),
            "chunks_size": FILES_PER_FOLDER,
            **version_keys,
            "features": self.template.features,
            **self.template.other_info,
        }
        self.out.write(INFO, to_json(info, indent=2))

    def _write_stats(self) -> None:
        rows = pa.concat_tables(self._numeric_rows)
        stats = _stats(rows, self._colours, self._depths)
        for feature_stats in stats.values():
            feature_stats["count"] = [self._num_frames]
        self.out.write(STATS, to_json(stats, indent=2))
        for key in self.template.extras:
            if key in stats and not np.isfinite(to_numpy(rows[key]).astype(np.float64)).all():
                log.info(f"{key} has NaN, infinity or empty values: they are kept, and left out of its statistics")

    def _write_modality(self) -> None:
        if self.template.modality:
            for cause in modality.untrue_entries(self.template.modality, self.template.features).values():
                log.info(f"{cause}, so that entry is left out")
            self.out.write(MODALITY, modality.true_part(self.template.modality, self.template.features))

    def _task_numbers(self, tasks: Sequence[str | None]) -> NDArray[np.int64]:
        """Return each instruction's number. A new one is added to the list of tasks."""
        for task in dict.fromkeys(tasks):
            if task is not None and task not in self._task_indices:
                self._task_indices[task] = len(self._tasks)
                self._tasks.append(task)
        return np.array([NO_TASK if task is None else self._task_indices[task] for task in tasks])

    def _rows(self, episode: Episode, number: int) -> pa.Table:
        features = self.template.features
        frame_indices = np.arange(len(episode))
        values = {
            self.template.state_key: episode.state,
            self.template.action_key: episode.action,
            "timestamp": frame_indices / self.template.fps,
            "frame_index": frame_indices,
            "episode_index": np.full_like(frame_indices, number),
            "index": self._num_frames + frame_indices,
            "task_index": self._task_numbers(episode.tasks),
        }
        columns = {
            key: to_arrow(values[key].astype(feature["dtype"]), feature["shape"])
            for key, feature in features.items()
            if key in values
        }
        for key in self.template.extras:
            column = episode.extras[key]
            if is_text(column.type) and "int" in features[key]["dtype"]:
                column = pa.array(self._task_numbers(column.to_pylist()), features[key]["dtype"])
            columns[key] = column
        for key in self.template.depth:
            if isinstance(images := episode.depth[key], DepthImages):
                columns[key] = images.embedded()

        rows = pa.table(columns)
        self._schema = self._schema or rows.schema
        return rows if rows.schema == self._schema else rows.cast(self._schema)


def _check_episode(number: int, episode: Episode, template: DatasetSpec) -> None:
    assert len(episode.state) == len(episode)
    assert all(len(video) == len(episode) for video in episode.videos.values())
    assert all(len(episode.depth[key]) == len(episode) for key in template.depth)
    for key, values in (template.state_key, episode.state), (template.action_key, episode.action):
        assert key not in template.features or values.shape[1] == np.prod(template.features[key]["shape"])
        if not np.isfinite(values).all():
            frame, dimension = np.argwhere(~np.isfinite(values))[0]
            raise InputError(f"episode {number} has NaN or infinity in {key}: frame {frame}, dimension {dimension}")


def _holds_numbers(kind: pa.DataType) -> bool:
    return _holds_numbers(kind.value_type) if is_list(kind) else is_number(kind)


def _stats(rows: pa.Table, colours: Mapping[str, Histogram], depths: Mapping[str, DepthHistogram]) -> dict[str, Stats]:
    """Return the statistics of each camera, and of each column of numbers whose rows have one shape."""
    stats = {}
    for name in rows.column_names:
        shape, element = row_layout(rows[name])
        if shape is not None and is_number(element):
            stats[name] = column_stats(to_numpy(rows[name]))
    stats |= {camera: image_stats(counts) for camera, counts in colours.items()}
    return stats | {camera: counts.stats() for camera, counts in depths.items()}


@dataclass(frozen=True)
class _NumberedEpisode:
    """One episode, with its place in the dataset."""

    episode: Episode
    number: int
    first_row: int
    rows: pa.Table
    pointers: Pointers
    colours: Mapping[str, Histogram]
    depths: Mapping[str, DepthHistogram]

    @property
    def listed(self) -> dict[str, Any]:
        """What the list of episodes says about it in both versions."""
        tasks = list(dict.fromkeys(self.episode.tasks))
        return {"episode_index": self.number, "tasks": tasks, "length": len(self.rows), **self.episode.attributes}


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

        row = episode.listed
        row |= {f"data/{name}": value for name, value in file_indices(self.files_written).items()}
        row |= {"dataset_from_index": episode.first_row, "dataset_to_index": episode.first_row + len(episode.rows)}
        if (repeat_of := episode.episode.origin.repeat_of) is not None:
            original = self.listing[repeat_of]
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
        self.out.write("meta/episodes/chunk-000/file-000.parquet", to_parquet([_listing_table(self.listing)]))
        self.out.write("meta/tasks.parquet", to_parquet([_tasks_table(tasks)]))
        return {
            "data_files_size_in_mb": DATA_FILE_MB,
            "video_files_size_in_mb": layout.VIDEO_FILE_MB,
            "data_path": self.DATA,
            "video_path": layout.V30_VIDEO,
        }


def _listing_table(listing: list[dict[str, Any]]) -> pa.Table:
    """Return the rows of meta/episodes. An attribute that only some episodes have is null for the others."""
    columns = {}
    for key in dict.fromkeys(key for row in listing for key in row):
        try:
            column = pa.array([row.get(key) for row in listing])
            to_parquet([pa.table({key: column})])
            columns[key] = column
        except (pa.ArrowException, OverflowError):
            log.info(f"the episodes' {key} is left out, because its values do not fit one parquet column")
    return pa.table(columns)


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
        self.episode_lines.append(to_json(episode.listed))
        stats = _stats(episode.rows, episode.colours, episode.depths)
        self.stats_lines.append(to_json({"episode_index": number, "stats": stats}))

    def finish(self, tasks: list[str]) -> dict[str, Any]:
        """Write the lists, and return the keys of `info.json` that are particular to v2.1."""
        task_lines = [to_json({"task_index": number, "task": task}) for number, task in enumerate(tasks)]
        self.out.write("meta/tasks.jsonl", b"".join(task_lines))
        self.out.write("meta/episodes.jsonl", b"".join(self.episode_lines))
        self.out.write("meta/episodes_stats.jsonl", b"".join(self.stats_lines))
        num_episodes = len(self.episode_lines)
        num_videos = sum(feature["dtype"] == "video" for feature in self.template.features.values())
        return {
            "total_videos": num_episodes * num_videos,
            "total_chunks": math.ceil(num_episodes / FILES_PER_FOLDER),
            "data_path": self.DATA,
            "video_path": layout.V21_VIDEO,
        }
