"""Every command as a user types it, on a small input and a large one: seconds, and peak memory."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from dreamreel.curate.batch import origin_in
from reelkit.episode import Episode
from reelkit.lerobot.layout import DatasetSpec, camera_feature
from reelkit.lerobot.reader import open_dataset
from reelkit.lerobot.writer import write_dataset
from reelkit.progress import log
from reelkit.schema import Camera
from reelkit.storage.folder import Folder
from reelkit.text import text_table
from reelkit.video.clips import Clip
from reelkit.video.encoding import Encoding, encode
from reelkit.video.images import resize

SIZE, FRAMES = 256, 300
MODELS = {  # on `few`
    "finetune": "finetune dataset=few out=world steps=20 batch=16",
    "idm train": "idm train dataset=few model=world out=idm steps=20",
    "idm eval": "idm eval idm few",
    "idm label": "idm label idm few --out labelled",
    "plan": "plan full dataset=few model=world idm=idm",
    "run": "run pilot dataset=few model=world idm=idm out=run tolerance=1000 force=true entries=8 chunks=5",
    "status": "status run",
    "report": "report run --out page",
}
DATASETS = {  # on `many`
    "inspect": "inspect many",
    "convert": "convert many --out converted",
    "audit": "audit generated --real many",
    "stitch": "stitch generated --real many --out stitched",
    "mix": "mix many generated --out mixed",
    "compare": "compare trials.csv --out compared",
}


def timed(words, folder):
    """Seconds for the command, seconds in its function (all but the imports), and the peak MB of its own process."""
    peak = "import atexit; atexit.register(lambda: print(open('/proc/self/status').read()))"
    command = sys.executable, "-X", "importtime", "-c", f"{peak}; from dreamreel.cli import main; main()"
    started = time.monotonic()
    done = subprocess.run([*command, *words.split()], cwd=folder, capture_output=True, text=True)
    seconds = time.monotonic() - started
    assert done.returncode == 0, done.stdout + re.sub("import time:.*\n", "", done.stderr)
    imports = sum(map(int, re.findall(r"^import time: +(\d+)", done.stderr, re.MULTILINE))) / 1e6
    megabytes = int(re.search(r"VmHWM:\s+(\d+)", done.stdout)[1]) // 1024
    log.info(f"{words}: {seconds:.1f} s")
    return f"{seconds:.2f} s ({max(0, seconds - imports):.2f}), {megabytes} MB"


def enlarged(dataset, count=4):
    """A template and episodes with larger pictures, slowed to 300 frames."""
    old, episodes = dataset.template, []
    cameras = {c.key: camera_feature(Camera(c.key, SIZE, SIZE), old.fps, Encoding()) for c in old.cameras}
    for episode in dataset.episodes[:count]:
        at = np.linspace(0, len(episode) - 1, FRAMES).astype(int)
        films = {key: encode(resize(v, SIZE, SIZE)[at], old.fps, Encoding()) for key, v in episode.views().items()}
        videos = {key: Clip.of(film, FRAMES) for key, film in films.items()}
        episodes.append(Episode(episode.task, episode.state[at], episode.action[at], videos))
    return DatasetSpec(old.fps, "large", old.features | cameras), episodes


def prepare(folder, template, episodes, few, many, trials):
    rng = np.random.default_rng(0)
    copies = [episodes[n % len(episodes)] for n in range(many)]
    copies = [replace(e, state=e.state * np.float32(1 + 1e-3 * rng.random())) for e in copies]  # no two are the same
    write_dataset(Folder(folder / "few"), template, copies[:few])
    write_dataset(Folder(folder / "many"), template, copies)
    real = open_dataset(folder / "many")
    generated = [replace(e, origin=origin_in(real, n, 21, n)) for n, e in enumerate(copies)]
    write_dataset(Folder(folder / "generated"), template, generated)
    rows = [f"B{n % 5},task {n // 5 % 24},{n // 120},0,{rng.integers(2)}\n" for n in range(trials)]
    (folder / "trials.csv").write_text("policy,task,layout,seed,success\n" + "".join(rows))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, help="a new folder to work in, which is then left for a profiler")
    with tempfile.TemporaryDirectory() as scratch:
        work = parser.parse_args().keep or Path(scratch)
        small, large = work / "small", work / "large"
        os.makedirs(small)
        first = {"--help": "--help", "sandbox record": "sandbox record real --episodes 8 --seed 5000000"}
        rows = [(n, timed(w, small), None) for n, w in (first | {"sandbox replay": "sandbox replay real"}).items()]
        real = open_dataset(small / "real")
        prepare(small, real.template, real.episodes, few=8, many=8, trials=120)
        prepare(large, *enlarged(real), few=12, many=240, trials=24_000)
        rows += [(name, timed(words, small), timed(words, large)) for name, words in (DATASETS | MODELS).items()]
    print(text_table(("command", "small: seconds (in its function), peak", "large"), rows))


if __name__ == "__main__":
    main()
