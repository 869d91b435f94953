"""The faults that both `inspect` and the commands that copy a dataset report, and the order in which they do."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from reelkit.lerobot.layout import LEROBOT_TOLERANCE_SECONDS
from reelkit.lerobot.reader import Dataset
from reelkit.lerobot.tables import to_numpy


def bookkeeping_faults(dataset: Dataset) -> Iterator[str]:
    """Yield a fault for each column, such as `timestamp`, that does not follow from the rows' order."""
    affected = defaultdict(list)  # episode numbers, by column
    first_row = 0
    for number, episode in dataset.numbered.items():
        frame_indices = np.arange(len(episode))
        expected = {
            "timestamp": frame_indices / dataset.template.fps,
            "frame_index": frame_indices,
            "index": first_row + frame_indices,
            "episode_index": number,
        }
        if dataset.unreadable:  # their rows cannot be counted
            del expected["index"]
        for column in expected.keys() & episode.extras.keys():
            stored = to_numpy(episode.extras[column]).ravel()
            if stored.dtype.kind not in "iuf" or np.abs(stored - expected[column]).max() > LEROBOT_TOLERANCE_SECONDS:
                affected[column].append(number)
        first_row += len(episode)
    for column, numbers in sorted(affected.items()):
        yield f"{column} does not follow from the row's place in {len(numbers)} episodes, the first being {numbers[0]}"


def each_kind_first(faults: Iterable[str]) -> list[str]:
    """Return the distinct faults with one of each kind in front, so that one which every episode has hides no other."""
    distinct = list(dict.fromkeys(faults))
    first_of_kind = {re.sub(r"\d+", "", fault): fault for fault in reversed(distinct)}
    leading = set(first_of_kind.values())
    return sorted(distinct, key=lambda fault: fault not in leading)
