"""Whether angles and quaternions are written as the real data writes them."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from dreamreel.curate.verdict import Finding, some_of
from reelkit.episode import Floats
from reelkit.rotations import TURN_TOLERANCE, angle_range, angles, quaternions
from reelkit.schema import Dimension, Schema, names_of

MAX_LENGTH_ERROR = 0.03  # of a quaternion; rounding to two decimals stays below it


def rotation_findings(values: Mapping[str, Floats], schema: Schema) -> Iterator[Finding]:
    """Yield one finding, if the real `schema` has rotations. `values` holds the rows of the "state" and "action"."""
    if not any(dimension.rotation for dimension in schema.state + schema.action):
        return
    problems = [
        f"{vector} {problem}" for vector, rows in values.items() for problem in _problems(rows, getattr(schema, vector))
    ]
    yield Finding("rotation", "FAIL" if problems else "ok", some_of(problems))


def _problems(values: Floats, dimensions: Sequence[Dimension]) -> Iterator[str]:
    names = names_of(dimensions)
    for dim, turn in angles(dimensions).items():
        start, end = angle_range(dimensions[dim], turn)
        low = min(start, dimensions[dim].low)
        high = max(end, dimensions[dim].high)
        excess = np.maximum(low - values[:, dim], values[:, dim] - high)
        if excess.max() > TURN_TOLERANCE * turn:
            yield f"{names[dim]} reaches {values[excess.argmax(), dim]:.3g} and should wrap at {low:.3g} and {high:.3g}"
    for dims in quaternions(dimensions):
        lengths = np.linalg.norm(values[:, dims], axis=1)
        worst = lengths[np.abs(lengths - 1).argmax()]
        if abs(worst - 1) > MAX_LENGTH_ERROR:
            yield f"{names[dims.start]} to {names[dims.stop - 1]} is a quaternion of length {worst:.2f} instead of 1"
