"""Whether a dataset's state and action can be learned from."""

import numpy as np

from reelkit.errors import InputError
from reelkit.lerobot.reader import Dataset
from reelkit.schema import of_kind


def require_labels(dataset: Dataset, needs_state: bool = False) -> None:
    """Raise InputError if the state or the action is constant or not finite, or if one that is needed is missing."""
    for name, vector in ("state", dataset.schema.state), ("action", dataset.schema.action):
        if name == "state" and not vector and not needs_state:
            continue
        for number, episode in zip(dataset.numbers, dataset.episodes, strict=True):
            not_finite = np.argwhere(~np.isfinite(getattr(episode, name)))
            if len(not_finite):
                frame, dimension = not_finite[0]
                raise InputError(
                    f"{dataset.location} has NaN or infinity in its {name}: episode {number}, frame {frame}, "
                    f"dimension {dimension}\n  repair or remove that episode"
                )
        if not of_kind(vector, "continuous"):
            raise InputError(
                f"the {name} in {dataset.location} {'never varies' if vector else 'is missing'}\n"
                "  this needs real episodes with recorded state and action; `dreamreel idm label` labels others"
            )
