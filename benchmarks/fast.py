"""What sampler=fast costs in quality: the miniature with guidance on, against the full 35-step schedule."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed

from benchmarks.replays import layouts, rate
from dreamreel.config import RunConfig
from dreamreel.locations import find_card
from dreamreel.run.local import LocalRun
from dreamreel.sandbox.replay import succeeds
from gen.card import CARD
from reelkit.text import text_table


def outcomes(location, numbers, sampler, guidance):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, CARD).write_bytes(replace(find_card("sandbox"), steps=35, guidance=guidance).to_yaml())
        local = LocalRun(RunConfig(dataset=location, model=folder, sampler=sampler, chunks=5, gates=False))
        episodes = (local.rollout(number, seed=number) for number in numbers)
        return [succeeds(episode.action, episode.origin) for episode in episodes]


def main():
    options, real = layouts(__doc__, lambda parser: parser.add_argument("--guidance", type=float, default=1.0))
    shares, rows = np.array_split(np.arange(options.layouts), 2), []
    for sampler in "exact", "fast":
        work = (delayed(outcomes)(real.location, share.tolist(), sampler, options.guidance) for share in shares)
        rows.append((sampler, rate(np.concatenate(Parallel(n_jobs=-1)(work)).tolist())))
    print(text_table((f"sampler, guidance {options.guidance:g}", "replay (95% interval)"), rows))


if __name__ == "__main__":
    main()
