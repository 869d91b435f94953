"""Finding what each dimension is from a dataset's rows: a rotation, a parked joint, or what the user declared."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from reelkit.episode import Floats
from reelkit.rotations import FULL_TURN, QUATERNION_WIDTH, centred, groups, turn_start, wrap
from reelkit.schema import Dimension, Kind, Mode, Rotation, dimensions, of_kind

# Angles. Sizes are shares of a full turn.
MIN_WRAP_JUMP = 0.75  # a step this large may be a wrap
MAX_USUAL_STEP = 0.125  # an angle that is sampled well enough to follow rarely moves further in one frame
USUAL_STEP_QUANTILE = 0.95
MAX_WRAP_STEP_RATIO = 3  # the step across the end of the range, over a large step elsewhere
MAX_END_GAP = 0.02  # between the lowest and the highest value, for an angle that wraps only between episodes

# Quaternions.
MAX_LENGTH_ERROR = 0.02  # allows for rounding to two decimals
MAX_LENGTH_VARIATION = 0.25  # the standard deviation of the squared length, over that of a squared component
MAX_FLIP_DOT = -0.9  # two rows in a row with a lower dot product are q and -q
QUATERNION_NAME = re.compile(r"quat|orient|rot|(^|[^a-z])q[._]?[wxyz]$", re.IGNORECASE)

# Noise.
MIN_STEPS = 30  # fewer cannot tell noise from motion
MAX_NOISE_AUTOCORRELATION = 0.4  # from one frame to the next; motion, however small, has nearly 1
MAX_NOISE_SHARE = 0.02  # of the standard deviation of a typical dimension that moves
MAX_NOISE_STDS = 8  # a value that is further from the median is not noise
MIN_GLITCH_IQRS = 10  # interquartile ranges from the median
MAX_GLITCH_SHARE = 0.01  # of the rows
MIN_COMMAND_CORRELATION = 0.4  # an action that is this correlated with a step of the state causes it
FLOAT32_RESOLUTION = 1e-6  # of a value


@dataclass(frozen=True)
class Declaration:
    """What the user says of one dimension. What is None is inferred."""

    kind: Kind | Rotation | None = None
    mode: Mode | None = None


@dataclass(frozen=True, eq=False)
class Vector:
    """The state or the action of a whole dataset."""

    values: Floats  # [frames, dimensions]
    names: Sequence[str] | None
    declarations: Sequence[Declaration]  # one for each dimension


def infer_dimensions(
    state: Vector, action: Vector, lengths: Sequence[int]
) -> tuple[tuple[Dimension, ...], tuple[Dimension, ...]]:
    """Return the dimensions of the state and of the action. `lengths` are the frames of each episode."""
    episode = np.repeat(np.arange(len(lengths)), lengths)
    is_finite = np.isfinite(state.values).all(axis=1) & np.isfinite(action.values).all(axis=1)
    is_step = np.diff(episode[is_finite]) == 0

    def columns(vector: Vector) -> list[_Column]:
        return [_Column(values, is_step) for values in np.ascontiguousarray(vector.values[is_finite].T, np.float64)]

    state_columns = columns(state)
    state_dimensions = _infer(state, state_columns, "state", moving_state=[])
    moving_state = [state_columns[dim] for dim in of_kind(state_dimensions, "continuous")]
    return state_dimensions, _infer(action, columns(action), "action", moving_state)


@dataclass(frozen=True, eq=False)
class _Column:
    """The finite values of one dimension, through all episodes."""

    values: Floats  # [rows]
    is_step: NDArray[np.bool_]  # [rows - 1]: whether the next row belongs to the same episode

    @property
    def steps(self) -> Floats:
        return np.asarray(np.diff(self.values)[self.is_step])

    @cached_property
    def std(self) -> float:
        return float(self.values.std())

    @cached_property
    def is_erratic(self) -> bool:
        """Whether a value says little about the next one."""
        steps = self.steps
        if len(steps) < MIN_STEPS or not self.std:
            return False
        autocorrelation = 1 - np.square(steps).mean() / (2 * self.std**2)
        return bool(autocorrelation < MAX_NOISE_AUTOCORRELATION)


def _infer(
    vector: Vector, columns: list[_Column], role: Literal["state", "action"], moving_state: Sequence[_Column]
) -> tuple[Dimension, ...]:
    found = list(dimensions(vector.values, vector.names))
    if not found or not len(columns[0].values):
        return tuple(found)
    found = [_as_declared(*each) for each in zip(found, vector.declarations, columns, strict=True)]
    found = _with_rotations(found, columns)

    columns = _without_wrapping(columns, found)
    max_noise = MAX_NOISE_SHARE * _typical_std([columns[dim] for dim in of_kind(found, "continuous")])
    is_noise = []
    for dimension, column in zip(found, columns, strict=True):
        may_glitch = role == "state" and dimension.kind == "continuous"  # a command may well last one frame
        is_noise.append(_is_noise(column, max_noise, may_glitch) and not _moves_any(column, moving_state))
    found = _with_parked(found, columns, is_noise)

    # "action=delta" says nothing of a gripper or of padding.
    return tuple(each if each.kind == "continuous" else replace(each, mode=None) for each in found)


def _with_rotations(found: Sequence[Dimension], columns: Sequence[_Column]) -> list[Dimension]:
    in_quaternions = {start + n for start in _find_quaternions(found, columns) for n in range(QUATERNION_WIDTH)}
    result = []
    for dim, (dimension, column) in enumerate(zip(found, columns, strict=True)):
        if dim in in_quaternions:
            result.append(replace(dimension, rotation="quaternion"))
        elif not dimension.is_declared and (unit := _angle_unit(dimension, column)):
            result.append(replace(dimension, kind="continuous", rotation=unit))
        else:
            result.append(dimension)
    return result


def _without_wrapping(columns: Sequence[_Column], found: Sequence[Dimension]) -> list[_Column]:
    """Return the columns with each rotation written near its mean."""
    result = list(columns)
    for dims, group in groups(found):
        if group[0].rotation:
            values = centred(np.column_stack([column.values for column in columns[dims]]), group)
            result[dims] = [_Column(each, columns[0].is_step) for each in values.T]
    return result


def _with_parked(found: Sequence[Dimension], columns: Sequence[_Column], is_noise: Sequence[bool]) -> list[Dimension]:
    result = []
    for dims, group in groups(found):
        first = group[0]
        if first.rotation == "quaternion":
            result += _quaternion_components(group, columns[dims], is_noise[dims])
        elif is_noise[dims.start] and (first.rotation or not first.is_declared):
            result.append(_parked(first, columns[dims.start]))
        else:
            result.append(first)
    return result


def _as_declared(dimension: Dimension, declaration: Declaration, column: _Column) -> Dimension:
    """Return the dimension as the user declared it. One that has a single value stays constant."""
    dimension = replace(dimension, mode=declaration.mode, is_declared=declaration.kind is not None)
    match declaration.kind:
        case "radians" | "degrees" | "quaternion":
            kind: Kind = "constant" if dimension.kind == "constant" else "continuous"
            return replace(dimension, kind=kind, rotation=declaration.kind)
        case "continuous" | "binary" if dimension.kind != "constant":
            return replace(dimension, kind=declaration.kind)
        case "constant":
            return _parked(dimension, column)
    return dimension


def _parked(dimension: Dimension, column: _Column) -> Dimension:
    if dimension.low == dimension.high:
        return dimension
    value = np.quantile(column.values, 0.5, method="lower", keepdims=True)
    if not dimension.low <= value[0] <= dimension.high and dimension.rotation in FULL_TURN:
        value = wrap(value, dimension.low, FULL_TURN[dimension.rotation])
    return replace(dimension, kind="constant", parked_at=float(np.float32(value[0])))


def _angle_unit(dimension: Dimension, column: _Column) -> Rotation | None:
    """Return the unit in which the column wraps, if it does."""
    units: tuple[Rotation, ...] = "radians", "degrees"
    for unit in units:
        turn = FULL_TURN[unit]
        spans_a_turn = dimension.high - dimension.low > MIN_WRAP_JUMP * turn
        if spans_a_turn and turn_start(dimension.low, dimension.high, turn) is not None:
            return unit if _wraps(column.values / turn, column.steps / turn) else None
    return None


def _wraps(turns: Floats, steps: Floats) -> bool:
    """Tell whether values that nearly span a turn pass from end to end as smoothly as they move elsewhere."""
    is_jump = np.abs(steps) > MIN_WRAP_JUMP
    if not is_jump.any():
        # A joint with limits near the ends of the range also passes through the middle.
        middle = (turns.min() + turns.max()) / 2
        return bool(1 - np.ptp(turns) < MAX_END_GAP and np.abs(turns - middle).min() > 1 / 4)
    sizes = np.abs(wrap(steps, -1 / 2, 1))
    if np.quantile(sizes[steps != 0], USUAL_STEP_QUANTILE) > MAX_USUAL_STEP:
        return False
    large_step = np.quantile(sizes[~is_jump], 0.99) if not is_jump.all() else 0
    return bool(np.median(sizes[is_jump]) <= MAX_WRAP_STEP_RATIO * large_step + FLOAT32_RESOLUTION)


def _find_quaternions(found: Sequence[Dimension], columns: Sequence[_Column]) -> list[int]:
    """Return the first dimension of each quaternion that is not declared. Of two that overlap, the likelier stays."""
    candidates = []
    for start in range(len(found) - QUATERNION_WIDTH + 1):
        dims = slice(start, start + QUATERNION_WIDTH)
        if any(dimension.is_declared for dimension in found[dims]):
            continue
        if evidence := _quaternion_evidence(found[dims], columns[dims]):
            candidates.append((-evidence, start))
    starts: list[int] = []
    for _, start in sorted(candidates):
        if all(abs(start - other) >= QUATERNION_WIDTH for other in starts):
            starts.append(start)
    return starts


def _quaternion_evidence(group: Sequence[Dimension], columns: Sequence[_Column]) -> int:
    """Return how many signs there are that four columns are a quaternion. It is 0 if they cannot be one."""
    magnitudes = [max(-dimension.low, dimension.high) for dimension in group]
    if max(magnitudes) > 1 + MAX_LENGTH_ERROR or len(of_kind(group, "continuous", "binary")) < 2:
        return 0
    if any(dimension.kind == "binary" and size == 1 for dimension, size in zip(group, magnitudes, strict=True)):
        return 0  # a gripper or a one-hot code
    values = np.column_stack([column.values for column in columns])
    squared_lengths = np.square(values).sum(axis=1)
    if np.abs(np.sqrt(squared_lengths) - 1).max() > MAX_LENGTH_ERROR:
        return 0
    # The length must be steady because the components make up for each other, and not because they are small.
    length_variation = squared_lengths.std() / MAX_LENGTH_VARIATION
    variations = np.square(values).std(axis=0)
    if length_variation > variations.max() + FLOAT32_RESOLUTION:
        return 0

    # A cosine and a sine, or a direction, also have unit length beside zeros, and there the sign matters.
    all_take_part = length_variation < variations.min()
    dots = (values[1:] * values[:-1]).sum(axis=1)[columns[0].is_step]
    flips = (dots < MAX_FLIP_DOT).any() and np.quantile(np.abs(dots), 1 - USUAL_STEP_QUANTILE) > -MAX_FLIP_DOT
    is_named = all(QUATERNION_NAME.search(dimension.name or "") for dimension in group)
    return int(all_take_part) + int(flips) + int(is_named)


def _quaternion_components(
    group: Sequence[Dimension], columns: Sequence[_Column], is_noise: Sequence[bool]
) -> list[Dimension]:
    """Return a quaternion's dimensions. All are constant if it is parked; otherwise only those that stay at 0 are."""
    is_still = [noise or column.std < FLOAT32_RESOLUTION for column, noise in zip(columns, is_noise, strict=True)]
    if all(is_still):
        return [_parked(*pair) for pair in zip(group, columns, strict=True)]
    components = []
    for dimension, column, still in zip(group, columns, is_still, strict=True):
        if still and abs(column.values.mean()) <= column.std:
            parked_at = None if dimension.low == dimension.high else 0.0
            components.append(replace(dimension, kind="constant", parked_at=parked_at))
        else:
            components.append(replace(dimension, kind="continuous"))
    return components


