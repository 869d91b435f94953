"""`dreamreel compare`: which differences in success rate are more than noise."""

import csv
import io
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass, fields, replace
from pathlib import Path
from typing import Any

from dreamreel.locations import open_out
from dreamreel.report.pages import render
from dreamreel.report.statistics import Count, fisher, holm, stratified, wilson
from dreamreel.report.trials import Trial, read_trials
from reelkit.errors import InputError, choices
from reelkit.hashing import digest
from reelkit.storage.locations import open_file
from reelkit.storage.store import Store
from reelkit.text import cell, markdown_table, markdown_text, text_table

ALPHA = 0.05
HEADER = "task", "policy", "successes", "95% interval", "p", "Holm", ""
Counts = dict[str, dict[str, Count]]  # by task, then policy


@dataclass(frozen=True)
class Row:
    task: str
    policy: str
    successes: int
    trials: int
    low: float
    high: float
    p: float | None = None  # against the baseline
    p_holm: float | None = None
    before_holm: str | None = None  # "better" or "worse", where significant
    after_holm: str | None = None

    def cells(self) -> tuple[str, ...]:
        tests = ("" if p is None else "<0.001" if p < 0.0005 else f"{p:.3f}" for p in (self.p, self.p_holm))
        verdict = f"significantly {self.before_holm}, {'also after' if self.after_holm else 'only before'} correction"
        interval = f"{100 * self.low:.0f} to {self.high:.0%}"
        return (
            self.task,
            self.policy,
            f"{self.successes}/{self.trials}",
            interval,
            *tests,
            verdict * bool(self.before_holm),
        )


@dataclass(frozen=True)
class Contrast:
    policy: str
    against: str
    tasks: int
    difference: float
    low: float
    high: float
    detectable: float

    def __str__(self) -> str:
        return (
            f"{self.policy} - {self.against}: {100 * self.difference:+.1f} points (95% interval {100 * self.low:+.1f} "
            f"to {100 * self.high:+.1f}) over {self.tasks} tasks; these trials could detect {100 * self.detectable:.0f}"
        )


@dataclass(frozen=True)
class Comparison:
    baseline: str
    rows: list[Row]
    contrasts: list[Contrast]
    warnings: list[str]
    page: str

    def __str__(self) -> str:
        remarks = map(cell, [*self.contrasts, *self.warnings, f"page: {self.page}"])
        return "\n".join([text_table(HEADER, (row.cells() for row in self.rows)), "", *remarks])


def compare(
    trials: str | Path, out: str | Path, baseline: str | None = None, contrasts: Sequence[str] = ()
) -> Comparison:
    """Writes `index.html`, `table.csv` and `table.md`. A contrast is two policies with a dash between: `B4-B2`."""
    read, store = read_trials(trials), open_out(out)
    store.require_empty()
    policies = list(dict.fromkeys(trial.policy for trial in read))
    baseline = policies[0] if baseline is None else baseline
    if baseline not in policies:
        raise InputError(f"{trials} has no policy called {baseline}: {choices(baseline, policies)}")
    counts: Counts = defaultdict(dict)
    for trial in read:
        successes, tried = counts[trial.task].get(trial.policy, (0, 0))
        counts[trial.task][trial.policy] = successes + trial.successes, tried + trial.trials

    named = [_pair(contrast, policies) for contrast in contrasts]
    pairs = dict.fromkeys([*named, *((policy, baseline) for policy in policies if policy != baseline)])
    overall = [found for pair in pairs if (found := _contrast(counts, *pair))]
    rows = _rows(counts, [baseline, *(policy for policy in policies if policy != baseline)])
    result = Comparison(baseline, rows, overall, list(_warnings(read, counts, policies)), store.where("index.html"))

    shown = [_with_copied_videos(trial, str(trials), store) for trial in read]
    by_task = {task: [row for row in rows if row.task == task] for task in counts}
    remarks = "".join(f"\n{markdown_text(remark)}\n" for remark in (*overall, *result.warnings))
    store.write("table.csv", _csv(rows))
    store.write("table.md", (markdown_table(HEADER, (row.cells() for row in rows)) + remarks).encode())
    store.write("index.html", render("compare.html", result=result, by_task=by_task, trials=shown, grids=_grids(shown)))
    return result


