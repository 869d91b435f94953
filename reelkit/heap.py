"""Giving freed host memory back to the system."""

import ctypes
import gc


def release_free_memory() -> None:
    """glibc keeps what a thread has freed for that thread alone, so a worker's threads would each hold their peak."""
    gc.collect()
    if malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # other C libraries have none
        malloc_trim(0)
