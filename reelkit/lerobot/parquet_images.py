"""Cameras whose frames are images in the rows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from reelkit.episode import Frames
from reelkit.errors import InputError
from reelkit.lerobot.tables import is_text
from reelkit.storage.store import Store
from reelkit.video.clips import DROP_ADVICE
from reelkit.video.images import decode_image, decode_raw_image

IMAGE_TYPE = pa.struct([("bytes", pa.binary()), ("path", pa.string())])  # as lerobot stores an image


@dataclass(frozen=True, eq=False)
class ParquetImages:
    """A `Video` whose frames are in the column `camera` of the parquet file `key`, as image files or their paths."""

    store: Store
    key: str
    camera: str
    rows: Sequence[int]  # each frame's row number in the file
    sizes: Mapping[str, tuple[int, int]]  # the height and width that each camera's images must have, once that is known

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def where(self) -> str:
        """The column and its file, for messages."""
        return f"{self.camera} in {self.store.where(self.key)}"

    def read(self, numbers: Sequence[int] | None = None) -> Frames:
        """Decode the frames with these numbers, or all frames."""
        frames = [decode_image(data, self.where) for data in self._image_files(numbers)]
        size = self.sizes.get(self.camera, frames[0].shape[1:3])
        if any(frame.shape[1:3] != size for frame in frames):
            raise InputError(f"not all images of {self.where} are {size} pixels high and wide\n  {DROP_ADVICE}")
        return np.concatenate(frames)

    def raw_images(self, numbers: Sequence[int]) -> Iterator[NDArray[Any]]:
        """Yield these frames with their own channels and type."""
        return (decode_raw_image(data, self.where) for data in self._image_files(numbers))

    def embedded(self) -> pa.Array:
        """Return a column that holds each frame's image file, unchanged. Raises InputError if one is no image."""
        files = self._image_files(None)
        for data in files:
            decode_raw_image(data, self.where)
        return pa.array([{"bytes": data, "path": None} for data in files], IMAGE_TYPE)

    def has_outside_files(self) -> bool:
        """Tell whether any row holds only the path of its image."""
        return any(isinstance(cell, str) for cell in self._cells(None))

    def _image_files(self, numbers: Sequence[int] | None) -> list[bytes]:
        return [self._outside_file(cell) if isinstance(cell, str) else cell for cell in self._cells(numbers)]

    def _outside_file(self, path: str) -> bytes:
        data = self.store.get(path)
        if data is None:
            raise InputError(f"{self.where} names the image {path}, which is missing")
        return data

    def _cells(self, numbers: Sequence[int] | None) -> list[bytes | str]:
        """Return each frame's image file, or else its path. Only the row groups around them are read."""
        rows = np.asarray(self.rows)
        if numbers is not None:
            rows = rows[list(numbers)]
        try:
            with pq.ParquetFile(self.store.path(self.key)) as file:
                if self.camera not in file.schema_arrow.names:
                    raise InputError(f"{self.store.where(self.key)} has no column {self.camera}")
                group_sizes = [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)]
                group_starts = np.cumsum([0, *group_sizes])
                first_group, last_group = np.searchsorted(group_starts, [rows.min(), rows.max()], side="right") - 1
                column = file.read_row_groups(range(first_group, last_group + 1), [self.camera])[0]
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"{self.where} cannot be read: {error}") from None
        kind = column.type
        if not (
            pa.types.is_struct(kind) or pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or is_text(kind)
        ):
            raise InputError(f"{self.where} is declared as images, and holds {kind}\n  correct its dtype in info.json")
        cells = column.take(rows - group_starts[first_group]).to_pylist()
        return [((cell.get("bytes") or cell.get("path")) if isinstance(cell, dict) else cell) or b"" for cell in cells]
