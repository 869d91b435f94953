"""Progress on stderr: a bar on a terminal, an occasional line in a job's log."""

import sys
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")
SECONDS_BETWEEN_LINES = 20


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


@contextmanager
def progress(what: str, total: int, already: int = 0) -> Iterator[Callable[[int, str], None]]:
    """Yields `update(done, remark)`."""
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import MofNCompleteColumn, Progress, TextColumn

        columns = *Progress.get_default_columns(), MofNCompleteColumn(), TextColumn("{task.fields[remark]}")
        with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
            task = bar.add_task(what, total=total, completed=already, remark="")
            yield lambda done, remark: bar.update(task, completed=done, remark=remark)
        return

    started = spoke = time.monotonic()

    def update(done: int, remark: str) -> None:
        nonlocal spoke
        now = time.monotonic()
        if now - spoke >= SECONDS_BETWEEN_LINES and done > already:
            spoke = now
            left = (now - started) * (total - done) / (done - already)
            say(f"{what}: {done}/{total}, about {duration(left)} left{', ' if remark else ''}{remark}")

    yield update


def track(items: Iterable[T], what: str, total: int | None = None) -> Iterator[T]:
    with progress(what, len(items) if isinstance(items, Collection) else total or 0) as update:
        for done, item in enumerate(items, 1):
            yield item
            update(done, "")
