"""The file of episodes that `convert --drop` leaves out."""

import re
from pathlib import Path

from dreamreel.curate.repeats import original_number
from dreamreel.curate.selection import Reasons, format_numbers
from reelkit.errors import InputError
from reelkit.lerobot.reader import Dataset
from reelkit.progress import log
from reelkit.serialization import from_json
from reelkit.storage.locations import open_file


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


def dropped(dataset: Dataset, drop: str | Path) -> Reasons:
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
