"""Record the scripted expert in robosuite, as a robomimic HDF5 file. This runs under robosuite's own Python.

A scene is decided by its number alone. The pictures are those that robosuite draws from the file's `env_args` and
`model_file`. A new Door that is made from `env_args` alone looks different: see `show_door`.
"""

import argparse
import itertools
import json
from collections.abc import Callable
from dataclasses import dataclass
from xml.etree import ElementTree

import expert
import h5py
import numpy as np
import robosuite

CAMERAS = ["agentview", "sideview", "robot0_eye_in_hand"]
SIDE = 64  # pixels
ROBOT_OBSERVATIONS = ["robot0_joint_pos", "robot0_gripper_qpos", "robot0_eef_pos", "robot0_eef_quat"]
ROBOSUITE_TYPE = 1  # robomimic's number for a robosuite environment
COLLISION_GROUP = "0"  # of geoms
MAX_FAILED_SHARE = 0.1  # of the scenes; an expert that fails in more would record only the easy ones

ENV_KWARGS = {
    "robots": "Panda",
    "control_freq": 20,
    "ignore_done": True,
    "has_renderer": False,
    "has_offscreen_renderer": True,
    "use_camera_obs": True,
    "camera_names": CAMERAS,
    "camera_heights": SIDE,
    "camera_widths": SIDE,
    # On a CPU, the visual meshes take ten times as long to draw, and a hard reset takes as long as an episode.
    "render_collision_mesh": True,
    "render_visual_mesh": False,
    "hard_reset": False,
    "seed": 0,  # decides the size of the cube
}


@dataclass(frozen=True)
class Task:
    instruction: str
    expert: Callable
    env_kwargs: dict
    # Where the object may be, in metres. These include robosuite's own ranges, which are so narrow that the actions of
    # one scene would solve most others.
    x_range: tuple[float, float]
    y_range: tuple[float, float]


TASKS = {
    "Lift": Task("lift the cube", expert.lift, {}, (-0.08, 0.08), (-0.1, 0.1)),
    "Door": Task("open the door", expert.open_door, {"use_latch": False}, (-0.03, 0.13), (-0.08, 0.08)),
}


def show_door(env):
    """Draw the door, if there is one. robosuite keeps it only among the visual meshes, which are not drawn here."""
    model = ElementTree.fromstring(env.sim.model.get_xml())
    for geom in model.iter("geom"):
        if geom.get("name", "").startswith("Door_"):
            geom.set("group", COLLISION_GROUP)
    env.reset_from_xml_string(ElementTree.tostring(model, encoding="unicode"))


def start_scene(env, number):
    """Reset the environment to the scene with this number, and return the first observation."""
    env.rng.bit_generator.state = np.random.default_rng(number).bit_generator.state  # the samplers share this object
    env.reset()
    state = env.sim.get_state().flatten()
    # A replay resets without noise and then sets the state. Its controller must remember the same as this one.
    env.deterministic_reset = True
    env.reset()
    env.deterministic_reset = False
    env.sim.set_state_from_flattened(state)
    env.sim.forward()
    return env._get_observations(force_update=True)


def demonstrate(env, task, number):
    """Return the arrays of one demonstration, by their names in the file. Row t is from before action t."""
    observation = start_scene(env, number)
    steps = []
    for action in task.expert(env, env.rng):
        step = {f"obs/{name}": observation[name] for name in ROBOT_OBSERVATIONS}
        step |= {f"obs/{camera}_image": observation[f"{camera}_image"][::-1] for camera in CAMERAS}  # drawn upside down
        step |= {"states": env.sim.get_state().flatten(), "actions": action}
        observation, reward, _, _ = env.step(action)
        steps.append(step | {"rewards": reward, "dones": int(env._check_success())})
    return {name: np.array([step[name] for step in steps]) for name in steps[0]}


def record(env_name, path, count, first_scene):
    """Write `count` demonstrations that succeed, from the scenes that are numbered upward from `first_scene`."""
    task = TASKS[env_name]
    env_kwargs = ENV_KWARGS | task.env_kwargs
    env = robosuite.make(env_name, **env_kwargs)
    show_door(env)
    env.placement_initializer.x_range = task.x_range
    env.placement_initializer.y_range = task.y_range

    with h5py.File(path, "w") as file:
        data = file.create_group("data")
        env_args = {"env_name": env_name, "env_version": robosuite.__version__, "type": ROBOSUITE_TYPE}
        data.attrs["env_args"] = json.dumps(env_args | {"env_kwargs": env_kwargs})
        failed = 0
        for number in itertools.count(first_scene):
            if len(data) == count:
                break
            arrays = demonstrate(env, task, number)
            if not arrays["dones"][-1]:
                failed += 1
                if failed > MAX_FAILED_SHARE * count:
                    raise SystemExit(f"the expert has failed at {env_name} in {failed} of {len(data) + failed} scenes")
                continue
            demo = data.create_group(f"demo_{len(data)}")
            demo.attrs["num_samples"] = len(arrays["actions"])
            demo.attrs["model_file"] = env.sim.model.get_xml()
            demo.attrs["ep_meta"] = json.dumps({"lang": task.instruction, "scene": number})
            for name, array in arrays.items():
                demo.create_dataset(name, data=array, compression="gzip")
        data.attrs["total"] = sum(demo.attrs["num_samples"] for demo in data.values())
    print(f"{env_name}: the expert solved {count} of {count + failed} scenes")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("out", help="the HDF5 file to write")
    parser.add_argument("--episodes", type=int, required=True)
    parser.add_argument("--first-scene", type=int, default=0)
    options = parser.parse_args()
    record(options.task, options.out, options.episodes, options.first_scene)


if __name__ == "__main__":
    main()
