"""Converting robomimic HDF5 beside a loop over lerobot's writer, as a slope over two sizes; and memory against size.

LEROBOT_PYTHON names a Python that has lerobot and h5py.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import h5py
import numpy as np

from dreamreel import sandbox
from reelkit.lerobot.reader import open_dataset
from reelkit.text import text_table
from reelkit.video.images import resize
from tests.support.robomimic_files import HELDOUT_ACTION, HELDOUT_STATE, demo, write_robomimic

LENGTH = 290  # frames in a demo, the mean of RoboCasa's
SIZE = 128  # pixels on each side
STATE_WIDTH = 150  # of the simulator's state
XML_BODIES = 3000  # which make about 200 kB
TEXTURE_LEVELS = 6  # the standard deviation of the grain, of 255
DISTINCT_DEMOS = 4  # a file repeats these
WARM_UP_DEMOS = 1
TIMED_DEMOS = 4, 16
MEMORY_DEMOS = 75, 225, 450  # each fills a video file, of which one for each camera is in memory

OURS = f"""
import sys
from functools import partial
from benchmarks.hdf5_timing import report
from dreamreel.curate.convert import convert
report(partial(convert, state={HELDOUT_STATE!r}, action={HELDOUT_ACTION!r}), sys.argv[1:])
"""


def kitchen_like(number, episode):
    """Return a demo of RoboCasa's size from a sandbox episode. A grain stands in for textures, which compress badly."""
    rng = np.random.default_rng(number)
    contents = {path: value for path, value in demo(number, LENGTH).items() if not path.endswith("_image")}
    there_and_back = np.resize(np.r_[: len(episode), len(episode) - 2 : 0 : -1], LENGTH)
    for key, frames in episode.views().items():
        grain = resize(rng.normal(128, TEXTURE_LEVELS, (1, SIZE // 2, SIZE // 2, 3)).astype(np.uint8), SIZE, SIZE)
        textured = resize(frames, SIZE, SIZE).astype(np.int16) + grain - 128
        contents[f"obs/{key.rpartition('.')[2]}_image"] = textured.clip(0, 255).astype(np.uint8)[there_and_back]
    bodies = (f'<body name="part_{n}" pos="{" ".join(map(str, rng.random(3).round(6)))}"/>' for n in range(XML_BODIES))
    return contents | {"states": rng.normal(size=(LENGTH, STATE_WIDTH)), "model_file": "\n".join(bodies)}


def repeated(distinct, count):
    """Write a file of `count` demos beside the file `distinct`, by copying its demos in turn."""
    path = distinct.with_name(f"{count}.hdf5")
    with h5py.File(distinct) as source, h5py.File(path, "w") as file:
        file.create_group("data").attrs.update(source["data"].attrs)
        for number in range(count):
            source.copy(f"data/demo_{number % DISTINCT_DEMOS}", file["data"], f"demo_{number}")
    return path


def measure(program, files):
    """Convert the files in one new process, and return the wall seconds, CPU seconds and peak MB of each."""
    search_path = filter(None, [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")])
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "PYTHONPATH": os.pathsep.join(search_path)}
    printed = subprocess.run([*program, *files], env=environment, capture_output=True, text=True)
    assert printed.returncode == 0, printed.stderr[-2000:]
    return json.loads(printed.stdout.splitlines()[-1])


def speed(distinct):
    """Yield rows of the seconds that each side takes for both sizes, and for each further demo."""
    files = [repeated(distinct, count) for count in (WARM_UP_DEMOS, *TIMED_DEMOS)]
    lerobot = os.environ["LEROBOT_PYTHON"], "-P", Path(__file__).with_name("hdf5_lerobot.py")
    results = {"lerobot": measure(lerobot, files), "dreamreel": measure((sys.executable, "-c", OURS), files)}
    for clock in "wall", "cpu":
        slopes = {}
        for side, (_, small, large) in results.items():
            slopes[side] = (large[clock] - small[clock]) / (TIMED_DEMOS[1] - TIMED_DEMOS[0])
            yield clock, side, small[clock], large[clock], slopes[side], slopes["lerobot"] / slopes[side]


def memory(distinct):
    """Yield the size of each file and the peak memory of converting it, in MB."""
    for count in MEMORY_DEMOS:
        path = repeated(distinct, count)
        (result,) = measure((sys.executable, "-c", OURS), [path])
        yield count, round(path.stat().st_size / 2**20), round(result["peak_mb"]), result["wall"], result["cpu"]
        path.unlink()


def main():
    episodes = open_dataset(sandbox.recorded()).episodes[:DISTINCT_DEMOS]
    with tempfile.TemporaryDirectory() as folder:
        demos = (kitchen_like(number, episode) for number, episode in enumerate(episodes))
        distinct = write_robomimic(Path(folder, "distinct.hdf5"), demos, compression="gzip")
        sizes = (f"s for {count} demos" for count in TIMED_DEMOS)
        print(f"Demos of {LENGTH} frames from three {SIZE} px cameras, compressed with gzip")
        print(text_table(("clock", "writer", *sizes, "s a demo", "times as fast"), list(speed(distinct))), "\n")
        print(text_table(("demos", "file MB", "peak MB", "wall s", "CPU s"), list(memory(distinct))))


if __name__ == "__main__":
    main()
