"""A row shows the frame at its timestamp, in every layout, and one bad episode hides no other."""

import json
import shutil
import tempfile
from datetime import datetime
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dreamreel.curate.convert import convert
from dreamreel.curate.inspect import inspect
from reelkit.errors import InputError
from reelkit.lerobot.reader import open_dataset
from reelkit.video.clips import Clip
from reelkit.video.encoding import Encoding, encode
from tests.factories import advised, edit_json, edit_rows, failed_first_attempt, numbered, numbers
from tests.support.raw_datasets import (
    FPS,
    TOP,
    RawCamera,
    RawEpisode,
    language_events,
    raw_episodes,
    stored_json,
    stored_rows,
    write_raw,
)

LISTING = "meta/episodes/chunk-000/file-000.parquet"
V2_DATA = "data/chunk-000/episode_{:06d}.parquet"
V2_VIDEO = f"videos/chunk-000/{TOP}/episode_{{:06d}}.mp4"
CAMERAS = [
    RawCamera(),
    RawCamera(options={"g": "250", "bf": "3"}),
    RawCamera(options={"g": "5", "bf": "0"}, info={"video.preset": 12}),  # which is one of AV1's presets
    RawCamera(encoder="mpeg4"),
    RawCamera("struct"),
    RawCamera("bytes"),
    RawCamera("paths"),
]
COLUMNS = {
    "done": lambda t: pa.array(t % 2 == 0),
    "count": lambda t: pa.array(t.astype(np.uint8)),
    "reward": lambda t: pa.array([None, float("inf"), *t.astype(float)][: len(t)], pa.float32()),
    "note": lambda t: pa.array([f"서랍 {n}" if n % 3 else None for n in t], pa.string()),
    "blob": lambda t: pa.array([bytes(int(n)) for n in t]),
    "grid": lambda t: pa.array([[[n, 1.5], [2, 3]] for n in t.tolist()]),
    "contacts": lambda t: pa.array([list(range(n % 4)) for n in t], pa.list_(pa.int32())),
    "pose": lambda t: pa.array([{"x": n, "tags": ["a"] * (n % 2)} for n in t.tolist()], POSE),
    "by_name": lambda t: pa.array([[("left", n)] for n in t.tolist()], pa.map_(pa.string(), pa.int64())),
    "clock": lambda t: pa.array([datetime(2020, 1, 1, second=n) for n in t]),
    "language_events": lambda t: language_events(len(t)),
}
POSE = pa.struct([("x", pa.int64()), ("tags", pa.list_(pa.string()))])


def shown(location):
    """The (episode, frame) that is drawn into each row's picture, episode by episode."""
    return [[code[:2] for code in numbers(one.videos[TOP].read())] for one in open_dataset(location).episodes]


def expected(episodes):
    return [[(one.number, frame) for frame in one.shown] for one in episodes]


@st.composite
def spans(draw):
    """The frames that have a row, some of which are skipped, and how many were filmed."""
    first = draw(st.integers(0, 2))
    skipped = draw(st.sets(st.integers(first + 4, first + 8), max_size=2))
    frames = [frame for frame in range(first, first + draw(st.integers(1, 12))) if frame not in skipped]
    return frames, frames[-1] + 1 + draw(st.integers(0, 4))


@settings(max_examples=20)
@given(
    version=st.sampled_from(["v3.0", "v2.1", "v2.0"]),
    to=st.sampled_from(["v3.0", "v2.1"]),
    camera=st.sampled_from(CAMERAS),
    episode_spans=st.lists(spans(), min_size=1, max_size=3),
    per_file=st.integers(1, 3),
    gap=st.integers(0, 3),
    columns=st.sets(st.sampled_from(sorted(COLUMNS)), min_size=3),
    keys=st.sampled_from([("observation.state", "action"), ("state", "actions")]),
)
def test_convert_keeps_every_rows_picture_and_values(version, to, camera, episode_spans, per_file, gap, columns, keys):
    episodes = [
        RawEpisode(n, frames, filmed, f"task {n % 2}", {key: COLUMNS[key](np.array(frames)) for key in sorted(columns)})
        for n, (frames, filmed) in enumerate(episode_spans)
    ]
    with tempfile.TemporaryDirectory() as folder:
        source = write_raw(Path(folder, "in"), episodes, version, {TOP: camera}, keys, per_file=per_file, gap=gap)
        copy = convert(source, Path(folder, "out"), to)
        assert shown(source) == shown(copy) == expected(episodes)
        before, after = stored_rows(source), stored_rows(copy)
        for key in *keys, *columns, "task_index":
            assert after[key].to_pylist() == before[key].to_pylist()
        assert all(after[key].type == before[key].type for key in columns)
        assert np.allclose(after["timestamp"], np.asarray(after["frame_index"]) / FPS)
        assert stored_json(copy, "stats")[keys[0]]["count"] == [len(before)]
        assert open_dataset(copy).faults == []


