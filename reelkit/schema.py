"""What a dataset's arrays mean. Weights record the schema that they were trained on, and refuse any other."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from reelkit.episode import Floats
from reelkit.errors import InputError
from reelkit.serialization import OMIT_DEFAULT

RANGE_TOLERANCE = 0.25  # of the wider range: how far the narrower one may reach outside it
MAX_LISTED_DIFFERENCES = 6

Kind = Literal["continuous", "binary", "constant"]
Rotation = Literal["radians", "degrees", "quaternion"]  # an angle that wraps, or one of a quaternion's four dimensions
Mode = Literal["delta", "target"]  # an action says how far to move, or where to be


@dataclass(frozen=True)
class Dimension:
    """One column of the state or the action, with the lowest and highest value that it takes in a dataset."""

    name: str | None
    kind: Kind
    low: float
    high: float
    # These are stored only where they are set, because a stored IDM's fingerprint covers its schema.
    rotation: Rotation | None = field(default=None, metadata=OMIT_DEFAULT)
    mode: Mode | None = field(default=None, metadata=OMIT_DEFAULT)  # None unless the user declared it
    parked_at: float | None = field(default=None, metadata=OMIT_DEFAULT)  # the value of a constant that has noise
    is_declared: bool = field(default=False, metadata=OMIT_DEFAULT)  # the user gave its kind or rotation

    @property
    def constant(self) -> float:
        """The value that labels have in this dimension if its kind is constant."""
        return self.low if self.parked_at is None else self.parked_at

    @property
    def meaning(self) -> str:
        """What the dimension is, in words for a table, such as "angle in radians (declared)"."""
        words: str = self.kind
        if self.rotation == "quaternion":
            words = "quaternion"
        elif self.parked_at is not None:
            words = f"constant, parked at {self.parked_at:.3g}"
        elif self.rotation and self.kind == "continuous":
            words = f"angle in {self.rotation}"
        return f"{words} (declared)" if self.is_declared else words


@dataclass(frozen=True)
class Camera:
    """A camera's key in a dataset, such as `observation.images.wrist`, and its image size in pixels."""

    key: str
    height: int
    width: int

    @property
    def name(self) -> str:
        """The last part of the key, such as `wrist`."""
        return self.key.rpartition(".")[2]


@dataclass(frozen=True)
class Schema:
    """A dataset's frame rate, robot type, cameras, and state and action dimensions."""

    fps: float
    robot: str | None  # LeRobot's `robot_type`
    cameras: tuple[Camera, ...]
    state: tuple[Dimension, ...]
    action: tuple[Dimension, ...]

    def differences(self, other: "Schema", name: str, other_name: str) -> list[str]:
        """Return one line for each difference in rate, cameras or dimensions. The names say which side is which."""
        return [
            f"{aspect}: {value} in {name}, {other_value} in {other_name}"
            for aspect, value, other_value in self._aspects(other)
            if value != other_value
        ]

    def require(self, other: "Schema", weights: str, dataset: str, remedy: str, same_robot: bool = False) -> None:
        """Raise InputError if weights that were trained on this schema would misread a dataset that has `other`.

        The robot type is free text, and datasets of one robot spell it differently or leave it out. So it is compared
        only with `same_robot`, which is for weights whose robot type is known to be exact.
        """
        differences = self.differences(other, "training", "the dataset")
        if same_robot and self.robot != other.robot:
            differences.insert(0, f"robot: {self.robot} in training, {other.robot or 'unnamed'} in the dataset")
        if differences:
            headline = f"{weights} was trained for other data than {dataset}"
            raise InputError("\n  ".join([headline, *differences[:MAX_LISTED_DIFFERENCES], remedy]))

    def unknown_meanings(self, other: "Schema") -> list[str]:
        """Return the rotations and declarations of `other`, which has the same widths, that this schema lacks."""
        lines = []
        for vector, own, others in ("state", self.state, other.state), ("action", self.action, other.action):
            for name, mine, theirs in zip(names_of(others), own, others, strict=True):
                has_other_kind = (mine.kind, mine.rotation) != (theirs.kind, theirs.rotation)
                is_certain = theirs.is_declared or (theirs.rotation and not mine.rotation and not mine.is_declared)
                if has_other_kind and is_certain:
                    lines.append(f"{vector} {name}: {theirs.meaning}")
                elif theirs.mode not in (None, mine.mode):
                    lines.append(f"{vector} {name}: {theirs.mode} (declared)")
        return lines

    def _aspects(self, other: "Schema") -> Iterator[tuple[str, str, str]]:
        """Yield what must agree, as (aspect, its value here, its value in `other`)."""
        yield "rate", f"{self.fps:g} fps", f"{other.fps:g} fps"
        yield "cameras", _describe_cameras(self.cameras), _describe_cameras(other.cameras)
        yield from _vector_aspects("state", self.state, other.state)
        yield from _vector_aspects("action", self.action, other.action)


def _vector_aspects(
    vector: str, first: Sequence[Dimension], second: Sequence[Dimension]
) -> Iterator[tuple[str, str, str]]:
    """Compare dimensions by name where both have one, and otherwise by range; and by mode where both declare one."""
    if len(first) != len(second):
        yield vector, f"{len(first)} wide", f"{len(second)} wide"
        return
    for index, (a, b) in enumerate(zip(first, second, strict=True)):
        aspect = f"{vector} dimension {index}"
        if a.name is not None and b.name is not None:
            yield aspect, f'"{a.name}"', f'"{b.name}"'
        elif not _ranges_agree(a, b):
            yield f"{aspect} (unnamed)", f"{a.low:.3g} to {a.high:.3g}", f"{b.low:.3g} to {b.high:.3g}"
        if a.mode and b.mode:
            yield aspect, f"a {a.mode}", f"a {b.mode}"


def _describe_cameras(cameras: Sequence[Camera]) -> str:
    return ", ".join(sorted(f"{camera.key} {camera.width}x{camera.height}" for camera in cameras)) or "none"


def _ranges_agree(a: Dimension, b: Dimension) -> bool:
    """Tell whether one range lies within the other, with some tolerance. A few episodes cover less than many."""
    narrow, wide = sorted([a, b], key=lambda dimension: dimension.high - dimension.low)
    slack = (wide.high - wide.low) * RANGE_TOLERANCE + 1e-6
    return wide.low - slack <= narrow.low and narrow.high <= wide.high + slack


def dimensions(values: Floats, names: Sequence[str] | None) -> tuple[Dimension, ...]:
    """Describe each column of `values`, [rows, dimensions], by the values of its finite entries.

    Rotations and noise show only in the order of the rows: `reelkit.dimension_inference` finds those.
    """
    return tuple(_dimension(column, names[index] if names else None) for index, column in enumerate(values.T))


def _dimension(column: Floats, name: str | None) -> Dimension:
    finite = column[np.isfinite(column)]
    if not len(finite):
        return Dimension(name, "constant", 0.0, 0.0)
    low = float(finite.min())
    high = float(finite.max())
    if low == high:
        return Dimension(name, "constant", low, high)
    is_binary = ((finite == low) | (finite == high)).all()
    return Dimension(name, "binary" if is_binary else "continuous", low, high)


def of_kind(vector: Sequence[Dimension], *kinds: Kind) -> list[int]:
    """Return the indices of the dimensions that are of one of these kinds."""
    return [index for index, dimension in enumerate(vector) if dimension.kind in kinds]


def names_of(vector: Sequence[Dimension]) -> list[str]:
    """Return each dimension's name, or its index where it has none."""
    return [dimension.name or str(index) for index, dimension in enumerate(vector)]
