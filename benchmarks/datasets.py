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
from dreamreel.sandbox.renderer import Renderer
from dreamreel.sandbox.replay import succeeds
from dreamreel.sandbox.scene import Scene
from dreamreel.sandbox.simulator import FPS, Simulator
from idm.model import Idm
from reelkit.episode import Episode
from reelkit.lerobot.layout import ACTION, STATE, camera_feature
from reelkit.lerobot.reader import open_dataset
from reelkit.lerobot.writer import write_dataset
from reelkit.storage.folder import Folder
from reelkit.storage.locations import open_store
from reelkit.text import text_table
from reelkit.video.clips import Clip
from reelkit.video.encoding import Encoding, encode
from reelkit.video.images import resize
from tests.support.decoded import Decoded

EPISODES = 4
LENGTH = 160  # frames in a real episode
SIZE = 128  # pixels on each side
START_FRAME = 61  # of each rollout; lerobot_writer.py has the same two numbers
ROLLOUT_FRAMES = 93
LEROBOT_ENCODINGS = {"av1": Encoding("av1", crf=30, preset="12"), "h264": Encoding("h264", crf=30, preset="medium")}

MEMORY_EPISODES = 144, 1440
MEMORY_START_FRAME = 21
# Runs a dreamreel command, and prints the peak memory of its process in kB.
MEASURED_COMMAND = """
import atexit
atexit.register(lambda: print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]))
from dreamreel.cli import main
main()
"""

SLOW_FPS = 16
EPISODES_PER_JOB = 25


def cpu_seconds(work):
    started = time.process_time()
    work()
    return time.process_time() - started


def cut(episode, frames, origin):
    """Return these frames of an episode at `SIZE` pixels. Its last frame stands in for those past its end."""
    frames = np.minimum(frames, len(episode) - 1)
    videos = {key: Decoded(resize(images, SIZE, SIZE)) for key, images in episode.views(frames.tolist()).items()}
    return Episode(episode.task, episode.state[frames], episode.action[frames], videos, origin)


def spec_with(encoding):
    """Return the sandbox's dataset spec, with cameras of `SIZE` pixels in this encoding."""
    cameras = [replace(camera, height=SIZE, width=SIZE) for camera in TEMPLATE.cameras]
    features = {camera.key: camera_feature(camera, FPS, encoding) for camera in cameras}
    for feature in features.values():
        feature["info"]["video.preset"] = encoding.preset
    return replace(TEMPLATE, features=TEMPLATE.features | features)


def is_lossless(stitched, real, rollouts):
    """Tell whether a stitched episode decodes to exactly the frames of its two parts."""
    whole, prefix, suffix = (open_dataset(folder).episodes[1].views() for folder in (stitched, real, rollouts))
    return all(np.array_equal(whole[key], np.concatenate([prefix[key][:START_FRAME], suffix[key]])) for key in whole)


def lerobot_cpu_seconds(episodes, work, codec):
    """Return how long lerobot takes to write the episodes and to stitch the datasets in `work`, by method."""
    columns = [{STATE: episode.state, ACTION: episode.action, **episode.views()} for episode in episodes]
    np.savez(work / "episodes.npz", **{key: np.stack([arrays[key] for arrays in columns]) for key in columns[0]})
    command = os.environ["LEROBOT_PYTHON"], "-P", Path(__file__).with_name("lerobot_writer.py"), work, codec
    printed = subprocess.run(command, env=os.environ | {"HF_HUB_OFFLINE": "1"}, capture_output=True, text=True)
    assert printed.returncode == 0, printed.stderr[-2000:]
    return json.loads(printed.stdout.splitlines()[-1])


