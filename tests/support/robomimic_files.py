"""Small HDF5 files in robomimic's layout, with the keys that RoboCasa gives them."""

import json
from pathlib import Path

import h5py
import numpy as np

from tests.factories import numbered

CAMERAS = "robot0_agentview_left", "robot0_eye_in_hand"
HELDOUT_STATE = "robot0_joint_pos,robot0_gripper_qpos[0],zeros[8]"
HELDOUT_ACTION = "actions[0:7]"
PARKED_BASE = 0, 0, 0, 0, -1  # the last five of RoboCasa's twelve actions


def env_args(name="OpenDrawer", **env_kwargs):
    defaults = {"robots": "PandaMobile", "control_freq": 20, "controller_configs": {"type": "OSC_POSE"}}
    return {"env_name": name, "type": 1, "env_kwargs": defaults | env_kwargs}


def demo(number, length=12, lang="open the drawer", size=64):
    """Return a demo of random values, whose pictures show `number` (below 32), the frame and the camera.

    A demo maps the paths of its arrays to arrays, and the names of its attributes to text.
    """
    rng = np.random.default_rng(number)
    frames = np.arange(length)
    finger = rng.uniform(0, 0.04, (length, 1))
    grip = np.where(frames[:, None] < length // 2, -1.0, 1.0)
    pictures = {f"obs/{name}_image": numbered(number, frames, n, size) for n, name in enumerate(CAMERAS)}
    return pictures | {
        "obs/robot0_joint_pos": rng.normal(size=(length, 7)),
        "obs/robot0_gripper_qpos": np.hstack([finger, -finger]),
        "obs/robot0_eef_pos": rng.normal(size=(length, 3)),
        "actions": np.hstack([rng.uniform(-1, 1, (length, 6)), grip, np.tile(PARKED_BASE, (length, 1))]),
        "rewards": (frames == length - 1).astype(np.float64),
        "dones": (frames == length - 1).astype(np.int64),
        "states": rng.normal(size=(length, 20)),
        "model_file": f'<mujoco model="kitchen {number}"/>',
        "ep_meta": json.dumps({"lang": lang, "layout_id": number}),
    }


def demo_of(episode):
    """Return an episode of the heldout schema, such as one of the sandbox, as a demo with the same camera names."""
    pictures = {f"obs/{key.rpartition('.')[2]}_image": frames for key, frames in episode.views().items()}
    return pictures | {
        "obs/robot0_joint_pos": episode.state[:, :7],
        "obs/robot0_gripper_qpos": episode.state[:, 7:8] * [1, -1],
        "actions": np.hstack([episode.action, np.tile(PARKED_BASE, (len(episode), 1))]),
        "states": episode.state.astype(np.float64),
        "model_file": "<mujoco/>",
        "ep_meta": json.dumps({"lang": episode.task}),
    }


def write_robomimic(path, demos, env=None, masks=None, attributes=None, compression=None):
    """Write the demos as demo_0, demo_1 and so on. `masks` maps names to demo numbers. `env={}` writes no env_args."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        data = file.create_group("data")
        total = 0
        for number, contents in enumerate(demos):
            group = data.create_group(f"demo_{number}")
            for name, value in contents.items():
                if isinstance(value, str):
                    group.attrs[name] = value
                else:
                    group.create_dataset(name, data=value, compression=compression)
            group.attrs["num_samples"] = len(contents.get("actions", ()))
            total += group.attrs["num_samples"]
        data.attrs.update({"total": total, **(attributes or {})})
        if env != {}:
            data.attrs["env_args"] = json.dumps(env or env_args())
        for name, members in (masks or {}).items():
            file[f"mask/{name}"] = np.array([f"demo_{number}" for number in members], dtype="S")
    return Path(path)
