"""The inputs and commands of docs/robocasa.md, with images that show their own episode, frame and camera."""

import re
import shlex
from dataclasses import replace

import numpy as np

from reelkit.lerobot.reader import open_dataset
from tests.conftest import ROOT
from tests.factories import numbered, numbers
from tests.support.decoded import Decoded
from tests.support.dreamgen import PREFIX, tiled, write_json, write_mp4
from tests.support.robomimic_files import demo_of, write_robomimic

NAMES = "robot0_agentview_left", "robot0_agentview_right", "robot0_eye_in_hand"
CAMERAS = LEFT, RIGHT, WRIST = tuple(f"observation.images.{name}" for name in NAMES)
WRIST_OFFSET = 16  # `numbered` knows two cameras, so the third shows another episode number
STARTS = [(entry % 4, entry) for entry in range(12)]  # more than ten, so that names sort differently as text
CLIP_FRAMES = 61

# An IDM that reads the numbers in the images, and gives the true labels of those frames.
ORACLE = """
import numpy as np
from reelkit.lerobot.reader import open_dataset
from tests.factories import numbers

REAL = open_dataset({real!r})
SCHEMA = REAL.schema
OUTPUTS = ["action", "state"]

def load(schema, device):
    def predict(views):
        shown = numbers(views[min(views)])
        return {{name: np.array([getattr(REAL.episode(e), name)[t] for e, t, _ in shown]) for name in OUTPUTS}}
    return predict
"""


def write_oracle(path, real):
    path.write_text(ORACLE.format(real=str(real)))
    return path


def commands():
    """Return the words of each command in the page's bash blocks."""
    blocks = re.findall(r"```bash\n(.*?)```", (ROOT / "docs/robocasa.md").read_text(), re.DOTALL)
    return [shlex.split(line) for line in "".join(blocks).replace("\\\n", "").splitlines()]


def views(number, frames):
    return {
        LEFT: numbered(number, frames, 0),
        RIGHT: numbered(number, frames, 1),
        WRIST: numbered(number + WRIST_OFFSET, frames, 0),
    }


def depth(number, frame):
    """Return the depth, in metres, of every pixel of a real frame."""
    return np.float32(1 + number + frame / 1000)


def write_inputs(folder, sandbox):
    """Write two HDF5 files with the rows of four sandbox episodes, the clips and their batch file. Returns those."""
    episodes = open_dataset(sandbox).episodes
    demos = []
    for number, episode in enumerate(episodes):
        frames = np.arange(len(episode))
        demo = demo_of(replace(episode, videos={key: Decoded(one) for key, one in views(number, frames).items()}))
        demo[f"obs/{NAMES[0]}_depth"] = np.broadcast_to(
            depth(number, frames)[:, None, None, None], (len(frames), 64, 64, 1)
        )
        demos.append(demo)
    write_robomimic(folder / "demos/a.hdf5", demos[:2])
    write_robomimic(folder / "demos/b.hdf5", demos[2:])

    items = []
    for entry, (number, start) in enumerate(STARTS):
        frames = tiled(views(number, start + np.arange(CLIP_FRAMES)), [[LEFT, RIGHT], [WRIST, None]], (72, 128))
        write_mp4(folder / f"clips/output_{entry}.mp4", frames, fps=16)
        prompt = PREFIX + episodes[number].task
        items.append({"heldout_ep_idx": number, "init_frame": start, "prompt": prompt, "input_video": f"{entry}.png"})
    write_json(folder / "batch.json", items)
    return episodes


def expected_spans(episodes):
    """Return the distinct episodes that B0 to B4 must hold, each as (real episode, first frame, end)."""
    real = {(number, 0, len(episode)) for number, episode in enumerate(episodes)}
    clips = {(number, start, start + CLIP_FRAMES) for number, start in STARTS}
    stitched = {(number, 0, end) for number, _, end in clips}
    return {"b0": real, "b1": clips, "b2": real | clips, "b3": stitched, "b4": real | stitched}


def shown_frames(images, state, action, tasks, episodes):
    """Return the (real episode, frame) of each row, after checking that its cameras and labels all belong to it."""
    shown = [(number, frame) for number, frame, _ in numbers(images[LEFT])]
    assert numbers(images[LEFT]) == [(number, frame, 0) for number, frame in shown]
    assert numbers(images[RIGHT]) == [(number, frame, 1) for number, frame in shown]
    assert numbers(images[WRIST]) == [(number + WRIST_OFFSET, frame, 0) for number, frame in shown]
    assert np.allclose(state, [episodes[number].state[frame] for number, frame in shown], atol=1e-6)
    assert np.allclose(action, [episodes[number].action[frame] for number, frame in shown], atol=1e-6)
    assert list(tasks) == [episodes[number].task for number, _ in shown]
    return shown