def beside_lerobot(source, work, codec):
    """Yield a row for writing, stitching and mixing: our CPU seconds, lerobot's, and their ratio."""
    spec = spec_with(LEROBOT_ENCODINGS[codec])
    real = work / f"{codec}-real"
    rollouts = work / f"{codec}-rollouts"
    stitched = work / f"{codec}-b3"

    episodes = [cut(episode, np.arange(LENGTH), episode.origin) for episode in source.episodes[:EPISODES]]
    writing = cpu_seconds(lambda: write_dataset(Folder(real), spec, episodes))
    continued = [
        cut(episode, START_FRAME + np.arange(ROLLOUT_FRAMES), origin_in(open_dataset(real), number, START_FRAME, 0))
        for number, episode in enumerate(episodes)
    ]
    write_dataset(Folder(rollouts), spec, continued)
    stitching = cpu_seconds(lambda: stitch(rollouts, real, stitched, force=True))
    mixing = cpu_seconds(lambda: mix(real, rollouts, work / f"{codec}-b2", force=True))

    lerobot = lerobot_cpu_seconds(episodes, work, codec)
    for method in "default", "streaming":
        yield f"{codec}: write, against {method}", writing, lerobot[method], lerobot[method] / writing
    quality = "lossless" if is_lossless(stitched, real, rollouts) else "LOSSY"
    yield f"{codec}: stitch ({quality})", stitching, lerobot["stitch"], lerobot["stitch"] / stitching
    yield f"{codec}: mix", mixing, None, None


def memory(source, work, count):
    """Yield the seconds and peak MB of each command on `count` episodes, as a user runs it."""
    real = work / f"real-{count}"
    rollouts = work / f"b1-{count}"
    episodes = [source.episodes[number % len(source.episodes)] for number in range(count)]
    write_dataset(Folder(real), source.template, episodes)
    real_dataset = open_dataset(real)
    continued = [
        replace(episode, origin=origin_in(real_dataset, number, MEMORY_START_FRAME, seed=number))
        for number, episode in enumerate(episodes)
    ]
    write_dataset(Folder(rollouts), source.template, continued)

    commands = {"convert": [real], "stitch": [rollouts, "--real", real, "--force"], "mix": [real, rollouts, "--force"]}
    for name, arguments in commands.items():
        command = sys.executable, "-c", MEASURED_COMMAND, name, *arguments, "--out", work / f"{name}-{count}"
        started = time.monotonic()
        peak_kb = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()[-1]
        yield name, count, time.monotonic() - started, round(int(peak_kb) / 1024)


def filmed_slowly(actions, origin):
    """Return the motion of these actions as cameras at `SLOW_FPS` record it: [frames, H, W, 3] for each camera."""
    simulator = Simulator(Scene.numbered(origin.scene))
    poses = []
    for action in actions:
        poses.append(simulator.data.qpos.copy())
        simulator.step(action)
    images = []
    for step in np.arange(0, len(poses) - 1, FPS / SLOW_FPS):
        simulator.data.qpos[:] = [np.interp(step, range(len(poses)), joint) for joint in np.array(poses).T]
        simulator.refresh()
        images.append(Renderer(simulator).render())
    return [Clip.of(encode(frames, SLOW_FPS, ENCODING), len(frames)).read() for frames in np.stack(images, axis=1)]


def after_retiming(episodes):
    """Return whether each episode replays from labels of its video at 20 fps, and of the same motion filmed at 16."""
    idm = Idm.load(open_store(find_idm("sandbox").location), torch.device("cpu"))
    outcomes = []
    for views, actions, origin in episodes:
        slow_videos = filmed_slowly(actions, origin)
        retimed = {key: retime(frames, FPS / SLOW_FPS) for key, frames in zip(views, slow_videos, strict=True)}
        outcomes.append([succeeds(idm.label([video]).action, origin) for video in (views, retimed)])
    return outcomes


def main():
    options, source = layouts(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        rows = [row for codec in LEROBOT_ENCODINGS for row in beside_lerobot(source, Path(folder), codec)]
        print(text_table((f"{EPISODES} episodes, 3 cameras, {SIZE} px", "our CPU s", "lerobot's", "ratio"), rows), "\n")
        rows = sorted(row for count in MEMORY_EPISODES for row in memory(source, Path(folder), count))
        print(text_table(("command", "episodes", "seconds", "peak MB"), rows), "\n")
    episodes = source.episodes[: options.layouts]
    groups = [episodes[start : start + EPISODES_PER_JOB] for start in range(0, len(episodes), EPISODES_PER_JOB)]
    batches = ([(episode.views(), episode.action, episode.origin) for episode in group] for group in groups)
    outcomes = np.concatenate(Parallel(n_jobs=-1)(map(delayed(after_retiming), batches))).T.tolist()
    print(text_table(("labels from", "replay"), zip(("20 fps", "16 fps, retimed"), map(rate, outcomes), strict=True)))


if __name__ == "__main__":
    main()
