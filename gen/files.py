"""Weights as local files, from wherever a card says that they are."""

from fnmatch import fnmatch
from pathlib import Path

from reelkit.errors import InputError
from reelkit.hub import download
from reelkit.store import open_file, open_store


def local_folder(location: str, revision: str | None, only: list[str]) -> Path:
    """Holding at least the files that match `only`."""
    if location.startswith("hf://"):
        return download(location.removeprefix("hf://"), "model", revision, only)
    store = open_store(location)
    keys = [key for key in store.sizes() if any(fnmatch(key, pattern) for pattern in only)]
    if not keys:
        raise InputError(f"{location} holds no {only[0]}")
    paths = [store.path(key) for key in keys]
    return paths[0].parents[keys[0].count("/")]


def local_file(location: str) -> Path:
    """On the Hub it is written `hf://owner/name@revision/path`."""
    if not location.startswith("hf://"):
        store, key = open_file(location)
        return store.path(key)
    owner, name, key = [*location.removeprefix("hf://").split("/", 2), "", ""][:3]
    path = download(f"{owner}/{name}", "model", only=[key]) / key
    if not path.is_file():
        raise InputError(f"there is no file at {location}")
    return path
