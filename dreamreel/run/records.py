"""What a run keeps in its store, which is its only state.

Media is named by its hash. A piece of work is done when its record exists: written last, and only if absent.
"""

import hashlib
from dataclasses import dataclass, field

from reelkit.errors import InputError
from reelkit.parallel import prefetch_map
from reelkit.serialization import from_json, parse_as, to_json
from reelkit.storage.store import Store

READERS = 16  # threads


class DamagedError(Exception):
    """Stored media is missing, or is not what its name says. The only argument is its key."""


@dataclass(frozen=True, kw_only=True)
class Record:
    """Of one attempt at a chunk, one real episode passed through the codec, or one rollout's labels."""

    media: dict[str, str] = field(default_factory=dict)  # keys, by role
    frames: int = 0
    problem: str | None = None  # why there is no media
    blocked: bool = False  # by the guardrail
    blocked_prompts: list[str] = field(default_factory=list)
    pixelated: int = 0  # frames in which the guardrail found a face
    measured_by: str = ""  # the hash of the code that measured it, and of the real episodes that it was compared with
    measures: dict[str, float] = field(default_factory=dict)
    motion: list[float] = field(default_factory=list)
    along: float = 0.0  # how far through its task the last frame looks, from 0 to 1
    along_second_half: float = 0.0  # the same, if it is known to be past halfway
    sha256: dict[str, str] = field(default_factory=dict)  # of the files that a shard of an export wrote
    seed: int | None = None
    seconds: float = 0.0  # that the model worked
    size: int = 0  # bytes of media
    device: str = ""
    finished: float = 0.0  # Unix time


def put_media(store: Store, data: bytes, extension: str) -> str:
    key = f"media/{hashlib.sha256(data).hexdigest()[:32]}.{extension}"
    store.write(key, data)
    return key


def get_media(store: Store, key: str) -> bytes:
    data = store.get(key)
    if data is None or not key.startswith(f"media/{hashlib.sha256(data).hexdigest()[:32]}."):
        raise DamagedError(key)
    return data


def read_record(store: Store, key: str) -> Record | None:
    data = store.get(key)
    return None if data is None else _parsed(data, key)


def put_record(store: Store, key: str, record: Record) -> Record:
    """The record that stands, which is another writer's if that one was first."""
    stored = _parsed(store.create(key, to_json(record)), key)
    if stored is None:
        raise DamagedError(key)
    return stored


def _parsed(data: bytes, key: str) -> Record | None:
    try:
        return parse_as(Record, from_json(data, key), key)
    except InputError:
        return None


class RecordIndex:
    """The records under some folders, by slot: a name for one piece of work and what it was built on.

    Work that has to be done again gets the slot's next serial number, and supersedes what was there.
    """

    def __init__(self, store: Store, *folders: str) -> None:
        self._serials: dict[str, int] = {}
        self._records: dict[str, Record | None] = {}
        for key in (key for folder in folders for key in store.sizes(folder) if key.endswith(".json")):
            slot, _, serial = key.removesuffix(".json").rpartition(".")
            if serial.isdecimal():
                self._serials[slot] = max(int(serial), self._serials.get(slot, 0))
        keys = [f"{slot}.{serial}.json" for slot, serial in self._serials.items()]
        records = prefetch_map(lambda key: read_record(store, key), keys, READERS if "://" in store.location else 1)
        self._records.update(zip(self._serials, records, strict=True))

    def get(self, slot: str) -> Record | None:
        return self._records.get(slot)

    def next_key(self, slot: str) -> str:
        return f"{slot}.{self._serials.get(slot, -1) + 1}.json"

    def add(self, key: str, record: Record | None) -> None:
        slot, _, serial = key.removesuffix(".json").rpartition(".")
        self._serials[slot], self._records[slot] = int(serial), record

    def reopen(self, slot: str) -> None:
        self._records[slot] = None

    def forget(self, damaged: str) -> None:
        """Whatever rests on this key is no longer done."""
        if damaged.endswith(".json"):
            self.add(damaged, None)
        for slot, record in self._records.items():
            if record and damaged in record.media.values():
                self.reopen(slot)
