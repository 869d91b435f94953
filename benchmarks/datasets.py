"""Writing, stitching and mixing beside lerobot's own writer; memory against size; and replay after retiming.

LEROBOT_PYTHON names a Python that has lerobot, such as the one that `make conformance` sets up.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from joblib import Parallel, delayed

from benchmarks.replays import layouts, rate
from dreamreel.curate.batch import origin_in
from dreamreel.curate.mix import mix
from dreamreel.curate.retime import retime
from dreamreel.curate.stitch import stitch
from dreamreel.locations import find_idm
from dreamreel.sandbox.record import ENCODING, TEMPLATE
from dreamreel.sandbox.replay import succeeds
from dreamreel.sandbox.scene import Scene
from dreamreel.sandbox.simulator import Simulator
from idm.model import Idm
from reelkit.episode import Episode
from reelkit.lerobot.layout import ACTION, STATE, camera_feature
from reelkit.lerobot.reader import open_dataset
from reelkit.lerobot.writer import write_dataset
from reelkit.storage.folder import Folder
from reelkit.text import text_table
from reelkit.video.clips import Clip, Decoded
from reelkit.video.encoding import Encoding, encode
from reelkit.video.images import resize

EPISODES, LENGTH, SIZE = 4, 160, 128
LEROBOTS = {"av1": Encoding("av1", crf=30, preset="12"), "h264": Encoding("h264", crf=30, preset="medium")}


def cpu_seconds(work):
    started = time.process_time()
    work()
    return time.process_time() - started


def cut(episode, frames, origin):
    frames = np.minimum(frames, len(episode) - 1)
    videos = {key: Decoded(resize(pictures, SIZE, SIZE)) for key, pictures in episode.views(frames.tolist()).items()}
    return Episode(episode.task, episode.state[frames], episode.action[frames], videos, origin)


def beside_lerobot(source, work, codec):
    cameras = [replace(camera, height=SIZE, width=SIZE) for camera in TEMPLATE.cameras]
    features = {camera.key: camera_feature(camera, 20, LEROBOTS[codec]) for camera in cameras}
    for feature in features.values():
        feature["info"]["video.preset"] = LEROBOTS[codec].preset
    template = replace(TEMPLATE, features=TEMPLATE.features | features)
    episodes = [cut(episode, np.arange(LENGTH), episode.origin) for episode in source.episodes[:EPISODES]]
    columns = [{STATE: e.state, ACTION: e.action, **e.views()} for e in episodes]
    np.savez(work / "episodes.npz", **{key: np.stack([one[key] for one in columns]) for key in columns[0]})

    real, rollouts = work / f"{codec}-real", work / f"{codec}-rollouts"
    writing = cpu_seconds(lambda: write_dataset(Folder(real), template, episodes))
    continued = [cut(e, 61 + np.arange(93), origin_in(open_dataset(real), n, 61, 0)) for n, e in enumerate(episodes)]
    write_dataset(Folder(rollouts), template, continued)
    stitching = cpu_seconds(lambda: stitch(rollouts, real, work / f"{codec}-b3", force=True))
    mixing = cpu_seconds(lambda: mix(real, rollouts, work / f"{codec}-b2", force=True))
    expected = {
        key: np.concatenate([f[:61], open_dataset(rollouts).episodes[1].views()[key]])
        for key, f in open_dataset(real).episodes[1].views().items()
    }
    lossless = all(
        np.array_equal(f, expected[key]) for key, f in open_dataset(work / f"{codec}-b3").episodes[1].views().items()
    )

    command = os.environ["LEROBOT_PYTHON"], "-P", Path(__file__).with_name("lerobot_writer.py"), work, codec
    printed = subprocess.run(command, env=os.environ | {"HF_HUB_OFFLINE": "1"}, capture_output=True, text=True)
    assert printed.returncode == 0, printed.stderr[-2000:]
    theirs = json.loads(printed.stdout.splitlines()[-1])
    for name in "default", "streaming":
        yield f"{codec}: write, against {name}", writing, theirs[name], theirs[name] / writing
    yield (
        f"{codec}: stitch ({'lossless' if lossless else 'LOSSY'})",
        stitching,
        theirs["stitch"],
        theirs["stitch"] / stitching,
    )
    yield f"{codec}: mix", mixing, None, None


def memory(source, work, count):
    """Seconds and peak MB of each command, as a user runs it."""
    real, b1 = work / f"real-{count}", work / f"b1-{count}"
    episodes = [source.episodes[n % len(source.episodes)] for n in range(count)]
    write_dataset(Folder(real), source.template, episodes)
    reference = open_dataset(real)
    write_dataset(
        Folder(b1), source.template, [replace(e, origin=origin_in(reference, n, 21, n)) for n, e in enumerate(episodes)]
    )
    commands = {"convert": [real], "stitch": [b1, "--real", real, "--force"], "mix": [real, b1, "--force"]}
    for name, words in commands.items():
        peak_kb = "open('/proc/self/status').read().split('VmHWM:')[1].split()[0]"
        report = f"import atexit; atexit.register(lambda: print({peak_kb}))"
        command = (
            sys.executable,
            "-c",
            f"{report}\nfrom dreamreel.cli import main; main()",
            name,
            *words,
            "--out",
            work / f"{name}-{count}",
        )
        started = time.monotonic()
        peak = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()[-1]
        yield name, count, time.monotonic() - started, round(int(peak) / 1024)


def after_retiming(episodes):
    """Whether each episode replays from labels of its video at 20 fps, and of the same motion filmed at 16."""
    idm, outcomes = Idm.load(find_idm("sandbox")[0], torch.device("cpu")), []
    for views, actions, origin in episodes:
        simulator, poses, pictures = Simulator(Scene.numbered(origin.scene)), [], []
        for action in actions:
            poses.append(simulator.data.qpos.copy())
            simulator.step(action)
        for moment in np.arange(0, len(poses) - 1, 1.25):
            simulator.data.qpos[:] = [np.interp(moment, range(len(poses)), joint) for joint in np.array(poses).T]
            simulator.refresh()
            pictures.append(simulator.pictures())
        slow = (Clip.of(encode(frames, 16, ENCODING), len(frames)).read() for frames in np.stack(pictures, axis=1))
        retimed = {key: retime(frames, 1.25) for key, frames in zip(views, slow, strict=True)}
        outcomes.append([succeeds(idm.label([one]).action, origin) for one in (views, retimed)])
    return outcomes


def main():
    options, source = layouts(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        rows = [row for codec in LEROBOTS for row in beside_lerobot(source, Path(folder), codec)]
        print(text_table((f"{EPISODES} episodes, 3 cameras, {SIZE} px", "our CPU s", "lerobot's", "ratio"), rows), "\n")
        rows = sorted(row for count in (144, 1440) for row in memory(source, Path(folder), count))
        print(text_table(("command", "episodes", "seconds", "peak MB"), rows), "\n")
    episodes = source.episodes[: options.layouts]
    batches = ([(e.views(), e.action, e.origin) for e in episodes[n : n + 25]] for n in range(0, len(episodes), 25))
    outcomes = np.concatenate(Parallel(n_jobs=-1)(map(delayed(after_retiming), batches))).T.tolist()
    print(text_table(("labels from", "replay"), zip(("20 fps", "16 fps, retimed"), map(rate, outcomes), strict=True)))


if __name__ == "__main__":
    main()
