"""Reading a file of trials or of counts, as people save them."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from reelkit.errors import InputError
from reelkit.serialization import from_json
from reelkit.storage.locations import open_file

_YES, _NO = (
    {"1", "1.0", "1,0", "true", "yes", "y", "success"},
    {"0", "0.0", "0,0", "false", "no", "n", "failure", "fail"},
)
_COLUMNS = "policy and task, and either success (with layout and seed) or successes and trials"

Row = dict[str, Any]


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
    videos: dict[str, str | None] = field(default_factory=dict)  # by camera


def read_trials(location: str | Path) -> list[Trial]:
    store, key = open_file(location)
    try:
        text = store.read(key).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f'{location} is not UTF-8 text\n  in a spreadsheet, save it as "CSV UTF-8"') from None
    trials, lines, spellings = [], dict[object, int](), dict[tuple[str, str], str]()
    for line, row in (_json_rows if text.lstrip().startswith(("{", "[{", "[\n", "[\r")) else _csv_rows)(
        text, str(location)
    ):
        where = f"{location}, line {line}"
        trial = _trial(row, where, line)
        if (first := lines.setdefault((trial.policy, trial.task, trial.layout, trial.seed), line)) != line:
            raise InputError(f"{where} repeats line {first}: the same {'trial' if trial.layout else 'policy and task'}")
        for column, name in ("policy", trial.policy), ("task", trial.task):
            if (
                other := spellings.setdefault(
                    (column, unicodedata.normalize("NFKC", name).casefold().rstrip(".")), name
                )
            ) != name:
                raise InputError(f'{where} has the {column} "{name}" and an earlier line "{other}": spell them alike')
        trials.append(trial)
    if not trials:
        raise InputError(f"{location} holds no trials")
    return trials


def _column(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().lower())


def _json_rows(text: str, location: str) -> Iterator[tuple[int, Row]]:
    for line, content in enumerate(io.StringIO(text, newline=None), 1):
        if content.strip():
            row = from_json(content, f"{location}, line {line},")
            if not isinstance(row, dict):
                raise InputError(f"{location}, line {line}, is not a JSON object: write one trial to a line")
            yield line, {_column(name): value for name, value in row.items()}


def _csv_rows(text: str, location: str) -> Iterator[tuple[int, Row]]:
    """The header is the first row that names both policy and task, which also settles the delimiter."""
    for delimiter in ",;\t|":
        reader, header = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True), None
        for cells in reader:
            names, where = [_column(cell) for cell in cells], f"{location}, line {reader.line_num},"
            if header is None and {"policy", "task"} <= set(names):
                header = names
                for name in (name for name in names if name and names.count(name) > 1):
                    raise InputError(f"{where} has two columns called {name}")
            elif header and any(names) and names != header:
                if any(names[len(header) :]):
                    raise InputError(
                        f'{where} has more cells than the header: put text that holds "{delimiter}" in quotes'
                    )
                yield reader.line_num, dict(zip(header, cells, strict=False))
        if header:
            return
    raise InputError(f"{location} has no header row\n  it needs the columns {_COLUMNS}")


def _trial(row: Row, where: str, line: int) -> Trial:
    def text(column: str) -> str:
        typed = "" if row.get(column) is None else str(row[column])
        return unicodedata.normalize("NFC", typed).replace("\N{NO-BREAK SPACE}", " ").strip()

    def needed(column: str) -> str:
        if not text(column):
            raise InputError(f"{where} has no {column}\n  each row needs {_COLUMNS}")
        return text(column)

    def whole(column: str) -> int:
        if re.fullmatch(r"\d(\.\d+)?[eE]\+?\d\d?", needed(column)) and float(text(column)).is_integer():
            return int(float(text(column)))
        # 1.000 and 1,000 could each be one or a thousand.
        if not (number := re.fullmatch(r"(\d+)(?:[.,]00?)?", needed(column))):
            raise InputError(f'{where} has {column} "{text(column)}": write a whole number, with no separators')
        return int(number[1])

    def label(column: str) -> str:
        return re.sub(r"^(\d+)\.0$", r"\1", text(column))

    notes = {column: text(column) for column in ("instruction", "criterion", "setup")}
    policy, task = needed("policy"), needed("task")
    if "success" not in row:
        successes, trials = whole("successes"), whole("trials")
        if not 0 < trials >= successes:
            raise InputError(f"{where} has {successes} successes in {trials} trials")
        return Trial(policy, task, successes, trials, videos={}, **notes)
    if (outcome := needed("success").lower()) not in _YES | _NO:
        raise InputError(f'{where} has success "{text("success")}": write 1 or 0, true or false, yes or no')
    layout = label("layout") or ("-" if label("seed") else f"line {line}")
    return Trial(policy, task, int(outcome in _YES), 1, layout, label("seed") or "-", videos=_videos(row), **notes)


def _videos(row: Row) -> dict[str, str | None]:
    """From `video_left` and the like, or from `videos`: a list, a mapping, or paths parted by ; or |."""
    found: dict[str, str | None] = {}
    for column, value in row.items():
        if value and (column in ("video", "videos") or column.startswith("video_") or column.endswith("_video")):
            paths = re.split(r"[;|]", value) if isinstance(value, str) else value
            if isinstance(paths, list):
                paths = {f"{column} {n}" if len(paths) > 1 else column: path for n, path in enumerate(paths, 1)}
            if isinstance(paths, dict):
                found |= {name: str(path).strip() for name, path in paths.items() if path and str(path).strip()}
    return found
