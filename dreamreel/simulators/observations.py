"""Finding a dataset's cameras and state among all that a simulator can observe, by comparing it with real episodes.

So no simulator needs to know a dataset's names, and a new scene cannot come out mirrored or from another camera.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dreamreel.simulators.process import Observations
from reelkit.episode import Episode, Floats, Frames, Views
from reelkit.errors import InputError
from reelkit.schema import Camera, Dimension, Schema
from reelkit.video.images import resize
from reelkit.video.thumbnails import THUMBNAIL_PIXELS, distance

MAX_GREY_LEVELS = 12.0  # between thumbnails of a real first frame and of the simulator's picture of the same scene
MAX_STATE_ERROR = 0.02  # of a dimension's range
MIN_STATE_TOLERANCE = 1e-4  # in the dimension's own unit
FLIPS = (), (0,), (0, 1)  # the axes to reverse: datasets hold pictures upright, upside down, or turned by half a circle


@dataclass(frozen=True)
class _Picture:
    name: str
    flip: tuple[int, ...]

    def of(self, observations: Observations, height: int, width: int) -> Frames:
        return resize(np.ascontiguousarray(np.flip(observations[self.name], self.flip))[None], height, width)


@dataclass(frozen=True)
class _Number:
    name: str
    index: int

    def of(self, observations: Observations) -> float:
        return float(observations[self.name].flat[self.index])


@dataclass(frozen=True)
class ObservationMap:
    """Where each camera and each state dimension of a dataset is among a simulator's observations."""

    cameras: dict[Camera, _Picture]
    state: list[_Number | float]  # a constant dimension is its value

    @classmethod
    def fit(cls, observed: Sequence[Observations], episodes: Sequence[Episode], schema: Schema) -> "ObservationMap":
        """`observed` is from the start of each of these real episodes. Raises InputError for what has no match."""
        names = [name for name in observed[0] if all(name in observations for observations in observed)]
        pictures = [_Picture(name, flip) for name in names if _is_picture(observed[0][name]) for flip in FLIPS]
        numbers = [
            _Number(name, index)
            for name in names
            if not _is_picture(observed[0][name])
            for index in range(min(observations[name].size for observations in observed))
        ]
        starts = np.stack([episode.state[0] for episode in episodes])
        return cls(
            cameras={camera: _best_picture(camera, pictures, observed, episodes) for camera in schema.cameras},
            state=[
                _best_number(dimension, index, numbers, observed, starts[:, index])
                for index, dimension in enumerate(schema.state)
            ],
        )

    def views(self, observations: Observations) -> Views:
        """Return each camera's picture, uint8 [1, H, W, 3], by its key."""
        return {
            camera.key: picture.of(observations, camera.height, camera.width)
            for camera, picture in self.cameras.items()
        }

    def state_of(self, observations: Observations) -> list[float]:
        return [source.of(observations) if isinstance(source, _Number) else source for source in self.state]


def _is_picture(array: np.ndarray) -> bool:
    return array.dtype == np.uint8 and array.ndim == 3 and array.shape[-1] == 3


def _best_picture(
    camera: Camera, pictures: Sequence[_Picture], observed: Sequence[Observations], episodes: Sequence[Episode]
) -> _Picture:
    side = THUMBNAIL_PIXELS
    real = np.concatenate([resize(episode.videos[camera.key].read([0]), side, side) for episode in episodes])

    def grey_levels(picture: _Picture) -> float:
        drawn = np.concatenate([picture.of(observations, side, side) for observations in observed])
        return float(distance(drawn, real.astype(np.float32)).mean())

    best = min(pictures, key=grey_levels, default=None)
    if best is None or grey_levels(best) > MAX_GREY_LEVELS:
        nearest = f"the nearest, {best.name}, differs by {grey_levels(best):.0f} grey levels" if best else "it has none"
        raise InputError(
            f"the simulator has no picture that looks like {camera.key} in the same scene: {nearest}\n"
            "  use the version and the assets with which the dataset was recorded"
        )
    return best


def _best_number(
    dimension: Dimension, index: int, numbers: Sequence[_Number], observed: Sequence[Observations], real: Floats
) -> _Number | float:
    if dimension.kind == "constant":
        return dimension.constant

    def error(number: _Number) -> float:
        return float(np.abs([number.of(observations) for observations in observed] - real).max())

    best = min(numbers, key=error, default=None)
    if best is None or error(best) > MAX_STATE_ERROR * (dimension.high - dimension.low) + MIN_STATE_TOLERANCE:
        raise InputError(
            f"the simulator has no number that equals state dimension {dimension.name or index} in the same scene\n"
            "  a simulator file of your own can compute it in `observe`: see docs/extending.md"
        )
    return best
