"""Whether a dataset's state and action can be learned from."""

import shlex

import numpy as np

from reelkit.columns import describe_columns
from reelkit.errors import InputError
from reelkit.lerobot.reader import Dataset
from reelkit.lerobot.vectors import Vector, candidates, number_columns
from reelkit.schema import of_kind

_VECTORS: tuple[Vector, ...] = "state", "action"


def require_labels(dataset: Dataset, needs_state: bool = False) -> None:
    """Raise InputError if the state or the action is constant or not finite, or if one that is needed is missing."""
    require_clear_columns(dataset)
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
        if not vector and (unused := _unused_float_columns(dataset)):
            raise InputError(
                f"the {name} in {dataset.location} is missing: no column has such a name\n"
                f"  its other columns are {_described(dataset, unused)}\n"
                f"  if some of them are the {name}, name them: {_convert_command(dataset, {name: unused})}"
            )
        if not of_kind(vector, "continuous", "binary"):
            raise InputError(
                f"the {name} in {dataset.location} {'never varies' if vector else 'is missing'}\n"
                "  this needs real episodes with recorded state and action, so give the real dataset instead\n"
                "  an IDM that was trained on that can then label these: "
                f"dreamreel idm label IDM {shlex.quote(dataset.location)} --real REAL --out NEW"
            )


def require_clear_columns(dataset: Dataset) -> None:
    """Raise InputError if the user has to choose which columns are the state or the action."""
    if question := unclear_columns(dataset):
        raise InputError(question)


def unclear_columns(dataset: Dataset) -> str | None:
    """Return a message that lists the columns which may be the state or the action, if the user has to choose."""
    spec = dataset.template
    keys = {"state": spec.state_key, "action": spec.action_key}
    unclear: dict[str, list[str]] = {
        vector: columns
        for vector in _VECTORS
        if keys[vector] not in spec.features and (columns := candidates(spec.features, vector))
    }
    if not unclear:
        return None
    lines = [f"it is not clear which columns of {dataset.location} are its {' and '.join(unclear)}"]
    lines += [f"for the {vector}: {_described(dataset, columns)}" for vector, columns in unclear.items()]
    lines.append(f"name those that you want, in the order in which to join them: {_convert_command(dataset, unclear)}")
    return "\n  ".join(lines)


def _unused_float_columns(dataset: Dataset) -> list[str]:
    spec = dataset.template
    floats = [key for key in number_columns(spec.features) if spec.features[key]["dtype"].startswith("float")]
    return [key for key in floats if key in spec.extras and not key.startswith("next.")]


def _described(dataset: Dataset, columns: list[str]) -> str:
    widths = number_columns(dataset.template.features)
    return describe_columns({key: widths[key] for key in columns})


def _convert_command(dataset: Dataset, columns: dict[str, list[str]]) -> str:
    options = [word for vector, keys in columns.items() for word in (f"--{vector}", ",".join(keys))]
    return shlex.join(["dreamreel", "convert", dataset.location, *options, "--out", "NEW"])
