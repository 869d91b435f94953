"""Arithmetic on rows that hold angles that wrap, or quaternions, in which q and -q are the same rotation.

Each function takes rows [T, dimensions] and their `Dimension`s, and leaves dimensions that are no rotation as they are.
The order of a quaternion's four components, xyzw or wxyz, never matters.

The continuous form has no jumps, so it can be learned, averaged and interpolated. An angle becomes its cosine and sine,
and a quaternion q becomes the ten distinct entries of the matrix q q^T.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from reelkit.episode import Floats
from reelkit.schema import Dimension, Mode, Schema

FULL_TURN = {"radians": 2 * math.pi, "degrees": 360.0}
TURN_TOLERANCE = 1e-3  # of a full turn: how far rounding may take an angle past the end of its range
QUATERNION_WIDTH = 4
_ROWS, _COLUMNS = np.triu_indices(QUATERNION_WIDTH)  # of the distinct entries of q q^T


def groups(dimensions: Sequence[Dimension]) -> Iterator[tuple[slice, Sequence[Dimension]]]:
    """Yield the columns and the dimensions of each quaternion, and of each other dimension by itself."""
    start = 0
    while start < len(dimensions):
        stop = start + (QUATERNION_WIDTH if dimensions[start].rotation == "quaternion" else 1)
        yield slice(start, stop), dimensions[start:stop]
        start = stop


def quaternions(dimensions: Sequence[Dimension]) -> list[slice]:
    """Return the four columns of each quaternion."""
    return [columns for columns, group in groups(dimensions) if group[0].rotation == "quaternion"]


def angles(dimensions: Sequence[Dimension]) -> dict[int, float]:
    """Return the column of each angle, with a full turn in its unit."""
    return {dim: FULL_TURN[each.rotation] for dim, each in enumerate(dimensions) if each.rotation in FULL_TURN}


def turn_start(low: float, high: float, turn: float) -> float | None:
    """Return where the usual range that holds these angles begins: at minus half a turn or at 0, or else None."""
    slack = TURN_TOLERANCE * turn
    for start in -turn / 2, 0.0:
        if start - slack <= low and high <= start + turn + slack:
            return start
    return None


def angle_range(dimension: Dimension, turn: float) -> tuple[float, float]:
    """Return the ends of the one turn within which a dataset writes this angle."""
    start = turn_start(dimension.low, dimension.high, turn)
    if start is None:
        start = (dimension.low + dimension.high - turn) / 2
    return start, start + turn


def wrap(values: Floats, start: float, turn: float) -> Floats:
    """Return the same angles within one turn from `start`."""
    return np.asarray((values - start) % turn + start)


def nearest(values: Floats, reference: Floats, dimensions: Sequence[Dimension]) -> Floats:
    """Return the same rotations, written as near as they can be to `reference`, which is one row or as many rows."""
    moved = np.array(values, dtype=np.result_type(values, np.float32))
    for dim, turn in angles(dimensions).items():
        moved[..., dim] -= turn * np.round((values[..., dim] - reference[..., dim]) / turn)
    for columns in quaternions(dimensions):
        is_opposite = (values[..., columns] * reference[..., columns]).sum(axis=-1, keepdims=True) < 0
        moved[..., columns] *= np.where(is_opposite, -1, 1)
    return moved


def difference(values: Floats, reference: Floats, dimensions: Sequence[Dimension]) -> Floats:
    """Return `values - reference`, the short way round."""
    return nearest(values, reference, dimensions) - reference


def steps(values: Floats, dimensions: Sequence[Dimension]) -> Floats:
    """Return the change from each row to the next, the short way round, as [T - 1, dimensions]."""
    return difference(values[1:], values[:-1], dimensions)


def mean_row(values: Floats, dimensions: Sequence[Dimension]) -> Floats:
    """Return the mean of the rows, [dimensions], in which each rotation is the mean rotation."""
    mean = to_continuous(values, dimensions).mean(axis=0, keepdims=True, dtype=np.float64)
    return np.asarray(from_continuous(mean, dimensions)[0])


def centred(values: Floats, dimensions: Sequence[Dimension]) -> Floats:
    """Return the rows written as near as they can be to their own mean, so that their spread is the true one."""
    return nearest(values, mean_row(values, dimensions), dimensions)


def continuous_schema(schema: Schema) -> Schema:
    """Return the schema of the continuous form of the state and the action."""
    return replace(schema, state=continuous_dimensions(schema.state), action=continuous_dimensions(schema.action))


def continuous_dimensions(dimensions: Sequence[Dimension]) -> tuple[Dimension, ...]:
    """Return the dimensions of the continuous form. None of them is a rotation."""
    return tuple(dimension for _, group in groups(dimensions) for dimension in _continuous_group(group))


def continuous_columns(dimensions: Sequence[Dimension]) -> list[range]:
    """Return the columns of the continuous form that stand for each dimension. A quaternion's four share theirs."""
    columns: list[range] = []
    start = 0
    for _, group in groups(dimensions):
        stop = start + len(_continuous_group(group))
        columns += [range(start, stop)] * len(group)
        start = stop
    return columns


