"""`dreamreel compare`: which differences in success rate are more than noise."""

import csv
import io
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple, dataclass, fields, replace
from pathlib import Path

from dreamreel.locations import open_out
from dreamreel.report.pages import render
from dreamreel.report.statistics import ALPHA, SuccessCount, fisher, holm, rate, stratified_difference, wilson
from dreamreel.report.trials import UNNAMED_LAYOUT, Trial, read_trials
from reelkit.errors import InputError, choices
from reelkit.hashing import digest
from reelkit.storage.locations import open_file
from reelkit.storage.store import Store
from reelkit.text import cell, markdown_table, markdown_text, text_table

HEADER = "task", "policy", "successes", "95% interval", "p", "Holm", ""
CONDITIONS = "setup", "criterion", "instruction", "layout"  # columns in which the policies should not differ
VIDEO_SUFFIXES = ".mp4", ".m4v", ".mov", ".webm", ".mkv"
FORMULA_PREFIXES = "=", "+", "-", "@", "\t", "\r"  # a spreadsheet runs text that starts with one of these
MAX_TASKS_NAMED = 4  # in a warning

Counts = dict[str, dict[str, SuccessCount]]  # by task, then by policy


@dataclass(frozen=True)
class Row:
    """One policy on one task. `low` and `high` are the 95% interval of its success rate, from 0 to 1."""

    task: str
    policy: str
    successes: int
    trials: int
    low: float
    high: float
    p: float | None = None  # against the baseline
    p_holm: float | None = None
    before_holm: str | None = None  # "better" or "worse", if the difference is significant
    after_holm: str | None = None

    @property
    def interval_text(self) -> str:
        return f"{100 * self.low:.0f} to {self.high:.0%}"

    @property
    def p_texts(self) -> tuple[str, str]:
        """The p-value before and after Holm's correction."""
        return _format_p(self.p), _format_p(self.p_holm)

    @property
    def verdict(self) -> str:
        if self.before_holm is None:
            return ""
        when = "also after" if self.after_holm else "only before"
        return f"significantly {self.before_holm}, {when} correction"

    def cells(self) -> tuple[str, ...]:
        """Return the text for each column of HEADER."""
        count = f"{self.successes}/{self.trials}"
        return self.task, self.policy, count, self.interval_text, *self.p_texts, self.verdict


@dataclass(frozen=True)
class Contrast:
    """The success rate of `policy` minus that of `against`, over the tasks that both tried. 0.01 is one point."""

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
    """The result of `compare`. `page` is the location of its `index.html`."""

    baseline: str
    rows: list[Row]
    contrasts: list[Contrast]
    warnings: list[str]
    page: str

    def __str__(self) -> str:
        table = text_table(HEADER, (row.cells() for row in self.rows))
        remarks = map(cell, [*self.contrasts, *self.warnings, f"page: {self.page}"])
        return "\n".join([table, "", *remarks])


@dataclass(frozen=True)
class _Grid:
    """The trials of one policy on one task, as the page lays them out."""

    trial_numbers: dict[tuple[str, str], int]  # by layout and seed

    @property
    def layouts(self) -> list[str]:
        return _in_number_order(layout for layout, _ in self.trial_numbers)

    @property
    def seeds(self) -> list[str]:
        return _in_number_order(seed for _, seed in self.trial_numbers)


def compare(
    trials: str | Path, out: str | Path, baseline: str | None = None, contrasts: Sequence[str] = ()
) -> Comparison:
    """Compare the policies in the file `trials`, and write `index.html`, `table.csv` and `table.md` into `out`.

    Each policy is compared with `baseline`, which by default is the first. `contrasts` asks for more differences,
    each as two policies with a dash between them: `B4-B2`.
    """
    all_trials = read_trials(trials)
    store = open_out(out)
    store.require_empty()
    policies = list(dict.fromkeys(trial.policy for trial in all_trials))
    if baseline is None:
        baseline = policies[0]
    if baseline not in policies:
        raise InputError(f"{trials} has no policy called {baseline}: {choices(baseline, policies)}")

    counts = _count(all_trials)
    others = [policy for policy in policies if policy != baseline]
    pairs = [_parse_contrast(contrast, policies) for contrast in contrasts]
    pairs += [(policy, baseline) for policy in others]
    result = Comparison(
        baseline=baseline,
        rows=_rows(counts, baseline, others),
        contrasts=list(_contrasts(counts, pairs)),
        warnings=list(_warnings(all_trials, counts, policies)),
        page=store.where("index.html"),
    )
    folder = posixpath.dirname(str(trials))
    _write(result, [_with_copied_videos(trial, folder, store) for trial in all_trials], store)
    return result


def _count(trials: list[Trial]) -> Counts:
    counts: Counts = defaultdict(dict)
    for trial in trials:
        successes, tried = counts[trial.task].get(trial.policy, (0, 0))
        counts[trial.task][trial.policy] = successes + trial.successes, tried + trial.trials
    return counts


def _rows(counts: Counts, baseline: str, others: list[str]) -> list[Row]:
    """Return each task's rows, with the baseline first. Holm's correction covers every test in the table."""
    p_values = {
        (task, policy): fisher(by_policy[policy], by_policy[baseline])
        for task, by_policy in counts.items()
        for policy in others
        if policy in by_policy and baseline in by_policy
    }
    corrected = dict(zip(p_values, holm(list(p_values.values())), strict=True))

    def row(task: str, policy: str) -> Row:
        count = counts[task][policy]
        untested = Row(task, policy, *count, *wilson(count))
        if (task, policy) not in p_values:
            return untested
        p = p_values[task, policy]
        p_holm = corrected[task, policy]
        direction = "better" if rate(count) > rate(counts[task][baseline]) else "worse"
        return replace(
            untested,
            p=p,
            p_holm=p_holm,
            before_holm=direction if p < ALPHA else None,
            after_holm=direction if p_holm < ALPHA else None,
        )

    return [row(task, policy) for task in counts for policy in (baseline, *others) if policy in counts[task]]


