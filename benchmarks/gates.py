"""The gates on chunks: real clips that they wrongly reject, and planted faults that they catch.

Limits come from some episodes, as in a run, and the clips from the others, passed through the model's codec.
"""

import tempfile
from collections import defaultdict

import numpy as np

from benchmarks import CACHE
from benchmarks.replays import layouts, rate
from dreamreel.config import FinetuneConfig, RunConfig
from dreamreel.locations import find_dataset, fit_card
from dreamreel.run.driver import run
from dreamreel.run.manifest import read_manifest
from dreamreel.run.status import read_rollouts
from dreamreel.training import finetune
from gen.gates import ChunkVideo, measure_chunk
from gen.load import load_model
from reelkit.gates import exceeded
from reelkit.lerobot.writer import write_dataset
from reelkit.storage.folder import Folder
from reelkit.text import text_table
from tests.support.planted_faults import planted


def flagged(real, model, most=50):
    """For each kind of clip: whether the gates flagged each one."""
    known = min(48, 2 * len(real.episodes) // 3)
    with tempfile.TemporaryDirectory() as folder:
        write_dataset(Folder(f"{folder}/known"), real.template, real.episodes[:known])
        run(RunConfig(dataset=f"{folder}/known", model=model, out=f"{folder}/run", chunks=1, until="generate"))
        store = Folder(f"{folder}/run")
        thresholds = read_rollouts(store, read_manifest(store))[0].thresholds

    card, rng, caught = fit_card(model, real), np.random.default_rng(0), defaultdict(list)
    model, tiling = load_model(card, "exact", [], "cpu"), card.tiling
    for episode in real.episodes[known : known + most]:
        frames = tiling.join(episode.views())
        for start in range(rng.integers(16), int(0.75 * len(frames)) - card.frames, card.frames - 1):
            chunk, later = (model.reconstruct(frames[at : at + card.frames]) for at in (start, start + 10))
            for name, clip in ({"real clips rejected": chunk} | planted(chunk, later, card.height, rng)).items():
                metrics = measure_chunk(ChunkVideo(tiling.tiles(clip), tiling.tiles(frames[:1])))
                caught[name].append(bool(exceeded(metrics, thresholds)))
    return caught


def table(sandbox, footage):
    columns = {"sandbox": flagged(sandbox, "sandbox")}
    if footage:
        real = find_dataset(footage)
        out = str(CACHE / f"miniature-{real.fingerprint}")
        model = finetune(FinetuneConfig(dataset=footage, out=out, codec_steps=1500, steps=400, batch=64))
        columns["real footage"] = flagged(real, model)
    rows = [(kind, *(rate(column[kind]) for column in columns.values())) for kind in columns["sandbox"]]
    return text_table(("flagged (95% interval)", *columns), rows)


def add_options(parser):
    parser.add_argument("--real", help="a dataset of real footage, for which a miniature is trained")


def main():
    options, real = layouts(__doc__, add_options)
    print(table(real, options.real))


if __name__ == "__main__":
    main()
