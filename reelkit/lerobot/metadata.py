"""Reading the files in a dataset's `meta/`. The reader then checks them against the rows and the video.

`keys` are the dataset's files with their sizes. What is wrong but can be read past is appended to `faults`.
"""

import shlex
from dataclasses import dataclass, field, fields
from typing import Any, Literal

from reelkit.errors import InputError
from reelkit.lerobot.layout import INFO, PROVENANCE, UNFINISHED, Provenance, is_camera
from reelkit.lerobot.tables import as_integer, is_text, read_bytes, read_lines, read_table
from reelkit.serialization import from_json, load_versioned, parse_as
from reelkit.storage.store import Store

VERSIONS = "v2.0", "v2.1", "v3.0"
# Keys of info.json that describe the files, and that a writer sets anew.
_FILE_KEYS = "total_tasks", "total_videos", "total_chunks", "data_files_size_in_mb", "video_files_size_in_mb"


@dataclass(frozen=True)
class Info:
    """The contents of `meta/info.json`."""

    codebase_version: str
    fps: float
    features: dict[str, dict[str, Any]]
    data_path: str
    video_path: str | None = None
    robot_type: str | None = None
    chunks_size: int = 1000
    total_episodes: int | None = None
    total_frames: int | None = None
    splits: dict[str, Any] | None = None
    discarded_episode_indices: list[int] | None = None
    other: dict[str, Any] = field(default_factory=dict)  # the keys that mean nothing to us

    @property
    def is_v3(self) -> bool:
        """Whether files hold many episodes, as in v3.0, and not one each."""
        return self.codebase_version == "v3.0"

    def cameras(self, dtype: Literal["video", "image"]) -> tuple[str, ...]:
        """Return the keys of the cameras that are stored as video files, or as images in the rows."""
        return tuple(key for key, feature in self.features.items() if feature["dtype"] == dtype)


def read_info(store: Store, keys: dict[str, int]) -> Info:
    """Read `meta/info.json`. Raises InputError if there is no dataset here, or one of a version that we cannot read."""
    if INFO not in keys:
        raise InputError(f"there is no LeRobot dataset at {store.location}\n  {_why_no_dataset(store, keys)}")
    where = store.where(INFO)
    stored = from_json(read_bytes(store, INFO), where)
    if isinstance(stored, dict):
        stored.setdefault("codebase_version", "v2.0")  # GR00T-Dreams writes the v2 layout and no version
        known = {*(info_field.name for info_field in fields(Info)), *_FILE_KEYS} - {"other"}
        stored["other"] = {key: value for key, value in stored.items() if key not in known}
    info = parse_as(Info, stored, where)
    if info.codebase_version not in VERSIONS:
        raise InputError(f"{where} has version {info.codebase_version}; we read {', '.join(VERSIONS)}")
    if not info.fps > 0:
        raise InputError(f"{where} has fps {info.fps:g}, which is no rate")
    if not info.is_v3 and info.chunks_size < 1:
        raise InputError(f"{where} has chunks_size {info.chunks_size}\n  make it the number of episodes in a folder")
    for key, feature in info.features.items():
        if not isinstance(feature.get("dtype"), str) or not isinstance(feature.get("shape"), list):
            raise InputError(f"{where} gives {key} no dtype or no shape")
        feature["shape"] = [as_integer(size) for size in feature["shape"]]
        if is_camera(feature) and len(feature["shape"]) not in (2, 3):
            raise InputError(
                f"{where} gives the camera {key} the shape {feature['shape']}\n  make it [height, width, channels]"
            )
    return info


def _why_no_dataset(store: Store, keys: dict[str, int]) -> str:
    if UNFINISHED in keys:
        return "writing it was interrupted: run the command that made it again"
    nested = [key.removesuffix("/" + INFO) for key in keys if key.endswith("/" + INFO)]
    if nested:
        return f"did you mean {store.where(nested[-1])}?"
    if any(key.endswith(".mp4") for key in keys) and not any(key.startswith("meta/") for key in keys):
        return (
            "it holds only video, which an IDM makes a dataset of: "
            f"dreamreel idm label IDM {shlex.quote(store.location)} --real REAL --batch FILE --out NEW"
        )
    return f"it has no {INFO}" if keys else "nothing is there"


def read_provenance(store: Store, keys: dict[str, int]) -> Provenance:
    """Read `meta/dreamreel.json`. A dataset without that file has no audit and no origins."""
    if PROVENANCE not in keys:
        return Provenance()
    return load_versioned(Provenance, read_bytes(store, PROVENANCE), store.where(PROVENANCE))


def read_tasks(store: Store, info: Info, faults: list[str]) -> dict[int, str]:
    """Return each instruction under its `task_index`, in rising order."""
    if info.is_v3:
        key = "meta/tasks.parquet"
        table = read_table(store, key)
        rows = table.to_pylist()
        index_columns = (table.schema.pandas_metadata or {}).get("index_columns", [])
        # lerobot takes the texts from the index, whatever its name.
        if index_columns and index_columns[0] in table.column_names and is_text(table[index_columns[0]].type):
            rows = [row | {"task": row[index_columns[0]]} for row in rows]
        else:
            faults.append(f"{key} lacks its pandas index, so lerobot takes a number for each instruction")
    else:
        key = "meta/tasks.jsonl"
        rows = read_lines(store, key)
    tasks: dict[int, str] = {}
    for row in rows:
        text = row.get("task", row.get("__index_level_0__"))
        if not isinstance(text, str) or not isinstance(row.get("task_index"), int):
            raise InputError(f"{store.where(key)} has a row without a task's text and its task_index: {row}")
        if tasks.setdefault(row["task_index"], text) != text:
            raise InputError(f"{store.where(key)} gives two texts for task {row['task_index']}")
    if info.is_v3 and list(tasks) != list(range(len(tasks))):
        faults.append(f"the rows of {key} are out of order, so lerobot gives the wrong instructions")
    return dict(sorted(tasks.items()))
