"""The store over a local or shared folder."""

import errno
import os
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from reelkit.errors import InputError
from reelkit.storage.store import PARTIAL, Store, StoreError

CLOCK_TICK_SECONDS = 2.0  # a file this new could change again and keep its time, on the coarsest file systems
_INPUT_ERRNOS = errno.EACCES, errno.ELOOP, errno.ENAMETOOLONG, errno.EISDIR  # the user can correct these
_IGNORED_FILES = ".DS_Store", "Thumbs.db", "lost+found"


class Folder(Store):
    """A store whose keys are the files under a folder. Each is written under another name, and then renamed."""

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

    def read_part(self, key: str, start: int, max_bytes: int) -> bytes:
        with self._reading(key), (self.root / key).open("rb") as file:
            file.seek(start)
            return file.read(max_bytes)

    @contextmanager
    def _reading(self, key: str) -> Iterator[None]:
        try:
            yield
        except (FileNotFoundError, NotADirectoryError):
            raise FileNotFoundError(self.where(key)) from None
        except OSError as error:
            error_type = InputError if error.errno in _INPUT_ERRNOS else StoreError
            raise error_type(f"cannot read {error.filename or self.where(key)}: {error.strerror}") from error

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
            if entry.name.startswith(PARTIAL) or entry.name in _IGNORED_FILES:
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