def _rows(counts: Counts, policies: list[str]) -> list[Row]:
    """The first policy is the baseline. Holm's correction runs over every test in the table."""
    baseline = policies[0]
    cells = [(task, policy) for task in counts for policy in policies if policy in counts[task]]
    tests = {
        (t, p): fisher(counts[t][p], counts[t][baseline]) for t, p in cells if p != baseline and baseline in counts[t]
    }
    corrected = dict(zip(tests, holm(list(tests.values())), strict=True))

    def row(task: str, policy: str) -> Row:
        mine = counts[task][policy]
        if (task, policy) not in tests:
            return Row(task, policy, *mine, *wilson(mine))
        theirs, values = counts[task][baseline], (tests[task, policy], corrected[task, policy])
        way = "better" if mine[0] / mine[1] > theirs[0] / theirs[1] else "worse"
        before, after = (way if p < ALPHA else None for p in values)
        return Row(task, policy, *mine, *wilson(mine), *values, before, after)

    return [row(*one) for one in cells]


def _pair(contrast: str, policies: list[str]) -> tuple[str, str]:
    """Names may hold dashes themselves."""
    cuts = [(contrast[: dash.start()].strip(), contrast[dash.end() :].strip()) for dash in re.finditer("-", contrast)]
    fitting = [(a, b) for a, b in cuts if a != b and {a, b} <= set(policies)]
    if len(fitting) != 1:
        raise InputError(f"--contrast {contrast} must be A-B, for two of {', '.join(policies)}")
    return fitting[0]


def _contrast(counts: Counts, policy: str, against: str) -> Contrast | None:
    shared = [(one[policy], one[against]) for one in counts.values() if policy in one and against in one]
    return Contrast(policy, against, len(shared), *stratified(shared)) if shared else None


def _warnings(trials: list[Trial], counts: Counts, policies: list[str]) -> Iterator[str]:
    def some(tasks: list[str]) -> str:
        return ", ".join(tasks[:4]) + (f" and {len(tasks) - 4} more" if len(tasks) > 4 else "")

    if uneven := [task for task, one in counts.items() if len({tried for _, tried in one.values()}) > 1]:
        yield f"The policies had different numbers of trials in {some(uneven)}."
    if partial := [task for task, one in counts.items() if len(one) < len(policies)]:
        yield f"Not every policy tried {some(partial)}. A difference covers only the tasks that both sides tried."
    for column in "setup", "criterion", "instruction", "layout":
        values: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
        for trial in (trial for trial in trials if not (trial.layout or "").startswith("line ")):
            values[trial.task][trial.policy].add(getattr(trial, column))
        if unlike := [task for task, one in values.items() if len(set(map(frozenset, one.values()))) > 1]:
            yield f"The policies' {column} differs in {some(unlike)}, which may itself explain a difference."


def _with_copied_videos(trial: Trial, trials: str, out: Store) -> Trial:
    """Paths start at the trial file's folder. The copies let the page be moved and shared."""

    def copy(path: str) -> str | None:
        path, kind = path.replace("\\", "/"), posixpath.splitext(path)[1].lower()
        try:
            store, key = open_file(path if "://" in path else posixpath.join(posixpath.dirname(trials), path))
        except InputError:
            return None
        if kind not in (".mp4", ".m4v", ".mov", ".webm", ".mkv"):  # a path in a spreadsheet may not fetch other files
            return None
        out.write(name := f"videos/{digest(path)}{kind}", store.read(key))
        return name

    return replace(trial, videos={camera: path and copy(path) for camera, path in trial.videos.items()})


def _grids(trials: list[Trial]) -> dict[str, dict[str, Any]]:
    def ordered(names: set[str]) -> list[str]:
        return sorted(names, key=lambda name: (len(name), name))

    cells: dict[str, dict[str, dict[tuple[str, str], int]]] = defaultdict(lambda: defaultdict(dict))
    for number, trial in enumerate(trials):
        if trial.layout:
            cells[trial.task][trial.policy][trial.layout, trial.seed] = number
    return {
        task: {
            policy: {"cells": one, "layouts": ordered({a for a, _ in one}), "seeds": ordered({b for _, b in one})}
            for policy, one in policies.items()
        }
        for task, policies in cells.items()
    }


def _csv(rows: list[Row]) -> bytes:
    def inert(value: object) -> object:
        """A spreadsheet would run text that starts like a formula."""
        return f"'{value}" if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")) else value

    file = io.StringIO()
    csv.writer(file).writerows([[field.name for field in fields(Row)], *(map(inert, astuple(row)) for row in rows)])
    return file.getvalue().encode()