def _parse_contrast(contrast: str, policies: list[str]) -> tuple[str, str]:
    """A policy's name may itself hold a dash, so each dash is tried."""
    pairs = []
    for dash in re.finditer("-", contrast):
        left = contrast[: dash.start()].strip()
        right = contrast[dash.end() :].strip()
        if left != right and left in policies and right in policies:
            pairs.append((left, right))
    if len(pairs) != 1:
        raise InputError(f"--contrast {contrast} must be A-B, for two of {', '.join(policies)}")
    return pairs[0]


def _contrasts(counts: Counts, pairs: list[tuple[str, str]]) -> Iterator[Contrast]:
    """Yield one contrast for each distinct pair of policies that have a task in common."""
    for policy, against in dict.fromkeys(pairs):
        shared = [
            (by_policy[policy], by_policy[against])
            for by_policy in counts.values()
            if policy in by_policy and against in by_policy
        ]
        if shared:
            yield Contrast(policy, against, len(shared), *stratified_difference(shared))


def _warnings(trials: list[Trial], counts: Counts, policies: list[str]) -> Iterator[str]:
    uneven = [task for task, by_policy in counts.items() if len({tried for _, tried in by_policy.values()}) > 1]
    if uneven:
        yield f"The policies had different numbers of trials in {_list_tasks(uneven)}."
    partial = [task for task, by_policy in counts.items() if len(by_policy) < len(policies)]
    if partial:
        yield (
            f"Not every policy tried {_list_tasks(partial)}. A difference covers only the tasks that both sides tried."
        )
    for column in CONDITIONS:
        if tasks := _tasks_where_policies_differ(trials, column):
            yield f"The policies' {column} differs in {_list_tasks(tasks)}, which may itself explain a difference."


def _tasks_where_policies_differ(trials: list[Trial], column: str) -> list[str]:
    values: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))  # by task, then by policy
    for trial in trials:
        if not (trial.layout or "").startswith(UNNAMED_LAYOUT):
            values[trial.task][trial.policy].add(getattr(trial, column))
    return [task for task, by_policy in values.items() if len(set(map(frozenset, by_policy.values()))) > 1]


def _list_tasks(tasks: list[str]) -> str:
    named = ", ".join(tasks[:MAX_TASKS_NAMED])
    return f"{named} and {len(tasks) - MAX_TASKS_NAMED} more" if len(tasks) > MAX_TASKS_NAMED else named


def _format_p(p: float | None) -> str:
    if p is None:
        return ""
    text = f"{p:.3f}"
    return "<0.001" if text == "0.000" else text


def _with_copied_videos(trial: Trial, folder: str, out: Store) -> Trial:
    """Copy a trial's videos into `out`, so that the page can be moved and shared."""
    copies = {camera: path and _copy_video(path, folder, out) for camera, path in trial.videos.items()}
    return replace(trial, videos=copies)


def _copy_video(path: str, folder: str, out: Store) -> str | None:
    """Return the copy's key, or None if there is no such video. A relative path starts at `folder`."""
    path = path.replace("\\", "/")
    suffix = posixpath.splitext(path)[1].lower()
    if suffix not in VIDEO_SUFFIXES:  # a path in a spreadsheet must not copy other files into the page
        return None
    try:
        store, key = open_file(path if "://" in path else posixpath.join(folder, path))
    except InputError:
        return None
    copy = f"videos/{digest(path)}{suffix}"
    out.write(copy, store.read(key))
    return copy


def _write(result: Comparison, trials: list[Trial], out: Store) -> None:
    out.write("table.csv", _csv(result.rows))

    table = markdown_table(HEADER, (row.cells() for row in result.rows))
    remarks = "".join(f"\n{markdown_text(remark)}\n" for remark in (*result.contrasts, *result.warnings))
    out.write("table.md", (table + remarks).encode())

    rows_by_task = defaultdict(list)
    for row in result.rows:
        rows_by_task[row.task].append(row)
    page = render("compare.html", result=result, rows_by_task=rows_by_task, trials=trials, grids=_grids(trials))
    out.write("index.html", page)


def _grids(trials: list[Trial]) -> dict[str, dict[str, _Grid]]:
    """Return the grids by task, then by policy. Rows of counts have none."""
    grids: dict[str, dict[str, _Grid]] = defaultdict(dict)
    for number, trial in enumerate(trials):
        if trial.layout:
            grid = grids[trial.task].setdefault(trial.policy, _Grid({}))
            grid.trial_numbers[trial.layout, trial.seed] = number
    return grids


def _in_number_order(names: Iterable[str]) -> list[str]:
    """Shorter names come first, so that 9 is before 10."""
    return sorted(set(names), key=lambda name: (len(name), name))


def _csv(rows: list[Row]) -> bytes:
    file = io.StringIO()
    writer = csv.writer(file)
    writer.writerow(field.name for field in fields(Row))
    writer.writerows(map(_never_a_formula, astuple(row)) for row in rows)
    return file.getvalue().encode()


def _never_a_formula(value: object) -> object:
    if isinstance(value, str) and value.startswith(FORMULA_PREFIXES):
        return f"'{value}"
    return value