def test_video_that_is_faster_than_the_rows_is_sampled_at_their_rate(tmp_path):
    episodes = [RawEpisode(n, range(6), filmed=18) for n in range(2)]
    copy = convert(write_raw(tmp_path / "in", episodes, cameras={TOP: RawCamera(fps=3 * FPS)}), tmp_path / "out")
    assert shown(copy) == [[(n, frame) for frame in range(0, 18, 3)] for n in range(2)]
    assert open_dataset(copy).schema.fps == FPS


def test_rows_that_were_thinned_out_keep_their_speed(tmp_path):
    episodes = [RawEpisode(0, range(0, 12, 2))]
    copy = convert(write_raw(tmp_path / "in", episodes), tmp_path / "out")
    assert shown(copy) == expected(episodes) and open_dataset(copy).schema.fps == FPS / 2


@pytest.mark.parametrize("version", ["v3.0", "v2.1"])
@pytest.mark.parametrize(
    "timestamps",
    [
        lambda t: 0 * t,
        lambda t: 100 + t / FPS,
        lambda t: t / 16,
        lambda t: (50 * t).astype(int).astype("datetime64[ms]"),
    ],
)
def test_useless_timestamps_give_way_to_one_frame_for_each_row(tmp_path, version, timestamps):
    episodes = raw_episodes(columns=lambda _, length: {"timestamp": timestamps(np.arange(length, dtype=np.float32))})
    source = write_raw(tmp_path, episodes, version)
    assert shown(source) == expected(episodes)
    assert any("taken in their order" in fault for fault in inspect(source).faults)


def shift_ends(folder, frames):
    key = f"videos/{TOP}/to_timestamp"
    edit_rows(folder / LISTING, lambda rows: [row.update({key: row[key] + frames / FPS}) for row in rows])


def drop_pointers(folder, containing):
    edit_rows(folder / LISTING, lambda rows: [row.pop(key) for row in rows for key in list(row) if containing in key])


def respell_paths(folder, old, new):
    paths = "data_path", "video_path"
    edit_json(folder / "meta/info.json", lambda info: info.update({key: info[key].replace(old, new) for key in paths}))


def restart_frames(rows):
    for row in rows:
        row["frame_index"] %= 5


def add_resource_forks(folder):
    for path in list(folder.rglob("*.*")):
        path.with_name(f"._{path.name}").write_bytes(b"Mac OS X")


ODDITIES = {
    "inclusive end": ("v3.0", lambda f: shift_ends(f, -1), "to_timestamp"),
    "late end": ("v3.0", lambda f: shift_ends(f, 3), ""),
    "no end": ("v3.0", lambda f: drop_pointers(f, "to_timestamp"), ""),
    "no pointers": ("v3.0", lambda f: drop_pointers(f, "/"), "no from_timestamp"),
    "v2 spelling": ("v3.0", lambda f: respell_paths(f, "chunk_index", "episode_chunk"), "{episode_chunk} for"),
    "v3 spelling": ("v2.1", lambda f: respell_paths(f, "episode_chunk", "chunk_index"), "{chunk_index} for"),
    "undeclared camera": ("v2.1", lambda f: shutil.copytree(f / "videos", f / "videos/side"), "no listed episode"),
    "deleted row": ("v2.1", lambda f: edit_rows(f / V2_DATA.format(0), lambda rows: rows.pop(3)), "lacks the rows"),
    "no frame numbers": ("v2.1", lambda f: edit_rows(f / V2_DATA.format(1), restart_frames), "doubled frame_index"),
    "files of macOS": ("v3.0", add_resource_forks, ""),
}


@pytest.mark.parametrize("name", ODDITIES)
def test_an_oddity_is_read_past_and_reported(tmp_path, name):
    version, change, fault = ODDITIES[name]
    change(source := write_raw(tmp_path / "in", version=version))
    wanted = expected(raw_episodes())
    if name == "deleted row":
        del wanted[0][3]
    assert shown(convert(source, tmp_path / "out")) == wanted
    report = inspect(source)
    assert not report.unreadable and any(fault in found for found in report.faults)


