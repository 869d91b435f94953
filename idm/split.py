"""Which episodes train an IDM, which calibrate it and which score it. Frames of one episode never part."""

from dataclasses import dataclass

import numpy as np

from reelkit.episode import Episode
from reelkit.errors import InputError
from reelkit.lerobot.labels import require_labels
from reelkit.lerobot.reader import Dataset, fingerprint

MAX_HELD_OUT = 60  # episodes, for each of the two purposes
FEW = 20  # episodes; below this each counts for so much that the same ones serve both


@dataclass(frozen=True)
class Split:
    training: list[Episode]
    calibration: list[Episode]
    scoring: list[Episode]


def split_episodes(dataset: Dataset, seed: int) -> Split:
    require_labels(dataset)
    distinct = list({fingerprint(episode): episode for episode in dataset.episodes}.values())  # copies would leak
    if len(distinct) < 2:
        raise InputError(f"{dataset.location} has a single episode\n  an IDM needs at least two: one is held out")
    shuffled = [distinct[index] for index in np.random.default_rng(seed).permutation(len(distinct))]
    if len(shuffled) == 2:
        return Split(shuffled[:1], shuffled[:1], shuffled[1:])
    held = min(max(1, round(len(shuffled) / 10)), MAX_HELD_OUT)
    if len(shuffled) < FEW:
        return Split(shuffled[held:], shuffled[:held], shuffled[:held])
    return Split(shuffled[2 * held :], shuffled[held : 2 * held], shuffled[:held])
