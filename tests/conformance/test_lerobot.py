"""The newest lerobot judges what we write. `make conformance` gives it an environment of its own."""

import math
import re
import shutil
from dataclasses import replace

import numpy as np

from dreamreel.config import RunConfig
from dreamreel.curate.batch import origin_in
from dreamreel.curate.convert import convert
from dreamreel.curate.mix import mix
from dreamreel.curate.stitch import stitch
from dreamreel.locations import find_dataset
from dreamreel.run.driver import run
from dreamreel.run.relabel import label_dataset
from reelkit.video.encoding import Encoding
from tests.factories import AWKWARD, CAMERAS, dataset, episode, failed_first_attempt, numbers, template, write


def agree(lerobot, folder, locations, every=1):
    """lerobot gives the rows, tasks and pictures that our reader finds in the originals. Returns what it read."""
    places = {}
    for n, location in enumerate(locations):
        episodes = find_dataset(location).episodes
        places[n] = [(e, t) for e in episodes for t in range(len(e))]
    wanted = {
        n: [row for row, (e, t) in enumerate(rows) if t % every == 0 or t == len(e) - 1] for n, rows in places.items()
    }
    lerobot(*(("read", copy, wanted[n], folder / f"{n}.npz") for n, copy in enumerate(locations.values())))
    results = [dict(np.load(folder / f"{n}.npz")) for n in places]
    for n, theirs in enumerate(results):
        assert theirs["length"] == len(places[n])
        for position, row in enumerate(wanted[n]):
            one, t = places[n][row]
            assert theirs["tasks"][position] == one.tasks[t] and np.allclose(
                theirs["observation.state"][position], one.state[t]
            )
            near = sorted({max(t - 1, 0), t, min(t + 1, len(one) - 1)})
            for key, frames in one.views(near).items():
                # Decoders round colours a little differently, so: close, and no neighbouring frame is clearly closer.
                apart = np.abs(frames.astype(int) - theirs[key][position]).mean(axis=(1, 2, 3))
                assert apart[near.index(t)] < min(4, apart.min() + 0.25)
    return results


def test_every_row_shows_its_own_numbered_picture(lerobot, tmp_path):
    made = {"uneven": dataset(tmp_path / "uneven", [3 + n * 7 % 11 for n in range(30)], like=template(30))}
    for codec in "h264", "av1":
        real = find_dataset(dataset(tmp_path / codec, [40, 45, 50], like=template(encoding=Encoding(codec, crf=30))))
        rollouts = [episode(n, 20, AWKWARD[n % 2], origin_in(real, n, 7 + n, n), first=7 + n) for n in range(3)]
        other_settings = write(
            tmp_path / f"{codec}-b1", rollouts, like=replace(template(encoding=Encoding(codec)), robot="point")
        )
        b3 = stitch(other_settings, real.location, tmp_path / f"{codec}-b3", force=True).dataset
        made[codec] = mix(real.location, b3, tmp_path / f"{codec}-b4", force=True).dataset
    backends = ["pyav", "torchcodec"] if shutil.which("ffmpeg") else ["pyav"]
    jobs = [(name, backend, find_dataset(made[name])) for name in made for backend in backends]
    lerobot(
        *(
            ("read", one.location, list(range(one.frames)), tmp_path / f"{name}-{backend}.npz", backend)
            for name, backend, one in jobs
        )
    )
    for name, backend, one in jobs:
        theirs = np.load(tmp_path / f"{name}-{backend}.npz")
        for key in CAMERAS:
            assert numbers(theirs[key]) == [number for e in one.episodes for number in numbers(e.videos[key].read())]
        assert set(theirs["tasks"]) == set(AWKWARD)


def test_every_public_dataset_converts_to_one_that_lerobot_reads(lerobot, public_data, tmp_path):
    names = "gr1-sim-v20", "g1-real-v21-tiny", "g1-real-v21-small", "lerobot-written-v30"
    converted = {public_data / name: convert(public_data / name, tmp_path / name) for name in names}
    assert len(agree(lerobot, tmp_path, converted, every=131)) == 4


def test_the_pilot_and_b1_to_b4_are_read_normalised_merged_and_trained_on(lerobot, real, tmp_path, inline):
    pilot = run(RunConfig(dataset=real, out=str(tmp_path / "run"), until="export")).dataset
    bad, batch = failed_first_attempt(real, tmp_path / "first")
    b1 = label_dataset("sandbox", bad, tmp_path / "b1", 1, real, batch)
    b3 = stitch(b1, real, tmp_path / "b3").dataset
    sets = [pilot, b1, mix(real, b1, tmp_path / "b2").dataset, b3, mix(real, b3, tmp_path / "b4").dataset]
    for theirs in agree(lerobot, tmp_path, dict(zip(sets, sets, strict=True)), every=3):
        normalised = theirs["normalised"]
        assert np.abs(normalised).max() < 4 and (np.abs(normalised) <= 1.001).mean() > 0.95
        assert (normalised[:, 8:16] == -1).all() and np.ptp(normalised[:, :8], axis=0).min() > 1

    merges = [("merge", [real, one], tmp_path / f"merged-{n}") for n, one in enumerate((pilot, b1))]
    log = lerobot(*merges, *(("train", one, tmp_path / f"policy-{n}") for n, one in enumerate(sets)))
    losses = [float(loss) for loss in re.findall(r"step:10 .*?loss:(\S+)", log)]
    assert len(losses) == 5 and all(map(math.isfinite, losses))
    assert find_dataset(tmp_path / "merged-1").frames == find_dataset(real).frames + 4 * 93
