"""Opening an HDF5 file and reading its attributes and arrays, with errors that name the file."""

import math
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from reelkit.errors import InputError
from reelkit.video.clips import LFS_POINTER, refuse_lfs_pointer

# h5py raises any of these for damage, depending on which part of the file it hits.
DAMAGE_ERRORS = OSError, KeyError, RuntimeError, zlib.error


@dataclass(frozen=True)
class Hdf5File:
    """An HDF5 file. It is open only while something is read, so any number of them can be in use."""

    location: str  # for messages
    path: Path

    @contextmanager
    def open(self, member: str = "/") -> Iterator[Any]:
        """Yield one of the file's groups or arrays. h5py's errors inside the block become InputError."""
        try:
            file = h5py.File(self.path, "r", locking="best-effort")  # some cluster file systems have no locks
        except OSError as error:
            raise self._opening_error(error) from None
        try:
            with file:
                yield file[member]
        except DAMAGE_ERRORS as error:
            raise InputError(f"{member} in {self.location} cannot be read: {error}") from None

    def _opening_error(self, error: OSError) -> InputError:
        if isinstance(error, BlockingIOError):
            return InputError(f"another program is writing {self.location}\n  wait until it has closed the file")
        with self.path.open("rb") as file:
            refuse_lfs_pointer(file.read(len(LFS_POINTER)), self.location)
        cause = "is cut short or damaged" if h5py.is_hdf5(self.path) else "is not an HDF5 file"
        return InputError(f"{self.location} {cause}: {error}\n  copy or download it again, or leave this file out")


def plain(attribute: Any) -> Any:
    """Return the value of an attribute as text, a number or a list of them. Any other value becomes None."""
    value = attribute.tolist() if isinstance(attribute, np.ndarray | np.generic) else attribute
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, str):
        value = value.encode(errors="surrogateescape")  # as h5py has decoded it
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value if isinstance(value, int | float) else None


def read_rows(array: Any, numbers: Sequence[int]) -> NDArray[Any]:
    """Return the rows of an HDF5 array that have these rising numbers."""
    wanted = np.asarray(numbers)
    if _is_plain_gzip(array):
        return _inflate_rows(array, wanted)
    if (np.diff(wanted) == 1).all():
        return np.asarray(array[wanted[0] : wanted[-1] + 1])
    return np.stack([array[number] for number in wanted])


def _is_plain_gzip(array: Any) -> bool:
    """Tell whether all of an array's chunks were written, with gzip as their only filter."""
    if array.compression != "gzip" or array.id.get_create_plist().get_nfilters() != 1:
        return False
    chunks = math.prod(math.ceil(size / chunk) for size, chunk in zip(array.shape, array.chunks, strict=True))
    return bool(array.id.get_num_chunks() == chunks)


def _inflate_rows(array: Any, wanted: NDArray[np.int64]) -> NDArray[Any]:
    """Read rows chunk by chunk.

    h5py gives each colour of a picture its own chunks, which HDF5 then interleaves one byte at a time, while all other
    threads wait. That takes longer than encoding the video. numpy and zlib are three times as fast, and run in threads.
    """
    chunk_shape, dtype = array.chunks, array.dtype
    regions = list(_regions(array))
    rows = np.empty((len(wanted), *array.shape[1:]), dtype)
    for first in np.unique(wanted - wanted % chunk_shape[0]).tolist():
        start, stop = np.searchsorted(wanted, [first, first + chunk_shape[0]]).tolist()
        in_chunk = wanted[start:stop] - first
        for corner, in_row, inside in regions:
            is_stored_raw, data = array.id.read_direct_chunk((first, *corner))
            chunk = np.frombuffer(data if is_stored_raw else zlib.decompress(data), dtype).reshape(chunk_shape)
            rows[start:stop, *in_row] = chunk.take(in_chunk, axis=0)[:, *inside]
    return rows


def _regions(array: Any) -> Iterator[tuple[list[int], list[slice], list[slice]]]:
    """Yield for each chunk of the first row its corner, the part of the row that it holds, and where it holds that.

    The last is all of the chunk, unless it reaches past the array's edge.
    """
    first_row = slice(0, 1), *(slice(0, size) for size in array.shape[1:])
    for _, *in_row in array.iter_chunks(first_row):
        yield [side.start for side in in_row], in_row, [slice(side.stop - side.start) for side in in_row]
