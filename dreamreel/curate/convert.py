"""A clean copy of any dataset that we can read: v3.0 for lerobot, or v2.1 for openpi and GR00T."""

from pathlib import Path

from dreamreel.locations import find_dataset, open_out
from reelkit.lerobot.writer import write_dataset
from reelkit.progress import say, track


def convert(dataset: str | Path, out: str | Path, format: str = "v3.0") -> str:
    found = find_dataset(dataset)
    store = open_out(out, found)
    write_dataset(store, found.template, track(found.episodes, "converting"), format, found.audit)
    for fault in list(dict.fromkeys(found.faults))[:20]:
        say(f"in the original, {fault}")
    return store.location
