"""The files of a dataset that are neither its rows, its video nor LeRobot's own metadata."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from functools import partial

from reelkit.lerobot.layout import BOOKKEEPING, EXTRAS, HEARTBEAT, INFO, MODALITY, STATS, UNFINISHED, LookupTable
from reelkit.lerobot.tables import read_bytes
from reelkit.storage.store import Store

_OF_AN_EPISODE = re.compile(rf"{EXTRAS}/episode_(\d+)/(.+)")
# These say nothing about single episodes, so they hold for any selection.
_OF_THE_DATASET = re.compile(rf"{EXTRAS}/dataset_meta\.json|meta/embodiment\.json|(LICEN[CS]E|NOTICE)[^/]*")
# What a writer makes anew, in either version of the format, as the beginnings of keys.
_REWRITTEN = (
    *("videos/", INFO, STATS, MODALITY, UNFINISHED, HEARTBEAT),
    *("meta/episodes/", "meta/episodes.jsonl", "meta/episodes_stats.jsonl", "meta/tasks.jsonl", "meta/tasks.parquet"),
    *("meta/dreamreel.json", "meta/pushed.json"),
)


def episode_files(store: Store, keys: Iterable[str]) -> dict[int, dict[str, Callable[[], bytes]]]:
    """Return a reader for each file in `extras/episode_NNNNNN/`, by episode number and then by file name."""
    files: dict[int, dict[str, Callable[[], bytes]]] = defaultdict(dict)
    for key in keys:
        if match := _OF_AN_EPISODE.fullmatch(key):
            files[int(match[1])][match[2]] = partial(read_bytes, store, key)
    return files


def dataset_files(store: Store, keys: Iterable[str]) -> dict[str, bytes]:
    """Return the side files that hold for any selection of a dataset's episodes."""
    return {key: store.read(key) for key in keys if _OF_THE_DATASET.fullmatch(key)}


def lookup_tables(store: Store, keys: Collection[str], columns: Iterable[str]) -> dict[str, LookupTable]:
    """Return the table of each column that has one, as `subtask_index` has `meta/subtasks.parquet`."""
    tables = {}
    for column in columns:
        if "_index" in column and column not in BOOKKEEPING:
            stem = f"meta/{column.replace('_index', 's')}"
            if key := next((key for key in (f"{stem}.parquet", f"{stem}.jsonl") if key in keys), None):
                tables[column] = LookupTable(key, read_bytes(store, key))
    return tables


def is_hidden(key: str) -> bool:
    """Tell whether a file is a tool's and not the dataset's, such as `.git/config` or macOS's `._file-000.parquet`."""
    return key.startswith(".") or "/." in key


def other_files(keys: Iterable[str], used: Collection[str], cameras: Collection[str]) -> list[str]:
    """Return the files whose meaning we do not know. `used` were read, and `cameras` are stored as images."""

    def is_known(key: str) -> bool:
        top, *folders = key.split("/")
        holds_rows = top == "data" and key.endswith(".parquet")
        is_frame = top == "images" and any(camera in folders for camera in cameras)
        return key in used or holds_rows or is_frame or key.startswith(_REWRITTEN)

    return [key for key in keys if not is_known(key) and not _OF_AN_EPISODE.fullmatch(key)]
