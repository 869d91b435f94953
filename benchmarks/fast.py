"""What sampler=fast costs in quality: the miniature with guidance on, against the full 35-step schedule."""

from dataclasses import replace

import numpy as np
from joblib import Parallel, delayed

from benchmarks.replays import layouts, rate
from dreamreel.locations import find_card, find_idm
from dreamreel.sandbox.replay import succeeds
from gen.chain import next_chunk
from gen.load import load_model
from reelkit.hashing import seed_from
from reelkit.lerobot.reader import open_dataset
from reelkit.text import text_table


def outcomes(location, numbers, sampler, guidance):
    import torch

    from idm.model import Idm

    dataset, card = open_dataset(location), replace(find_card("sandbox"), steps=35, guidance=guidance)
    model, idm = load_model(card, sampler, [], "cpu"), Idm.load(find_idm("sandbox")[0], torch.device("cpu"))
    results = []
    for number in numbers:
        episode = dataset.episodes[number]
        frames = [card.tiling.join(episode.views([0]))]
        for chunk in range(5):
            frames.append(next_chunk(model, frames[-1][-1:], episode.task, seed_from(number, chunk), 1).frames)
        labels = idm.label([card.tiling.tiles(np.concatenate(frames))], episode.state[0])
        results.append(succeeds(labels.action, episode.origin))
    return results


def main():
    options, real = layouts(__doc__, lambda parser: parser.add_argument("--guidance", type=float, default=1.0))
    shares, rows = np.array_split(np.arange(options.layouts), 2), []
    for sampler in "exact", "fast":
        work = (delayed(outcomes)(real.location, share.tolist(), sampler, options.guidance) for share in shares)
        rows.append((sampler, rate(np.concatenate(Parallel(n_jobs=-1)(work)).tolist())))
    print(text_table((f"sampler, guidance {options.guidance:g}", "replay (95% interval)"), rows))


if __name__ == "__main__":
    main()
