"""Clips from elsewhere get the right cameras and batch entries, or the user is asked."""

import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dreamreel.curate.footage.cuts import Cut, cut_in_parts, tile_windows
from dreamreel.curate.footage.entry_matching import compare_starts
from dreamreel.curate.footage.matching import match_footage
from dreamreel.curate.footage.source import open_footage
from reelkit.errors import InputError
from reelkit.lerobot.reader import open_dataset
from reelkit.schema import Camera
from reelkit.video.clips import Clip
from reelkit.video.encoding import Encoding, encode
from reelkit.video.images import encode_image
from tests.factories import CAMERAS, episode, numbered, numbers, write
from tests.support import dreamgen
from tests.support.decoded import Decoded
from tests.support.dreamgen import batch_items, continuation, tiled, write_clips, write_dump, write_json, write_mp4

LEFT, WRIST = CAMERAS
GRID = [[LEFT, WRIST], [None, None]]
TASKS = "Open the drawer.", "close the drawer"
STARTS = [(entry % 4, 3 * (entry // 4)) for entry in range(12)]
LENGTH = 6


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    return open_dataset(write(tmp_path_factory.mktemp("real"), [episode(n, 24, TASKS[n % 2]) for n in range(5)]))


@pytest.fixture
def match(real, tmp_path):
    def call(source, items, **options):
        batch = items and write_json(tmp_path / "batch file.json", items)
        return match_footage(open_footage(source), real.schema.cameras, real, batch, **options)

    return call


def shown(matched):
    """Return for each clip the (episode, frame, camera) drawn into each frame of each camera that is cut from it."""
    parts = [list(cut_in_parts(clip.videos, matched.cuts)) for clip in matched.footage.clips]
    return [[[n for part in clip for n in numbers(part[key])] for key in CAMERAS] for clip in parts]


def assert_true_origins(matched, length=LENGTH):
    """Each clip's images are the real frames from the start that its origin names, under the right cameras."""
    origins = [clip.origin for clip in matched.footage.clips]
    assert shown(matched) == [
        [[(origin.episode, origin.start_frame + t, camera) for t in range(length)] for camera in (0, 1)]
        for origin in origins
    ]


def entries(matched):
    return [clip.origin.entry for clip in matched.footage.clips]


def advised_options(error):
    words = shlex.split(str(error.value).rpartition("add: ")[2])
    values = {option: [v for o, v in zip(words[::2], words[1::2], strict=True) if o == option] for option in words[::2]}
    return {"renames": values["--camera"], "tiles": values.get("--tiles", [None])[0]}


def dump_of(folder, real, items, draw=lambda frames: frames, rows=4, task=lambda item: "a clip"):
    """Return a dump in GR00T-Dreams' order, whose camera names sort the other way, and the entry of each episode."""
    names = [Path(item["output_video"]).name for item in items]
    order = [names.index(name) for name in dreamgen.dump_order(names)]
    clips = []
    for entry in order:
        views = continuation(real, items[entry], LENGTH)
        cameras = {"observation.images.side_view": draw(views[LEFT]), "observation.images.hand": draw(views[WRIST])}
        clips.append((task(items[entry]), cameras))
    return write_dump(folder, clips, rows), order


@given(st.integers(1, 3), st.integers(1, 3), st.sampled_from([1, 63, 64, 65, 130]), st.data())
def test_every_frame_of_any_tile_comes_out_in_order_at_the_cameras_size(rows, columns, length, data):
    tile = data.draw(st.integers(0, rows * columns - 1))
    grid = np.arange(1, rows * columns + 1).reshape(rows, columns).tolist()
    views = {n: numbered(n, range(length), size=16) for row in grid for n in row}
    clip = Clip.of(encode(tiled(views, grid, (16, 28)), 16, Encoding(gop=250)), length)
    parts = cut_in_parts({"video": clip}, [Cut(Camera("one", 32, 32), "video", tile_windows(rows, columns)[tile])])
    frames = np.concatenate([part["one"] for part in parts])
    assert frames.shape[1:] == (32, 32, 3) and numbers(frames) == [(tile + 1, t, 0) for t in range(length)]


def test_the_tiles_of_a_real_dreamgen_clip_keep_their_colours(public_data):
    clip = Clip.of((public_data / "robocasa/dreamgen_grid_clip.mp4").read_bytes(), 3)
    cuts = [Cut(Camera(str(n), 240, 416), "video", window) for n, window in enumerate(tile_windows(2, 2))]
    (tiles,) = cut_in_parts({"video": clip}, cuts)
    assert np.abs(tiles["1"] - clip.read()[:, :240, 416:].astype(int)).mean() < 0.5 and tiles["3"].mean() < 3


@pytest.mark.parametrize("grid", [GRID, [[None, WRIST], [LEFT, None]], [[WRIST, LEFT]], [[LEFT], [WRIST]]])
def test_the_cameras_are_found_in_any_tiles_and_the_clips_are_put_in_the_batch_files_order(real, match, tmp_path, grid):
    items = batch_items(real, STARTS)
    matched = match(write_clips(tmp_path / "clips", real, items, grid, LENGTH), items)
    assert_true_origins(matched)
    assert [(clip.origin.seed, clip.task) for clip in matched.footage.clips] == [
        (100 + entry, TASKS[entry % 2]) for entry in range(12)
    ]


@pytest.mark.parametrize("rows", [4, LENGTH, 9])
def test_a_dump_has_its_order_undone_and_is_as_long_as_its_video(real, match, tmp_path, rows):
    items = batch_items(real, STARTS[:6] * 2)  # each start twice, so that only the order tells the seeds apart
    dump, order = dump_of(tmp_path / "dump", real, items, rows=rows)
    matched = match(dump, items)
    assert_true_origins(matched)
    assert entries(matched) == order != sorted(order)
    assert [(len(clip), clip.task) for clip in matched.footage.clips] == [(LENGTH, TASKS[n % 2]) for n in order]


def test_black_bars_are_cut_off(real, match, tmp_path):
    items = batch_items(real, STARTS[:4])
    dump, _ = dump_of(tmp_path / "dump", real, items, draw=lambda frames: dreamgen.padded(frames | 64, 96, 54))
    brighter = [replace(e, videos={k: Decoded(v | 64) for k, v in e.views().items()}) for e in real.episodes]
    real = open_dataset(write(tmp_path / "real", brighter))
    matched = match_footage(open_footage(dump), real.schema.cameras, real, write_json(tmp_path / "b.json", items))
    assert_true_origins(matched)
    assert all(
        frames.min() > 20 for frames in next(cut_in_parts(matched.footage.clips[0].videos, matched.cuts)).values()
    )


def test_names_that_say_nothing_are_matched_by_first_frames_also_where_clips_are_missing(real, match, tmp_path):
    items = batch_items(real, STARTS)
    for name, entry in ("b", 7), ("a", 9), ("c", 2):
        write_mp4(tmp_path / f"clips/{name}.mp4", tiled(continuation(real, items[entry], LENGTH), GRID), codec="mpeg4")
    matched = match(tmp_path / "clips", items)
    assert_true_origins(matched)
    assert entries(matched) == [2, 7, 9]


def test_the_split_folders_of_gr00t_dreams_are_taken_too(real, match, tmp_path):
    items = batch_items(real, STARTS[:6] * 2)
    order = sorted(range(12), key=lambda entry: f"{entry}.")
    (tmp_path / "split/labels").mkdir(parents=True)
    for number, entry in enumerate(order, 1):
        (tmp_path / f"split/labels/{number}.txt").write_text("a clip")
        for key, frames in continuation(real, items[entry], LENGTH).items():
            write_mp4(tmp_path / f"split/videos/{key}_view/{number}.mp4", frames)
    matched = match(tmp_path / "split", items)
    assert_true_origins(matched)
    assert matched.footage.names == [f"videos/{order.index(entry) + 1}.mp4" for entry in range(12)]


def test_a_seed_that_cannot_be_known_is_not_recorded_unless_the_old_file_name_tells_it(real, match, tmp_path):
    items = batch_items(real, STARTS[:2] * 2)
    nameless, _ = dump_of(tmp_path / "nameless", real, items[1:])
    matched = match(nameless, items)
    assert_true_origins(matched)
    assert [clip.origin.seed for clip in matched.footage.clips] == [None] * 3
    named, _ = dump_of(tmp_path / "named", real, items[1:], task=lambda item: f"clip {item['seed'] - 100}")
    assert entries(match(named, items)) == [1, 2, 3]


def test_a_clip_that_fits_two_instructions_is_asked_about_and_the_answer_works(real, match, tmp_path):
    items = batch_items(real, [(0, 0), (0, 0), (1, 0)])
    items[1]["prompt"] = dreamgen.PREFIX + "open it gently"
    dump, _ = dump_of(tmp_path / "dump", real, items[1:])
    with pytest.raises(InputError, match=r'(?s)\(entries 0, 1\).*"output_video": "episode_000000.mp4"'):
        match(dump, items)
    items[1]["output_video"] = "episode_000000.mp4"
    assert [clip.task for clip in match(dump, items).footage.clips] == ["open it gently", TASKS[1]]


@pytest.mark.parametrize("mistake", [{"heldout_ep_idx": 4}, {"init_frame": 10}])
def test_an_entry_that_its_clip_does_not_begin_with_is_refused(real, match, tmp_path, mistake):
    items = batch_items(real, STARTS[:4])
    clips = write_clips(tmp_path / "clips", real, items, GRID, LENGTH)
    dump, _ = dump_of(tmp_path / "dump", real, items)
    items[2] |= mistake
    with pytest.raises(InputError, match=r"1 clips do not begin .* clip_2.mp4 \(entry 2\)"):
        match(clips, items)
    with pytest.raises(InputError, match=r"1 clips begin with no frame .* episode_000002.mp4"):
        match(dump, items)


def test_two_clips_do_not_share_one_entry(real, match, tmp_path):
    items = batch_items(real, STARTS[:3])
    for name, entry in ("a", 0), ("b", 0), ("c", 1):
        write_mp4(tmp_path / f"clips/{name}.mp4", tiled(continuation(real, items[entry], LENGTH), GRID))
    with pytest.raises(InputError, match=r"too few entries .* a.mp4, b.mp4"):
        match(tmp_path / "clips", items)
    (tmp_path / "clips/b.mp4").unlink()
    assert entries(match(tmp_path / "clips", items)) == [0, 1]


def test_starts_that_differ_by_less_than_the_noise_are_still_told_apart():
    rng = np.random.default_rng(0)
    scene = rng.uniform(0, 255, (3, 16, 16, 3))
    starts = scene + rng.normal(0, 1.5, (5, *scene.shape))
    likeness = compare_starts(starts + rng.normal(0, 4, starts.shape), list(starts), starts)
    assert likeness.is_possible.all() and np.array_equal(likeness.is_likely, np.eye(5, dtype=bool))


@pytest.mark.parametrize(("errors", "fitting"), [([4] * 7 + [13], 8), ([1] * 7 + [13], 7), ([13] * 8, 0)])
def test_a_first_frame_may_be_far_from_its_start_only_if_the_other_clips_show_an_inexact_model(errors, fitting):
    rng = np.random.default_rng(0)
    starts = rng.normal(128, 14, (8, 3, 16, 16, 3))  # scenes that differ by 20 grey levels
    first_frames = starts + rng.normal(0, np.reshape(errors, (8, 1, 1, 1, 1)), starts.shape)
    assert compare_starts(first_frames, list(starts), starts).is_possible.diagonal().sum() == fitting


def test_entries_with_start_images_are_matched_by_those_images(real, match, tmp_path):
    items = batch_items(real, [(0, 0), (1, 0), (2, 0)])
    (tmp_path / "starts").mkdir()
    for entry, item in enumerate(items):
        frames = tiled(continuation(real, item, LENGTH), GRID)
        (tmp_path / item["input_video"]).write_bytes(encode_image(frames[0]))
        write_mp4(tmp_path / f"clips/{2 - entry}.mp4", frames)
    matched = match(tmp_path / "clips", [{key: item[key] for key in ("input_video", "prompt")} for item in items])
    assert [clip[0][0][0] for clip in shown(matched)] == entries(matched) == [0, 1, 2]


@pytest.mark.parametrize("kind", ["tiles", "dump"])
def test_cameras_that_look_alike_are_asked_about_and_the_answer_is_obeyed(real, tmp_path, kind):
    twins = [replace(one, videos=dict.fromkeys(CAMERAS, one.videos[LEFT])) for one in real.episodes]
    real = open_dataset(write(tmp_path / "twins", twins))
    items = batch_items(real, STARTS[:3])
    source = tmp_path / "source"
    write_clips(source, real, items, GRID, LENGTH) if kind == "tiles" else dump_of(source, real, items)
    arguments = open_footage(source), real.schema.cameras, real, write_json(tmp_path / "batch.json", items)
    with pytest.raises(InputError, match="not clear which camera") as error:
        match_footage(*arguments)
    assert entries(match_footage(*arguments, **advised_options(error))) == [0, 1, 2]

    old = "tile2" if kind == "tiles" else "side_view"
    cut, _ = match_footage(*arguments, renames=[f"{old}=left"]).cuts
    assert cut.window.left == 0.5 if kind == "tiles" else cut.video.endswith(old)


def test_cameras_with_each_others_names_are_put_right(real, match, tmp_path):
    items = batch_items(real, STARTS[:3])
    views = [continuation(real, item, LENGTH) for item in items]
    dump = write_dump(tmp_path / "dump", [("a", {LEFT: v[WRIST], WRIST: v[LEFT]}) for v in views], LENGTH)
    assert_true_origins(match(dump, items))


@pytest.mark.parametrize(
    ("renames", "cause"),
    [
        (["tile1"], "must be OLD=NEW"),
        (["tile9=left"], 'no camera "tile9"'),
        (["tile1=top"], 'no camera "top"'),
        (["tile1=left", "tile1=wrist"], "repeats"),
        (["tile1="], "too few cameras"),
        (["tile2=left", "tile1=wrist"], "do not begin with"),
    ],
)
def test_a_wrong_camera_option_is_refused(real, match, tmp_path, renames, cause):
    items = batch_items(real, STARTS[:2])
    with pytest.raises(InputError, match=cause):
        match(write_clips(tmp_path / "clips", real, items, GRID, LENGTH), items, renames=renames)


def test_without_a_batch_file_only_a_real_instruction_is_read_from_a_files_name(real, match, tmp_path):
    frames = tiled(real.episode(3).views(range(LENGTH)), GRID)
    write_mp4(tmp_path / "clips/0_open_the_drawer.mp4", frames)
    write_mp4(tmp_path / "clips/close_the_drawer/0.mp4", frames)
    (tmp_path / "clips/._0_open_the_drawer.mp4").write_bytes(b"what macOS leaves beside a file")
    assert [clip.task for clip in match(tmp_path / "clips", None).footage.clips] == list(TASKS)
    write_mp4(tmp_path / "clips/output_2.mp4", frames)
    with pytest.raises(InputError, match=r"(?s)output_2.mp4.*--batch"):
        match(tmp_path / "clips", None)


def test_all_bad_files_of_a_folder_are_named(tmp_path):
    frames = numbered(0, range(4))
    for name in "abc":
        write_mp4(tmp_path / f"{name}.mp4", frames, fps=8 if name == "c" else 16)
    with pytest.raises(InputError, match=r"at 16 fps.*c.mp4 \(8\)"):
        open_footage(tmp_path)
    (tmp_path / "b.mp4").write_bytes(b"")
    (tmp_path / "c.mp4").write_bytes((tmp_path / "a.mp4").read_bytes()[:200])
    with pytest.raises(InputError, match=r"(?s)b.mp4 cannot be read.*c.mp4 cannot be read.*move them out"):
        open_footage(tmp_path)
