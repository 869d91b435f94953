"""Finding each episode's rows in a dataset's parquet files."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from reelkit.episode import Floats
from reelkit.errors import InputError
from reelkit.lerobot.metadata import EpisodeMeta, Info
from reelkit.lerobot.tables import read_table, to_numpy
from reelkit.parallel import prefetch_map
from reelkit.storage.store import Store


@dataclass(frozen=True, eq=False)
class EpisodeRows:
    """One episode's rows in one parquet file, in frame order."""

    key: str  # of the file
    table: pa.Table
    positions: NDArray[np.int64]  # each row's number in the file
    where: str  # names the episode and the file in errors

    def vector(self, column: str) -> Floats:
        """Return a column as floats, [rows, dimensions]. It has no dimensions if the column is missing."""
        if column not in self.table.column_names:
            return np.empty((len(self.table), 0), np.float32)
        try:
            values = to_numpy(self.table[column]).reshape(len(self.table), -1)
            return values if values.dtype.kind == "f" else values.astype(np.float64)
        except ValueError as error:
            raise InputError(f"{column} of {self.where} is not a vector of numbers: {error}") from None

    def instructions(self, meta: EpisodeMeta, tasks: dict[int, str]) -> list[str]:
        """Return each row's instruction, or only the episode's first if the rows have no `task_index`."""
        if "task_index" not in self.table.column_names:
            if not meta.tasks:
                raise InputError(f"{self.where} has no task")
            return meta.tasks[:1]
        try:
            return [tasks[number] for number in to_numpy(self.table["task_index"]).ravel().tolist()]
        except KeyError as error:
            raise InputError(f"{self.where} has task_index {error}, which the list of tasks lacks") from None

    def leading_frames(self, fps: float) -> int:
        """Return how many video frames come before the first row, according to its timestamp."""
        if "timestamp" not in self.table.column_names:
            return 0
        seconds: float = self.table["timestamp"][0].as_py()
        return round(seconds * fps)


def read_rows(
    store: Store, info: Info, listing: list[EpisodeMeta], keys: dict[str, int], faults: list[str]
) -> list[EpisodeRows]:
    """Return the rows of each listed episode, without image columns. `keys` are the dataset's files."""
    data_files = [key for key in keys if key.startswith("data/") and key.endswith(".parquet")]
    files = data_files if info.is_v3 else [meta.data for meta in listing]
    tables = prefetch_map(lambda key: read_table(store, key, leave_out=info.cameras("image")), files)

    candidates: dict[int, dict[str, EpisodeRows]] = {meta.number: {} for meta in listing}  # by episode, then by file
    for position, (key, table) in enumerate(zip(files, tables, strict=True)):
        if not info.is_v3:
            episode_indices = np.full(len(table), listing[position].number)
        elif "episode_index" in table.column_names:
            episode_indices = to_numpy(table["episode_index"]).ravel()
        else:
            raise InputError(f"{store.where(key)} has no episode_index column")
        for number, rows in _split_by_episode(store, key, table, episode_indices, faults):
            if number in candidates:
                candidates[number][key] = rows

    chosen = [_choose_rows(store, meta, candidates[meta.number], faults) for meta in listing]
    unused = sorted(set(data_files) - {rows.key for rows in chosen})
    faults.extend(f"{key} belongs to no listed episode, so it is left out" for key in unused)
    return chosen


def _split_by_episode(
    store: Store, key: str, table: pa.Table, episode_indices: NDArray[np.int64], faults: list[str]
) -> Iterator[tuple[int, EpisodeRows]]:
    """Yield the number and the rows of each episode in one file."""
    if "frame_index" in table.column_names and len(table):
        frame_indices = to_numpy(table["frame_index"]).ravel()
    else:
        frame_indices = np.arange(len(table))
    order = np.lexsort((frame_indices, episode_indices))
    if (np.diff(order) != 1).any():
        faults.append(f"the rows of {key} are out of order")
        table = table.take(order)

    numbers, starts, counts = np.unique(episode_indices[order], return_index=True, return_counts=True)
    for number, start, count in zip(numbers.tolist(), starts, counts, strict=True):
        where = f"episode {number} in {store.where(key)}"
        positions = order[start : start + count]
        if (np.diff(frame_indices[positions]) != 1).any():
            raise InputError(f"{where} has a doubled or missing frame_index")
        yield number, EpisodeRows(key, table.slice(start, count), positions, where)


def _choose_rows(store: Store, meta: EpisodeMeta, by_file: dict[str, EpisodeRows], faults: list[str]) -> EpisodeRows:
    """Return an episode's rows from the file that is listed for it, or else from the only file that has any."""
    if meta.data in by_file:
        rows = by_file[meta.data]
    elif len(by_file) == 1:
        (rows,) = by_file.values()
        faults.append(f"episode {meta.number} is in {rows.key}, not in {meta.data} as listed")
    else:
        raise InputError(f"{store.where(meta.data)} is missing or has no rows of episode {meta.number}")
    if meta.length not in (None, len(rows.table)):
        faults.append(f"episode {meta.number} has {len(rows.table)} rows, not {meta.length} as listed")
    return rows
