"""A clean copy of any dataset that we can read: v3.0 for lerobot, or v2.1 for openpi and GR00T."""

import re
from collections.abc import Sequence
from pathlib import Path

from dreamreel.curate.repeats import linking_repeats, original_number
from dreamreel.curate.selection import (
    ALL_SPLITS,
    Reasons,
    format_numbers,
    leave_out,
    not_selected,
    require_finite,
    require_matching_origins,
)
from dreamreel.curate.verdict import as_lines, stored_findings
from dreamreel.locations import find_dataset, open_out
from reelkit.errors import InputError
from reelkit.lerobot.reader import Dataset
from reelkit.lerobot.splits import held_out, renumber_splits
from reelkit.lerobot.writer import write_dataset
from reelkit.progress import log, track
from reelkit.serialization import from_json
from reelkit.storage.locations import open_file

MAX_LISTED_FAULTS = 20


def convert(
    dataset: str | Path,
    out: str | Path,
    format: str = "v3.0",
    split: str | None = None,
    episodes: str | None = None,
    tasks: Sequence[str] = (),
    drop: str | Path | None = None,
) -> str:
    """Copy the chosen episodes, all by default, each into the split that it was in. Returns the copy's location.

    `episodes` is like "0-99,120". `drop` is a file of episode numbers to leave out: a JSON list, or one on each line.
    """
    whole = find_dataset(dataset)
    require_matching_origins(whole)
    store = open_out(out, whole)
    dropped = {} if drop is None else _dropped(whole, drop)
    chosen = leave_out(whole, dropped | not_selected(whole, split or ALL_SPLITS, episodes, tasks))
    require_finite(chosen)
    originals = [original_number(number, episode) for number, episode in chosen.numbered.items()]
    copies = linking_repeats(chosen.episodes, originals)
    splits = renumber_splits(whole.splits, chosen.numbers)
    write_dataset(store, whole.template, track(copies, "converting"), format, whole.audit, splits)
    for fault in list(dict.fromkeys(whole.faults))[:MAX_LISTED_FAULTS]:
        log.info(f"in the original, {fault}")
    reserved = held_out(splits, range(len(copies)))
    if 0 < len(reserved) < len(copies):
        log.info(
            f"episodes {format_numbers(reserved)} of the copy are outside its train split, and lerobot-train ignores "
            "splits\n  for a training set, convert with --split train"
        )
    if failed := stored_findings(whole.audit, "FAIL"):
        log.info(
            f"warning: {whole.location} failed its audit:{as_lines(failed)}\n"
            "  the copy keeps that verdict, so `stitch`, `mix` and `push` refuse it too"
        )
    if waived := stored_findings(whole.audit, "waived"):
        log.info(f"{whole.location} failed checks of its audit that were waived:{as_lines(waived)}")
    return store.location


def read_episode_numbers(location: str | Path) -> set[int]:
    """Return the numbers in a file that holds a JSON list of them, or one on each line."""
    store, key = open_file(location)
    expected = "give a JSON list of episode numbers, or one number on each line"
    try:
        text = store.read(key).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{location} is not UTF-8 text\n  save it as UTF-8, and {expected}") from None
    if not text.strip():  # a command that failed to write the list leaves the same
        raise InputError(f"{location} is empty\n  {expected}; to drop nothing, write [] in it")
    if text.lstrip().startswith("["):
        items = [(f"item {n}", str(item)) for n, item in enumerate(from_json(text, str(location)), 1)]
    else:
        items = [(f"line {n}", line.strip()) for n, line in enumerate(text.splitlines(), 1) if line.strip()]
    for place, item in items:
        if not re.fullmatch(r"\d+(\.0)?", item):  # pandas writes 2 as 2.0, while 2.000 may mean two thousand
            raise InputError(f"{place} of {location} is {item[:40]!r}, which is not an episode number\n  {expected}")
    if not items:
        log.info(f"{location} lists no episodes, so none is dropped")
    return {int(item.partition(".")[0]) for _, item in items}


def _dropped(dataset: Dataset, drop: str | Path) -> Reasons:
    """Return the episodes that the file lists, and their copies, which show the same."""
    listed = read_episode_numbers(drop)
    if missing := listed.difference(dataset.numbers):
        raise InputError(
            f"{drop} lists episodes that {dataset.location} lacks: {format_numbers(missing)}\n"
            f"  it has {format_numbers(dataset.numbers)}; check that the list was made for this dataset"
        )
    originals = {number: original_number(number, episode) for number, episode in dataset.numbered.items()}
    unwanted = {originals[number] for number in listed}
    copies = {number: "copies of a dropped episode" for number, original in originals.items() if original in unwanted}
    return copies | dict.fromkeys(listed, f"listed in {drop}")
