"""A user's own Python file: a world model, an IDM or gates.

Code is loaded only from a file that the user names in a command or a setting, never from a dataset, a card or a run.
"""

import linecache
import posixpath
import sys
import traceback
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from reelkit.errors import InputError
from reelkit.hashing import digest
from reelkit.storage.file_hashes import file_hashes
from reelkit.storage.locations import open_file, open_store

WEIGHTS = "WEIGHTS"  # in the user's file: a list of the files and folders that its results depend on


def is_python(location: str | Path) -> bool:
    return str(location).endswith(".py")


@dataclass(frozen=True)
class UserCode:
    """The text of a Python file. Workers are sent this text, so they run what the command began with."""

    location: str
    source: bytes = field(repr=False)

    @classmethod
    def read(cls, location: str | Path) -> "UserCode":
        store, key = open_file(location)
        return cls(store.where(key), store.read(key))

    def get(self, name: str, default: Any = None) -> Any:
        """Return what the file defines under `name`. The file is run once in each process."""
        return getattr(_run(self), name, default)

    def values(self) -> list[Any]:
        """Return all that the file defines or imports, in its order."""
        return list(vars(_run(self)).values())

    def require(self, name: str, example: str) -> Any:
        """Like `get`, but raises InputError with `example` if the file lacks that name."""
        if (value := self.get(name)) is None:
            raise InputError(f"{self.location} must define {name}, such as: {example}\n  see docs/extending.md")
        return value

    def fingerprint(self) -> str:
        """Return a hash of the text, and of every byte of the files that its WEIGHTS list names."""
        listed = self.get(WEIGHTS, [])
        names = [listed] if isinstance(listed, str | Path) else listed
        return digest(self.source, [self._hashes(str(name)) for name in names])

    def _hashes(self, name: str) -> list[str]:
        """A relative name starts at the folder of the Python file."""
        location = name if "://" in name else posixpath.join(posixpath.dirname(self.location), name)
        folder, key = posixpath.split(location.rstrip("/"))
        store = open_store(folder)
        keys = [key] if store.exists(key) else list(store.sizes(key))
        if not keys:
            raise InputError(f"{WEIGHTS} in {self.location} names {location}, where there is no file")
        return list(file_hashes(store, keys).values())


@cache
def _run(code: UserCode) -> ModuleType:
    module = ModuleType(f"user_code_{digest(code.location, code.source)}")
    module.__file__ = code.location
    sys.modules[module.__name__] = module  # dataclasses look their module up there
    lines = code.source.decode(errors="replace").splitlines(keepends=True)
    linecache.cache[code.location] = len(code.source), None, lines, code.location  # for tracebacks on other machines
    try:
        exec(compile(code.source, code.location, "exec"), vars(module))
    except Exception as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == code.location]
        place = f", line {frames[-1].lineno}" if frames else ""
        raise InputError(f"cannot run {code.location}{place}: {type(error).__name__}: {error}") from error
    return module
