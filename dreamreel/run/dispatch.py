"""Handing jobs to a pool until none is left, and counting each one's attempts."""

from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from dreamreel.run.jobs import Job
from dreamreel.run.pool import Result
from dreamreel.run.records import Ledger

T = TypeVar("T", bound=Hashable)
MOST_ERRORS = 3
MOST_LOSSES = 5  # more, because a lost machine is seldom the job's fault


class Executor(Protocol):
    @property
    def room(self) -> int: ...

    def warm_up(self) -> None: ...

    def release_gpus(self) -> None: ...

    def offer(self, job: Job, key: str, alone: bool = False) -> bool: ...

    def collect(self) -> list[Result]: ...


@dataclass(frozen=True)
class Ended(Generic[T]):
    item: T
    error: str | None = None


def dispatch(
    items: Iterable[T],
    next_job: Callable[[T], Job | None],
    repair: Callable[[T, str], object],
    pool: Executor,
    ledger: Ledger,
) -> Iterator[Ended[T] | None]:
    """Take each item through its jobs, one after another. Yields items as they end, and None between them.

    Only a few items are open at a time, and the oldest goes first, so early entries finish early.
    The last few take turns instead, or one chain would go on alone while every other worker stood idle.
    `repair` is told of a damaged key, which the ledger has by then forgotten.
    """
    fresh, waiting = iter(items), deque[tuple[T, Job]]()
    running: dict[str, T] = {}
    errors, losses = Counter[str](), Counter[str]()

    def advance(item: T, urgent: bool) -> Iterator[Ended[T]]:
        if (job := next_job(item)) is None:
            yield Ended(item)
        else:
            (waiting.appendleft if urgent else waiting.append)((item, job))

    upcoming = next(fresh, None)
    while True:
        while upcoming is not None and len(waiting) + len(running) < 2 * pool.room + 4:
            yield from advance(upcoming, urgent=False)
            upcoming = next(fresh, None)
        if not waiting and not running:
            return
        full = set()
        for item, job in list(waiting):
            key = ledger.next_key(job.slot)
            # After a death, a job runs alone: if it kills its worker again, it takes no other with it.
            if type(job) not in full and pool.offer(job, key, alone=losses[job.slot] > 0):
                waiting.remove((item, job))
                running[key] = item
            else:
                full.add(type(job))

        for result in pool.collect():
            item, slot = running.pop(result.key), result.key.rsplit(".", 2)[0]
            if result.record:
                ledger.add(result.key, result.record)
            else:
                (losses if result.lost else errors)[slot] += not result.damaged
                errors[result.damaged or ""] += bool(result.damaged)
                if (
                    errors[slot] >= MOST_ERRORS
                    or losses[slot] >= MOST_LOSSES
                    or errors[result.damaged or ""] > MOST_ERRORS
                ):
                    yield Ended(item, result.error or f"{result.damaged} is damaged each time that it is written")
                    continue
                if result.damaged:
                    ledger.forget(result.damaged)
                    repair(item, result.damaged)
            yield from advance(item, urgent=upcoming is not None)
        yield None
