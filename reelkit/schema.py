"""What a dataset's arrays mean. Weights record the schema they learned, and refuse any other."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from reelkit.episode import Floats
from reelkit.errors import InputError

# The sandbox shares its schema with real robots, so its weights go by this robot type as well.
SANDBOX_ROBOT = "dreamreel_sandbox"

Kind = Literal["continuous", "binary", "constant"]


@dataclass(frozen=True)
class Dimension:
    name: str | None
    kind: Kind
    low: float
    high: float


@dataclass(frozen=True)
class Camera:
    key: str
    height: int
    width: int

    @property
    def name(self) -> str:
        return self.key.rpartition(".")[2]


@dataclass(frozen=True)
class Schema:
    fps: float
    robot: str | None
    cameras: tuple[Camera, ...]
    state: tuple[Dimension, ...]
    action: tuple[Dimension, ...]

    def differences(self, other: "Schema", here: str, there: str) -> list[str]:
        """Each way in which `other` means something else, in words. `here` and `there` name the two sides."""
        return [
            f"{what}: {mine} in {here}, {theirs} in {there}"
            for what, mine, theirs in self._aspects(other)
            if mine != theirs
        ]

    def require(self, other: "Schema", weights: str, dataset: str, remedy: str) -> None:
        """Refuse a dataset that weights trained on this schema would get wrong."""
        found = self.differences(other, "training", "the dataset")
        if self.robot == SANDBOX_ROBOT != other.robot:
            found.insert(0, f"robot: the sandbox's Panda in training, {other.robot or 'unnamed'} in the dataset")
        if found:
            raise InputError("\n  ".join([f"{weights} was trained for other data than {dataset}", *found[:6], remedy]))

    def _aspects(self, other: "Schema") -> Iterator[tuple[str, str, str]]:
        yield "rate", f"{self.fps:g} fps", f"{other.fps:g} fps"
        yield "cameras", _listed(self.cameras), _listed(other.cameras)
        for vector, mine, theirs in ("state", self.state, other.state), ("action", self.action, other.action):
            if len(mine) != len(theirs):
                yield vector, f"{len(mine)} wide", f"{len(theirs)} wide"
                continue
            for index, (a, b) in enumerate(zip(mine, theirs, strict=True)):
                what = f"{vector} dimension {index}"
                if a.name is not None and b.name is not None:
                    yield what, f'"{a.name}"', f'"{b.name}"'
                elif not _ranges_agree(a, b):
                    yield f"{what} (unnamed)", f"{a.low:.3g} to {a.high:.3g}", f"{b.low:.3g} to {b.high:.3g}"


def _listed(cameras: Sequence[Camera]) -> str:
    return ", ".join(sorted(f"{camera.key} {camera.width}x{camera.height}" for camera in cameras)) or "none"


def _ranges_agree(a: Dimension, b: Dimension) -> bool:
    """One range lies within the other, give or take a quarter: a few episodes cover less than many."""
    narrow, wide = sorted([a, b], key=lambda d: d.high - d.low)
    slack = (wide.high - wide.low) / 4 + 1e-6
    return wide.low - slack <= narrow.low and narrow.high <= wide.high + slack


def dimensions(values: Floats, names: Sequence[str] | None) -> tuple[Dimension, ...]:
    """What each column of [rows, D] is, judged from its finite values."""
    found = []
    for index, column in enumerate(values.T):
        finite = column[np.isfinite(column)]
        low, high = (float(finite.min()), float(finite.max())) if len(finite) else (0.0, 0.0)
        binary = (low, high) in ((-1, 1), (0, 1)) and bool(((finite == low) | (finite == high)).all())
        kind: Kind = "constant" if low == high else "binary" if binary else "continuous"
        found.append(Dimension(names[index] if names else None, kind, low, high))
    return tuple(found)


def of_kind(vector: Sequence[Dimension], *kinds: Kind) -> list[int]:
    return [index for index, dimension in enumerate(vector) if dimension.kind in kinds]


def names_of(vector: Sequence[Dimension]) -> list[str]:
    return [dimension.name or str(index) for index, dimension in enumerate(vector)]
