"""Runs in lerobot's own environment, and imports nothing of ours. Its argument is a JSON file of things to do."""

import json
import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from lerobot.configs.types import FeatureType, NormalizationMode, PolicyFeature
from lerobot.datasets.aggregate import aggregate_datasets
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from lerobot.processor import NormalizerProcessorStep, TransitionKey, create_transition
from lerobot.scripts import lerobot_train

STATE = "observation.state"


def read(root, rows, out, backend=None):
    dataset = LeRobotDataset("lab/x", root=root, video_backend=backend)
    items = [dataset[row] for row in rows]
    arrays = {key: np.stack([item[key].numpy() for item in items]) for key in (STATE, "action")}
    for key in dataset.meta.camera_keys:
        arrays[key] = np.stack([(item[key].permute(1, 2, 0) * 255).round().byte().numpy() for item in items])

    # As pi0.5 is configured: state and action by their quantiles.
    kinds = {STATE: FeatureType.STATE, "action": FeatureType.ACTION}
    features = {key: PolicyFeature(kind, arrays[key].shape[1:]) for key, kind in kinds.items()}
    normalise = NormalizerProcessorStep(
        features, dict.fromkeys(kinds.values(), NormalizationMode.QUANTILES), dataset.meta.stats
    )
    step = normalise(create_transition({STATE: torch.from_numpy(arrays[STATE])}, torch.from_numpy(arrays["action"])))
    normalised = torch.cat([step[TransitionKey.OBSERVATION][STATE], step[TransitionKey.ACTION]], dim=1).numpy()
    np.savez(out, length=len(dataset), tasks=[item["task"] for item in items], normalised=normalised, **arrays)


def read_all(root, out):
    """Save every row's values as JSON, with depth in millimetres, and the statistics that lerobot pairs with them."""
    dataset = LeRobotDataset("lab/x", root=root)
    colour = set(dataset.meta.camera_keys) - set(dataset.meta.depth_keys)
    rows = [
        {key: (value * 255).round().permute(1, 2, 0) if key in colour else value for key, value in dataset[row].items()}
        for row in range(len(dataset))
    ]
    Path(out).write_text(json.dumps({"rows": rows, "stats": dataset.meta.stats}, default=lambda array: array.tolist()))


def merge(roots, out):
    aggregate_datasets([f"lab/{n}" for n in range(len(roots))], "lab/x", [Path(root) for root in roots], Path(out))


def train(root, out):
    policy = "type=act device=cpu push_to_hub=false pretrained_backbone_weights=null dim_model=64 n_heads=2"
    policy += " dim_feedforward=128 n_encoder_layers=1 n_vae_encoder_layers=1 chunk_size=10 n_action_steps=10"
    words = f"dataset.repo_id=lab/x dataset.root={root} trackio.enable=false steps=10 batch_size=2 num_workers=0"
    words += f" log_freq=5 save_checkpoint=false output_dir={out}"
    with patch.object(
        sys, "argv", ["lerobot-train", *(f"--policy.{w}" for w in policy.split()), *(f"--{w}" for w in words.split())]
    ):
        lerobot_train.main()


for name, *arguments in json.loads(Path(sys.argv[1]).read_text()):
    {"read": read, "read_all": read_all, "merge": merge, "train": train}[name](*arguments)
