"""The columns, depth cameras and side files that a mix of two datasets keeps, with the meaning that each had."""

import io
import re
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from dreamreel.curate.carry import log_left_out
from dreamreel.curate.instructions import InstructionColumns, as_texts
from reelkit.episode import Episode
from reelkit.errors import InputError
from reelkit.lerobot import modality
from reelkit.lerobot.declarations import inherit_declarations
from reelkit.lerobot.language import LANGUAGE
from reelkit.lerobot.layout import MODALITY, DatasetSpec, Feature, LookupTable, camera_info
from reelkit.lerobot.reader import Dataset
from reelkit.lerobot.tables import common_type, parse_lines, to_parquet
from reelkit.progress import log
from reelkit.serialization import to_json
from reelkit.text import cell

_MAY_NUMBER_TEXTS = re.compile(r"index|annotation")  # in the name of a column of integers
_NUMBERS_A_TASK = re.compile(r"tasks?_ind(ex|ices)")  # in the name of an episode's own value
# What decides the values of a depth camera, in its `info`.
_DEPTH_KEYS = (
    *("depth_unit", "video.codec", "video.pix_fmt"),
    *("video.depth_min", "video.depth_max", "video.shift", "video.use_log"),
)

Columns = list[Any]  # one column, as an Arrow array for each episode of the first dataset and then of the second


def merge(first: Dataset, second: Dataset) -> tuple[DatasetSpec, list[Episode]]:
    """Return a template for the episodes of both datasets, and those episodes. Says what is left out."""
    _require_same_modality(first, second)
    spec = first.template
    other = second.template
    instructions = InstructionColumns(first), InstructionColumns(second)
    columns: dict[str, Columns] = {}
    tables = {}
    for key in dict.fromkeys([*spec.extras, *other.extras]):
        if any(key in side.columns for side in instructions):
            column = _instructions(key, (first, second), instructions)
        elif key in spec.lookup_tables and key in other.lookup_tables:
            column = None
            if merged := _merged_table(key, spec.lookup_tables[key], other.lookup_tables[key]):
                tables[key], new_numbers = merged
                column = _renumbered(key, first, second, new_numbers)
        else:
            column = _as_they_are(key, first, second)
        if column:
            columns[key] = column

    depth = [key for key in spec.depth if key in other.depth and _same_depth(spec.features[key], other.features[key])]
    added = {key: other.features[key] for key in columns if key not in spec.features}
    kept = spec.keeping([*columns, *depth])
    template = replace(
        kept,
        features=kept.features | added,
        modality=spec.modality or other.modality,
        side_files=_agreed(dict(spec.side_files), dict(other.side_files)),
        lookup_tables=tables,
        other_info=_agreed(dict(spec.other_info), dict(other.other_info)),
    )
    for dataset in first, second:
        log_left_out(dataset, template, why=", as the other dataset lacks them or may mean something else by them")
    if {*spec.depth, *other.depth} - set(depth):
        log.info("every episode of a dataset has the same cameras, and depth is never generated or filled with zeros")

    episodes = [
        replace(episode, extras={key: column[position] for key, column in columns.items()})
        for position, episode in enumerate([*first.episodes, *second.episodes])
    ]
    return inherit_declarations(template, other), _without_task_numbers(episodes)


def _without_task_numbers(episodes: list[Episode]) -> list[Episode]:
    """Return the episodes without those of their own values that number a task or a subtask, which a mix renumbers."""
    stale = {key for episode in episodes for key in episode.attributes if _NUMBERS_A_TASK.search(key)}
    if stale:
        log.info(f"left out of the list of episodes, since tasks get new numbers: {cell(', '.join(sorted(stale)))}")
    return [
        replace(episode, attributes={key: value for key, value in episode.attributes.items() if key not in stale})
        for episode in episodes
    ]


def _require_same_modality(first: Dataset, second: Dataset) -> None:
    """Refuse datasets that say that one part of the state or the action is in different dimensions."""
    others = modality.entries(second.template.modality)
    for (group, name), entry in modality.entries(first.template.modality).items():
        ranges = [f"{each.get('start')} to {each.get('end')}" for each in (entry, others.get((group, name), entry))]
        if ranges[0] != ranges[1]:
            raise InputError(
                f'the {group} "{name}" is in dimensions {ranges[0]} of {first.location} and {ranges[1]} of '
                f"{second.location}, according to their {MODALITY}\n"
                "  give both the same order of dimensions, or correct that file"
            )


