"""Bytes under keys, in a folder or a bucket. A reader sees a whole object or none."""

import errno
import os
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Event

from reelkit.errors import InputError, WorkError

PARTIAL = ".partial-"
CLOCK_TICK_SECONDS = 2.0  # a file this new could change again and keep its time, on the coarsest file systems
_USERS_TO_MEND = errno.EACCES, errno.ELOOP, errno.ENAMETOOLONG, errno.EISDIR
_LITTER = ".DS_Store", "Thumbs.db", "lost+found"


class Store(ABC):
    location: str

    @abstractmethod
    def read(self, key: str) -> bytes:
        """Raises FileNotFoundError for a missing key."""

    @abstractmethod
    def read_part(self, key: str, start: int, most: int) -> bytes: ...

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


class Folder(Store):
    def __init__(self, root: str | Path) -> None:
        self.root = Path(os.path.abspath(os.path.expanduser(root)))
        self.location = str(self.root)
        with self._reading(""):
            blocking = [path for path in (self.root, *self.root.parents) if path.is_file()]
        if blocking:
            raise InputError(f"{blocking[0]} is a file, where a folder is needed")

    def read(self, key: str) -> bytes:
        with self._reading(key):
            return (self.root / key).read_bytes()

    def read_part(self, key: str, start: int, most: int) -> bytes:
        with self._reading(key), (self.root / key).open("rb") as file:
            file.seek(start)
            return file.read(most)

    @contextmanager
    def _reading(self, key: str) -> Iterator[None]:
        try:
            yield
        except (FileNotFoundError, NotADirectoryError):
            raise FileNotFoundError(self.where(key)) from None
        except OSError as error:
            kind = InputError if error.errno in _USERS_TO_MEND else StoreError
            raise kind(f"cannot read {error.filename or self.where(key)}: {error.strerror}") from error

    def write(self, key: str, data: bytes) -> None:
        with self._staged(key, data) as staged:
            os.replace(staged, self.root / key)

    def create(self, key: str, data: bytes) -> bytes:
        with self._staged(key, data) as staged:
            try:
                os.link(staged, self.root / key)  # atomic, on NFS too
            except FileExistsError:
                return self.read(key)
        return data

    @contextmanager
    def _staged(self, key: str, data: bytes) -> Iterator[Path]:
        staged = (self.root / key).with_name(PARTIAL + uuid.uuid4().hex)
        try:
            staged.parent.mkdir(parents=True, exist_ok=True)
            try:
                with staged.open("wb") as file:
                    file.write(data)
                    file.flush()
                    os.fsync(file.fileno())
                yield staged
            finally:
                staged.unlink(missing_ok=True)
        except OSError as error:
            raise StoreError(f"cannot write {self.where(key)}: {error.strerror}") from error

    def delete(self, key: str) -> None:
        (self.root / key).unlink(missing_ok=True)
        with suppress(OSError):  # folders that this leaves empty go too, as they do in a bucket
            for folder in list(Path(key).parents)[:-1]:
                (self.root / folder).rmdir()

    def sizes(self, folder: str = "") -> dict[str, int]:
        with self._reading(folder):
            return dict(sorted(self._walk(self.root / folder, ancestors=())))

    def _walk(self, folder: Path, ancestors: tuple[str, ...]) -> Iterator[tuple[str, int]]:
        real = os.path.realpath(folder)
        if real in ancestors:
            raise OSError(errno.ELOOP, "it is a link to a folder that holds it", str(folder))
        try:
            entries = list(os.scandir(folder))
        except (FileNotFoundError, NotADirectoryError):
            return
        prefix = folder.relative_to(self.root)
        for entry in entries:
            if entry.name.startswith(PARTIAL) or entry.name in _LITTER:
                continue
            if entry.is_dir():
                yield from self._walk(Path(entry.path), (*ancestors, real))
            else:
                with suppress(FileNotFoundError):  # a link to nothing, or deleted since the listing
                    yield (prefix / entry.name).as_posix(), entry.stat().st_size

    def size(self, key: str) -> int:
        with self._reading(key):
            if not (self.root / key).is_file():
                raise FileNotFoundError
            return (self.root / key).stat().st_size

    def stamps(self, keys: Sequence[str]) -> dict[str, str | None]:
        def stamp(key: str) -> str | None:
            with self._reading(key):
                file = (self.root / key).stat()
            if time.time() - file.st_ctime < CLOCK_TICK_SECONDS:
                return None
            return f"{file.st_size}-{file.st_mtime_ns}-{file.st_ctime_ns}-{file.st_ino}"

        return {key: stamp(key) for key in keys}

    def path(self, key: str) -> Path:
        path = self.root / key
        if os.path.exists(path) and not os.access(path, os.R_OK):
            raise InputError(f"cannot read {path}: {os.strerror(errno.EACCES)}")
        return path

    def cached(self, key: str) -> Path:
        return self.path(key)

    def child(self, folder: str) -> "Folder":
        return Folder(self.root / folder)


class StoreError(WorkError):
    """The store cannot be used. No entry is to blame, and what was finished is still there."""


_known_to_work = Event()
is_known_to_work = _known_to_work.is_set


def assume_stores_work() -> None:
    """For a worker, whose driver has reached the stores already: one that does not answer is waited for."""
    _known_to_work.set()


def open_store(location: str | Path) -> Store:
    """A path, or `s3://bucket/prefix`."""
    location = str(location)
    if location.startswith("s3://"):
        from reelkit.s3 import Bucket

        return Bucket.open(location)
    if location.startswith(("s3:/", "hf:/")) and "://" not in location:
        raise InputError(f'"{location}" has lost a slash, as it does in a pathlib.Path: give it as text, with "://"')
    if "://" in location or not location.strip():
        raise InputError(f'"{location}" is not a location: give a path or s3://bucket/prefix')
    return Folder(location)


def open_file(location: str | Path) -> tuple[Store, str]:
    """The store that holds one existing file, and its key there."""
    store, key = _store_and_key(location)
    if not store.exists(key):
        raise InputError(f"there is no file at {location}")
    return store, key


def read_file(location: str | Path) -> bytes:
    store, key = _store_and_key(location)
    if (data := store.get(key)) is None:
        raise InputError(f"there is no file at {location}")
    return data


def _store_and_key(location: str | Path) -> tuple[Store, str]:
    folder, _, key = str(location).rpartition("/")
    return open_store(folder or ("/" if str(location).startswith("/") else ".")), key
