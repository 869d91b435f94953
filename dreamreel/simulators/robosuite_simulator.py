"""`simulator=robosuite`, which also serves RoboCasa and MimicGen. It runs under their Python, from 3.8 on.

A scene is a folder in RoboCasa's layout: dataset_meta.json with `env_args`, model.xml.gz, states.npz and ep_meta.json.
"""

from __future__ import annotations

import gzip
import json
import random
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import robosuite

ENVIRONMENT_PACKAGES = "robocasa", "mimicgen"  # importing one registers its tasks with robosuite
# The parts of RoboCasa's action, by their names in modality.json, in the simulator's order.
ACTION_PARTS = "end_effector_position", "end_effector_rotation", "gripper_close", "base_motion", "control_mode"
ARM_ACTION_WIDTH = 7
RESTING_BASE = (
    0,
    0,
    0,
    0,
    -1,
)  # follows an arm's action on a mobile robot: no base motion, and the mode that moves the arm


class Simulator:
    def __init__(self, info: dict[str, Any], with_pictures: bool) -> None:
        self.action_parts = (info["modality"] or {}).get("action", {})
        self.with_pictures = with_pictures
        self.env: Any = None
        self.env_args = None

    def restore(self, scene: Path) -> None:
        self._use_environment(json.loads((scene / "dataset_meta.json").read_bytes())["env_args"])
        env = self.env
        description = scene / "ep_meta.json"
        self._set_ep_meta(json.loads(description.read_bytes()) if description.exists() else {})
        env.reset()
        xml = gzip.decompress((scene / "model.xml.gz").read_bytes()).decode()
        env.reset_from_xml_string(env.edit_model_xml(xml))  # which points it at this machine's meshes and textures
        env.sim.reset()
        env.sim.set_state_from_flattened(np.load(scene / "states.npz")["states"][0])
        env.sim.forward()
        for update in "update_sites", "update_state":  # each version of RoboCasa has one of these
            if hasattr(env, update):
                getattr(env, update)()

    def play(self, actions: Any) -> bool:
        for action in actions:
            self.env.step(self._in_simulator_order(action))
        solved = self.env._check_success()
        return bool(solved["task"] if isinstance(solved, dict) else solved)

    def new_scene(self, like: Path, seed: int, out: Path) -> str | None:
        self.restore(like)
        env = self.env
        self._set_ep_meta({})  # or RoboCasa would build the same kitchen with the same objects
        random.seed(seed)
        np.random.seed(seed)
        if hasattr(env, "rng"):  # its samplers hold this same object
            env.rng.bit_generator.state = np.random.default_rng(seed).bit_generator.state
        env.reset()

        description = env.get_ep_meta() if hasattr(env, "get_ep_meta") else {}
        (out / "dataset_meta.json").write_bytes((like / "dataset_meta.json").read_bytes())
        (out / "ep_meta.json").write_text(json.dumps(description, default=lambda array: array.tolist()))
        (out / "model.xml.gz").write_bytes(gzip.compress(env.sim.model.get_xml().encode(), mtime=0))
        np.savez(out / "states.npz", states=env.sim.get_state().flatten()[None])
        instruction: str | None = description.get("lang")
        return instruction

    def observe(self, height: int, width: int) -> dict[str, Any]:
        observations = dict(self.env._get_observations(force_update=True))
        for camera in self.env.sim.model.camera_names:
            upside_down = self.env.sim.render(camera_name=camera, height=height, width=width)
            observations[camera] = upside_down[::-1]
        return observations

    def _use_environment(self, env_args: Any) -> None:
        """Make the environment that robomimic's `env_args` describe, unless it is the current one."""
        if env_args == self.env_args:
            return
        if self.env is not None:
            self.env.close()
        if env_args["env_name"] not in robosuite.ALL_ENVIRONMENTS:
            for package in filter(find_spec, ENVIRONMENT_PACKAGES):
                import_module(package)
        ours = {"has_renderer": False, "has_offscreen_renderer": self.with_pictures, "use_camera_obs": False}
        self.env = robosuite.make(
            **{**env_args["env_kwargs"], **ours, "env_name": env_args["env_name"], "ignore_done": True}
        )
        self.env_args = env_args

    def _set_ep_meta(self, description: dict[str, Any]) -> None:
        if hasattr(self.env, "set_ep_meta"):
            self.env.set_ep_meta(description)
        elif hasattr(self.env, "set_attrs_from_ep_meta"):
            self.env.set_attrs_from_ep_meta(description)

    def _in_simulator_order(self, action: Any) -> Any:
        if set(self.action_parts) == set(ACTION_PARTS):
            return np.concatenate([_part(action, self.action_parts[name]) for name in ACTION_PARTS])
        if len(action) == ARM_ACTION_WIDTH and self.env.action_dim == ARM_ACTION_WIDTH + len(RESTING_BASE):
            return np.concatenate([action, RESTING_BASE])
        return action


def _part(action: Any, entry: dict[str, Any]) -> Any:
    """Return one part of an action. GR00T stores a switch as 0 or 1, and the simulator takes -1 or 1."""
    values = action[entry["start"] : entry["end"]]
    return 2 * values - 1 if entry.get("range") == [0, 1] else values
