"""Episodes of a hand that moves and turns, with its orientation written in each of the usual ways."""

import numpy as np
from scipy.spatial.transform import Rotation

from reelkit.dimension_inference import Declaration, Vector, infer_dimensions
from reelkit.episode import Episode
from reelkit.lerobot.layout import DatasetSpec
from reelkit.schema import Camera, Schema
from reelkit.video.encoding import Encoding
from tests.factories import write
from tests.support.decoded import Decoded

CAMERA = Camera("observation.images.top", 16, 16)
NAMES = ["x", "y", "roll", "a", "b", "c", "d", "parked", "gripper"]
ROLL, QUATERNION, PARKED, GRIPPER = 2, slice(3, 7), 7, 8
PARKED_AT = 0.7


def wrapped(radians):
    return np.angle(np.exp(1j * radians))


def degrees_apart(first, second):
    """Return the angle between two rows of quaternions."""
    return np.degrees((Rotation.from_quat(first).inv() * Rotation.from_quat(second)).magnitude())


def hand_episode(seed, frames=60):
    """A spot shows x and y. The hand points down, so its roll is near pi, and w >= 0 makes its quaternion flip.

    The action is the next state.
    """
    rng = np.random.default_rng(seed)
    position = 0.6 * np.sin(np.arange(frames + 1)[:, None] * rng.uniform(0.1, 0.2, 2) + rng.uniform(0, 7, 2))
    x, y = position.T
    roll = wrapped(np.pi + 0.4 * x)
    quaternion = Rotation.from_euler("xyz", np.c_[roll, 0.3 * y, 0.5 + 0.6 * y]).as_quat(canonical=True)
    rows = np.c_[position, roll, quaternion, rng.normal(PARKED_AT, 1e-4, frames + 1), 100 * (y > 0)].astype(np.float32)
    grid = np.stack(np.meshgrid(*[np.linspace(-1, 1, CAMERA.width)] * 2), axis=-1)
    spot = np.exp(-np.square(grid - position[:-1, None, None]).sum(axis=-1, keepdims=True) / 0.5)
    return Episode("turn", rows[:-1], rows[1:], {CAMERA.key: Decoded((spot * [255, 255, 255]).astype(np.uint8))})


def hand_dataset(folder, episodes):
    return write(folder, episodes, like=DatasetSpec.new(20, "hand", [CAMERA], NAMES, NAMES, Encoding()))


def inferred(states, actions=None, names=None):
    """Return the schema of episodes that have these rows: one array [T, dimensions] for each episode."""

    def vector(episodes, names):
        values = np.concatenate(episodes).astype(np.float32)
        return Vector(values, names, [Declaration()] * values.shape[1])

    action = vector(actions or [rows[:, :0] for rows in states], None)
    return Schema(20, None, (CAMERA,), *infer_dimensions(vector(states, names), action, list(map(len, states))))


def schema_of(episodes):
    return inferred([episode.state for episode in episodes], [episode.action for episode in episodes])
