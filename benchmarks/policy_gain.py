"""Whether synthetic data helps a policy that has few demonstrations: B0 to B4, judged in closed loop in the sandbox.

The datasets come from dreamreel's public functions. Choose settings with --tuning, never without.
"""

import argparse
import csv
import json
import shutil
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed

from benchmarks import CACHE, policy
from benchmarks.replays import rate
from dreamreel import sandbox
from dreamreel.config import FinetuneConfig, IdmConfig, RunConfig
from dreamreel.curate.mix import mix
from dreamreel.curate.stitch import stitch
from dreamreel.locations import find_dataset
from dreamreel.report.compare import compare
from dreamreel.run.driver import run
from dreamreel.run.manifest import read_manifest
from dreamreel.run.status import read_rollouts
from dreamreel.sandbox.renderer import Renderer
from dreamreel.sandbox.scene import Scene
from dreamreel.sandbox.simulator import FPS, Simulator
from dreamreel.training import finetune, train_idm
from reelkit.lerobot.writer import write_dataset
from reelkit.storage.folder import Folder
from reelkit.text import text_table
from reelkit.video.encoding import PREVIEW, encode
from reelkit.video.images import encode_image

CONTRASTS = "B2-B0", "B3-B1", "B4-B2", "B2 fresh-B0"  # named before the final run; the first is the headline
FILMED = 4  # trials of each policy


def arms(work, demonstrations, entries):
    """For each arm, a function that makes its dataset, unless `work` has it already."""
    real = str(sandbox.recorded(demonstrations))

    def once(name, make):
        if not (work / name / "meta/info.json").exists():
            make(str(work / name))
        return str(work / name)

    @cache
    def models(control):
        """The shipped miniature, or one that has seen only the demonstrations; and an IDM that has seen only those."""
        few = FinetuneConfig(dataset=real, out=str(work / "world"), codec_steps=1000, steps=500, batch=64)
        model, idm = finetune(few) if control else "sandbox", str(work / f"idm{'-control' * control}")
        train_idm(IdmConfig(dataset=real, model=model, out=idm, steps=800))
        return {"model": model, "idm": idm}

    @cache
    def generated(control=False, **settings):
        full = {"entries": entries, "start": "spread", "chunks": 5, "stop": "done", "force": True, "until": "export"}
        status = run(RunConfig(dataset=real, out=str(work / "run"), **models(control), **full | settings))
        failed = [one["check"] for one in find_dataset(status.dataset).audit["findings"] if one["verdict"] == "FAIL"]
        print(f"{settings}{', control' * control}: {status.line()}; audit checks failed: {failed}", flush=True)
        return status.dataset

    def mixed(name, other):
        return lambda: once(name, lambda out: mix(real, other(), out, force=True))

    def stitched():
        return once("b3", lambda out: stitch(generated(), real, out, force=True))

    def first_attempt(out):
        made = find_dataset(generated(chunks=1, stop="never", gates=False))
        write_dataset(Folder(out), made.template, [replace(e, state=0 * e.state) for e in made.episodes])

    def fresh():
        """Without gates, which reject most scenes that the IDM reads so much worse than the few that it knows."""
        dataset = generated(entries=start_pictures(work / "starts", entries), gates=False)
        print(f"of those, the gates would pass {would_pass(Folder(work / 'run'))} at the first take", flush=True)
        return dataset

    return {
        "B0": lambda: real,
        "B1": generated,
        "B2": mixed("b2", generated),
        "B3": stitched,
        "B4": mixed("b4", stitched),
        "B2 first": mixed("b2-first", lambda: generated(start="first")),
        "B2 fresh": mixed("b2-fresh", fresh),
        "B2 control": mixed("b2-control", lambda: generated(control=True)),
        "first attempt": lambda: once("first-attempt", first_attempt),
    }


def start_pictures(folder, count):
    """One picture of each of some layouts with no demonstration, and the batch file that lists them."""
    folder.mkdir(parents=True, exist_ok=True)
    batch = []
    for number in range(count):
        scene = Simulator(Scene.numbered(sandbox.FRESH_LAYOUTS + number))
        (folder / f"{number}.png").write_bytes(encode_image(np.hstack(Renderer(scene).render())))
        batch.append({"input_video": f"{number}.png", "prompt": scene.scene.task, "start_state": scene.state.tolist()})
    (folder / "batch.json").write_text(json.dumps(batch))
    return str(folder / "batch.json")


def would_pass(store):
    manifest = read_manifest(store)
    gated = replace(manifest, config=replace(manifest.config, gates=True, retries=0))
    return sum(state.outcome == "done" for state in read_rollouts(store, gated)[1])


def trials(arm, dataset, seed, steps, layouts, work, results):
    trained = policy.train(find_dataset(dataset), steps, seed, Folder(work / f"policies/{arm}-{steps}-{seed}"))
    rows = []
    for layout in layouts:
        solved, seen = policy.attempt(trained, layout)
        video = f"{arm}-{seed}-{layout}.mp4" if len(rows) < FILMED else ""
        if video:
            (results / video).write_bytes(encode(np.concatenate(seen.swapaxes(0, 1), axis=2), FPS / 4, PREVIEW))
        rows.append((arm, Scene.numbered(layout).task, layout, seed, solved, video))
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tuning", action="store_true", help="judge on tuning layouts")
    parser.add_argument("--arms", nargs="+", help="only these")
    for name, default in {"demonstrations": 8, "entries": 160, "steps": 1500, "seeds": 2, "layouts": 200}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--work", type=Path, help="where the datasets, models and policies are kept")
    options = parser.parse_args()
    work = options.work or CACHE / f"policy-gain-{options.demonstrations}-{options.entries}"
    makers = arms(work, options.demonstrations, options.entries)
    datasets = {arm: makers[arm]() for arm in options.arms or makers}

    results = work / ("tuning" if options.tuning else "results")
    shutil.rmtree(results, ignore_errors=True)
    results.mkdir(parents=True)
    first = sandbox.TUNING_LAYOUTS if options.tuning else sandbox.TRIAL_LAYOUTS
    layouts = first + np.arange(options.seeds * options.layouts).reshape(options.seeds, -1)  # each seed has its own
    tried = Parallel(n_jobs=-1, batch_size=1)(
        delayed(trials)(arm, dataset, seed, options.steps, layouts[seed].tolist(), work, results)
        for arm, dataset in datasets.items()
        for seed in range(options.seeds)
    )
    with (results / "trials.csv").open("w", newline="") as file:
        header = "policy", "task", "layout", "seed", "success", "video_cameras"
        csv.writer(file).writerows([header, *(row for rows in tried for row in rows)])

    contrasts = [pair for pair in CONTRASTS if set(pair.split("-")) <= set(datasets)]
    print(compare(results / "trials.csv", results / "page", contrasts=contrasts), end="\n\n")
    outcomes = {arm: [[row[4] for row in rows] for rows in tried if rows[0][0] == arm] for arm in datasets}
    table = [(arm, rate(np.ravel(seeds).tolist()), str(list(map(sum, seeds)))) for arm, seeds in outcomes.items()]
    print(text_table(("arm", "success (95% interval)", "by seed"), table))


if __name__ == "__main__":
    main()
