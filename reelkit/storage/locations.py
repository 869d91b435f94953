"""From a location, as a user types it, to its store."""

from pathlib import Path

from reelkit.errors import InputError
from reelkit.storage.folder import Folder
from reelkit.storage.store import Store


def open_store(location: str | Path) -> Store:
    """Return the store at a path, or at `s3://bucket/prefix`."""
    location = str(location)
    if location.startswith("s3://"):
        from reelkit.storage.s3 import Bucket

        return Bucket.open(location)
    if location.startswith(("s3:/", "hf:/")) and "://" not in location:
        raise InputError(f'"{location}" has lost a slash, as it does in a pathlib.Path: give it as text, with "://"')
    if "://" in location or not location.strip():
        raise InputError(f'"{location}" is not a location: give a path or s3://bucket/prefix')
    return Folder(location)


def open_file(location: str | Path) -> tuple[Store, str]:
    """Return the store that holds one existing file, and its key there."""
    store, key = _store_and_key(location)
    if not store.exists(key):
        raise InputError(f"there is no file at {location}")
    return store, key


def read_file(location: str | Path) -> bytes:
    """Return the bytes of one file, local or in a bucket. Raises InputError if it is missing."""
    store, key = _store_and_key(location)
    if (data := store.get(key)) is None:
        raise InputError(f"there is no file at {location}")
    return data


def _store_and_key(location: str | Path) -> tuple[Store, str]:
    folder, _, key = str(location).rpartition("/")
    if not folder:
        folder = "/" if str(location).startswith("/") else "."
    return open_store(folder), key
