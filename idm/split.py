"""Which episodes train an IDM, which calibrate it and which score it. An episode is never divided."""

from dataclasses import dataclass

import numpy as np

from reelkit.episode import Episode
from reelkit.errors import InputError
from reelkit.lerobot.labels import require_labels
from reelkit.lerobot.reader import Dataset, fingerprint

HOLD_OUT_ONE_IN = 10  # episodes, for calibration and again for scoring
MAX_HELD_OUT = 60  # episodes, for each of those two purposes
MIN_EPISODES_FOR_TWO_SETS = 20  # with fewer, the same episodes are used for calibration and scoring


@dataclass(frozen=True)
class Split:
    """A dataset's episodes by their purpose. No scoring episode is a training episode."""

    training: list[Episode]
    calibration: list[Episode]
    scoring: list[Episode]


def split_episodes(dataset: Dataset, seed: int) -> Split:
    """Divide a dataset's distinct episodes at random. Raises InputError if an IDM cannot learn from them."""
    require_labels(dataset, needs_state=True)
    # A copy of a training episode must not be held out.
    distinct = list({fingerprint(episode): episode for episode in dataset.episodes}.values())
    if len(distinct) < 2:
        raise InputError(f"{dataset.location} has a single episode\n  an IDM needs at least two: one is held out")
    shuffled = [distinct[index] for index in np.random.default_rng(seed).permutation(len(distinct))]
    if len(shuffled) == 2:
        return Split(training=shuffled[:1], calibration=shuffled[:1], scoring=shuffled[1:])
    num_held_out = min(max(1, round(len(shuffled) / HOLD_OUT_ONE_IN)), MAX_HELD_OUT)
    scoring = shuffled[:num_held_out]
    rest = shuffled[num_held_out:]
    if len(shuffled) < MIN_EPISODES_FOR_TWO_SETS:
        return Split(training=rest, calibration=scoring, scoring=scoring)
    return Split(training=rest[num_held_out:], calibration=rest[:num_held_out], scoring=scoring)
