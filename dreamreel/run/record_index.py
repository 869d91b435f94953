"""Reading and writing records. A record is written last, and only if its key is new, so two writers never mix."""

from collections.abc import Callable
from dataclasses import astuple
from typing import Any, TypeVar, cast, get_args

from dreamreel.cluster.actor import DamagedError
from dreamreel.run.jobs import Job
from dreamreel.run.records import Record
from reelkit.errors import InputError
from reelkit.migrations import upgrade_record
from reelkit.parallel import prefetch_map
from reelkit.serialization import from_json, parse_as, to_json
from reelkit.storage.store import Store

R = TypeVar("R")
RECORD_TYPES: dict[str, type[Record]] = {record_type.kind: record_type for record_type in get_args(Record)}
READ_THREADS = 16  # for a store on the network


class Pending(Exception):
    """Raised at the first job that has no record yet. The caller has that job done, and then starts again."""

    def __init__(self, job: Job[Any]) -> None:
        self.job = job


def pending_job(step: Callable[[], object]) -> Job[Any] | None:
    """Call `step`, and return the job that it waits for, or None if it has come to its end."""
    try:
        step()
    except Pending as pending:
        return pending.job
    return None


def read_record(store: Store, key: str) -> Record | None:
    """Return None if there is no record, or it is damaged."""
    data = store.get(key)
    return None if data is None else _parse(data, key)


def put_record(store: Store, key: str, record: Record) -> Record:
    """Store a record, and return the one that stands. That is another writer's, if that writer was first."""
    stored = _parse(store.create(key, to_json(record)), key)
    if stored is None:
        raise DamagedError(key)
    return stored


def _parse(data: bytes, key: str) -> Record | None:
    try:
        plain = upgrade_record(from_json(data, key))
        return parse_as(RECORD_TYPES[plain["kind"]], plain, key)
    except (InputError, KeyError, TypeError):
        return None


def media_keys(record: Record) -> list[str]:
    return [key for key in astuple(record.media) if key]


def _split_key(key: str) -> tuple[str, int] | None:
    """A record's key is `<job id>.<serial>.json`."""
    job_id, _, serial = key.removesuffix(".json").rpartition(".")
    return (job_id, int(serial)) if key.endswith(".json") and serial.isdecimal() else None


class RecordIndex:
    """The newest record of each job under some folders. A job that is done again gets the next serial number."""

    def __init__(self, store: Store, *folders: str) -> None:
        self._serials: dict[str, int] = {}
        keys = [key for folder in folders for key in store.sizes(folder)]
        for job_id, serial in filter(None, map(_split_key, keys)):
            self._serials[job_id] = max(serial, self._serials.get(job_id, 0))
        newest = [f"{job_id}.{serial}.json" for job_id, serial in self._serials.items()]
        threads = READ_THREADS if "://" in store.location else 1
        records = prefetch_map(lambda key: read_record(store, key), newest, threads)
        self._records = dict(zip(self._serials, records, strict=True))

    def get(self, job: Job[R]) -> R | None:
        return cast(R | None, self._records.get(job.id))

    def require(self, job: Job[R]) -> R:
        """Return the job's record. Raises Pending if it has none."""
        record = self.get(job)
        if record is None:
            raise Pending(job)
        return record

    def next_key(self, job: Job[Any]) -> str:
        return f"{job.id}.{self._serials.get(job.id, -1) + 1}.json"

    def add(self, key: str, record: Record | None) -> None:
        parts = _split_key(key)
        assert parts
        job_id, serial = parts
        self._serials[job_id] = serial
        self._records[job_id] = record

    def invalidate(self, job: Job[Any]) -> None:
        self._records[job.id] = None

    def invalidate_makers_of(self, damaged: str) -> None:
        """Count the jobs that wrote this record or this media as not done."""
        if _split_key(damaged):
            self.add(damaged, None)
        for job_id, record in self._records.items():
            if record and damaged in media_keys(record):
                self._records[job_id] = None