@pytest.mark.parametrize("to", ["v3.0", "v2.1"])
def test_episodes_that_are_listed_as_sharing_frames_show_them(tmp_path, to):
    def start_early(rows):
        for end in "from", "to":
            rows[1][f"videos/{TOP}/{end}_timestamp"] -= 3 / FPS

    source = write_raw(tmp_path / "in")
    edit_rows(source / LISTING, start_early)
    first, second, third = expected(raw_episodes())
    assert shown(convert(source, tmp_path / "out", to)) == [first, first[-3:] + second[:-3], third]
    report = inspect(source)
    assert not report.unreadable and any("episodes 0 and 1 overlap" in fault for fault in report.faults)


WRIST = "observation.images.wrist"
CAMERA_DAMAGE = {
    "one file is missing": (lambda paths: paths[1].unlink(), [1]),
    "no file opens": (lambda paths: [path.write_bytes(b"no video") for path in paths], [0, 1, 2]),
    "all are misnamed": (lambda paths: [path.rename(path.with_suffix(".mkv")) for path in paths], [0, 1, 2]),
}


@pytest.mark.parametrize("name", CAMERA_DAMAGE)
@pytest.mark.parametrize("renaming", [(), ("--camera", "wrist=hand")])
def test_a_damaged_camera_can_be_dropped_in_place_of_its_episodes(tmp_path, cli, name, renaming):
    damage, affected = CAMERA_DAMAGE[name]
    source = write_raw(tmp_path / "in", version="v2.1", cameras={TOP: RawCamera(), WRIST: RawCamera()})
    damage(sorted(source.glob(f"videos/*/{WRIST}/*")))
    assert inspect(source).unreadable_episodes == affected
    with pytest.raises(InputError, match="wrist"):
        open_dataset(source)

    code, _, refusal = cli("convert", source, "--out", tmp_path / "out", *renaming)
    (advice,) = (line for line in refusal.splitlines() if "keep every episode" in line)
    assert code == 2 and cli(*advised(advice))[0] == 0
    assert shown(tmp_path / "out") == expected(raw_episodes())
    assert [camera.key for camera in open_dataset(tmp_path / "out").schema.cameras] == [TOP]


@pytest.mark.parametrize("frames", [range(12), range(2, 12), [0, 1, 2, 3, 7, 8, 9, 10, 11]])
def test_a_timed_annotation_holds_for_the_same_pictures_in_a_copy(tmp_path, frames):
    began = {"reach": 0, "open": 1, "grasp": 4, "lift": 5, "place": 9}  # frames
    items = [{"content": text, "timestamp": frame / FPS} for text, frame in began.items()]
    kind = pa.list_(pa.struct([("content", pa.string()), ("timestamp", pa.float32())]))
    columns = {"language_persistent": pa.array([items] * len(frames), kind)}
    source = write_raw(tmp_path / "in", [RawEpisode(0, frames, columns=columns)])
    edit_json(source / "meta/info.json", lambda info: info["features"]["language_persistent"].update(dtype="language"))

    rows = stored_rows(convert(source, tmp_path / "out"))
    assert rows["language_persistent"].type == kind
    for frame, row in zip(frames, rows.to_pylist(), strict=True):
        times = {item["content"]: item["timestamp"] for item in row["language_persistent"]}
        assert len(set(times.values())) == len(began)  # lerobot refuses two that begin together
        active = [text for text, time in times.items() if time <= row["timestamp"]]
        assert active == [text for text, first in began.items() if first <= frame]


def test_without_pointers_spare_frames_leave_the_episodes_in_doubt(tmp_path):
    drop_pointers(source := write_raw(tmp_path, gap=1), "/")
    assert inspect(source).unreadable_episodes == [0, 1, 2]


def test_a_path_pattern_that_its_version_lacks_is_blamed(tmp_path):
    respell_paths(source := write_raw(tmp_path), "file_index", "episode_index")
    with pytest.raises(InputError, match=r"data_path .* may use only {chunk_index} and {file_index}"):
        open_dataset(source)
    respell_paths(source, "episode_index", "file_index")
    assert shown(source) == expected(raw_episodes())


