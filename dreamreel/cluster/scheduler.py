"""Taking items through their jobs on a pool, until none is left."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

from dreamreel.cluster.actor import Job, Result
from dreamreel.cluster.pool import Pool

T = TypeVar("T")
OPEN_ITEMS_PER_JOB_SLOT = 2
EXTRA_OPEN_ITEMS = 4


@dataclass(frozen=True)
class Finished(Generic[T]):
    item: T
    error: str | None = None


def schedule(
    items: Iterable[T],
    next_job: Callable[[T], tuple[Job, str] | None],
    on_result: Callable[[T, Result], str | None],
    pool: Pool,
) -> Iterator[Finished[T] | None]:
    """Yield each item as it finishes, and None about once a second while work goes on.

    `next_job` returns an item's next job and that job's key, or None if the item is finished. `on_result` is called
    after each try at a job, and returns an error to end the item with it.

    Only a few items are open at a time, and the oldest goes first, so early items finish early. The last few take turns
    instead, or one chain would go on alone while every other worker stood idle.
    """
    unopened = iter(items)
    upcoming = next(unopened, None)
    waiting: deque[tuple[T, Job, str]] = deque()
    running: dict[str, T] = {}  # by the job's key

    def advance(item: T, is_urgent: bool) -> Iterator[Finished[T]]:
        if (keyed_job := next_job(item)) is None:
            yield Finished(item)
        elif is_urgent:
            waiting.appendleft((item, *keyed_job))
        else:
            waiting.append((item, *keyed_job))

    def submit_what_fits() -> None:
        kinds_without_room = set()
        for queued in list(waiting):
            item, job, key = queued
            if type(job) not in kinds_without_room and pool.try_submit(job, key):
                waiting.remove(queued)
                running[key] = item
            else:
                kinds_without_room.add(type(job))

    while True:
        max_open = OPEN_ITEMS_PER_JOB_SLOT * pool.job_slots + EXTRA_OPEN_ITEMS
        while upcoming is not None and len(waiting) + len(running) < max_open:
            yield from advance(upcoming, is_urgent=False)
            upcoming = next(unopened, None)
        if not waiting and not running:
            return
        submit_what_fits()
        for result in pool.collect():
            item = running.pop(result.key)
            if error := on_result(item, result):
                yield Finished(item, error)
            else:
                # A job that failed goes to the back, so that the next ones show whether its worker was to blame.
                yield from advance(item, is_urgent=upcoming is not None and not result.failure)
        yield None