def _typical_std(columns: Sequence[_Column]) -> float:
    """Return the median standard deviation of the columns that move smoothly, or of all if none does."""
    stds = [column.std for column in columns if not column.is_erratic] or [column.std for column in columns]
    return float(np.quantile(stds, 0.5, method="higher")) if stds else 0.0


def _is_noise(column: _Column, max_std: float, may_glitch: bool) -> bool:
    """Tell whether a column only trembles: erratically, and by little. Neither alone is enough."""
    if not column.is_erratic:
        return False
    if may_glitch:
        column = _without_glitches(column)
    largest_deviation = np.abs(column.values - np.median(column.values)).max()
    return bool(column.is_erratic and column.std <= max_std and largest_deviation <= MAX_NOISE_STDS * column.std)


def _without_glitches(column: _Column) -> _Column:
    """Return the column with its median in place of far values, if those are rare and last one frame each."""
    lower, median, upper = np.quantile(column.values, [0.25, 0.5, 0.75])
    is_far = np.abs(column.values - median) > MIN_GLITCH_IQRS * (upper - lower)
    if upper == lower or is_far.mean() > MAX_GLITCH_SHARE or (is_far[1:] & is_far[:-1]).any():
        return column
    return _Column(np.where(is_far, median, column.values), column.is_step)


def _moves_any(action: _Column, state: Sequence[_Column]) -> bool:
    """Tell whether the steps of some state dimension follow this action, as they follow a delta in small units."""
    commands = action.values[:-1][action.is_step]
    for column in state:
        steps = column.steps
        if commands.std() and steps.std() and abs(np.corrcoef(commands, steps)[0, 1]) > MIN_COMMAND_CORRELATION:
            return True
    return False
