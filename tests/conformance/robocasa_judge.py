"""Runs in lerobot's own environment. Saves every row of each dataset, as lerobot gives it, beside that dataset."""

import sys

import numpy as np
import torch
from lerobot.datasets.lerobot_dataset import LeRobotDataset

for root in sys.argv[1:]:
    dataset = LeRobotDataset("lab/x", root=root)
    rows = [dataset[index] for index in range(len(dataset))]
    columns = {}
    for key, first in rows[0].items():
        if isinstance(first, torch.Tensor):
            columns[key] = np.stack([row[key].numpy() for row in rows])
        else:
            columns[key] = np.array([str(row[key]) for row in rows])
    np.savez(f"{root}.npz", task_texts=np.array(list(dataset.meta.tasks.index)), **columns)
