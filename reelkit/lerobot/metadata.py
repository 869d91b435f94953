"""Reading the files in a dataset's `meta/`. The reader then checks them against the rows and the video.

`keys` are the dataset's files with their sizes. What is wrong but can be read past is appended to `faults`.
"""

from dataclasses import dataclass
from typing import Any, Literal

from reelkit.errors import InputError
from reelkit.lerobot.layout import INFO, PROVENANCE, UNFINISHED, Provenance
from reelkit.lerobot.tables import read_bytes, read_lines, read_table
from reelkit.serialization import from_json, load_versioned, parse_as
from reelkit.storage.store import Store

VERSIONS = "v2.0", "v2.1", "v3.0"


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

    @property
    def is_v3(self) -> bool:
        """Whether files hold many episodes, as in v3.0, and not one each."""
        return self.codebase_version == "v3.0"

    def cameras(self, dtype: Literal["video", "image"]) -> tuple[str, ...]:
        """Return the keys of the cameras that are stored as video files, or as images in the rows."""
        return tuple(key for key, feature in self.features.items() if feature["dtype"] == dtype)


@dataclass(frozen=True)
class Span:
    """Where one camera's video of one episode is. A v2 file has no times: all of it is the episode."""

    key: str  # of the file
    start: float | None = None  # seconds
    end: float | None = None


@dataclass(frozen=True)
class EpisodeMeta:
    """One episode, as the metadata lists it."""

    number: int
    length: int | None
    tasks: list[str]
    data: str  # the key of the parquet file that holds its rows
    videos: dict[str, Span]  # by camera


def read_info(store: Store, keys: dict[str, int]) -> Info:
    """Read `meta/info.json`. Raises InputError if there is no dataset here, or one of a version that we cannot read."""
    if INFO not in keys:
        raise InputError(f"there is no LeRobot dataset at {store.location}\n  {_why_no_dataset(store, keys)}")
    where = store.where(INFO)
    stored = from_json(read_bytes(store, INFO), where)
    if isinstance(stored, dict):
        stored.setdefault("codebase_version", "v2.0")  # GR00T-Dreams writes the v2 layout and no version
    info = parse_as(Info, stored, where)
    if info.codebase_version not in VERSIONS:
        raise InputError(f"{where} has version {info.codebase_version}; we read {', '.join(VERSIONS)}")
    if not info.fps > 0:
        raise InputError(f"{where} has fps {info.fps:g}, which is no rate")
    for key, feature in info.features.items():
        if "dtype" not in feature or "shape" not in feature:
            raise InputError(f"{where} gives {key} no dtype or no shape")
    return info


def _why_no_dataset(store: Store, keys: dict[str, int]) -> str:
    if UNFINISHED in keys:
        return "writing it was interrupted: run the command that made it again"
    nested = [key.removesuffix("/" + INFO) for key in keys if key.endswith("/" + INFO)]
    if nested:
        return f"did you mean {store.where(nested[-1])}?"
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
        if not index_columns or index_columns[0] not in ("task", "__index_level_0__"):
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


def read_listing(store: Store, info: Info, keys: dict[str, int], faults: list[str]) -> list[EpisodeMeta]:
    """Return the episodes that the metadata lists, in order of episode number."""
    if info.is_v3:
        name = "meta/episodes"
        files = [key for key in keys if key.startswith("meta/episodes/") and key.endswith(".parquet")]
        rows = [row for key in files for row in read_table(store, key, leave_out=("stats",)).to_pylist()]
        parse_row = _parse_v3_row
    else:
        name = "meta/episodes.jsonl"
        rows = read_lines(store, name)
        parse_row = _parse_v2_row
    try:
        listing = [parse_row(row, info) for row in rows]
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{store.where(name)} does not fit the paths in {INFO}: no usable {error}") from None

    numbers = [meta.number for meta in listing]
    if not numbers:
        raise InputError(f"{store.where(name)} lists no episodes")
    if len(set(numbers)) < len(numbers):
        doubled = next(number for number in numbers if numbers.count(number) > 1)
        raise InputError(f"{store.where(name)} lists episode {doubled} twice")
    if numbers != list(range(len(numbers))):
        faults.append(f"{name} is out of order or has gaps, so lerobot shows another episode's images")
    return sorted(listing, key=lambda meta: meta.number)


def _parse_v2_row(row: dict[str, Any], info: Info) -> EpisodeMeta:
    number = int(row["episode_index"])
    indices = {"episode_chunk": number // info.chunks_size, "episode_index": number}
    video_path = info.video_path or ""
    videos = {camera: Span(video_path.format(video_key=camera, **indices)) for camera in info.cameras("video")}
    return EpisodeMeta(number, row.get("length"), row.get("tasks") or [], info.data_path.format(**indices), videos)


def _parse_v3_row(row: dict[str, Any], info: Info) -> EpisodeMeta:
    def indices(prefix: str) -> dict[str, int]:
        return {name: int(row[f"{prefix}/{name}"]) for name in ("chunk_index", "file_index")}

    video_path = info.video_path or ""
    videos = {
        camera: Span(
            key=video_path.format(video_key=camera, **indices(f"videos/{camera}")),
            start=float(row[f"videos/{camera}/from_timestamp"]),
            end=float(row[f"videos/{camera}/to_timestamp"]),
        )
        for camera in info.cameras("video")
    }
    data = info.data_path.format(**indices("data"))
    return EpisodeMeta(int(row["episode_index"]), row.get("length"), row.get("tasks") or [], data, videos)
