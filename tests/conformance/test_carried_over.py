"""lerobot finds in our copies and mixes the depth, language and other columns that the originals had."""

import json
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from dreamreel.curate.batch import origin_in
from dreamreel.curate.convert import convert
from dreamreel.curate.mix import mix
from dreamreel.curate.stitch import stitch
from reelkit.lerobot.reader import open_dataset
from tests.factories import episode, numbers, write
from tests.support.decoded import Decoded
from tests.support.raw_datasets import (
    ANNOTATION,
    DEPTH,
    TOP,
    RawCamera,
    RawEpisode,
    barcodes,
    depth_camera,
    depth_codes,
    language_events,
    raw_episodes,
    stored_tasks,
    write_raw,
)


@pytest.fixture
def read_all(lerobot, tmp_path):
    def read(*roots):
        lerobot(*(("read_all", root, tmp_path / f"read-{n}.json") for n, root in enumerate(roots)))
        return [json.loads((tmp_path / f"read-{n}.json").read_text()) for n in range(len(roots))]

    return read


def column(read, key):
    return [row[key] for row in read["rows"]]


def test_lerobot_gets_the_same_from_a_copy_as_from_its_original(read_all, tmp_path):
    cameras = {
        TOP: RawCamera(options={"g": "250"}),
        DEPTH: depth_camera(),
        f"{DEPTH}_png": depth_camera("struct"),
        f"{DEPTH}_tiff": depth_camera(
            "struct",
            draw=lambda *which: depth_codes(*which) / np.float32(1000),
            info={"is_depth_map": True, "depth_unit": "m"},
        ),
    }
    episodes = [RawEpisode(0, range(9), filmed=11), RawEpisode(1, [1, 2, 3, 6, 7, 8]), RawEpisode(2, range(7))]
    for one in episodes:
        length = len(one.shown)
        one.columns = {"language_events": language_events(length), "next.reward": pa.array(np.float32(one.shown))}
    source = write_raw(tmp_path / "in", episodes, cameras=cameras, keys=("state", "actions"), gap=1)
    before, after = read_all(source, convert(source, tmp_path / "out"))

    for key in *list(cameras)[1:], "state", "actions", "language_events", "next.reward", "task":
        assert column(after, key) == column(before, key)
    shown = [(one.number, frame, 0) for one in episodes for frame in one.shown]
    assert numbers(np.array(column(before, TOP))) == numbers(np.array(column(after, TOP))) == shown
    assert column(after, "language_events")[2][1]["content"] == "slower"
    for key in list(cameras)[1:]:
        depth = np.array(column(after, key))
        for name in "min", "mean", "std", "max":
            assert after["stats"][key][name] == [[[pytest.approx(getattr(depth, name)(), abs=0.02 * np.ptp(depth))]]]


def test_lerobot_loads_b0_to_b4_of_data_with_depth_language_and_an_odd_size(read_all, tmp_path):
    def odd(number, frames):
        return barcodes(number, frames)[:, :31, :31]

    def columns(number, length):
        return {ANNOTATION: pa.array([number] * length), "language_events": language_events(length)}

    cameras = {TOP: RawCamera("struct", odd), DEPTH: depth_camera()}
    episodes = raw_episodes([20, 20], tasks=["open it", "shut it"], columns=columns)
    b0 = open_dataset(convert(write_raw(tmp_path / "in", episodes, "v2.1", cameras), tmp_path / "b0"))
    rollouts = [
        replace(episode(n, 10, task, origin_in(b0, n, 5, n), first=5), videos={TOP: Decoded(odd(n, range(5, 15)))})
        for n, task in enumerate(["open it", "wave"])
    ]
    b1 = write(tmp_path / "b1", rollouts, like=b0.template.keeping(()))
    b3 = stitch(b1, b0.location, tmp_path / "b3", force=True).dataset
    b2, b4 = (mix(b0.location, one, f"{one}-mix", force=True).dataset for one in (b1, b3))

    sets = b0.location, b2, b3, b4
    for root, read in zip(sets, read_all(*sets), strict=True):
        assert [stored_tasks(root)[number] for number in column(read, ANNOTATION)] == column(read, "task")
        assert (DEPTH in read["rows"][0]) == (root == b0.location)
        assert root == b3 or any(column(read, "language_events"))
        ours = np.concatenate([one.videos[TOP].read() for one in open_dataset(root).episodes])
        assert np.abs(np.array(column(read, TOP)) - ours).max() <= 3
