"""Hashes of whole files. Each file is read once, and then remembered for as long as it is unchanged."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from reelkit.errors import InputError
from reelkit.hashing import digest
from reelkit.parallel import prefetch_map
from reelkit.progress import track
from reelkit.serialization import from_json, to_json
from reelkit.storage.cache import cache_folder
from reelkit.storage.folder import Folder
from reelkit.storage.store import Store, StoreError


def sha256_of(path: Path) -> str:
    """Return a file's SHA-256 as hex digits."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def file_hashes(store: Store, keys: Sequence[str], hasher: Callable[[Path], str] = sha256_of) -> dict[str, str]:
    """Return `hasher(file)` for each key. A cache that cannot be written only makes this slower."""
    from filelock import FileLock

    cache = Folder(cache_folder() / "hashes")
    name = digest(store.location, hasher.__name__)
    with ExitStack() as stack:
        with suppress(OSError):  # the machine's other workers wait here, and then find the hashes
            stack.enter_context(FileLock(cache.path(f"{name}.lock")))
        known: dict[str, list[str]] = {}  # for each key: its stamp, and its hash
        with suppress(InputError, StoreError):
            known = from_json(cache.get(f"{name}.json") or b"{}", name)

        stamps = store.stamps(keys)
        known_stamps = {key: stamp for key, (stamp, _) in known.items()}
        changed = [key for key in keys if stamps[key] is None or known_stamps.get(key) != stamps[key]]
        hashes = prefetch_map(lambda key: hasher(store.path(key)), changed)
        for key, hashed in zip(changed, track(hashes, f"hashing {store.location}", len(changed)), strict=True):
            known[key] = [stamps[key] or "", hashed]
        if any(stamps[key] for key in changed):
            with suppress(StoreError):
                cache.write(f"{name}.json", to_json(known))
    return {key: known[key][1] for key in keys}
