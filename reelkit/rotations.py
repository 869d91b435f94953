"""Arithmetic on rows that hold angles that wrap, or quaternions, in which q and -q are the same rotation.

Each function takes rows [T, dimensions] and their `Dimension`s, and leaves dimensions that are no rotation as they are.
The order of a quaternion's four components, xyzw or wxyz, never matters.

The continuous form has no jumps, so it can be learned, averaged and interpolated. An angle becomes its cosine and sine,
and a quaternion q becomes the ten distinct entries of the matrix q q^T.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from reelkit.episode import Floats
from reelkit.schema import Dimension, Mode, Schema

FULL_TURN = {"radians": 2 * math.pi, "degrees": 360.0}
TURN_TOLERANCE = 1e-3  # of a full turn: how far rounding may take an angle past the end of its range
QUATERNION_WIDTH = 4
MIN_TARGET_DOT = 0.9  # between a quaternion of the state and the action that sets it, on average and in size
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


def turned(values: Floats, dimensions: Sequence[Dimension]) -> Floats:
    """Return how far each rotation has turned since the first row, in radians, as [T, turning axes].

    An angle has one such axis. A quaternion has six, one for each pair of its components: its angular velocity, in the
    fixed frame and in the turning one, is a linear function of their rates.
    """
    changes = steps(values, dimensions)
    rates: list[Floats] = [np.empty((len(changes), 0))]
    first, second = np.triu_indices(QUATERNION_WIDTH, k=1)
    for columns, group in groups(dimensions):
        rotation = _moving_rotation(group)
        before, change = values[:-1, columns], changes[:, columns]
        if rotation == "quaternion":
            rates.append(2 * (before[:, first] * change[:, second] - before[:, second] * change[:, first]))
        elif rotation:
            rates.append(change * (2 * math.pi / FULL_TURN[rotation]))
    return np.pad(np.hstack(rates).cumsum(axis=0), ((1, 0), (0, 0)))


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
            squared_lengths = np.square(part).sum(axis=1, keepdims=True)
            part = part[:, _ROWS] * part[:, _COLUMNS] / np.where(squared_lengths > 0, squared_lengths, 1)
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


def with_signs_of_state(action: Floats, state: Floats, schema: Schema) -> Floats:
    """Return actions in which a target quaternion has the sign of the state's, unless the dataset has another rule."""
    signed = action.copy()
    for target, reached in product(quaternions(schema.action), quaternions(schema.state)):
        dots = (signed[:, target] * state[:, reached]).sum(axis=1, keepdims=True)
        if _one_sided_component(schema.action[target]) is None and np.abs(dots).mean() > MIN_TARGET_DOT:
            signed[:, target] *= np.where(dots < 0, -1, 1)
    return signed


def _moving_rotation(group: Sequence[Dimension]) -> str | None:
    """Return what kind of rotation a group is, or None if it is none or is constant."""
    return group[0].rotation if any(dimension.kind != "constant" for dimension in group) else None


def _continuous_group(group: Sequence[Dimension]) -> list[Dimension]:
    rotation = _moving_rotation(group)
    if rotation is None:
        return [replace(dimension, rotation=None) for dimension in group]
    first = next(dimension for dimension in group if dimension.kind != "constant")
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
    one_sided = _one_sided_component(group)
    if one_sided is not None:
        signs = np.where(values[:, one_sided] * middle[one_sided] < 0, -1, 1)
    else:
        previous = np.vstack([middle if start is None else start, values[:-1]])
        signs = np.where((values * previous).sum(axis=1) < 0, -1, 1).cumprod()
    return np.asarray(values * signs[:, None] + 0.0)  # adding 0 turns -0.0 into 0.0


def _one_sided_component(group: Sequence[Dimension]) -> int | None:
    """Return the component, such as w, that a dataset keeps on one side of 0. Of several, it is the furthest from 0."""
    clearances = [-math.inf if each.kind == "constant" else max(each.low, -each.high) for each in group]
    return int(np.argmax(clearances)) if max(clearances) >= 0 else None
