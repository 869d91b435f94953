"""Where this machine keeps files: a cache that lasts, and temporary folders that do not outlive their process."""

import os
import shutil
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

TEMPORARY_PREFIX = "dreamreel-"
OWNER_LOCK = "owner.lock"


def cache_folder() -> Path:
    """Return this user's cache folder, under XDG_CACHE_HOME or ~/.cache. It may not exist yet."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "dreamreel")


def keep_compiled_kernels() -> None:
    """Have torch.compile keep its kernels in the cache and not in TMPDIR. Call this before importing diffusers."""
    # Machines that share a home folder get one each, because the compiler's locks are not safe on NFS.
    os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(cache_folder() / "kernels" / socket.gethostname()))


@contextmanager
def temporary_folder(parent: str | None = None) -> Iterator[Path]:
    """Yield a folder in TMPDIR that is removed afterwards. If its process is killed first, the next one removes it."""
    from filelock import FileLock

    for lock in Path(parent or tempfile.gettempdir()).glob(f"{TEMPORARY_PREFIX}*/{OWNER_LOCK}"):
        with suppress(OSError), FileLock(lock, timeout=0):  # this fails while the owner lives
            shutil.rmtree(lock.parent)

    folder = Path(tempfile.mkdtemp(prefix=TEMPORARY_PREFIX, dir=parent))
    try:
        # The lock gets its name only once it is held, so that nobody takes a new folder for an abandoned one.
        with FileLock(folder / "new.lock", thread_local=False):
            (folder / "new.lock").rename(folder / OWNER_LOCK)
            yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
