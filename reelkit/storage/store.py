"""Bytes under keys, in a folder or a bucket. A reader sees a whole object or none."""

import os
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from threading import Event

from reelkit.errors import InputError, WorkError

PARTIAL = ".partial-"


class Store(ABC):
    location: str

    @abstractmethod
    def read(self, key: str) -> bytes:
        """Raises FileNotFoundError for a missing key."""

    @abstractmethod
    def read_part(self, key: str, start: int, max_bytes: int) -> bytes: ...

    @abstractmethod
    def write(self, key: str, data: bytes) -> None: ...

    @abstractmethod
    def create(self, key: str, data: bytes) -> bytes:
        """Write only if the key is new. Returns what the key holds afterwards: the first writer's bytes."""

    @abstractmethod
    def delete(self, key: str) -> None: ...

    @abstractmethod
    def sizes(self, folder: str = "") -> dict[str, int]:
        """Every key under a folder, in order, with its size."""

    @abstractmethod
    def size(self, key: str) -> int:
        """Raises FileNotFoundError for a missing key."""

    @abstractmethod
    def stamps(self, keys: Sequence[str]) -> dict[str, str | None]:
        """For each key, a text that changes whenever its bytes do; None where that cannot be promised."""

    @abstractmethod
    def path(self, key: str) -> Path:
        """A local file with the key's bytes, for reading."""

    @abstractmethod
    def cached(self, key: str) -> Path:
        """Like `path`, but a remote file is fetched once for the whole machine and kept. This is for weights."""

    @abstractmethod
    def child(self, folder: str) -> "Store": ...

    def where(self, key: str) -> str:
        return f"{self.location}/{key}"

    def lies_in(self, other: "Store") -> bool:
        """Whether this is the other store or a folder in it, also by way of symbolic links."""
        mine, theirs = (s.location if "://" in s.location else os.path.realpath(s.location) for s in (self, other))
        return f"{mine}/".startswith(f"{theirs}/") or f"{self.location}/".startswith(f"{other.location}/")

    def exists(self, key: str) -> bool:
        try:
            self.size(key)
        except FileNotFoundError:
            return False
        return True

    def get(self, key: str) -> bytes | None:
        try:
            return self.read(key)
        except FileNotFoundError:
            return None

    @contextmanager
    def probe(self) -> Iterator[str]:
        """Proves that the store can be written, with a key that no listing shows and that is removed afterwards."""
        key = PARTIAL + uuid.uuid4().hex
        try:
            self.write(key, b"first")
        except StoreError as error:
            raise InputError(str(error)) from None
        try:
            if self.create(key, b"second") != b"first":
                raise InputError(f"{self.location} ignores If-None-Match, so two writers could corrupt a run there")
            yield key
        finally:
            self.delete(key)

    def require_empty(self) -> None:
        if keys := self.sizes():
            raise InputError(
                f"{self.location} already holds files ({next(iter(keys))})\n"
                "  nothing was changed: choose a new or empty location"
            )

    def require_unused(self, mark: str, what: str) -> None:
        """Refuse a location that holds anything, unless the key `mark` shows it to be `what`, which may go on."""
        if not self.exists(mark) and (keys := self.sizes()) and mark not in keys:
            raise InputError(
                f"{self.location} holds other files ({next(iter(keys))}) and is not {what}\n"
                "  nothing was changed: choose a new or empty location"
            )


class StoreError(WorkError):
    """The store cannot be used. No entry is to blame, and what was finished is still there."""


_known_to_work = Event()
is_known_to_work = _known_to_work.is_set


def assume_stores_work() -> None:
    """For a worker, whose driver has reached the stores already: one that does not answer is waited for."""
    _known_to_work.set()
