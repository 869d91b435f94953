"""How a scene looks: its colours, its light, and where its fixed cameras stand. A look never changes the physics."""

from dataclasses import dataclass

import numpy as np

from reelkit.episode import Floats

# Standard deviations along each axis, as RoboCasa moves its fixed cameras between episodes.
CAMERA_SHIFT_STD = 0.05  # m
CAMERA_TURN_STD = np.radians(3)

COLOURS = 0.1, 0.9  # the range of red, green and blue in a pattern
WAVE_NUMBERS = 6, 30  # rad/m
LIGHT_DIRECTIONS = [-0.7, -0.7, 0.5], [0.7, 0.7, 1.0]  # the lowest x, y and z, and the highest, before normalising
TINTS = 0.8, 1.0  # the range of the light's red, green and blue


@dataclass(frozen=True)
class VariedLook:
    """A two-colour pattern for each surface, a light, and a displacement of each camera."""

    colours: Floats  # [surfaces, 2, 3], from 0 to 1
    waves: Floats  # [surfaces, 3, 3]: three wave vectors, in rad/m
    phases: Floats  # [surfaces, 3] rad
    light_direction: Floats  # [3], a unit vector toward the light
    tint: Floats  # [3]
    camera_shifts: Floats  # [cameras, 3] m
    camera_turns: Floats  # [cameras, 3]: rotation vectors, in rad

    @classmethod
    def numbered(cls, number: int, surfaces: int, cameras: int) -> "VariedLook":
        """Return the look of the scene with this number."""
        rng = np.random.default_rng([number, 2])
        return cls(
            colours=rng.uniform(*COLOURS, (surfaces, 2, 3)),
            waves=_unit(rng.normal(size=(surfaces, 3, 3))) * rng.uniform(*WAVE_NUMBERS, (surfaces, 3, 1)),
            phases=rng.uniform(0, 2 * np.pi, (surfaces, 3)),
            light_direction=_unit(rng.uniform(*LIGHT_DIRECTIONS)),
            tint=rng.uniform(*TINTS, 3),
            camera_shifts=rng.normal(0, CAMERA_SHIFT_STD, (cameras, 3)),
            camera_turns=rng.normal(0, CAMERA_TURN_STD, (cameras, 3)),
        )

    def pattern(self, surface: int, points: Floats) -> Floats:
        """Return a surface's colour, [N, 3], at points [N, 3] that are given in metres in its own frame."""
        angles = (points @ self.waves[surface].T + self.phases[surface]).astype(np.float32)
        first, second, third = np.sin(angles).T
        return np.asarray(self.colours[surface].take((first * second * third > 0).astype(int), axis=0))


def _unit(vectors: Floats) -> Floats:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True))
