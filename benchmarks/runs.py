"""What the benchmarks of whole runs share."""

import numpy as np

from benchmarks import CACHE
from benchmarks.replays import rate, replayed
from dreamreel.config import RunConfig
from dreamreel.run.driver import run
from gen.load import load_model
from reelkit.lerobot.reader import open_dataset


def exported(real, count, load=load_model, **settings):
    """Rows that differ only in their rules share one run's chunks."""
    out = CACHE / f"rollouts-{real.fingerprint}-{load.__name__}"
    config = {"dataset": real.location, "out": str(out), "entries": count, "chunks": 5, "until": "export"} | settings
    status = run(RunConfig(**config), load)
    return status, open_dataset(status.dataset).episodes


def success(episodes):
    return rate(replayed([episode.action for episode in episodes], episodes))


def seams(episodes, every=32):
    """The change from frame to frame at joins, over that of the frames on either side. The first is after 32."""
    at, beside = [], []
    for episode in episodes[:40]:
        frames = np.concatenate(list(episode.views().values()), axis=2).astype(np.float32)
        steps = np.abs(np.diff(frames, axis=0)).mean(axis=(1, 2, 3))
        for join in range(32, len(steps) - 2, every):
            at.append(steps[join])
            beside.append(steps[[join - 2, join - 1, join + 1, join + 2]].mean())
    return f"{np.mean(at) / np.mean(beside):.2f}"
