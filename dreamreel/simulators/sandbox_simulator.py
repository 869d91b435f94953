"""`simulator=sandbox`. It runs under dreamreel's own Python. A scene is decided by its number."""

import json
from pathlib import Path
from typing import Any, get_args

from dreamreel import sandbox
from dreamreel.sandbox import simulator as physics
from dreamreel.sandbox.renderer import Renderer
from dreamreel.sandbox.scene import CAMERAS, Scene
from reelkit.episode import Floats


class Simulator:
    def __init__(self, info: dict[str, Any], with_pictures: bool) -> None:
        if info["robot_type"] != sandbox.ROBOT:
            raise ValueError("the real dataset was not recorded in the sandbox")

    def restore(self, scene: Path) -> None:
        self.number = json.loads((scene / "episode.json").read_bytes())["scene"]
        self.physics = physics.Simulator(Scene.numbered(self.number))

    def play(self, actions: Floats) -> bool:
        for action in actions:
            self.physics.step(action)
        return self.physics.solved

    def new_scene(self, like: Path, seed: int, out: Path) -> str:
        number = sandbox.FRESH_LAYOUTS + seed
        (out / "episode.json").write_text(json.dumps({"scene": number}))
        return Scene.numbered(number).task

    def observe(self, height: int, width: int) -> dict[str, Any]:
        observations: dict[str, Any] = {"state": self.physics.state}
        for look in get_args(sandbox.Look):
            pictures = Renderer(self.physics, look, self.number).render()
            observations |= {f"{look} {camera}": picture for camera, picture in zip(CAMERAS, pictures, strict=True)}
        return observations
