"""Having jobs done on the pool, and the one way in which damage is repaired.

A damaged key makes whatever wrote it count as not done. The steps that need it are then replayed, and ask for it again.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar

from dreamreel.cluster.actor import DamagedError, Result
from dreamreel.cluster.pool import Pool
from dreamreel.cluster.scheduler import Finished, schedule
from dreamreel.run.inputs import Inputs
from dreamreel.run.jobs import Job
from dreamreel.run.record_index import RecordIndex, media_keys, pending_job
from reelkit.errors import WorkError
from reelkit.parallel import prefetch_map
from reelkit.progress import log, track

T = TypeVar("T", bound=Hashable)
R = TypeVar("R")
MAX_REPAIRS = 3  # of one key, for one item


class JobRunner:
    def __init__(self, pool: Pool, records: RecordIndex, inputs: Inputs) -> None:
        self.pool = pool
        self.records = records
        self.inputs = inputs
        self._damaged: set[str] = set()  # keys that have not been written again yet
        self._repairs = Counter[tuple[str, object]]()

    def run(self, items: Iterable[T], step: Callable[[T], object]) -> Iterator[Finished[T] | None]:
        """Call `step` for each item until it no longer raises Pending, and have each pending job done in between.

        Yields each item as it finishes, and None while work goes on. Raises DamagedError at the end if a job needs
        something damaged that its own step does not make; see `with_repairs`.

        An item's first step runs on another thread, to upload its inputs early. No two steps of one item run at once.
        """
        damaged_inputs: list[str] = []

        def next_job(item: T) -> tuple[Job[Any], str] | None:
            job = pending_job(partial(step, item))
            if job is None:
                return None
            if damaged := self._damaged.intersection(job.inputs):
                damaged_inputs.extend(damaged)
                return None
            return self.inputs.prepare(job), self.records.next_key(job)

        def with_inputs_uploaded(item: T) -> T:
            if job := pending_job(partial(step, item)):
                self.inputs.upload(job.inputs)
            return item

        yield from schedule(prefetch_map(with_inputs_uploaded, items), next_job, self._on_result, self.pool)
        if damaged_inputs:
            raise DamagedError(damaged_inputs[0])

    def run_all(self, items: Sequence[T], step: Callable[[T], object], doing: str, name: Callable[[T], str]) -> None:
        """Like `run`, with a progress line. Raises WorkError, with the item's `name`, if any item fails."""
        waiting = [item for item in items if pending_job(partial(step, item))]
        if not waiting:
            return
        for finished in track(filter(None, self.run(waiting, step)), doing, len(waiting)):
            if finished.error:
                raise WorkError(f"{name(finished.item)} failed: {finished.error}\n  the same command tries again")

    def with_repairs(self, work: Callable[[], R]) -> R:
        """Return `work()`. Each time that it meets a damaged key, it is started again, and so makes that key again."""
        while True:
            try:
                return work()
            except DamagedError as error:
                if problem := self._invalidate(error.key, needed_by=None):
                    raise WorkError(problem) from None

    def _on_result(self, item: object, result: Result) -> str | None:
        if result.damaged:
            return self._invalidate(result.damaged, needed_by=item)
        if result.failure:
            return result.failure.cause if result.is_final else None
        self.records.add(result.key, result.output)
        self._damaged.difference_update(media_keys(result.output))
        return None

    def _invalidate(self, key: str, needed_by: object) -> str | None:
        """Returns an error if this key has been repaired too often."""
        self._repairs[key, needed_by] += 1
        if self._repairs[key, needed_by] > MAX_REPAIRS:
            return f"{self.inputs.store.where(key)} is damaged each time that it is written"
        log.info(f"{key} is damaged, and is being made again")
        self.records.invalidate_makers_of(key)
        self.inputs.invalidate(key)
        if key not in self.inputs.makers:
            self._damaged.add(key)
        return None
