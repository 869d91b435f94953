"""Writing a dataset as v3.0 or v2.1. Episodes stream through; only their rows stay in memory."""

import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from reelkit.episode import Episode, Origin
from reelkit.errors import InputError, choices
from reelkit.lerobot.layout import ACTION, INFO, MODALITY, NOTES, STATE, UNFINISHED, Notes, Template
from reelkit.lerobot.stats import Histogram, Stats, column_stats, histogram, picture_stats
from reelkit.lerobot.tables import to_arrow, to_numpy, to_parquet
from reelkit.parallel import ahead
from reelkit.plain import to_json
from reelkit.remux import Packed, Splicer, pack, to_mp4
from reelkit.store import Store

FILES_PER_FOLDER = 1000
DATA_FILE_MB, VIDEO_FILE_MB = 100, 200
VIDEO_FILE_SECONDS = 1000  # lerobot adds times in float32, which past 1,024 s is coarser than its tolerance


def require_free(out: Store) -> None:
    """Refuse anything but an empty location, or what an interrupted write left."""
    if out.exists(INFO):
        raise InputError(f"{out.location} already holds a dataset\n  nothing was changed: choose a new location")
    out.require_unused(UNFINISHED, "an unfinished dataset")


def begin(out: Store) -> None:
    require_free(out)
    out.write(UNFINISHED, b"dreamreel was writing this dataset. Run the same command again to finish it.\n")


def write_dataset(
    out: Store,
    template: Template,
    episodes: Iterable[Episode],
    version: str = "v3.0",
    audit: dict[str, Any] | None = None,
) -> None:
    if version not in _FORMATS:
        raise InputError(f"cannot write format {version}: {choices(version, _FORMATS)}")
    begin(out)
    for folder in "data", "videos", "meta":
        for key in out.sizes(folder).keys() - {UNFINISHED}:
            out.delete(key)  # lerobot would read a stale file as part of the dataset
    assemble(out, template, episodes, version, audit)
    out.delete(UNFINISHED)


