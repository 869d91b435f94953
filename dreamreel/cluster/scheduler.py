"""Handing jobs to a pool until none is left."""

from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from dreamreel.cluster.actor import ActorSpec, Result
from dreamreel.run.jobs import Job
from dreamreel.run.records import RecordIndex

T = TypeVar("T", bound=Hashable)
MAX_REPAIRS = 3  # of one key


class Executor(Protocol):
    @property
    def room(self) -> int: ...

    def add(self, roles: Iterable[ActorSpec]) -> None: ...

    def warm_up(self, *kinds: type) -> None: ...

    def release(self, *kinds: type) -> None: ...

    def trust(self, job: Job) -> None: ...

    def offer(self, job: Job, key: str) -> bool: ...

    def collect(self) -> list[Result]: ...


@dataclass(frozen=True)
class Finished(Generic[T]):
    item: T
    error: str | None = None


def dispatch(
    items: Iterable[T],
    next_job: Callable[[T], Job | None],
    repair: Callable[[T, str], object],
    pool: Executor,
    ledger: RecordIndex,
) -> Iterator[Finished[T] | None]:
    """Take each item through its jobs, one after another. Yields items as they end, and None between them.

    Only a few items are open at a time, and the oldest goes first, so early entries finish early.
    The last few take turns instead, or one chain would go on alone while every other worker stood idle.
    `repair` is told of a damaged key, which the ledger has by then forgotten.
    """
    fresh, waiting = iter(items), deque[tuple[T, Job]]()
    running: dict[str, T] = {}
    repairs = Counter[tuple[str, T]]()

    def advance(item: T, urgent: bool) -> Iterator[Finished[T]]:
        if (job := next_job(item)) is None:
            yield Finished(item)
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
            if type(job) not in full and pool.offer(job, key):
                waiting.remove((item, job))
                running[key] = item
            else:
                full.add(type(job))

        for result in pool.collect():
            item = running.pop(result.key)
            if result.record:
                ledger.add(result.key, result.record)
            elif result.damaged:
                repairs[result.damaged, item] += 1
                if repairs[result.damaged, item] > MAX_REPAIRS:
                    yield Finished(item, f"{result.damaged} is damaged each time that it is written")
                    continue
                ledger.forget(result.damaged)
                repair(item, result.damaged)
            elif result.failure and result.is_final:
                yield Finished(item, result.failure.cause)
                continue
            # A job that failed goes to the back, so that the next ones show whether its worker was to blame.
            yield from advance(item, urgent=upcoming is not None and not result.failure)
        yield None
