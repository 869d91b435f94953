"""A dataset's list of episodes: which files hold each one, and what else is said about it."""

import json
from collections import Counter
from dataclasses import dataclass, replace
from string import Formatter
from typing import Any

from reelkit.errors import InputError
from reelkit.lerobot.layout import INFO
from reelkit.lerobot.metadata import Info
from reelkit.lerobot.tables import read_lines, read_table
from reelkit.storage.store import Store

# The fields that each version's paths may use, and the spellings of the other version that mean the same.
_V3_FIELDS = "chunk_index", "file_index"
_V2_FIELDS = "episode_chunk", "episode_index"
_V3_ALIASES = {"episode_chunk": "chunk_index", "episode_file": "file_index"}
_V2_ALIASES = {"chunk_index": "episode_chunk", "file_index": "episode_index"}
_STANDARD_COLUMNS = "episode_index", "tasks", "length", "dataset_from_index", "dataset_to_index"
_POINTER_PREFIXES = "data/", "videos/", "meta/"


@dataclass(frozen=True)
class Span:
    """Where one camera's video of one episode is. A v2 file has no times: all of it is the episode."""

    key: str  # of the file
    start: float | None = None  # seconds
    end: float | None = None
    file_frames: int | None = None  # if the times were inferred: how many frames the file must have for them to hold


@dataclass(frozen=True)
class EpisodeMeta:
    """One episode, as the metadata lists it."""

    number: int
    length: int | None
    tasks: list[str]
    data: str  # the key of the parquet file that holds its rows
    videos: dict[str, Span]  # by camera
    attributes: dict[str, Any]  # the other values that are listed for it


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
    info = _with_checked_paths(info, store.where(INFO), faults)
    try:
        listing = [parse_row(row, info, faults) for row in rows]
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{store.where(name)} does not fit the paths in {INFO}: no usable {error}") from None

    numbers = [meta.number for meta in listing]
    if not numbers:
        raise InputError(f"{store.where(name)} lists no episodes")
    doubled, count = Counter(numbers).most_common(1)[0]
    if count > 1:
        raise InputError(f"{store.where(name)} lists episode {doubled} twice")
    if numbers != list(range(len(numbers))):
        faults.append(f"{name} is out of order or has gaps, so lerobot shows another episode's images")
    listing.sort(key=lambda meta: meta.number)
    if info.is_v3:
        for camera in info.cameras("video"):
            listing = _with_times(listing, camera, info.fps, faults)
    return listing


def _with_checked_paths(info: Info, where: str, faults: list[str]) -> Info:
    """Return `info` with the path patterns spelled as its version spells them."""
    allowed, aliases = (_V3_FIELDS, _V3_ALIASES) if info.is_v3 else (_V2_FIELDS, _V2_ALIASES)

    def checked(name: str, pattern: str, own_fields: tuple[str, ...]) -> str:
        try:
            used = [field for _, field, _, _ in Formatter().parse(pattern) if field is not None]
        except ValueError as error:
            raise InputError(f"{name} in {where} is not a pattern of paths: {error}") from None
        for field in used:
            if field in aliases:
                faults.append(f"{name} in {INFO} has {{{field}}} for {{{aliases[field]}}}, which lerobot refuses")
                pattern = pattern.replace("{" + field, "{" + aliases[field])
            elif field not in own_fields:
                listed = " and ".join(f"{{{known}}}" for known in own_fields)
                raise InputError(
                    f"{name} in {where} has {{{field}}}, but in {info.codebase_version} it may use only {listed}\n"
                    f"  correct {name} so that it names the files, or correct codebase_version"
                )
        return pattern

    video_path = (info.video_path or "") if info.cameras("video") else ""
    return replace(
        info,
        data_path=checked("data_path", info.data_path, allowed),
        video_path=checked("video_path", video_path, ("video_key", *allowed)),
    )


def _parse_v2_row(row: dict[str, Any], info: Info, faults: list[str]) -> EpisodeMeta:
    number = int(row["episode_index"])
    indices = {"episode_chunk": number // info.chunks_size, "episode_index": number}
    video_path = info.video_path or ""
    videos = {camera: Span(video_path.format(video_key=camera, **indices)) for camera in info.cameras("video")}
    return _episode_meta(row, info.data_path.format(**indices), videos, faults)


def _parse_v3_row(row: dict[str, Any], info: Info, faults: list[str]) -> EpisodeMeta:
    def indices(prefix: str) -> dict[str, int]:
        stated = {name: row.get(f"{prefix}/{name}") for name in _V3_FIELDS}
        if None in stated.values():
            faults.append(f"meta/episodes does not say which file of {prefix} holds an episode, so the first is taken")
        return {name: int(value or 0) for name, value in stated.items()}

    def seconds(column: str) -> float | None:
        return None if row.get(column) is None else float(row[column])

    video_path = info.video_path or ""
    videos = {
        camera: Span(
            key=video_path.format(video_key=camera, **indices(f"videos/{camera}")),
            start=seconds(f"videos/{camera}/from_timestamp"),
            end=seconds(f"videos/{camera}/to_timestamp"),
        )
        for camera in info.cameras("video")
    }
    return _episode_meta(row, info.data_path.format(**indices("data")), videos, faults)


def _episode_meta(row: dict[str, Any], data: str, videos: dict[str, Span], faults: list[str]) -> EpisodeMeta:
    tasks = row.get("tasks") or []
    return EpisodeMeta(
        number=int(row["episode_index"]),
        length=None if row.get("length") is None else int(row["length"]),
        tasks=[tasks] if isinstance(tasks, str) else tasks,
        data=data,
        videos=videos,
        attributes=_attributes(row, faults),
    )


def _attributes(row: dict[str, Any], faults: list[str]) -> dict[str, Any]:
    attributes = {}
    for key, value in row.items():
        if value is None or key in _STANDARD_COLUMNS or key.startswith((*_POINTER_PREFIXES, "__index")):
            continue
        try:
            json.dumps(value)
            attributes[key] = value
        except TypeError:
            faults.append(f"the episodes' {key} is neither text nor numbers, so it is left out")
    return attributes


def _with_times(listing: list[EpisodeMeta], camera: str, fps: float, faults: list[str]) -> list[EpisodeMeta]:
    """Return the listing with a start for each of a camera's spans. Without one, episodes follow each other."""
    if all(meta.videos[camera].start is not None for meta in listing):
        return listing
    faults.append(f"meta/episodes has no from_timestamp for {camera}, which lerobot needs")
    frames_in_file = Counter[str]()
    for meta in listing:
        frames_in_file[meta.videos[camera].key] += meta.length or 0
    frames_before = Counter[str]()
    timed = []
    for meta in listing:
        key = meta.videos[camera].key
        start = frames_before[key] / fps
        frames_before[key] += meta.length or 0
        span = Span(key, start, frames_before[key] / fps, frames_in_file[key])
        timed.append(replace(meta, videos=meta.videos | {camera: span}))
    return timed