def _agreed(first: dict[str, Any], second: dict[str, Any]) -> dict[str, Any]:
    """Return what is in either, unless the other has another value for it."""
    return {key: value for key, value in (second | first).items() if second.get(key, value) == value}


def _same_depth(first: Feature, second: Feature) -> bool:
    def meaning(feature: Feature) -> list[object]:
        return [feature["dtype"], feature["shape"], *map(camera_info(feature).get, _DEPTH_KEYS)]

    return meaning(first) == meaning(second)


def _instructions(
    key: str, datasets: tuple[Dataset, Dataset], instructions: tuple[InstructionColumns, InstructionColumns]
) -> Columns | None:
    """Return an instruction column as texts. A dataset that lacks it gets it as synthetic episodes do."""
    column = []
    for dataset, own, others in zip(datasets, instructions, reversed(instructions), strict=True):
        if key in own.columns:
            column += [pa.array(as_texts(episode.extras[key], dataset), pa.string()) for episode in dataset.episodes]
        elif key not in dataset.template.features:
            column += [others.fill(episode).extras[key] for episode in dataset.episodes]
        else:
            return None
    return column


def _as_they_are(key: str, first: Dataset, second: Dataset) -> Columns | None:
    """Return a column in one Arrow type, if it means the same in both datasets."""
    holders = [dataset for dataset in (first, second) if key in dataset.template.extras]
    features = [dataset.template.features[key] for dataset in holders]
    kind = common_type(dataset.episodes[0].extras[key].type for dataset in holders)
    is_alike = all(features[0].get(name) == features[-1].get(name) for name in ("dtype", "shape", "names"))
    if kind is None or not is_alike:
        return None
    # An empty list says that a row has no annotation. No other column has a value that says so.
    if len(holders) == 1 and not (features[0]["dtype"] == LANGUAGE and pa.types.is_list(kind)):
        return None
    if "int" in features[0]["dtype"] and _MAY_NUMBER_TEXTS.search(key) and first.fingerprint != second.fingerprint:
        return None

    def of(episode: Episode) -> Any:
        if key in episode.extras:
            return episode.extras[key].cast(kind, safe=False)
        return pa.ListArray.from_arrays([0] * (len(episode) + 1), pa.nulls(0, kind.value_type), kind)

    return [of(episode) for episode in (*first.episodes, *second.episodes)]


def _renumbered(key: str, first: Dataset, second: Dataset, new_numbers: dict[int, int]) -> Columns | None:
    """Return a column of numbers of a lookup table, or None if one of them is not in its table."""
    column = [episode.extras[key] for episode in first.episodes]
    kind = column[0].type
    try:
        for episode in second.episodes:
            numbers = episode.extras[key].to_pylist()
            column.append(pa.array([n if n is None or n < 0 else new_numbers[n] for n in numbers], kind))
    except (KeyError, TypeError, pa.ArrowException):
        return None
    return column


def _merged_table(column: str, first: LookupTable, second: LookupTable) -> tuple[LookupTable, dict[int, int]] | None:
    """Return the first table with the second's other rows at its end, and the new number for each of the second's.

    None if the two are not tables of the same kind.
    """
    try:
        rows, schema = _read(first)
        others, _ = _read(second)
    except (InputError, pa.ArrowException):
        return None
    if not rows or not others or rows[0].keys() != others[0].keys():
        return None
    number_key = next((key for key in (column, *rows[0]) if key in rows[0] and key.endswith("_index")), None)
    if number_key is None:
        return None

    def meaning(row: dict[str, Any]) -> str:
        return repr([row.get(key) for key in rows[0] if key != number_key])

    numbers = {meaning(row): row[number_key] for row in rows}
    next_number = max(row[number_key] for row in rows) + 1
    for row in others:
        if meaning(row) not in numbers:
            numbers[meaning(row)] = next_number
            rows.append(row | {number_key: next_number})
            next_number += 1
    data = to_parquet([pa.Table.from_pylist(rows, schema)]) if schema else b"".join(map(to_json, rows))
    return replace(first, data=data), {row[number_key]: numbers[meaning(row)] for row in others}


def _read(table: LookupTable) -> tuple[list[dict[str, Any]], pa.Schema | None]:
    """Return a lookup table's rows, and its schema if it is a parquet file."""
    if not table.key.endswith(".parquet"):
        return parse_lines(table.data, table.key), None
    stored = pq.ParquetFile(io.BytesIO(table.data)).read()
    return stored.to_pylist(), stored.schema
