"""The puck of examples/my_simulator.py, and datasets of it."""

import runpy
from dataclasses import replace

import numpy as np
import pytest

from dreamreel.curate.batch import origin_in
from reelkit.episode import Episode
from reelkit.lerobot.layout import DatasetSpec
from reelkit.lerobot.reader import open_dataset
from reelkit.schema import Camera
from reelkit.video.encoding import Encoding
from tests.conftest import ROOT
from tests.factories import write
from tests.support.decoded import Decoded

EXAMPLE = ROOT / "examples/my_simulator.py"
CAMERA = Camera("observation.images.top", 32, 32)
TEMPLATE = DatasetSpec.new(10, "puck", [CAMERA], state=["x", "y"], action=["dx", "dy"], encoding=Encoding())


class Puck:
    """A real dataset whose episodes reach the middle in 8 steps and then rest for 2. Episode 3 stops halfway."""

    simulator = str(EXAMPLE)
    starts = np.array([[0.8, 0.4], [-0.6, 0.7], [0.5, -0.8], [-0.7, -0.5]])

    def __init__(self, folder):
        self.folder = folder
        self.actions = [np.repeat([-start / 8, 0 * start], [8, 2], axis=0) for start in self.starts]
        self.actions[3] /= 2
        self.real = self.write("real", map(self.episode, self.starts, self.actions))

    def episode(self, start, actions, upside_down=False):
        states = start + np.cumsum(actions, axis=0) - actions
        simulator = runpy.run_path(self.simulator)["Simulator"]({}, with_pictures=True)
        frames = []
        for simulator.position in states:
            frames.append(simulator.observe(32, 32)["top"][:: -1 if upside_down else 1])
        return Episode(
            "go left" if start[0] > 0 else "go right", states, actions, {CAMERA.key: Decoded(np.stack(frames))}
        )

    def continuation(self, source, start_frame, gain=1.0, real_frames=0):
        """It has the true actions from `start_frame` on, multiplied by `gain`."""
        real = open_dataset(self.real)
        first = start_frame - real_frames
        actions = self.actions[source][first:].copy()
        actions[real_frames:] *= gain
        origin = replace(origin_in(real, source, start_frame, seed=0), real_frames=real_frames)
        return replace(self.episode(real.episodes[source].state[first], actions), task="go", origin=origin)

    def write(self, name, episodes):
        write(self.folder / name, list(episodes), like=TEMPLATE)
        return str(self.folder / name)

    def changed(self, old, new):
        """Return a copy of the simulator's file with one piece of its text replaced."""
        text = EXAMPLE.read_text()
        assert old in text
        (self.folder / "my simulator.py").write_text(text.replace(old, new))
        return str(self.folder / "my simulator.py")


@pytest.fixture
def puck(tmp_path):
    return Puck(tmp_path)
