"""Depth is copied bit for bit, and its statistics are in its own unit."""

import io

import av
import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

from dreamreel.curate.convert import convert
from dreamreel.curate.inspect import inspect
from dreamreel.curate.mix import mix
from dreamreel.curate.receipt import real_episode_digests
from reelkit.lerobot.reader import open_dataset
from reelkit.video.encoding import encode_losslessly
from tests.support.advice import follows
from tests.support.raw_datasets import (
    DEPTH,
    FPS,
    TOP,
    RawCamera,
    RawEpisode,
    depth_camera,
    depth_codes,
    raw_episodes,
    stored_json,
    stored_rows,
    write_raw,
)

# The second starts between two keyframes, and the third skips a frame.
EPISODES = [RawEpisode(0, range(9)), RawEpisode(1, range(8)), RawEpisode(2, [0, 1, 2, 4, 5])]


def metres(number, frames):
    depth = depth_codes(number, frames).astype(np.float32) / 1000
    depth[:, 0, 0] = np.nan
    return depth


def stored_depth(folder):
    """Each row's depth map in a v3.0 dataset, decoded without dreamreel."""
    if DEPTH in (rows := stored_rows(folder)).column_names:
        return np.stack([Image.open(io.BytesIO(cell["bytes"])) for cell in rows[DEPTH].to_pylist()])
    maps = []
    for listed in pq.read_table(folder / "meta/episodes").to_pylist():
        with av.open(folder / f"videos/{DEPTH}/chunk-000/file-{listed[f'videos/{DEPTH}/file_index']:03d}.mp4") as video:
            frames = [frame.to_ndarray() for frame in video.decode(video=0)]
        first = round(listed[f"videos/{DEPTH}/from_timestamp"] * FPS)
        maps += frames[first : first + listed["length"]]
    return np.stack(maps)


def with_depth(folder, camera, episodes=EPISODES):
    return write_raw(folder, episodes, cameras={TOP: RawCamera(), DEPTH: camera})


@pytest.mark.parametrize(
    "camera",
    [
        depth_camera(),
        depth_camera(encoder="ffv1", pix_fmt="gray16le"),
        depth_camera(info={"video.is_depth_map": True}),
        depth_camera("struct"),
        depth_camera("paths"),
        depth_camera("bytes", info={}),
        depth_camera("struct", draw=metres, info={"is_depth_map": True, "depth_unit": "m"}),
    ],
    ids=["hevc", "ffv1", "old marker", "png", "png files", "undeclared", "tiff"],
)
def test_depth_keeps_its_values_through_both_versions_and_is_no_colour_camera(tmp_path, camera):
    source = with_depth(tmp_path / "in", camera)
    convert(convert(source, tmp_path / "v2", "v2.1"), copy := tmp_path / "v3")
    wanted = np.concatenate([camera.draw(one.number, one.shown) for one in EPISODES])
    assert stored_depth(copy).tobytes() == wanted.tobytes()
    assert camera.info.items() <= stored_json(copy, "info")["features"][DEPTH]["info"].items()

    report = inspect(copy)
    assert [one.key for one in report.schema.cameras] == [TOP] and [one.key for one in report.depth_cameras] == [DEPTH]
    assert not report.unreadable and not [fault for fault in report.faults if DEPTH in fault]
    assert list(open_dataset(copy).episodes[0].views()) == [TOP]


@follows("reelkit.video.muxer._require_same_values")
def test_an_encoder_that_changes_depth_is_caught(tmp_path, cli, monkeypatch):
    def blurring(frames, *settings):
        coarse = (av.VideoFrame.from_ndarray(frame.to_ndarray() & 0xFFE, format="gray12le") for frame in frames)
        return encode_losslessly(coarse, *settings)

    monkeypatch.setattr("reelkit.video.muxer.encode_losslessly", blurring)
    command = "convert", with_depth(tmp_path / "in", depth_camera()), "--out", tmp_path / "out"
    code, _, refusal = cli(*command)
    assert code == 1 and "--camera NAME=" in refusal
    assert cli(*command, "--camera", f"{DEPTH}=")[0] == 0


LINEAR = {"is_depth_map": True, "video.use_log": False, "video.depth_min": 1.0, "video.depth_max": 5.095}


@pytest.mark.parametrize(
    ("camera", "low", "high"),
    [
        (depth_camera("struct"), 500, 4000),
        (depth_camera("struct", draw=metres, info={"is_depth_map": True, "depth_unit": "m"}), 0.5, 4),
        (depth_camera(info=LINEAR | {"depth_unit": "mm"}), 1500, 5000),
        (depth_camera(info=LINEAR | {"depth_unit": "m"}), 1.5, 5),
    ],
)
def test_statistics_are_in_the_cameras_own_unit(tmp_path, camera, low, high):
    stats = stored_json(convert(with_depth(tmp_path / "in", camera), tmp_path / "out"), "stats")[DEPTH]
    uniform = {"min": low, "max": high, "mean": (low + high) / 2, "q10": low + (high - low) / 10}
    for name, value in (uniform | {"std": (high - low) / 12**0.5}).items():
        assert stats[name] == [[[pytest.approx(value, abs=0.03 * (high - low))]]]


@pytest.mark.parametrize("storage", ["video", "struct"])
def test_a_mix_keeps_depth_only_if_both_sides_have_it_in_one_unit(tmp_path, capsys, storage):
    episodes, others = raw_episodes([20, 21]), raw_episodes([20], first=2)
    real = with_depth(tmp_path / "real", depth_camera(storage), episodes)
    mix(real, with_depth(tmp_path / "same", depth_camera(storage), others), tmp_path / "both", force=True)
    mixed = open_dataset(tmp_path / "both").episodes
    by_state = {one.state.tobytes(): depth_codes(one.number, one.shown) for one in episodes + others}
    assert len(mixed) > 3  # some are repeats
    assert np.array_equal(stored_depth(tmp_path / "both"), np.concatenate([by_state[e.state.tobytes()] for e in mixed]))

    in_metres = depth_camera(storage, info={"is_depth_map": True, "depth_unit": "m"})
    for other in write_raw(tmp_path / "none", others), with_depth(tmp_path / "metres", in_metres, others):
        capsys.readouterr()
        mixed = mix(real, other, f"{other}-mix", force=True).dataset
        assert DEPTH not in stored_json(mixed, "info")["features"]
        assert f"depth cameras: {DEPTH}" in capsys.readouterr().err


def test_push_knows_real_episodes_by_their_depth_too(tmp_path):
    source = with_depth(tmp_path / "in", depth_camera(), raw_episodes())
    digests = real_episode_digests(open_dataset(source))
    assert real_episode_digests(open_dataset(convert(source, tmp_path / "copy"))) == digests
    without = convert(source, tmp_path / "without", cameras=[f"{DEPTH}="])
    assert set(real_episode_digests(open_dataset(without))).isdisjoint(digests)
