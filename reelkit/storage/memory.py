"""The store in this process's memory, for work whose intermediate results are not kept."""

from collections.abc import Sequence
from pathlib import Path

from reelkit.storage.store import Store, StoreError


class MemoryStore(Store):
    def __init__(self, objects: dict[str, bytes] | None = None, prefix: str = "") -> None:
        self.objects = {} if objects is None else objects
        self.prefix = prefix
        self.location = f"memory:{prefix}".rstrip("/")

    def read(self, key: str) -> bytes:
        if self.prefix + key not in self.objects:
            raise FileNotFoundError(self.where(key))
        return self.objects[self.prefix + key]

    def read_part(self, key: str, start: int, max_bytes: int) -> bytes:
        return self.read(key)[start : start + max_bytes]

    def write(self, key: str, data: bytes) -> None:
        self.objects[self.prefix + key] = data

    def create(self, key: str, data: bytes) -> bytes:
        return self.objects.setdefault(self.prefix + key, data)

    def delete(self, key: str) -> None:
        self.objects.pop(self.prefix + key, None)

    def sizes(self, folder: str = "") -> dict[str, int]:
        start = self.child(folder).prefix if folder else self.prefix
        keys = sorted(key for key in self.objects if key.startswith(start))
        return {key.removeprefix(self.prefix): len(self.objects[key]) for key in keys}

    def size(self, key: str) -> int:
        return len(self.read(key))

    def stamps(self, keys: Sequence[str]) -> dict[str, str | None]:
        return dict.fromkeys(keys)

    def path(self, key: str) -> Path:
        raise StoreError(f"{self.where(key)} is in memory, and has no path")

    def cached(self, key: str) -> Path:
        return self.path(key)

    def child(self, folder: str) -> "MemoryStore":
        return MemoryStore(self.objects, f"{self.prefix}{folder}/")
