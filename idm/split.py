"""Which episodes train an IDM, which calibrate it and which score it. Frames of one episode never part."""

from dataclasses import dataclass

import numpy as np

from reelkit.episode import Episode
from reelkit.errors import InputError
from reelkit.lerobot.reader import Dataset, fingerprint
from reelkit.schema import of_kind

MOST_HELD_OUT = 60  # episodes, for each of the two purposes
FEW = 20  # episodes; below this each counts for so much that the same ones serve both


@dataclass(frozen=True)
class Split:
    training: list[Episode]
    calibration: list[Episode]
    scoring: list[Episode]


def require_labels(dataset: Dataset) -> None:
    """Refuse a dataset whose state and action say nothing, or cannot be trusted."""
    for name, vector in ("state", dataset.schema.state), ("action", dataset.schema.action):
        for number, episode in zip(dataset.numbers, dataset.episodes, strict=True):
            for frame, dimension in np.argwhere(~np.isfinite(getattr(episode, name))):
                raise InputError(
                    f"{dataset.location} has NaN or infinity in its {name}: episode {number}, frame {frame}, "
                    f"dimension {dimension}\n  repair or remove that episode"
                )
        if not of_kind(vector, "continuous"):
            raise InputError(
                f"the {name} in {dataset.location} {'never varies' if vector else 'is missing'}\n"
                "  this needs real episodes with recorded state and action; `dreamreel idm label` labels others"
            )


def split_episodes(dataset: Dataset, seed: int) -> Split:
    require_labels(dataset)
    distinct = list({fingerprint(episode): episode for episode in dataset.episodes}.values())  # copies would leak
    if len(distinct) < 2:
        raise InputError(f"{dataset.location} has a single episode\n  an IDM needs at least two: one is held out")
    shuffled = [distinct[index] for index in np.random.default_rng(seed).permutation(len(distinct))]
    if len(shuffled) == 2:
        return Split(shuffled[:1], shuffled[:1], shuffled[1:])
    held = min(max(1, round(len(shuffled) / 10)), MOST_HELD_OUT)
    if len(shuffled) < FEW:
        return Split(shuffled[held:], shuffled[:held], shuffled[:held])
    return Split(shuffled[2 * held :], shuffled[held : 2 * held], shuffled[:held])
