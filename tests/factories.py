"""Small datasets whose pictures carry their own episode, frame and camera numbers."""

import json
import re
import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dreamreel.curate.batch import origin_in
from reelkit.episode import Episode, Origin
from reelkit.lerobot.layout import DatasetSpec
from reelkit.lerobot.reader import open_dataset
from reelkit.lerobot.writer import write_dataset
from reelkit.schema import Camera
from reelkit.storage.folder import Folder
from reelkit.video.encoding import Encoding
from tests.support.decoded import Decoded

CAMERAS = "observation.images.left", "observation.images.wrist"
AWKWARD = ['say "hi" & <b>go</b>', "pick ${x} 서랍을 닫아라"]


def numbered(episode, frames, camera=0, size=64):
    """Return frames of sixteen black or white blocks, which hold 10 bits of frame, 5 of episode, 1 of camera."""
    codes = np.asarray(frames) + (episode << 10) + (camera << 15)
    bits = (codes[:, None] >> np.arange(16) & 1).reshape(-1, 4, 4, 1).astype(np.uint8) * 255
    return bits.repeat(size // 4, 1).repeat(size // 4, 2).repeat(3, 3)


def numbers(frames):
    """Return the (episode, frame, camera) that `numbered` drew into each frame."""
    block = frames.shape[1] // 4
    bits = frames[:, block // 2 :: block, block // 2 :: block, 1].reshape(len(frames), 16) > 127
    return [(code >> 10 & 31, code & 1023, code >> 15) for code in (bits << np.arange(16)).sum(axis=1).tolist()]


def episode(number, length, task="push", origin=None, first=0):
    """A point that wanders. Its actions are its steps, and a gripper that its third state follows."""
    rng = np.random.default_rng(number)
    t = np.arange(first, first + length + 1)[:, None]
    position = np.sin(t * rng.uniform(0.1, 0.2, 2) + rng.uniform(0, 6, 2))
    shut = t // 12 % 2
    state = np.hstack([position, 0.04 * (1 - shut) + 0.001 * position[:, :1], 0 * t])[:-1]
    action = np.hstack([5 * np.diff(position, axis=0), 2 * shut[:-1] - 1])
    videos = {key: Decoded(numbered(number, t[:-1, 0], n)) for n, key in enumerate(CAMERAS)}
    return Episode(task, state.astype(np.float32), action.astype(np.float32), videos, origin or Origin())


def template(fps=20, encoding=None, side=64):
    cameras = [Camera(key, side, side) for key in CAMERAS]
    return DatasetSpec.new(
        fps, "point", cameras, ["x", "y", "finger", "pad"], ["dx", "dy", "grip"], encoding or Encoding()
    )


def write(folder, episodes, version="v3.0", like=None):
    write_dataset(Folder(folder), like or template(), episodes, version)
    return Path(folder)


def dataset(folder, lengths=(9, 14, 7), version="v3.0", like=None):
    return write(folder, [episode(n, length, AWKWARD[n % 2]) for n, length in enumerate(lengths)], version, like)


def continuations(toy, count=12, start=5):
    """Return the rollouts that a perfect world model and IDM would make."""
    return [episode(n, 60, AWKWARD[n % 2], origin_in(toy, n, start + n, n), first=start + n) for n in range(count)]


def failed(audit):
    return {finding.check for finding in audit.findings if finding.verdict == "FAIL"}


def contents(location):
    """All that a reader gets, in a form that can be compared."""
    return [
        (read.task, read.state.tolist(), read.action.tolist(), [numbers(frames) for frames in read.views().values()])
        for read in open_dataset(location).episodes
    ]


def files(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def advised(message, **placeholders):
    """Return the words of the last command in a message, with its placeholders, as in NEW or out=NEW, filled in.

    A command runs from a colon to the end of its line, or is in backticks, where it may lack the word "dreamreel".
    """
    in_backticks, to_line_end = re.findall(r"`(?:dreamreel |(?=\w+ --))([^`]+)`|: dreamreel (.+)", message)[-1]

    def filled(word):
        key, equals, value = word.rpartition("=")
        return f"{key}{equals}{placeholders.get(value, value)}"

    return [filled(word) for word in shlex.split(in_backticks or to_line_end)]


def edit_json(path, change):
    plain = json.loads(path.read_text())
    change(plain)
    path.write_text(json.dumps(plain))


def with_splits(folder, **splits):
    edit_json(Path(folder) / "meta/info.json", lambda info: info.update(splits=splits))
    return folder


def edit_rows(path, change):
    """`change` takes the rows as a list of dicts, and alters it."""
    table = pq.read_table(path)
    rows = table.to_pylist()
    change(rows)
    pq.write_table(pa.Table.from_pylist(rows, metadata=table.schema.metadata), path)


def failed_first_attempt(real, folder, starts=(0, 12, 20, 8)):
    """Write clips with zero state, actions at a fifth of their size, 16 fps and 93 frames, and their batch file."""
    source = open_dataset(real)
    clips = []
    batch = []
    for number, (demo, start) in enumerate(zip(source.episodes, starts, strict=True)):
        frames = np.minimum(start + np.arange(93), len(demo) - 1)
        videos = {key: Decoded(pictures) for key, pictures in demo.views(frames.tolist()).items()}
        clips.append(Episode(demo.task, 0 * demo.state[frames], demo.action[frames] * [*[0.2] * 6, 1], videos))
        names = {"input_video": f"{number}.png", "prompt": demo.task, "output_video": f"{number}.mp4"}
        batch.append({"heldout_ep_idx": number, "init_frame": start, "seed": number, **names})
    Path(f"{folder}.json").write_text(json.dumps(batch))
    return write(folder, clips, "v2.1", replace(source.template, fps=16)), Path(f"{folder}.json")