def assemble(
    out: Store, template: Template, episodes: Iterable[Episode], version: str, audit: dict[str, Any] | None
) -> None:
    """Write without asking what `out` holds. The same episodes always give the same files."""
    files = _FORMATS[version](out, template)
    contents = _Contents(template)

    def prepare(numbered: tuple[int, Episode]) -> tuple[Episode, dict[str, Packed], dict[str, Histogram]]:
        number, episode = numbered
        _check(number, episode, template)
        if episode.origin.repeat_of is not None and files.shares_video:
            return episode, {}, {}
        videos = {camera.key: episode.videos[camera.key] for camera in template.cameras}
        packed = {key: pack(video, template.fps, template.encoding(key)) for key, video in videos.items()}
        return episode, packed, {key: histogram(video, max(2, 16 // (number + 1))) for key, video in videos.items()}

    for episode, packed, colours in ahead(prepare, enumerate(episodes)):
        files.add(contents.add(episode, colours), packed)
    if not contents.origins:
        raise InputError(f"there are no episodes to write to {out.location}")

    info = {
        "codebase_version": version,
        "robot_type": template.robot,
        "fps": template.fps,
        "total_episodes": len(contents.origins),
        "total_frames": contents.frames,
        "total_tasks": len(contents.tasks),
        "splits": {"train": f"0:{len(contents.origins)}"},
        "chunks_size": FILES_PER_FOLDER,
        **files.finish(list(contents.tasks)),
        "features": template.features,
    }
    out.write("meta/stats.json", to_json(contents.stats(), indent=2))
    out.write(NOTES, to_json(Notes(audit=audit, origins=contents.origins)))
    if template.modality:
        out.write(MODALITY, template.modality.encode())
    out.write(INFO, to_json(info, indent=2))


def _check(number: int, episode: Episode, template: Template) -> None:
    assert {len(episode.state), *map(len, episode.videos.values())} == {len(episode)}
    for key, values in (STATE, episode.state), (ACTION, episode.action):
        assert key not in template.features or values.shape[1] == np.prod(template.features[key]["shape"])
        if not np.isfinite(values).all():
            frame, dimension = np.argwhere(~np.isfinite(values))[0]
            raise InputError(f"episode {number} has NaN or infinity in {key}: frame {frame}, dimension {dimension}")


@dataclass(frozen=True)
class _Added:
    """One episode, numbered and ready to store."""

    number: int
    first_row: int
    rows: pa.Table
    tasks: list[str]
    repeat_of: int | None
    colours: dict[str, Histogram]

    def stats(self) -> dict[str, Stats]:
        return _stats(self.rows, self.colours)


def _stats(rows: pa.Table, colours: dict[str, Histogram]) -> dict[str, Stats]:
    columns = ((name, to_numpy(rows[name])) for name in rows.column_names)
    numbers = {name: column_stats(values) for name, values in columns if values.dtype.kind in "biuf"}
    return numbers | {camera: picture_stats(counts) for camera, counts in colours.items()}


class _Contents:
    """Numbers the episodes, rows and tasks, and keeps what the global statistics need."""

    def __init__(self, template: Template) -> None:
        self.template, self.frames = template, 0
        self.tasks = {task: number for number, task in enumerate(dict.fromkeys(template.tasks))}
        self.origins: list[Origin] = []
        self.rows: list[pa.Table] = []
        self.colours: dict[str, Histogram] = defaultdict(lambda: np.zeros((3, 256)))

    def add(self, episode: Episode, colours: dict[str, Histogram]) -> _Added:
        steps, number = np.arange(len(episode)), len(self.origins)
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
        rows = rows.cast(self.rows[0].schema) if self.rows and rows.schema != self.rows[0].schema else rows
        added = _Added(number, self.frames, rows, list(dict.fromkeys(episode.tasks)), episode.origin.repeat_of, colours)
        self.frames += len(episode)
        self.origins.append(episode.origin)
        self.rows.append(rows)
        for camera, counts in colours.items():
            self.colours[camera] += counts
        return added

    def stats(self) -> dict[str, Stats]:
        stats = _stats(pa.concat_tables(self.rows), self.colours)
        return {key: of_one | {"count": [self.frames]} for key, of_one in stats.items()}


class _V30:
    """Many episodes to a file."""

    shares_video = True
    DATA = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
    VIDEO = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"

    def __init__(self, out: Store, template: Template) -> None:
        self.out, self.fps = out, template.fps
        self.episodes: list[dict[str, Any]] = []
        self.rows: list[pa.Table] = []
        self.row_bytes = 0
        self.splicers: dict[str, Splicer] = {}
        self.written: dict[str, int] = defaultdict(int)  # files so far: of "data", and of each camera

    def _place(self, series: str) -> dict[str, int]:
        folder, file = divmod(self.written[series], FILES_PER_FOLDER)
        return {"chunk_index": folder, "file_index": file}

    def add(self, episode: _Added, videos: dict[str, Packed]) -> None:
        if self.rows and self.row_bytes + episode.rows.nbytes > DATA_FILE_MB * 2**20:
            self._close_data()
        self.rows.append(episode.rows)
        self.row_bytes += episode.rows.nbytes
        row: dict[str, Any] = {"episode_index": episode.number, "tasks": episode.tasks, "length": len(episode.rows)}
        row |= {f"data/{name}": value for name, value in self._place("data").items()}
        row |= {"dataset_from_index": episode.first_row, "dataset_to_index": episode.first_row + len(episode.rows)}
        if episode.repeat_of is not None:
            row |= {key: value for key, value in self.episodes[episode.repeat_of].items() if key.startswith("videos/")}
        for camera, video in videos.items():
            row |= {f"videos/{camera}/{name}": value for name, value in self._append(camera, video).items()}
        self.episodes.append(row | {"meta/episodes/chunk_index": 0, "meta/episodes/file_index": 0})

    def _append(self, camera: str, video: Packed) -> dict[str, float]:
        if (file := self.splicers.get(camera)) and (
            file.fits != video.fits
            or file.size + sum(len(data) for data, _, _ in video.packets) > VIDEO_FILE_MB * 2**20
            or file.frames + len(video.packets) > VIDEO_FILE_SECONDS * self.fps
        ):
            self._close_video(camera)
        if camera not in self.splicers:
            self.splicers[camera] = Splicer(video, self.fps)
        file = self.splicers[camera]
        start = file.frames
        file.append(video)
        return {**self._place(camera), "from_timestamp": start / self.fps, "to_timestamp": file.frames / self.fps}

    def _close_data(self) -> None:
        self.out.write(self.DATA.format(**self._place("data")), to_parquet(self.rows))
        self.written["data"] += 1
        self.rows, self.row_bytes = [], 0

    def _close_video(self, camera: str) -> None:
        self.out.write(self.VIDEO.format(video_key=camera, **self._place(camera)), self.splicers.pop(camera).finish())
        self.written[camera] += 1

    def finish(self, tasks: list[str]) -> dict[str, Any]:
        self._close_data()
        for camera in list(self.splicers):
            self._close_video(camera)
        self.out.write("meta/episodes/chunk-000/file-000.parquet", to_parquet([pa.Table.from_pylist(self.episodes)]))
        # lerobot takes a task's text from the pandas index. Without this, every instruction silently becomes a number.
        columns = [
            {"name": name, "field_name": name, "pandas_type": kind, "numpy_type": stored, "metadata": None}
            for name, kind, stored in (("task_index", "int64", "int64"), ("task", "unicode", "object"))
        ]
        pandas = json.dumps({"index_columns": ["task"], "column_indexes": [], "columns": columns})
        table = pa.table({"task_index": range(len(tasks)), "task": tasks}, metadata={"pandas": pandas})
        self.out.write("meta/tasks.parquet", to_parquet([table]))
        sizes = {"data_files_size_in_mb": DATA_FILE_MB, "video_files_size_in_mb": VIDEO_FILE_MB}
        return {**sizes, "data_path": self.DATA, "video_path": self.VIDEO}


class _V21:
    """One episode to a file, as openpi and GR00T read."""

    shares_video = False
    DATA = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
    VIDEO = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"

    def __init__(self, out: Store, template: Template) -> None:
        self.out, self.template = out, template
        self.episodes: list[bytes] = []
        self.stats: list[bytes] = []

    def add(self, episode: _Added, videos: dict[str, Packed]) -> None:
        number = episode.number
        place = {"episode_chunk": number // FILES_PER_FOLDER, "episode_index": number}
        self.out.write(self.DATA.format(**place), to_parquet([episode.rows]))
        for camera, video in videos.items():
            self.out.write(self.VIDEO.format(video_key=camera, **place), to_mp4(video, self.template.fps))
        self.episodes.append(to_json({"episode_index": number, "tasks": episode.tasks, "length": len(episode.rows)}))
        self.stats.append(to_json({"episode_index": number, "stats": episode.stats()}))

    def finish(self, tasks: list[str]) -> dict[str, Any]:
        numbered = [to_json({"task_index": number, "task": task}) for number, task in enumerate(tasks)]
        for name, lines in ("tasks", numbered), ("episodes", self.episodes), ("episodes_stats", self.stats):
            self.out.write(f"meta/{name}.jsonl", b"".join(lines))
        return {
            "total_videos": len(self.episodes) * len(self.template.cameras),
            "total_chunks": -(-len(self.episodes) // FILES_PER_FOLDER),
            "data_path": self.DATA,
            "video_path": self.VIDEO,
        }


_FORMATS: dict[str, type[_V30] | type[_V21]] = {"v3.0": _V30, "v2.1": _V21}
