"""Finding each episode's rows in a dataset's parquet files."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from reelkit.episode import Floats
from reelkit.errors import InputError
from reelkit.lerobot.listing import EpisodeMeta
from reelkit.lerobot.metadata import Info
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

    def timestamps(self, fps: float) -> NDArray[np.float64]:
        """Return each row's time in seconds. Without timestamps, it follows from the row's `frame_index`."""
        if "timestamp" in self.table.column_names:
            return self.vector("timestamp").ravel().astype(np.float64)
        return _frame_indices(self.table) / fps

    def check_frame_indices(self, faults: list[str]) -> None:
        """Raise InputError if two rows claim the same frame."""
        steps = np.diff(_frame_indices(self.table))
        if (steps <= 0).any():
            if not _has_rising_timestamps(self.table):
                raise InputError(f"{self.where} has a doubled frame_index")
            faults.append(f"{self.where} has a doubled frame_index, so its rows are taken in the order of their times")
        elif (steps > 1).any():
            faults.append(f"{self.where} lacks the rows of some frames")


def _frame_indices(table: pa.Table) -> NDArray[np.int64]:
    if "frame_index" in table.column_names and len(table):
        return to_numpy(table["frame_index"]).ravel()
    return np.arange(len(table))


def _has_rising_timestamps(table: pa.Table) -> bool:
    if "timestamp" not in table.column_names:
        return False
    return bool((np.diff(to_numpy(table["timestamp"]).ravel()) > 0).all())


class RowFinder:
    """Reads a dataset's parquet files, without their image columns, and finds each listed episode in them."""

    def __init__(
        self, store: Store, info: Info, listing: list[EpisodeMeta], keys: dict[str, int], faults: list[str]
    ) -> None:
        self.store = store
        self.faults = faults
        self._info = info
        self._errors: dict[str, InputError] = {}  # by file
        self._found: dict[int, dict[str, EpisodeRows]] = {meta.number: {} for meta in listing}  # by episode and file

        data_files = [key for key in keys if key.startswith("data/") and key.endswith(".parquet")]
        files = data_files if info.is_v3 else [meta.data for meta in listing]
        for position, (key, table) in enumerate(zip(files, prefetch_map(self._read, files), strict=True)):
            if table is None:
                continue
            if info.is_v3:
                episode_indices = to_numpy(table["episode_index"]).ravel()
            else:
                episode_indices = np.full(len(table), listing[position].number)
            for number, rows in self._split_by_episode(key, table, episode_indices):
                if number in self._found:
                    self._found[number][key] = rows

        used = {self._file_of(meta) for meta in listing}
        faults.extend(f"{key} belongs to no listed episode, so it is left out" for key in data_files if key not in used)

    def rows(self, meta: EpisodeMeta) -> EpisodeRows:
        """Return an episode's rows. Raises InputError if they cannot be read."""
        key = self._file_of(meta)
        if key in self._errors:
            raise self._errors[key]
        if key not in self._found[meta.number]:
            raise InputError(f"{self.store.where(key)} is missing or has no rows of episode {meta.number}")
        rows = self._found[meta.number][key]
        rows.check_frame_indices(self.faults)
        if key != meta.data:
            self.faults.append(f"episode {meta.number} is in {key}, not in {meta.data} as listed")
        if meta.length not in (None, len(rows.table)):
            self.faults.append(f"episode {meta.number} has {len(rows.table)} rows, not {meta.length} as listed")
        return rows

    def _file_of(self, meta: EpisodeMeta) -> str:
        """Return the only file that has rows of an episode, or else the file that is listed for it."""
        files = list(self._found[meta.number])
        return files[0] if len(files) == 1 and meta.data not in self._errors else meta.data

    def _read(self, key: str) -> pa.Table | None:
        try:
            table = read_table(self.store, key, leave_out=self._info.cameras("image"))
            if self._info.is_v3 and "episode_index" not in table.column_names:
                raise InputError(f"{self.store.where(key)} has no episode_index column")
        except InputError as error:
            self._errors[key] = error
            return None
        return table

    def _split_by_episode(
        self, key: str, table: pa.Table, episode_indices: NDArray[np.int64]
    ) -> Iterator[tuple[int, EpisodeRows]]:
        """Yield the number and the rows of each episode in one file."""
        order = np.argsort(episode_indices, kind="stable")
        numbers, starts, counts = np.unique(episode_indices[order], return_index=True, return_counts=True)
        frame_indices = _frame_indices(table)
        for positions in np.split(order, starts[1:]):
            if len(np.unique(frame_indices[positions])) == len(positions):  # else they stay as they are stored
                positions[:] = positions[np.argsort(frame_indices[positions])]
        if (np.diff(order) != 1).any():
            self.faults.append(f"the rows of {key} are out of order")
            table = table.take(order)
        for number, start, count in zip(numbers.tolist(), starts, counts, strict=True):
            where = f"episode {number} in {self.store.where(key)}"
            yield number, EpisodeRows(key, table.slice(start, count), order[start : start + count], where)
