"""Messages and progress on stderr: a bar on a terminal, an occasional line in a job's log."""

import logging
import sys
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")
SECONDS_BETWEEN_LINES = 20


class _StderrHandler(logging.Handler):
    """Writes to whatever `sys.stderr` is at the time, since a progress bar or a notebook replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        level = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        print(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {level}{self.format(record)}", file=sys.stderr, flush=True)


log = logging.getLogger("dreamreel")
if not log.handlers:  # a program that has set this logger up keeps its own settings
    log.addHandler(_StderrHandler())
    log.setLevel(log.level or logging.INFO)
    log.propagate = False


def duration(seconds: float) -> str:
    """Return a time span in the unit that suits it, such as "45 s", "12 min" or "3.5 h"."""
    if seconds < 90:
        return f"{seconds:.0f} s"
    if seconds < 90 * 60:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h"


@contextmanager
def progress(what: str, total: int, already: int = 0) -> Iterator[Callable[[int, str], None]]:
    """Show the progress of `total` items, of which `already` were done before. Yields `update(done, remark)`."""
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import MofNCompleteColumn, Progress, TextColumn

        columns = *Progress.get_default_columns(), MofNCompleteColumn(), TextColumn("{task.fields[remark]}")
        with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
            task = bar.add_task(what, total=total, completed=already, remark="")
            yield lambda done, remark: bar.update(task, completed=done, remark=remark)
        return

    started = last_logged = time.monotonic()

    def update(done: int, remark: str) -> None:
        nonlocal last_logged
        now = time.monotonic()
        if now - last_logged >= SECONDS_BETWEEN_LINES and done > already:
            last_logged = now
            left = (now - started) * (total - done) / (done - already)
            line = f"{what}: {done}/{total}, about {duration(left)} left"
            log.info(f"{line}, {remark}" if remark else line)

    yield update


def track(items: Iterable[T], what: str, total: int | None = None) -> Iterator[T]:
    """Yield the items while showing progress. Give `total` if they have no length."""
    if isinstance(items, Collection):
        total = len(items)
    with progress(what, total or 0) as update:
        for done, item in enumerate(items, 1):
            yield item
            update(done, "")
