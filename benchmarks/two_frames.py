"""An IDM of GR00T-Dreams' shape on our small backbone: two frames in, the 16 actions between them out."""

import json
import time
from dataclasses import dataclass, replace

import numpy as np
import torch

from benchmarks import CACHE
from dreamreel import sandbox
from idm.fit import DEFAULT_LR
from idm.frame_encoder import FrameEncoder
from idm.losses import SMOOTH_L1_BETA
from idm.split import split_episodes
from reelkit.lerobot.reader import open_dataset
from reelkit.storage.folder import Folder
from reelkit.training.frame_sampler import FrameSampler
from reelkit.training.loop import Stage, fit
from reelkit.training.weights import load_safetensors, mixed_precision, to_safetensors

GAP_FRAMES = 16  # between the two frames of a pair
BATCH = 32  # pairs, which is as many images in a step as our IDM sees
STEPS = 9000  # takes as long as all of the shipped IDM's training; the benchmark prints the time
TRAINING_EPISODES = 1600
ACTION_STD = torch.tensor([0.25, 0.13, 0.32, 0.012, 0.022, 0.036, 1.0])  # in the sandbox


@dataclass(frozen=True)
class LaterVideo:
    """A video that is GAP_FRAMES ahead of another, and holds its last frame."""

    video: object

    def __len__(self):
        return len(self.video)

    def read(self, numbers):
        return self.video.read([min(number + GAP_FRAMES, len(self) - 1) for number in numbers])


def trained():
    """Return the network, and the CPU seconds that training it took. It is trained once, and then cached."""
    store = Folder(CACHE / "two-frames")
    network = FrameEncoder(views=6, size=64, outputs=GAP_FRAMES * len(ACTION_STD))
    if not store.exists("seconds.json"):
        started = time.process_time()
        _train(network, store)
        store.write("weights.safetensors", to_safetensors(network))
        store.write("seconds.json", json.dumps(time.process_time() - started).encode())
    load_safetensors(network, store, "weights.safetensors")
    return network.eval(), json.loads(store.read("seconds.json"))


@torch.no_grad()
def label(network, views):
    """Label as GR00T-Dreams does: a window starts at every frame, and an action is the mean of the windows over it."""
    images = _stack_views(views)
    num_frames = len(images)
    later = np.minimum(np.arange(num_frames) + GAP_FRAMES, num_frames - 1)
    pairs = torch.from_numpy(np.concatenate([images, images[later]], axis=1))
    predictions = torch.cat([network(batch / 127.5 - 1) for batch in pairs.split(BATCH)])
    windows = (predictions.view(num_frames, GAP_FRAMES, -1) * ACTION_STD).numpy()
    actions = []
    for frame in range(num_frames):
        offsets = range(min(GAP_FRAMES, frame + 1))
        actions.append(np.mean([windows[frame - offset, offset] for offset in offsets], axis=0))
    return np.stack(actions)


def _train(network, store):
    dataset = open_dataset(sandbox.recorded(TRAINING_EPISODES, sandbox.TRAINING_LAYOUTS))
    episodes = split_episodes(dataset, seed=0).training
    sampler = FrameSampler([_with_later_views(episode) for episode in episodes], _stack_views, STEPS, BATCH, seed=0)
    windows = np.concatenate([_action_windows(episode) for episode in episodes])
    targets = (torch.from_numpy(windows) / ACTION_STD).flatten(1)

    def loss(step, rng):
        buffer = sampler.buffer(step)
        chosen = rng.integers(len(buffer.rows), size=BATCH)
        with mixed_precision(torch.device("cpu")):
            predicted = network(torch.from_numpy(buffer.images[chosen]) / 127.5 - 1)
        return torch.nn.functional.smooth_l1_loss(predicted, targets[buffer.rows[chosen]], beta=SMOOTH_L1_BETA)

    fit(network, loss, Stage("baseline", STEPS, DEFAULT_LR, seed=0), store)


def _with_later_views(episode):
    later = {f"{camera}+": LaterVideo(video) for camera, video in episode.videos.items()}
    return replace(episode, videos={**episode.videos, **later})


def _stack_views(views):
    return np.stack(list(views.values()), axis=1)


def _action_windows(episode):
    """Return the actions from each frame on, as [T, GAP_FRAMES, action]. The last action is repeated past the end."""
    frames = np.arange(len(episode))[:, None] + np.arange(GAP_FRAMES)
    return episode.action[np.minimum(frames, len(episode) - 1)]
