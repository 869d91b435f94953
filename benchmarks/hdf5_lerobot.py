"""lerobot's side of benchmarks.hdf5: a loop over its writer. It runs in lerobot's environment, which needs h5py too.

It writes what `dreamreel convert` writes, with the same encoder settings. Streaming, with one thread for each
camera, takes less time than lerobot's defaults and than its image writer's threads.
"""

import gzip
import sys
from pathlib import Path

import h5py
import numpy as np
from lerobot.configs.video import RGBEncoderConfig
from lerobot.datasets.lerobot_dataset import LeRobotDataset

from benchmarks.hdf5_timing import report

FPS = 20
PADDING = 8  # zeros in the state
ENCODER = {"vcodec": "h264", "crf": 18, "g": 2, "preset": "veryfast"}


def columns_of(demo):
    """Return a demo's arrays by LeRobot's keys. Each is read in one piece, which is h5py's fastest way."""
    obs = demo["obs"]
    joints = obs["robot0_joint_pos"][:]
    state = np.hstack([joints, obs["robot0_gripper_qpos"][:, :1], np.zeros((len(joints), PADDING))])
    pictures = {f"observation.images.{key.removesuffix('_image')}": obs[key][:] for key in obs if "_image" in key}
    return pictures | {
        "observation.state": state.astype(np.float32),
        "action": demo["actions"][:, :7].astype(np.float32),
        "next.reward": demo["rewards"][:].astype(np.float32)[:, None],
        "next.done": demo["dones"][:].astype(bool)[:, None],
    }


def feature_of(array):
    if array.ndim == 4:
        return {"dtype": "video", "shape": array.shape[1:], "names": ["height", "width", "channels"]}
    return {"dtype": array.dtype.name, "shape": array.shape[1:], "names": None}


def save_scene(demo, folder):
    folder.mkdir(parents=True)
    np.savez_compressed(folder / "states.npz", states=demo["states"][:])
    (folder / "model.xml.gz").write_bytes(gzip.compress(demo.attrs["model_file"].encode(), 6))
    (folder / "ep_meta.json").write_text(demo.attrs["ep_meta"])


def convert(source, out):
    dataset = None
    with h5py.File(source) as file:
        for number in range(len(file["data"])):
            demo = file[f"data/demo_{number}"]
            columns = columns_of(demo)
            if dataset is None:
                dataset = LeRobotDataset.create(
                    "lab/x",
                    FPS,
                    {key: feature_of(array) for key, array in columns.items()},
                    root=out,
                    rgb_encoder=RGBEncoderConfig(**ENCODER),
                    streaming_encoding=True,
                    encoder_threads=1,
                    encoder_drop_on_full=False,
                )
            for step in range(len(columns["action"])):
                dataset.add_frame({key: array[step] for key, array in columns.items()} | {"task": "task"})
            dataset.save_episode()
            save_scene(demo, Path(out, f"extras/episode_{number:06d}"))
    dataset.finalize()


report(convert, sys.argv[1:])
