"""All of a dataset but its video: rows, lists of episodes and tasks, statistics, and last of all `info.json`."""

import json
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
    place,
)
from reelkit.lerobot.splits import TRAIN, Splits, state_splits
from reelkit.lerobot.stats import Histogram, Stats, column_stats, image_stats, summed
from reelkit.lerobot.tables import to_arrow, to_numpy, to_parquet
from reelkit.lerobot.video_writer import Pointers
from reelkit.serialization import to_json

DATA_FILE_MB = 100


class TableWriter:
    """Numbers the episodes, rows and tasks. The same episodes always give the same files."""

    def __init__(self, out: Destination, template: DatasetSpec, version: str) -> None:
        self.out, self.template, self.version, self.frames = out, template, version, 0
        self.files = _V30(out) if version == "v3.0" else _V21(out, template)
        self.tasks = {task: number for number, task in enumerate(dict.fromkeys(template.tasks))}
        self.origins: list[Origin] = []
        self.rows: list[pa.Table] = []
        self.colours: dict[str, Histogram] = {}

    def add(self, episode: Episode, pointers: Pointers, colours: Mapping[str, Histogram]) -> None:
        """An episode whose video is being stored."""
        number = len(self.origins)
        _check(number, episode, self.template)
        rows, tasks = self._rows(episode, number), list(dict.fromkeys(episode.tasks))
        self.files.add(_Added(number, self.frames, rows, tasks, episode.origin.repeat_of, pointers, colours))
        self.frames += len(episode)
        self.origins.append(episode.origin)
        self.rows.append(rows)
        self.count(colours)

    def count(self, colours: Mapping[str, Histogram]) -> None:
        """Toward the statistics of the whole, which are all that v3.0 keeps of colours."""
        self.colours = summed(self.colours, colours)

    def finish(self, audit: dict[str, Any] | None, splits: Splits | None = None) -> None:
        out, template = self.out, self.template
        if not self.origins:
            raise InputError(f"there are no episodes to write to {out.location}")
        info = {
            "codebase_version": self.version,
            "robot_type": template.robot,
            "fps": template.fps,
            "total_episodes": len(self.origins),
            "total_frames": self.frames,
            "total_tasks": len(self.tasks),
            "splits": state_splits(splits or {TRAIN: range(len(self.origins))}),
            "chunks_size": FILES_PER_FOLDER,
            **self.files.finish(list(self.tasks)),
            "features": template.features,
        }
        stats = _stats(pa.concat_tables(self.rows), self.colours)
        out.write("meta/stats.json", to_json({k: one | {"count": [self.frames]} for k, one in stats.items()}, indent=2))
        out.write(PROVENANCE, to_json(Provenance(audit=audit, origins=self.origins)))
        if template.modality:
            out.write(MODALITY, template.modality.encode())
        out.write(INFO, to_json(info, indent=2))

    def _rows(self, episode: Episode, number: int) -> pa.Table:
        steps = np.arange(len(episode))
        values = {
            STATE: episode.state,
            ACTION: episode.action,
            "timestamp": steps / self.template.fps,
            "frame_index": steps,
            "episode_index": np.full_like(steps, number),
            "index": self.frames + steps,
            "task_index": np.array([self.tasks.setdefault(task, len(self.tasks)) for task in episode.tasks]),
        }
        columns = {
            key: to_arrow(values[key].astype(feature["dtype"]), feature["shape"])
            for key, feature in self.template.features.items()
            if key in values
        }
        for key in self.template.extras:
            single = self.template.features[key]["shape"] == [1] and pa.types.is_nested(episode.extras[key].type)
            columns[key] = to_arrow(to_numpy(episode.extras[key]), [1]) if single else episode.extras[key]
        rows = pa.table(columns)
        return rows.cast(self.rows[0].schema) if self.rows and rows.schema != self.rows[0].schema else rows


def _check(number: int, episode: Episode, template: DatasetSpec) -> None:
    assert {len(episode.state), *map(len, episode.videos.values())} == {len(episode)}
    for key, values in (STATE, episode.state), (ACTION, episode.action):
        assert key not in template.features or values.shape[1] == np.prod(template.features[key]["shape"])
        if not np.isfinite(values).all():
            frame, dimension = np.argwhere(~np.isfinite(values))[0]
            raise InputError(f"episode {number} has NaN or infinity in {key}: frame {frame}, dimension {dimension}")


