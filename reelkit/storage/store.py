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
    """Bytes under keys such as `meta/info.json`. `open_store` returns the store for a path or an `s3://` location."""

    location: str

    @abstractmethod
    def read(self, key: str) -> bytes:
        """Return the key's bytes. Raises FileNotFoundError for a missing key."""

    @abstractmethod
    def read_part(self, key: str, start: int, max_bytes: int) -> bytes:
        """Return up to `max_bytes` of the key's bytes, from the offset `start`."""

    @abstractmethod
    def write(self, key: str, data: bytes) -> None:
        """Store bytes under a key, in place of any that are there."""

    @abstractmethod
    def create(self, key: str, data: bytes) -> bytes:
        """Write only if the key is new. Returns what the key holds afterwards: the first writer's bytes."""

    @abstractmethod
    def delete(self, key: str) -> None:
        """Remove a key. It is no error if it is missing."""

    @abstractmethod
    def sizes(self, folder: str = "") -> dict[str, int]:
        """Return every key under a folder, in order, with its size in bytes."""

    @abstractmethod
    def size(self, key: str) -> int:
        """Return the number of bytes under the key. Raises FileNotFoundError for a missing key."""

    @abstractmethod
    def stamps(self, keys: Sequence[str]) -> dict[str, str | None]:
        """Return for each key a text that changes whenever its bytes do; None where that cannot be promised."""

    @abstractmethod
    def path(self, key: str) -> Path:
        """Return a local file with the key's bytes, for reading."""

    @abstractmethod
    def cached(self, key: str) -> Path:
        """Like `path`, but a remote file is fetched once for the whole machine and kept. This is for weights."""

    @abstractmethod
    def child(self, folder: str) -> "Store":
        """Return the store of the keys under a folder."""

    def where(self, key: str) -> str:
        """Return the key's full location, for messages."""
        return f"{self.location}/{key}"

    def lies_in(self, other: "Store") -> bool:
        """Tell whether this is the other store or a folder in it, also by way of symbolic links."""
        as_given = _is_within(self.location, other.location)
        return as_given or _is_within(_without_links(self.location), _without_links(other.location))

    def exists(self, key: str) -> bool:
        """Tell whether the key is there."""
        try:
            self.size(key)
        except FileNotFoundError:
            return False
        return True

    def get(self, key: str) -> bytes | None:
        """Return the key's bytes, or None if it is missing."""
        try:
            return self.read(key)
        except FileNotFoundError:
            return None

    @contextmanager
    def probe(self) -> Iterator[str]:
        """Check that `write` and `create` work. Yields a key that no listing shows, and that is removed afterwards."""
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
        """Raise InputError if the store holds any key."""
        if keys := self.sizes():
            raise InputError(
                f"{self.location} already holds files ({next(iter(keys))})\n"
                "  nothing was changed: choose a new or empty location"
            )

    def require_unused(self, mark: str, what: str) -> None:
        """Refuse a location that holds anything, unless the key `mark` shows it to be `what`, which may go on."""
        if self.exists(mark):
            return
        keys = self.sizes()
        if keys and mark not in keys:  # another command may have written the mark meanwhile
            raise InputError(
                f"{self.location} holds other files ({next(iter(keys))}) and is not {what}\n"
                "  nothing was changed: choose a new or empty location"
            )


def _is_within(inner: str, outer: str) -> bool:
    return f"{inner}/".startswith(f"{outer}/")


def _without_links(location: str) -> str:
    return location if "://" in location else os.path.realpath(location)


class StoreError(WorkError):
    """The store cannot be used. No entry is to blame, and what was finished is still there."""


_known_to_work = Event()


def is_known_to_work() -> bool:
    """Tell whether `assume_stores_work` was called in this process."""
    return _known_to_work.is_set()


def assume_stores_work() -> None:
    """Have this process wait for a store that does not answer. Workers call it: their driver has reached the stores."""
    _known_to_work.set()
