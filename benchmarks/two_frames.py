"""An IDM of GR00T-Dreams' shape on our small backbone: two frames in, the 16 actions between them out."""

import json
import time
from dataclasses import dataclass, replace

import numpy as np
import torch

from benchmarks import CACHE
from dreamreel import sandbox
from idm.networks import FrameEncoder
from idm.split import split_episodes
from reelkit.lerobot.reader import open_dataset
from reelkit.storage.folder import Folder
from reelkit.training.frame_sampler import FrameSampler
from reelkit.training.loop import Stage, fit
from reelkit.training.weights import load_safetensors, mixed_precision, to_safetensors

GAP, BATCH = 16, 32  # as many pictures in a step as our IDM sees
STEPS = 9000  # takes as long as all of the shipped IDM's training; the benchmark prints the time
SCALE = torch.tensor([0.25, 0.13, 0.32, 0.012, 0.022, 0.036, 1.0])


@dataclass(frozen=True)
class Later:
    video: object

    def __len__(self):
        return len(self.video)

    def read(self, numbers):
        return self.video.read([min(number + GAP, len(self) - 1) for number in numbers])


def trained():
    """The network, and the CPU seconds that training it took."""
    store, network = Folder(CACHE / "two-frames"), FrameEncoder(views=6, size=64, outputs=GAP * 7)
    if not store.exists("seconds.json"):
        started = time.process_time()
        episodes = split_episodes(open_dataset(sandbox.recorded(1600, sandbox.TRAINING_LAYOUTS)), 0).training
        paired = [replace(e, videos={**e.videos, **{f"{k}+": Later(v) for k, v in e.videos.items()}}) for e in episodes]
        sampler = FrameSampler(paired, lambda views, _: np.stack(list(views.values()), axis=1), STEPS, BATCH, seed=0)
        windows = (e.action[np.minimum(np.arange(len(e))[:, None] + np.arange(GAP), len(e) - 1)] for e in episodes)
        targets = (torch.from_numpy(np.concatenate(list(windows))) / SCALE).flatten(1)

        def loss(step, rng):
            pool = sampler.pool(step)
            chosen = rng.integers(len(pool.rows), size=BATCH)
            with mixed_precision(torch.device("cpu")):
                guess = network(torch.from_numpy(pool.pictures[chosen]) / 127.5 - 1)
            return torch.nn.functional.smooth_l1_loss(guess, targets[pool.rows[chosen]], beta=0.03)

        fit(network, loss, Stage("baseline", STEPS, 3e-3, seed=0), store)
        store.write("weights.safetensors", to_safetensors(network))
        store.write("seconds.json", json.dumps(time.process_time() - started).encode())
    load_safetensors(network, store, "weights.safetensors")
    return network.eval(), json.loads(store.read("seconds.json"))


@torch.no_grad()
def label(network, views):
    """As upstream labels: a window starts at every frame, and each action is the mean of the windows over it."""
    pictures = np.stack(list(views.values()), axis=1)
    count = len(pictures)
    pairs = np.concatenate([pictures, pictures[np.minimum(np.arange(count) + GAP, count - 1)]], axis=1)
    windows = torch.cat([network(part / 127.5 - 1) for part in torch.from_numpy(pairs).split(32)])
    windows = (windows.view(count, GAP, 7) * SCALE).numpy()
    return np.stack([np.mean([windows[t - k, k] for k in range(min(GAP, t + 1))], axis=0) for t in range(count)])