def _stats(rows: pa.Table, colours: Mapping[str, Histogram]) -> dict[str, Stats]:
    columns = ((name, to_numpy(rows[name])) for name in rows.column_names)
    numbers = {name: column_stats(values) for name, values in columns if values.dtype.kind in "biuf"}
    return numbers | {camera: image_stats(counts) for camera, counts in colours.items()}


@dataclass(frozen=True)
class _Added:
    """One episode, numbered and ready to store."""

    number: int
    first_row: int
    rows: pa.Table
    tasks: list[str]
    repeat_of: int | None
    pointers: Pointers
    colours: Mapping[str, Histogram]


class _V30:
    """Many episodes to a file."""

    DATA = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"

    def __init__(self, out: Destination) -> None:
        self.out, self.row_bytes, self.written = out, 0, 0
        self.episodes: list[dict[str, Any]] = []
        self.rows: list[pa.Table] = []

    def add(self, episode: _Added) -> None:
        if self.rows and self.row_bytes + episode.rows.nbytes > DATA_FILE_MB * 2**20:
            self._close()
        self.rows.append(episode.rows)
        self.row_bytes += episode.rows.nbytes
        row: dict[str, Any] = {"episode_index": episode.number, "tasks": episode.tasks, "length": len(episode.rows)}
        row |= {f"data/{name}": value for name, value in place(self.written).items()}
        row |= {"dataset_from_index": episode.first_row, "dataset_to_index": episode.first_row + len(episode.rows)}
        if episode.repeat_of is not None:
            row |= {key: value for key, value in self.episodes[episode.repeat_of].items() if key.startswith("videos/")}
        self.episodes.append(row | episode.pointers | {"meta/episodes/chunk_index": 0, "meta/episodes/file_index": 0})

    def _close(self) -> None:
        self.out.write(self.DATA.format(**place(self.written)), to_parquet(self.rows))
        self.rows, self.row_bytes, self.written = [], 0, self.written + 1

    def finish(self, tasks: list[str]) -> dict[str, Any]:
        self._close()
        self.out.write("meta/episodes/chunk-000/file-000.parquet", to_parquet([pa.Table.from_pylist(self.episodes)]))
        # lerobot takes a task's text from the pandas index. Without this, every instruction silently becomes a number.
        columns = [
            {"name": name, "field_name": name, "pandas_type": kind, "numpy_type": stored, "metadata": None}
            for name, kind, stored in (("task_index", "int64", "int64"), ("task", "unicode", "object"))
        ]
        pandas = json.dumps({"index_columns": ["task"], "column_indexes": [], "columns": columns})
        table = pa.table({"task_index": range(len(tasks)), "task": tasks}, metadata={"pandas": pandas})
        self.out.write("meta/tasks.parquet", to_parquet([table]))
        sizes = {"data_files_size_in_mb": DATA_FILE_MB, "video_files_size_in_mb": layout.VIDEO_FILE_MB}
        return {**sizes, "data_path": self.DATA, "video_path": layout.V30_VIDEO}


class _V21:
    """One episode to a file, as openpi and GR00T read."""

    DATA = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"

    def __init__(self, out: Destination, template: DatasetSpec) -> None:
        self.out, self.template = out, template
        self.episodes: list[bytes] = []
        self.stats: list[bytes] = []

    def add(self, episode: _Added) -> None:
        number = episode.number
        key = self.DATA.format(episode_chunk=number // FILES_PER_FOLDER, episode_index=number)
        self.out.write(key, to_parquet([episode.rows]))
        self.episodes.append(to_json({"episode_index": number, "tasks": episode.tasks, "length": len(episode.rows)}))
        self.stats.append(to_json({"episode_index": number, "stats": _stats(episode.rows, episode.colours)}))

    def finish(self, tasks: list[str]) -> dict[str, Any]:
        numbered = [to_json({"task_index": number, "task": task}) for number, task in enumerate(tasks)]
        for name, lines in ("tasks", numbered), ("episodes", self.episodes), ("episodes_stats", self.stats):
            self.out.write(f"meta/{name}.jsonl", b"".join(lines))
        return {
            "total_videos": len(self.episodes) * len(self.template.cameras),
            "total_chunks": -(-len(self.episodes) // FILES_PER_FOLDER),
            "data_path": self.DATA,
            "video_path": layout.V21_VIDEO,
        }