def to_continuous(values: Floats, dimensions: Sequence[Dimension]) -> Floats:
    """Return the continuous form, [T, continuous dimensions]. Without any rotation, that is `values` itself."""
    if not any(dimension.rotation for dimension in dimensions):
        return values
    parts = []
    for columns, group in groups(dimensions):
        part = values[:, columns]
        rotation = _moving_rotation(group)
        if rotation == "quaternion":
            part = part[:, _ROWS] * part[:, _COLUMNS]
        elif rotation:
            radians = part * (2 * math.pi / FULL_TURN[rotation])
            part = np.hstack([np.cos(radians), np.sin(radians)])
        parts.append(part)
    return np.hstack(parts)


def from_continuous(values: Floats, dimensions: Sequence[Dimension], start: Floats | None = None) -> Floats:
    """Return the rows of one episode that are nearest to a continuous form, which may be a rough prediction.

    Angles lie in the dataset's own range. Quaternions have unit length and the dataset's own sign. Where it has no rule
    for the sign, they keep the sign from row to row, beginning with that of the row `start`.
    """
    if not any(dimension.rotation for dimension in dimensions):
        return values
    sources = continuous_columns(dimensions)
    parts = []
    for columns, group in groups(dimensions):
        part = values[:, sources[columns.start]]
        rotation = _moving_rotation(group)
        if rotation == "quaternion":
            part = _with_usual_signs(
                _nearest_quaternions(part, group), group, None if start is None else start[columns]
            )
        elif rotation:
            turn = FULL_TURN[rotation]
            angle = np.arctan2(part[:, 1:], part[:, :1]) * (turn / (2 * math.pi))
            part = wrap(angle, angle_range(group[0], turn)[0], turn)
        parts.append(part)
    return np.hstack(parts)


def _moving_rotation(group: Sequence[Dimension]) -> str | None:
    """Return what kind of rotation a group is, or None if it is none or is constant."""
    return group[0].rotation if any(dimension.kind != "constant" for dimension in group) else None


def _continuous_group(group: Sequence[Dimension]) -> list[Dimension]:
    rotation = _moving_rotation(group)
    if rotation is None:
        return [replace(dimension, rotation=None) for dimension in group]
    first = group[0]
    # A cosine or a square does not change sign with a delta, so it does not add up along an episode as deltas do.
    even_mode: Mode | None = "target" if first.mode else None
    if rotation != "quaternion":
        return [
            Dimension(first.name, "continuous", -1, 1, mode=even_mode),
            Dimension(first.name, "continuous", -1, 1, mode=first.mode),
        ]
    products = []
    for row, column in zip(_ROWS, _COLUMNS, strict=True):
        if "constant" in (group[row].kind, group[column].kind):  # such a component is 0
            products.append(Dimension(first.name, "constant", 0, 0))
        elif row == column:
            products.append(Dimension(first.name, "continuous", 0, 1, mode=even_mode))
        else:
            products.append(Dimension(first.name, "continuous", -0.5, 0.5, mode=first.mode))
    return products


def _nearest_quaternions(products: Floats, group: Sequence[Dimension]) -> Floats:
    """Return the unit quaternions [T, 4], of either sign, whose q q^T is nearest to these entries [T, 10]."""
    matrices = np.zeros((len(products), QUATERNION_WIDTH, QUATERNION_WIDTH))
    matrices[:, _ROWS, _COLUMNS] = products
    moving = [index for index, dimension in enumerate(group) if dimension.kind != "constant"]
    _, eigenvectors = np.linalg.eigh(matrices[:, moving][:, :, moving], UPLO="U")  # by rising eigenvalue
    result = np.zeros((len(products), QUATERNION_WIDTH))
    result[:, moving] = eigenvectors[:, :, -1]
    return result


def _with_usual_signs(values: Floats, group: Sequence[Dimension], start: Floats | None) -> Floats:
    """Return quaternions [T, 4] with the signs that the dataset would give them."""
    middle = np.array([(dimension.low + dimension.high) / 2 for dimension in group])
    # Many datasets keep one component, such as w, on one side of 0. This is how far each stays from the other side.
    clearances = [-math.inf if each.kind == "constant" else max(each.low, -each.high) for each in group]
    one_sided = int(np.argmax(clearances))
    if clearances[one_sided] >= 0:
        signs = np.where(values[:, one_sided] * middle[one_sided] < 0, -1, 1)
    else:
        previous = np.vstack([middle if start is None else start, values[:-1]])
        signs = np.where((values * previous).sum(axis=1) < 0, -1, 1).cumprod()
    return np.asarray(values * signs[:, None] + 0.0)  # adding 0 turns -0.0 into 0.0
