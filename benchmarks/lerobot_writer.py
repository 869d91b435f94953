"""lerobot's side of benchmarks.datasets. It runs in lerobot's environment, and prints CPU seconds as JSON."""

import json
import os
import sys
from pathlib import Path

import numpy as np
from lerobot.configs.video import RGBEncoderConfig
from lerobot.datasets.lerobot_dataset import LeRobotDataset

work, codec = Path(sys.argv[1]), sys.argv[2]
arrays = dict(np.load(work / "episodes.npz"))
declared = json.loads((work / f"{codec}-real/meta/info.json").read_text())["features"]
features = {key: {**declared[key], "shape": tuple(declared[key]["shape"])} for key in arrays}


def seconds_to_write(name, episodes, **options):
    started = sum(os.times()[:4])
    encoder = RGBEncoderConfig(vcodec={"av1": "libsvtav1", "h264": "h264"}[codec])
    dataset = LeRobotDataset.create(
        "lab/x", 20, features, root=work / f"{codec}-{name}", rgb_encoder=encoder, **options
    )
    for frames in episodes:
        for frame in frames:
            dataset.add_frame(frame | {"task": "task"})
        dataset.save_episode()
    dataset.finalize()
    return sum(os.times()[:4]) - started


def from_memory():
    count, length = arrays["action"].shape[:2]
    return (({key: array[n, t] for key, array in arrays.items()} for t in range(length)) for n in range(count))


def stitched():
    real, rollouts = (LeRobotDataset("lab/x", root=work / f"{codec}-{name}") for name in ("real", "rollouts"))
    count, length = arrays["action"].shape[:2]
    for n in range(count):
        rows = [*(real[n * length + t] for t in range(61)), *(rollouts[n * 93 + t] for t in range(93))]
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
