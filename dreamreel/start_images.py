"""The start images of a batch file that come with their state. Each is a labelled frame of a new scene."""

from collections.abc import Iterator

import numpy as np

from dreamreel.config import RunConfig
from dreamreel.run.entries import Entry, make_entries, start_of
from gen.card import Card
from idm.protocol import LabelledFrame
from reelkit.errors import InputError
from reelkit.lerobot.reader import Dataset


def entries_with_state(batch_file: str, dataset: Dataset, card: Card | None) -> list[Entry]:
    """Return one entry for each distinct start image that has a `start_state`. Raises InputError if there is none."""
    if card is None:
        raise InputError(
            f"start_images={batch_file} needs the world model, whose card says how the cameras are tiled\n"
            "  set `model` as well"
        )
    entries = make_entries(RunConfig(entries=batch_file), dataset, card)
    distinct = {(entry.start_image_id, entry.start_state): entry for entry in entries if entry.start_state}
    if not distinct:
        raise InputError(
            f"no entry of {batch_file} has a start_state, so an IDM can learn nothing from its images\n"
            "  give each start image its start_state, or leave out `start_images`"
        )
    return list(distinct.values())


def labelled_frames(entries: list[Entry], dataset: Dataset, card: Card) -> Iterator[LabelledFrame]:
    """Read these entries' start images, one at a time."""
    for entry in entries:
        yield LabelledFrame(start_of(entry, dataset, card, context=1), np.array(entry.start_state))
