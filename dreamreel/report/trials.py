"""Read a CSV or JSON Lines file that has one row for each trial, or counts for each policy and task."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ValidationError

from reelkit.errors import InputError
from reelkit.serialization import from_json
from reelkit.storage.locations import open_file

DELIMITERS = ",;\t"
OUTCOMES = {
    **dict.fromkeys(["1", "1.0", "true", "yes", "y", "success"], True),
    **dict.fromkeys(["0", "0.0", "false", "no", "n", "failure", "fail"], False),
}
UNNAMED_LAYOUT = "line "  # and its number, for a trial with no layout or seed
_COLUMNS = "policy and task, and either success (with layout and seed) or successes and trials"

Cells = dict[str, Any]  # by column


@dataclass(frozen=True)
class Trial:
    """One trial, or a row of counts, which has no layout."""

    policy: str
    task: str
    successes: int
    trials: int
    layout: str | None = None
    seed: str = ""
    instruction: str = ""
    criterion: str = ""
    setup: str = ""
    videos: dict[str, str | None] = field(default_factory=dict)  # by camera; None if the file is missing


def _outcome(text: str) -> bool:
    if text.lower() not in OUTCOMES:
        raise ValueError("write 1 or 0, true or false, yes or no")
    return OUTCOMES[text.lower()]


def _whole_number(text: str) -> str:
    if not re.fullmatch(r"[0-9]+(\.00?)?", text):  # 1.000 and 1,000 could each be one or a thousand
        raise ValueError("write a whole number, with no separators or exponent")
    return text


def _without_decimal(text: str) -> str:
    """pandas writes 3 as 3.0 in a column that has an empty cell."""
    return re.sub(r"^(\d+)\.0$", r"\1", text)


class _Row(BaseModel):
    policy: str
    task: str
    instruction: str = ""
    criterion: str = ""
    setup: str = ""


class _TrialRow(_Row):
    success: Annotated[bool, BeforeValidator(_outcome)]
    layout: Annotated[str, BeforeValidator(_without_decimal)] = ""
    seed: Annotated[str, BeforeValidator(_without_decimal)] = ""


class _CountRow(_Row):
    successes: Annotated[int, BeforeValidator(_whole_number)]
    trials: Annotated[int, BeforeValidator(_whole_number)]


def read_trials(location: str | Path) -> list[Trial]:
    """Return the rows of a file. One that is wrong, repeated or ambiguous raises InputError with its line number."""
    store, key = open_file(location)
    try:
        text = store.read(key).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f'{location} is not UTF-8 text\n  in a spreadsheet, save it as "CSV UTF-8"') from None
    read_rows = _json_rows if re.match(r"\s*\[?\s*\{", text) else _csv_rows
    trials = {line: _trial(cells, f"{location}, line {line}", line) for line, cells in read_rows(text, str(location))}
    if not trials:
        raise InputError(f"{location} holds no trials")
    _require_distinct(trials, str(location))
    _require_one_spelling(trials, str(location))
    return list(trials.values())


def _json_rows(text: str, location: str) -> Iterator[tuple[int, Cells]]:
    for line, content in enumerate(io.StringIO(text, newline=None), 1):
        if not content.strip():
            continue
        if not content.lstrip().startswith("{"):
            raise InputError(f"{location}, line {line}, is not a JSON object: write one trial on each line")
        row = from_json(content, f"{location}, line {line},")
        yield line, {_column_name(name): value for name, value in row.items()}


def _csv_rows(text: str, location: str) -> Iterator[tuple[int, Cells]]:
    lines = io.StringIO(text, newline="").readlines()
    header_line, delimiter, header = _find_header(lines, location)
    if repeated := [name for name in header if name and header.count(name) > 1]:
        raise InputError(f"{location}, line {header_line}, has two columns called {repeated[0]}")
    reader = csv.reader(lines[header_line:], delimiter=delimiter, skipinitialspace=True, strict=True)
    line = header_line + 1
    try:
        for cells in reader:
            names = [_column_name(cell) for cell in cells]
            if any(names[len(header) :]):
                advice = f'put text that holds "{delimiter}" in quotes'
                raise InputError(f"{location}, line {line}, has more cells than the header: {advice}")
            if any(names) and names != header:  # files that were joined repeat their header
                yield line, dict(zip(header, cells, strict=False))
            line = header_line + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{location}, line {line}, is not valid CSV: {error}\n  check its quotes") from None


def _find_header(lines: list[str], location: str) -> tuple[int, str, list[str]]:
    """Return the number of the first line that names both `policy` and `task`, its delimiter, and its columns."""
    for number, line in enumerate(lines, 1):
        for delimiter in DELIMITERS:
            cells = next(csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True))
            header = [_column_name(cell) for cell in cells]
            if "policy" in header and "task" in header:
                return number, delimiter, header
    raise InputError(
        f"{location} has no header row\n  it needs the columns {_COLUMNS}, separated by commas, semicolons or tabs"
    )


def _column_name(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().lower())


def _text(value: object) -> str:
    """Text that looks the same becomes equal: macOS splits Korean syllables into letters, for example."""
    text = "" if value is None else str(value)
    return unicodedata.normalize("NFC", text).replace("\N{NO-BREAK SPACE}", " ").strip()


def _typed_row(cells: Cells, where: str) -> _TrialRow | _CountRow:
    filled = {column: _text(value) for column, value in cells.items() if _text(value)}
    try:
        return _TrialRow.model_validate(filled) if "success" in cells else _CountRow.model_validate(filled)
    except ValidationError as error:
        problem = error.errors()[0]
    column = problem["loc"][0]
    if problem["type"] == "missing":
        raise InputError(f"{where} has no {column}\n  each row needs {_COLUMNS}")
    raise InputError(f'{where} has {column} "{problem["input"]}": {problem["msg"].removeprefix("Value error, ")}')


def _trial(cells: Cells, where: str, line: int) -> Trial:
    row = _typed_row(cells, where)
    if isinstance(row, _CountRow):
        if row.trials == 0 or row.successes > row.trials:
            raise InputError(f"{where} has {row.successes} successes in {row.trials} trials")
        return Trial(**row.model_dump())
    is_named = row.layout or row.seed
    return Trial(
        **row.model_dump(exclude={"success", "layout", "seed"}),
        successes=int(row.success),
        trials=1,
        layout=(row.layout or "-") if is_named else f"{UNNAMED_LAYOUT}{line}",
        seed=row.seed or "-",
        videos=_videos(cells),
    )


def _videos(cells: Cells) -> dict[str, str | None]:
    """Return paths by camera, from columns such as `video_left` or `videos`."""
    videos: dict[str, str | None] = {}
    for column, value in cells.items():
        if re.fullmatch(r"videos?|video_.*|.*_video", column):
            paths = _paths_by_camera(column, value)
            videos |= {camera: str(path).strip() for camera, path in paths.items() if path and str(path).strip()}
    return videos


def _paths_by_camera(column: str, value: object) -> dict[str, Any]:
    """A cell holds a JSON object by camera, a JSON list, or paths separated by `;` or `|`."""
    if isinstance(value, dict):
        return value
    if isinstance(value, str):
        value = re.split(r"[;|]", value)
    if not isinstance(value, list):
        return {}
    if len(value) == 1:
        return {column: value[0]}
    return {f"{column} {number}": path for number, path in enumerate(value, 1)}


def _require_distinct(trials: dict[int, Trial], location: str) -> None:
    first_lines: dict[object, int] = {}
    for line, trial in trials.items():
        first_line = first_lines.setdefault((trial.policy, trial.task, trial.layout, trial.seed), line)
        if first_line != line:
            what = "trial" if trial.layout else "policy and task"
            raise InputError(f"{location}, line {line} repeats line {first_line}: the same {what}")


def _require_one_spelling(trials: dict[int, Trial], location: str) -> None:
    """`B0` and `b0` are probably one policy, and would be counted as two."""
    spellings: dict[tuple[str, str], str] = {}
    for line, trial in trials.items():
        for column, name in ("policy", trial.policy), ("task", trial.task):
            simplified = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
            first = spellings.setdefault((column, simplified), name)
            if first != name:
                raise InputError(
                    f'{location}, line {line} has the {column} "{name}" and an earlier line "{first}": spell them alike'
                )
