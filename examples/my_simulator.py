"""A simulator in which a puck must reach the middle of a table. The state is its position, and an action moves it."""

import json

import numpy as np


class Simulator:
    def __init__(self, info, with_pictures):
        self.position = np.zeros(2)

    def restore(self, scene):
        self.position = np.array(json.loads((scene / "episode.json").read_text())["state"])

    def play(self, actions):
        self.position = self.position + actions.sum(axis=0)
        return np.linalg.norm(self.position) < 0.1

    def new_scene(self, like, seed, out):
        position = np.random.default_rng(seed).uniform(-0.8, 0.8, size=2)
        (out / "episode.json").write_text(json.dumps({"state": position.tolist()}))

    def observe(self, height, width):
        y, x = np.meshgrid(np.linspace(-1, 1, height), np.linspace(-1, 1, width), indexing="ij")
        picture = np.full((height, width, 3), 40, np.uint8)
        picture[np.hypot(x - self.position[0], y - self.position[1]) < 0.2] = 250, 200, 0
        return {"position": self.position, "top": picture}
