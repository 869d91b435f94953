"""What a dataset says about itself. The reader checks it against the rows and the streams."""

from dataclasses import dataclass
from typing import Any

from reelkit.errors import InputError
from reelkit.lerobot.layout import INFO, PROVENANCE, UNFINISHED, Provenance
from reelkit.lerobot.tables import read_bytes, read_lines, read_table
from reelkit.serialization import from_json, load_versioned, parse_as
from reelkit.storage.store import Store

VERSIONS = "v2.0", "v2.1", "v3.0"


@dataclass(frozen=True)
class Info:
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


@dataclass(frozen=True)
class Span:
    """Where one camera's video of one episode is. A v2 file has no times: all of it is the episode."""

    key: str
    start: float | None = None
    end: float | None = None


@dataclass(frozen=True)
class EpisodeMeta:
    """One episode, as the metadata lists it."""

    number: int
    length: int | None
    tasks: list[str]
    data: str
    videos: dict[str, Span]


def read_info(store: Store, keys: dict[str, int]) -> Info:
    if INFO not in keys:
        inside = [key.removesuffix("/" + INFO) for key in keys if key.endswith("/" + INFO)]
        if UNFINISHED in keys:
            why = "writing it was interrupted: run the command that made it again"
        elif inside:
            why = f"did you mean {store.where(inside[-1])}?"
        else:
            why = f"it has no {INFO}" if keys else "nothing is there"
        raise InputError(f"there is no LeRobot dataset at {store.location}\n  {why}")
    plain = from_json(read_bytes(store, INFO), store.where(INFO))
    # GR00T-Dreams writes the v2 layout and no version.
    info = parse_as(
        Info, {"codebase_version": "v2.0", **plain} if isinstance(plain, dict) else plain, store.where(INFO)
    )
    if info.codebase_version not in VERSIONS:
        raise InputError(f"{store.where(INFO)} has version {info.codebase_version}; we read {', '.join(VERSIONS)}")
    if not info.fps > 0:
        raise InputError(f"{store.where(INFO)} has fps {info.fps:g}, which is no rate")
    for key, feature in info.features.items():
        if not {"dtype", "shape"} <= feature.keys():
            raise InputError(f"{store.where(INFO)} gives {key} no dtype or no shape")
    return info


def read_provenance(store: Store, keys: dict[str, int]) -> Provenance:
    if PROVENANCE not in keys:
        return Provenance()
    return load_versioned(Provenance, read_bytes(store, PROVENANCE), store.where(PROVENANCE))


def read_tasks(store: Store, info: Info, faults: list[str]) -> dict[int, str]:
    """By `task_index`, whatever the order of the rows."""
    if info.codebase_version == "v3.0":
        key = "meta/tasks.parquet"
        table = read_table(store, key)
        rows = table.to_pylist()
        if (table.schema.pandas_metadata or {}).get("index_columns", [{}])[:1] not in (["task"], ["__index_level_0__"]):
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
    if info.codebase_version == "v3.0" and list(tasks) != list(range(len(tasks))):
        faults.append(f"the rows of {key} are out of order, so lerobot gives the wrong instructions")
    return dict(sorted(tasks.items()))


def read_listing(store: Store, info: Info, keys: dict[str, int], faults: list[str]) -> list[EpisodeMeta]:
    """In order of episode number."""
    cameras = [key for key, feature in info.features.items() if feature["dtype"] == "video"]
    v3 = info.codebase_version == "v3.0"
    name = "meta/episodes" if v3 else "meta/episodes.jsonl"
    if v3:
        files = [key for key in keys if key.startswith("meta/episodes/") and key.endswith(".parquet")]
        rows = [row for key in files for row in read_table(store, key, leave_out=("stats",)).to_pylist()]
    else:
        rows = read_lines(store, name)
    try:
        listed = [(_listed_v3 if v3 else _listed_v2)(row, info, cameras) for row in rows]
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{store.where(name)} does not fit the paths in {INFO}: no usable {error}") from None
    numbers = [episode.number for episode in listed]
    if not numbers:
        raise InputError(f"{store.where(name)} lists no episodes")
    if len(set(numbers)) < len(numbers):
        twice = next(number for number in numbers if numbers.count(number) > 1)
        raise InputError(f"{store.where(name)} lists episode {twice} twice")
    if numbers != list(range(len(numbers))):
        faults.append(f"{name} is out of order or has gaps, so lerobot shows another episode's pictures")
    return sorted(listed, key=lambda episode: episode.number)


def _listed_v2(row: dict[str, Any], info: Info, cameras: list[str]) -> EpisodeMeta:
    number = int(row["episode_index"])
    place = {"episode_chunk": number // info.chunks_size, "episode_index": number}
    videos = {camera: Span((info.video_path or "").format(video_key=camera, **place)) for camera in cameras}
    return EpisodeMeta(number, row.get("length"), row.get("tasks") or [], info.data_path.format(**place), videos)


def _listed_v3(row: dict[str, Any], info: Info, cameras: list[str]) -> EpisodeMeta:
    def place(series: str) -> dict[str, int]:
        return {name: int(row[f"{series}/{name}"]) for name in ("chunk_index", "file_index")}

    videos = {
        camera: Span(
            (info.video_path or "").format(video_key=camera, **place(f"videos/{camera}")),
            float(row[f"videos/{camera}/from_timestamp"]),
            float(row[f"videos/{camera}/to_timestamp"]),
        )
        for camera in cameras
    }
    data = info.data_path.format(**place("data"))
    return EpisodeMeta(int(row["episode_index"]), row.get("length"), row.get("tasks") or [], data, videos)
