"""Parquet and JSON Lines files as Arrow tables, and Arrow columns as arrays."""

import io
import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from reelkit.errors import InputError
from reelkit.serialization import from_json
from reelkit.storage.store import Store
from reelkit.video.clips import refuse_lfs_pointer


def read_bytes(store: Store, key: str) -> bytes:
    """Return one of a dataset's files. Raises InputError if it is missing or is a Git LFS pointer."""
    data = store.get(key)
    if data is None:
        raise InputError(f"{store.where(key)} is missing")
    refuse_lfs_pointer(data, store.where(key))
    return data


def read_lines(store: Store, key: str) -> list[dict[str, Any]]:
    """Return the objects in a JSON Lines file. Blank lines are skipped."""
    return parse_lines(read_bytes(store, key), store.where(key))


def parse_lines(data: bytes, where: str) -> list[dict[str, Any]]:
    """Return the objects in the bytes of a JSON Lines file, which `where` names."""
    lines = {f"{where}, line {number},": line for number, line in enumerate(data.splitlines(), 1) if line.strip()}
    objects = {place: from_json(line, place) for place, line in lines.items()}
    for place, parsed in objects.items():
        if not isinstance(parsed, dict):
            raise InputError(f"{place} is not a JSON object\n  write one object, in braces, on each line")
    return list(objects.values())


def as_integer(value: Any) -> Any:
    """Return a whole number that JSON holds as 6.0 or "6" as an integer, and any other value as it is."""
    match = re.fullmatch(r"(\d+)(\.0)?", str(value))
    return int(match[1]) if match and not isinstance(value, int) else value


def read_table(store: Store, key: str, leave_out: tuple[str, ...] = ()) -> pa.Table:
    """Return a parquet file without the columns whose name, or the part before its slash, is in `leave_out`."""
    path = store.path(key)
    try:
        with pq.ParquetFile(path) as file:
            folders = tuple(f"{name}/" for name in leave_out)
            names = file.schema_arrow.names
            columns = [name for name in names if name not in leave_out and not name.startswith(folders)]
            return file.read(columns, use_threads=False)
    except (pa.ArrowException, OSError) as error:
        read_bytes(store, key)  # raises a better error for a missing file or a Git LFS pointer
        raise InputError(f"{store.where(key)} is not a whole parquet file: {error}") from None


def to_parquet(tables: list[pa.Table]) -> bytes:
    """Return a parquet file with one row group for each table."""
    file = io.BytesIO()
    with pq.ParquetWriter(file, tables[0].schema, compression="snappy") as writer:
        for table in tables:
            writer.write_table(table)
    return file.getvalue()


def is_list(kind: pa.DataType) -> bool:
    """Tell whether an Arrow type is a list, of fixed length or not."""
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def is_text(kind: pa.DataType) -> bool:
    """Tell whether an Arrow type is a string. pandas stores a categorical column as a dictionary of them."""
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def is_number(kind: pa.DataType) -> bool:
    """Tell whether an Arrow type is a boolean, an integer or a float."""
    return bool(pa.types.is_boolean(kind) or pa.types.is_integer(kind) or pa.types.is_floating(kind))


def row_layout(column: Any) -> tuple[list[int] | None, pa.DataType]:
    """Return the shape of a column's rows, [] for scalars or None if they differ, and the type of its elements."""
    shape: list[int] | None = []
    while is_list(column.type):
        lengths = pc.unique(pc.list_value_length(column)).to_pylist()
        shape = [*shape, lengths[0]] if shape is not None and len(lengths) == 1 and lengths[0] else None
        column = pc.list_flatten(column)
    return shape, column.type


def common_type(kinds: Iterable[pa.DataType]) -> pa.DataType | None:
    """Return an Arrow type that holds the values of all these types, or None if there is none."""
    schemas = [pa.schema([("column", kind)]) for kind in dict.fromkeys(kinds)]
    try:
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except pa.ArrowException:
        return None


def to_numpy(column: Any) -> NDArray[Any]:
    """Return an Arrow column as [rows] for scalars, or [rows, ...] for lists. Raises ValueError for ragged lists."""
    shape = [len(column)]
    values = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    while is_list(values.type):
        lengths = values.value_lengths().unique().to_pylist()
        if len(lengths) != 1 or lengths[0] is None:
            raise ValueError(f"its rows differ in length: {lengths[:5]}")
        shape.append(lengths[0])
        values = values.flatten()
    return np.asarray(values.to_numpy(zero_copy_only=False)).reshape(shape)


def to_arrow(values: NDArray[Any], shape: list[int]) -> pa.Array:
    """Return [rows, ...] as lerobot stores a feature of this shape: as scalars for [1], and otherwise as lists."""
    column = pa.array(values.ravel())
    if shape == [1]:
        return column
    for width in reversed(shape):
        column = pa.FixedSizeListArray.from_arrays(column, width)
    return column
