"""One writer at a time for a dataset, in a folder or a bucket.

A writer keeps a heartbeat file in `meta/`. It writes that file first and lists the others second, so two writers
cannot both find themselves alone. A file that stops changing was left by a killed command, and is removed.
"""

import random
import time
import uuid
from contextlib import suppress
from itertools import count
from threading import Event, Thread
from typing import Protocol, Self

from reelkit.errors import InputError, WorkError
from reelkit.lerobot.layout import EXTRAS, HEARTBEAT, INFO, UNFINISHED
from reelkit.progress import log
from reelkit.storage.store import Store, StoreError

HEARTBEAT_SECONDS = 0.5
MAX_SILENCE_SECONDS = 10.0


class Destination(Protocol):
    """Where a dataset's files go: a store, or a claim on one."""

    location: str

    def write(self, key: str, data: bytes) -> None: ...


class Claim:
    """The sole right to write a dataset's files, held inside a `with` block."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.location = store.location
        self._key = HEARTBEAT + uuid.uuid4().hex
        self._can_create = True
        self._released = Event()
        self._heartbeat_thread = Thread(target=self._write_heartbeats, daemon=True)

    def __enter__(self) -> Self:
        while True:
            self._wait_for_others()
            self.store.write(self._key, b"0")
            if self._heartbeats() == {self._key}:
                break
            self.store.delete(self._key)
            time.sleep(random.uniform(0, HEARTBEAT_SECONDS))  # both may have stepped back
        if self.store.exists(INFO):
            self.store.delete(self._key)
            self.store.delete(UNFINISHED)
            raise self._busy_error("has just written a dataset to")
        self._heartbeat_thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._released.set()
        self._heartbeat_thread.join()
        with suppress(StoreError):  # a file that stays only makes the next writer wait
            self.store.delete(self._key)

    def clear(self) -> None:
        """Delete what an interrupted write left, which lerobot would read as part of the dataset."""
        for folder in "data", "videos", "meta", EXTRAS:
            for key in self.store.sizes(folder):
                if key != UNFINISHED and not key.startswith(HEARTBEAT):
                    self._require_held()
                    self.store.delete(key)

    def write(self, key: str, data: bytes) -> None:
        """Write a new file. It replaces none, so a writer that wakes from a long pause cannot spoil its successor's."""
        self._require_held()
        if self._can_create:
            try:
                if self.store.create(key, data) != data:
                    raise self._conflict_error()
                return
            except StoreError:  # exFAT has no hard links, and some buckets have no conditional writes
                self._can_create = False
                self._require_held()
        self.store.write(key, data)

    def _heartbeats(self) -> set[str]:
        return {key for key in self.store.sizes("meta") if key.startswith(HEARTBEAT)}

    def _require_held(self) -> None:
        # A command that started at the same time shows its file for a moment, before it sees ours and steps back.
        deadline = time.monotonic() + MAX_SILENCE_SECONDS
        while (heartbeats := self._heartbeats()) > {self._key} and time.monotonic() < deadline:
            time.sleep(HEARTBEAT_SECONDS / 2)
        if heartbeats != {self._key} or self.store.exists(INFO):
            raise self._conflict_error()

    def _write_heartbeats(self) -> None:
        for beat in count(1):
            if self._released.wait(HEARTBEAT_SECONDS):
                return
            with suppress(StoreError):  # the writer meets the same error, and reports it
                if not self.store.exists(self._key):
                    return
                self.store.write(self._key, str(beat).encode())

    def _wait_for_others(self) -> None:
        """Refuse if another writer is alive. Its file is watched for change, so no two clocks need agree."""
        for key in self._heartbeats():
            first_beat = self.store.get(key)
            log.info(f"checking for {MAX_SILENCE_SECONDS:g} s whether another command still writes to {self.location}")
            deadline = time.monotonic() + MAX_SILENCE_SECONDS
            while (beat := self.store.get(key)) is not None and time.monotonic() < deadline:
                if beat != first_beat:
                    raise self._busy_error("is writing to")
                time.sleep(HEARTBEAT_SECONDS / 2)
            self.store.delete(key)

    def _busy_error(self, doing: str) -> InputError:
        return InputError(f"another command {doing} {self.location}\n  nothing was changed: choose a new location")

    def _conflict_error(self) -> WorkError:
        return WorkError(
            f"another command wrote to {self.location} at the same time, so this one stopped\n"
            "  run it again with a new location"
        )
