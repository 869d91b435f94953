"""lerobot's side of benchmarks.datasets. It runs in lerobot's environment, and prints CPU seconds as JSON."""

import json
import os
import sys
from pathlib import Path

import numpy as np
from lerobot.configs.video import RGBEncoderConfig
from lerobot.datasets.lerobot_dataset import LeRobotDataset

START_FRAME = 61  # as in datasets.py, which cannot be imported here
ROLLOUT_FRAMES = 93

work = Path(sys.argv[1])
codec = sys.argv[2]
arrays = dict(np.load(work / "episodes.npz"))
declared = json.loads((work / f"{codec}-real/meta/info.json").read_text())["features"]
features = {key: {**declared[key], "shape": tuple(declared[key]["shape"])} for key in arrays}


def cpu_seconds():
    """Return the user and system time of this process and of its finished children."""
    return sum(os.times()[:4])


def seconds_to_write(name, episodes, **options):
    started = cpu_seconds()
    encoder = RGBEncoderConfig(vcodec={"av1": "libsvtav1", "h264": "h264"}[codec])
    dataset = LeRobotDataset.create(
        "lab/x", 20, features, root=work / f"{codec}-{name}", rgb_encoder=encoder, **options
    )
    for frames in episodes:
        for frame in frames:
            dataset.add_frame(frame | {"task": "task"})
        dataset.save_episode()
    dataset.finalize()
    return cpu_seconds() - started


def from_memory():
    count, length = arrays["action"].shape[:2]
    return (({key: array[n, t] for key, array in arrays.items()} for t in range(length)) for n in range(count))


def stitched():
    real, rollouts = (LeRobotDataset("lab/x", root=work / f"{codec}-{name}") for name in ("real", "rollouts"))
    count, length = arrays["action"].shape[:2]
    for n in range(count):
        rows = [
            *(real[n * length + t] for t in range(START_FRAME)),
            *(rollouts[n * ROLLOUT_FRAMES + t] for t in range(ROLLOUT_FRAMES)),
        ]
        yield (
            {
                key: (row[key].permute(1, 2, 0) * 255).byte().numpy() if "images" in key else row[key].numpy()
                for key in arrays
            }
            for row in rows
        )


streaming = {"streaming_encoding": True, "encoder_drop_on_full": False}
results = {
    "default": seconds_to_write("default", from_memory()),
    "streaming": seconds_to_write("streaming", from_memory(), **streaming),
    "stitch": seconds_to_write("stitched", stitched(), **streaming),
}
print(json.dumps(results))
