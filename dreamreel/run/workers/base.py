"""What every worker does around its own work: it skips a job that is done, and stores the record of one that is not."""

import time
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any

from dreamreel.run.jobs import Job
from dreamreel.run.record_index import put_record, read_record
from dreamreel.run.records import Record
from reelkit.hardware import require_cuda
from reelkit.storage.store import Store


class RecordingWorker(ABC):
    def __init__(self, store: Store, device: str) -> None:
        """Subclasses call this first, so that a broken GPU is found before any download."""
        if device == "cuda":
            require_cuda()
        self.store = store
        self.device = device

    @abstractmethod
    def do(self, job: Job[Any]) -> Record:
        """Do a job and store its media. Two threads may call this at once."""

    def run(self, job: Job[Any], key: str | None) -> Record:
        """Return the job's record, which is stored under `key`. Without a key, the job only tests this worker."""
        if key is None:
            return self.do(job)
        if stored := read_record(self.store, key):
            return stored
        record = self.do(job)
        if not record.stored_at:  # a chunk that is measured again keeps the time at which it was made
            record = replace(record, device=self.device, stored_at=time.time())
        return put_record(self.store, key, record)
