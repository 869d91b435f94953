"""What `inspect` shows of each dimension: its kind, and for an action whether it is a delta or a target."""

from collections.abc import Sequence

import numpy as np

from reelkit.lerobot.reader import Dataset
from reelkit.motion import ActionStateRegression
from reelkit.schema import Mode, Schema, names_of, of_kind
from reelkit.text import text_table


def action_modes(dataset: Dataset) -> list[Mode | None]:
    """Return each action dimension's mode: as declared, or else as the audit and the IDM will guess it.

    It is None for a dimension that is not continuous, and where there is no state to tell.
    """
    schema = dataset.schema
    modes = [dimension.mode for dimension in schema.action]
    episodes = [
        episode
        for episode in dataset.episodes
        if len(episode) and np.isfinite(episode.state).all() and np.isfinite(episode.action).all()
    ]
    if not episodes or not of_kind(schema.state, "continuous"):
        return modes
    regression = ActionStateRegression(episodes, schema)
    if not regression.num_windows:
        return modes
    for dim in of_kind(schema.action, "continuous"):
        is_target = regression.absolute[regression.main_action_dims[dim]]
        modes[dim] = modes[dim] or ("target" if is_target else "delta")
    return modes


def dimensions_table(schema: Schema, modes: Sequence[Mode | None]) -> str:
    """Return a table with a row for each dimension. `modes` comes from `action_modes`."""
    rows = []
    for vector, dimensions in ("state", schema.state), ("action", schema.action):
        for index, (name, dimension) in enumerate(zip(names_of(dimensions), dimensions, strict=True)):
            guessed = modes[index] if vector == "action" else None
            mode = f"{dimension.mode} (declared)" if dimension.mode else guessed
            rows.append((vector, f"{index} {name}", dimension.meaning, dimension.low, dimension.high, mode))
    return text_table(("", "dimension", "kind", "lowest", "highest", "mode"), rows)