def test_inspect_lists_every_bad_episode_and_its_advice_copies_the_rest(tmp_path, cli):
    episodes = raw_episodes([9, 6, 6, 6, 6, 6, 6, 6, 6, 6])
    episodes[0].filmed = 8
    source = write_raw(tmp_path / "my data", episodes, "v2.1")
    (source / V2_VIDEO.format(1)).unlink()
    (source / V2_VIDEO.format(2)).write_bytes(b"no video")
    (source / V2_DATA.format(3)).write_bytes(b"no table")
    edit_rows(source / V2_DATA.format(5), lambda rows: rows.append(rows[0]))
    edit_rows(source / V2_DATA.format(6), lambda rows: [row["action"].pop() for row in rows])
    edit_rows(source / V2_DATA.format(7), lambda rows: rows[2].update(task_index=9))
    (source / V2_DATA.format(8)).unlink()
    bad = [0, 1, 2, 3, 5, 6, 7, 8]

    code, report, _ = cli("inspect", source)
    assert code == 1 and f"write {bad} in FILE" in report and "lowest" in report
    assert json.loads(cli("inspect", source, "--json")[1])["unreadable_episodes"] == bad
    code, _, refusal = cli("convert", source, "--out", tmp_path / "out")
    assert code == 2 and "episodes 0-3,5-8" in refusal
    code, _, refusal = cli("mix", source, source, "--out", tmp_path / "out")
    assert code == 2 and "convert --drop" in refusal

    (tmp_path / "bad.json").write_text(str(bad))
    assert cli(*advised(report, FILE=tmp_path / "bad.json", NEW=tmp_path / "out"))[0] == 0
    assert shown(tmp_path / "out") == expected([episodes[4], episodes[9]])


def test_a_lost_frame_in_a_shared_file_costs_only_its_episode(tmp_path, cli):
    episodes = raw_episodes([20, 24, 22])
    episodes[1].filmed = 23
    source = write_raw(tmp_path / "in", episodes)
    assert inspect(source).unreadable_episodes == [1]
    code, _, refusal = cli("mix", source, source, "--out", tmp_path / "mix")
    assert code == 2 and cli(*advised(refusal, NEW=tmp_path / "out"))[0] == 0
    assert shown(tmp_path / "out") == expected([episodes[0], episodes[2]])


def test_placeholder_rows_over_shorter_clips_are_sent_to_the_idm(real, tmp_path, cli, inline):
    dump, batch = failed_first_attempt(real, tmp_path / "dump")
    for path in dump.rglob("*.mp4"):
        path.write_bytes(encode(Clip.of(path.read_bytes(), 81).read(), 16, Encoding()))
    code, _, refusal = cli("stitch", dump, "--real", real, "--batch", batch, "--out", tmp_path / "b3")
    assert code == 2 and "placeholders" in refusal
    command = advised(refusal, IDM="sandbox", REAL=real, FILE=batch, NEW=tmp_path / "b1")
    assert "--steps-per-frame 1 keeps every frame" in cli(*command)[2]  # only the user knows what 16 fps means
    assert cli(*command, "--steps-per-frame", 1)[0] == 0
    assert inspect(tmp_path / "b1").unreadable == []


@pytest.mark.parametrize("version", ["v3.0", "v2.1"])
def test_whole_videos_have_every_frame_whatever_the_rows_say(tmp_path, version):
    episodes = [RawEpisode(n, range(6), filmed) for n, filmed in enumerate([11, 4, 6])]
    opened = open_dataset(write_raw(tmp_path, episodes, version))
    for one in episodes:
        frames = opened.whole_videos(one.number)[TOP].read()
        assert numbers(frames) == [(one.number, frame, 0) for frame in range(one.filmed)]


@pytest.mark.parametrize("storage", ["video", "struct"])
def test_an_episode_of_another_size_is_the_one_that_is_blamed(tmp_path, storage):
    camera = RawCamera(storage, lambda number, frames: numbered(number, frames, size=64 if number == 1 else 32))
    assert inspect(write_raw(tmp_path, version="v2.1", cameras={TOP: camera})).unreadable_episodes == [1]


def test_pictures_of_an_odd_size_keep_it(tmp_path):
    def draw(number, frames):
        return numbered(number, frames)[:, :63, :61]

    copy = convert(write_raw(tmp_path / "in", cameras={TOP: RawCamera("struct", draw)}), tmp_path / "out")
    assert stored_json(copy, "info")["features"][TOP]["info"]["video.pix_fmt"] == "yuv444p"
    frames = open_dataset(copy).episodes[1].videos[TOP].read()
    assert np.abs(frames.astype(int) - draw(1, range(14))).mean() < 2
