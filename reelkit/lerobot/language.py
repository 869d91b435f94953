"""lerobot's language columns. Each row holds a list of items, which may name a camera or a time in the episode."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from reelkit.episode import Episode
from reelkit.lerobot.layout import DatasetSpec
from reelkit.lerobot.tables import is_list, to_numpy

LANGUAGE = "language"  # their dtype


def language_columns(spec: DatasetSpec) -> list[str]:
    """Return the keys of a dataset's language columns."""
    return [key for key in spec.extras if spec.features[key]["dtype"] == LANGUAGE]


def with_language_on_row_times(episode: Episode, spec: DatasetSpec) -> Episode:
    """Return the episode with the times in its language columns counted as a copy counts them: row n is at n / fps.

    Each item then holds for the same rows as before, also where rows were deleted or do not start at 0.
    """
    keys = [key for key in language_columns(spec) if _has_field(episode.extras[key], "timestamp")]
    if not keys or "timestamp" not in episode.extras:
        return episode
    old_times = to_numpy(episode.extras["timestamp"]).ravel().astype(np.float32)
    new_times = (np.arange(len(episode)) / spec.fps).astype(np.float32)
    if np.array_equal(old_times, new_times) or not (np.diff(old_times) > 0).all():
        return episode

    columns = {}
    for key in keys:
        stated = _field(episode.extras[key], "timestamp")
        times = stated.to_numpy(zero_copy_only=False).astype(np.float32)
        outside = times - times.clip(old_times[0], old_times[-1])  # seconds before the first row, or after the last
        moved = (np.interp(times, old_times, new_times) + outside).astype(np.float32)
        values = pa.array(moved, from_pandas=True).cast(stated.type, safe=False)
        columns[key] = _with_field(episode.extras[key], "timestamp", values, np.ones(len(values), bool))
    return replace(episode, extras={**episode.extras, **columns})


def with_cameras_renamed(column: Any, new_keys: Mapping[str, str | None]) -> Any:
    """Return a language column with each camera's new key. The items about a camera whose key is None are removed."""
    if not _has_field(column, "camera"):
        return column
    stated = _field(column, "camera")
    cameras = stated.to_pylist()
    is_kept = np.array([camera is None or new_keys.get(camera, camera) is not None for camera in cameras], bool)
    values = pa.array([new_keys.get(camera, camera) for camera in cameras], stated.type)
    return _with_field(column, "camera", values, is_kept)


def _has_field(column: Any, name: str) -> bool:
    kind = column.type
    return is_list(kind) and pa.types.is_struct(kind.value_type) and name in kind.value_type.names


def _field(column: Any, name: str) -> pa.Array:
    """Return one field of all items of all rows."""
    return pa.chunked_array(column).combine_chunks().flatten().field(name)


def _with_field(column: Any, name: str, values: pa.Array, is_kept: NDArray[np.bool_]) -> pa.ChunkedArray:
    """Return the column with new values for one field of all its items, and with only the items that are kept."""
    rows = pa.chunked_array(column).combine_chunks()
    items = rows.flatten()
    fields = dict(zip(items.type.names, items.flatten(), strict=True)) | {name: values}
    kept_items = pa.StructArray.from_arrays(list(fields.values()), fields=list(items.type)).filter(is_kept)
    lengths = np.bincount(rows.value_parent_indices().to_numpy()[is_kept], minlength=len(rows))
    offsets = pa.array(np.cumsum([0, *lengths]), rows.offsets.type)
    return pa.chunked_array([type(rows).from_arrays(offsets, kept_items, type=rows.type, mask=rows.is_null())])
