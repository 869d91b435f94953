import errno
import io
import json
import os
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from threading import Barrier

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from dreamreel.curate.convert import convert
from dreamreel.curate.inspect import inspect
from reelkit.errors import InputError, WorkError
from reelkit.lerobot.reader import open_dataset
from reelkit.lerobot.writer import write_dataset
from reelkit.storage.folder import Folder
from reelkit.video.encoding import Encoding, encode
from tests.factories import CAMERAS, contents, dataset, edit_json, edit_rows, episode, files, numbered, template, write
from tests.support.decoded import Decoded

DATA = "data/chunk-000/file-000.parquet"
EPISODES = "meta/episodes/chunk-000/file-000.parquet"
TASKS = "meta/tasks.parquet"
INFO = "meta/info.json"
LEFT = f"videos/{CAMERAS[0]}"
V2_VIDEO = f"videos/chunk-000/{CAMERAS[0]}/episode_000001.mp4"


@settings(max_examples=8)
@given(
    lengths=st.lists(st.integers(1, 20), min_size=1, max_size=4),
    fps=st.sampled_from([10, 20, 30, 29.97]),
    version=st.sampled_from(["v3.0", "v2.1"]),
)
def test_what_is_written_is_read_back(lengths, fps, version):
    with tempfile.TemporaryDirectory() as folder:
        read = contents(dataset(folder, lengths, version, template(fps)))
        assert open_dataset(folder).faults == []
    for number, (_, state, _, cameras) in enumerate(read):
        assert state == episode(number, lengths[number]).state.tolist()
        assert cameras == [[(number, frame, camera) for frame in range(lengths[number])] for camera in (0, 1)]


def test_pointers_follow_the_files_when_they_roll_over(tmp_path, monkeypatch):
    expected = contents(dataset(tmp_path / "one"))
    limits = {"table_writer.DATA_FILE_MB": 1e-4, "video_writer.VIDEO_FILE_MB": 1e-4, "layout.FILES_PER_FOLDER": 2}
    for name, value in limits.items():
        monkeypatch.setattr(f"reelkit.lerobot.{name}", value)
    assert contents(dataset(tmp_path / "many")) == expected
    assert (tmp_path / "many" / LEFT / "chunk-001/file-000.mp4").exists()
    assert inspect(tmp_path / "many").faults == []


def test_statistics_are_exact_over_all_rows(tmp_path):
    half = np.zeros((9, 64, 64, 3), np.uint8)
    half[:, :32] = 255
    episodes = [replace(episode(n, 9), videos=dict.fromkeys(CAMERAS, Decoded(half))) for n in range(4)]
    stats = json.loads((write(tmp_path, episodes) / "meta/stats.json").read_text())
    state = np.concatenate([one.state for one in episodes]).astype(float)
    assert stats["observation.state"]["q01"] == np.quantile(state, 0.01, axis=0).tolist()
    assert stats["observation.state"]["q99"][3] == 0
    assert np.allclose(stats[CAMERAS[0]]["std"], np.full((3, 1, 1), 0.5), atol=0.01)


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean")
    return {version: dataset(folder / version, version=version) for version in ("v3.0", "v2.1")}


def shift(rows, episode, **by):
    for name, seconds in by.items():
        rows[episode][f"{LEFT}/{name}_timestamp"] += seconds


def rewrite_tasks(folder, column):
    table = pq.read_table(folder / TASKS).replace_schema_metadata().rename_columns(["task_index", column])
    pq.write_table(table, folder / TASKS)


READ_PAST = {
    "pandas index": lambda f: rewrite_tasks(f, "task"),
    "lacks its pandas": lambda f: rewrite_tasks(f, "__index_level_0__"),
    "wrong instructions": lambda f: edit_rows(f / TASKS, list.reverse),
    "another episode's images": lambda f: edit_rows(f / EPISODES, list.reverse),
    "are out of order": lambda f: edit_rows(f / DATA, list.reverse),
    "counts 5 frames": lambda f: edit_json(f / INFO, lambda info: info.update(total_frames=5)),
    "rates disagree": lambda f: edit_json(f / INFO, lambda info: info.update(fps=8)),
    "between two frames": lambda f: edit_rows(f / EPISODES, lambda rows: shift(rows, 1, **{"from": 0.001})),
    "as listed": lambda f: edit_rows(f / EPISODES, lambda rows: rows[1].update({"data/file_index": 7})),
    "no listed episode": lambda f: shutil.copy(f / DATA, f / "data/chunk-000/file-001.parquet"),
    "not declared": lambda f: edit_rows(f / DATA, lambda rows: [row.update(reward=1.0) for row in rows]),
    "normalises nothing": lambda f: (f / "meta/stats.json").unlink(),
    "does not normalise": lambda f: edit_json(f / "meta/stats.json", lambda stats: stats.pop("action")),
    "no quantiles": lambda f: edit_json(f / "meta/stats.json", lambda stats: stats["action"].pop("q01")),
    "not those of its rows": lambda f: edit_json(f / "meta/stats.json", lambda s: s["action"].update(q99=[0, 0, 1])),
    "declared as av1": lambda f: edit_json(
        f / INFO, lambda i: i["features"][CAMERAS[0]]["info"].update({"video.codec": "av1"})
    ),
}


@pytest.mark.parametrize("fault", READ_PAST)
def test_a_messy_dataset_reads_as_the_clean_one_and_its_fault_is_named(clean, tmp_path, fault):
    folder = shutil.copytree(clean["v3.0"], tmp_path / "messy")
    READ_PAST[fault](folder)
    assert contents(folder) == contents(clean["v3.0"])
    assert open_dataset(folder).schema == open_dataset(clean["v3.0"]).schema
    assert any(fault in found for found in inspect(folder).faults)
    assert inspect(convert(folder, tmp_path / "mended")).faults == []


def without_camera_shapes(info):
    for feature in info["features"].values():
        if feature["dtype"] == "video":
            feature["shape"] = []


REFUSED = {
    "13 frames from": ("v3.0", lambda f: edit_rows(f / EPISODES, lambda rows: shift(rows, 1, **{"from": 0.05}))),
    "doubled frame_index": ("v3.0", lambda f: edit_rows(f / DATA, lambda rows: rows.append(rows[3]))),
    "list of tasks lacks": ("v3.0", lambda f: edit_rows(f / TASKS, list.pop)),
    "not a whole parquet": ("v3.0", lambda f: (f / DATA).write_bytes((f / DATA).read_bytes()[:-40])),
    "episode_000001.mp4 is missing": ("v2.1", lambda f: (f / V2_VIDEO).unlink()),
    "cannot be read as video": ("v2.1", lambda f: (f / V2_VIDEO).write_bytes(b"")),
    "Git LFS": ("v2.1", lambda f: (f / V2_VIDEO).write_text("version https://git-lfs.github.com/spec/v1\n")),
    "has 12 frames": ("v2.1", lambda f: (f / V2_VIDEO).write_bytes(encode(numbered(1, range(12)), 20, Encoding()))),
    "not a JSON object": ("v2.1", lambda f: (f / "meta/tasks.jsonl").write_text('[{"task_index": 0, "task": "a"}]')),
    "chunks_size 0": ("v2.1", lambda f: edit_json(f / "meta/info.json", lambda info: info.update(chunks_size=0))),
    "height, width, channels": ("v3.0", lambda f: edit_json(f / "meta/info.json", without_camera_shapes)),
    "upgrade dreamreel": ("v2.1", lambda f: edit_json(f / "meta/dreamreel.json", lambda notes: notes.update(format=2))),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_broken_dataset_is_refused_with_its_cause(clean, tmp_path, cause):
    version, damage = REFUSED[cause]
    damage(folder := shutil.copytree(clean[version], tmp_path / "broken"))
    with pytest.raises(InputError, match=cause):
        contents(folder)


def test_text_files_saved_on_windows_read_the_same(clean, tmp_path):
    folder = shutil.copytree(clean["v2.1"], tmp_path / "windows")
    for path in (folder / "meta").iterdir():
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    assert contents(folder) == contents(clean["v2.1"])


def test_cameras_may_start_at_different_places_in_their_files(clean, tmp_path):
    folder = shutil.copytree(clean["v3.0"], tmp_path / "offset")
    frames = np.concatenate([numbered(9, range(5)), *(numbered(n, range(k)) for n, k in enumerate((9, 14, 7)))])
    (folder / LEFT / "chunk-000/file-000.mp4").write_bytes(encode(frames, 20, Encoding(gop=30)))
    edit_rows(folder / EPISODES, lambda rows: [shift(rows, n, **{"from": 0.25, "to": 0.25}) for n in range(3)])
    assert contents(folder) == contents(convert(folder, tmp_path / "copy")) == contents(clean["v3.0"])


def test_pictures_inside_parquet_read_as_video_does(clean, tmp_path):
    def png(picture):
        Image.fromarray(picture).save(file := io.BytesIO(), "png")
        return {"bytes": file.getvalue(), "path": None}

    folder = shutil.copytree(clean["v3.0"], tmp_path / "pictures")
    shutil.rmtree(folder / "videos")
    table = pq.read_table(folder / DATA)
    for camera, key in enumerate(CAMERAS):
        cells = [png(numbered(row["episode_index"], [row["frame_index"]], camera)[0]) for row in table.to_pylist()]
        table = table.append_column(key, pa.array(cells))
        edit_json(folder / INFO, lambda info, key=key: info["features"][key].update(dtype="image", info=None))
    pq.write_table(table, folder / DATA, row_group_size=8)
    assert contents(folder) == contents(convert(folder, tmp_path / "video")) == contents(clean["v3.0"])


def test_an_interrupted_write_is_no_dataset_and_can_be_finished(tmp_path):
    def episodes():
        yield from (episode(n, 5) for n in range(6))
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write(tmp_path / "out", episodes(), "v2.1")
    with pytest.raises(InputError, match="interrupted"):
        open_dataset(tmp_path / "out")
    assert files(dataset(tmp_path / "out")) == files(dataset(tmp_path / "fresh"))


def test_nothing_is_written_over(clean, tmp_path):
    (tmp_path / "thesis.tex").write_text("years of work")
    for folder, why in (tmp_path, "other files"), (clean["v3.0"], "already holds a dataset"):
        before = files(folder)
        with pytest.raises(InputError, match=why):
            dataset(folder)
        assert files(folder) == before


@pytest.mark.parametrize("name", ["gr1-sim-v20", "g1-real-v21-tiny", "g1-real-v21-small", "lerobot-written-v30"])
def test_public_datasets_convert_without_loss(public_data, tmp_path, name):
    before = open_dataset(public_data / name)
    after = open_dataset(convert(convert(before.location, tmp_path / "v3"), tmp_path / "v2", "v2.1"))
    assert (after.fingerprint, after.template) == (before.fingerprint, before.template)
    copied = after.episodes[-1]
    original = before.episodes[-1]
    assert all(copied.extras[key].to_pylist() == original.extras[key].to_pylist() for key in before.template.extras)
    some = [0, 17, len(copied) - 1]
    assert all(np.array_equal(frames, original.views(some)[key]) for key, frames in copied.views(some).items())


def test_a_clone_without_git_lfs_says_so(public_data, cli):
    code, _, message = cli("inspect", public_data / "lfs-pointers-v2")
    assert code == 2 and "Git LFS" in message


def test_a_second_writer_is_refused_while_the_first_is_at_work(tmp_path):
    def episodes():
        yield from (episode(n, 5) for n in range(6))
        with pytest.raises(InputError, match="another command is writing"):
            write(tmp_path / "out", [episode(9, 5)], "v2.1")
        yield episode(6, 5)

    alone = write(tmp_path / "alone", [episode(n, 5) for n in range(7)], "v2.1")
    assert files(write(tmp_path / "out", episodes(), "v2.1")) == files(alone)


def test_of_writers_that_start_together_exactly_one_succeeds(tmp_path):
    barrier = Barrier(4)

    def attempt(number):
        barrier.wait()
        try:
            return write(tmp_path / "out", [episode(number, 5)] * 3, "v2.1")
        except InputError:
            return None

    with ThreadPoolExecutor(4) as pool:
        (winner,) = (number for number, folder in enumerate(pool.map(attempt, range(4))) if folder)
    assert files(tmp_path / "out") == files(write(tmp_path / "alone", [episode(winner, 5)] * 3, "v2.1"))


def test_a_writer_goes_on_when_a_latecomer_steps_back(tmp_path):
    class WithLatecomer(Folder):
        sightings = 0

        def sizes(self, folder=""):
            sizes = super().sizes(folder)
            if folder == "meta" and self.exists("meta/tasks.jsonl") and not self.sightings:
                self.sightings += 1
                return sizes | {"meta/writer-late": 1}
            return sizes

    write_dataset(store := WithLatecomer(tmp_path), template(), [episode(0, 5)], "v2.1")
    assert store.sightings == 1 and open_dataset(tmp_path).frames == 5


def test_a_silent_writer_is_taken_over_and_spoils_nothing_when_it_wakes(tmp_path, monkeypatch):
    monkeypatch.setattr("reelkit.lerobot.claim.HEARTBEAT_SECONDS", 0.02)
    monkeypatch.setattr("reelkit.lerobot.claim.MAX_SILENCE_SECONDS", 0.1)

    class PausedInMidWrite(Folder):
        def write(self, key, data):
            if not (key.startswith("meta/writer-") and self.exists(key)):  # a paused process has no heartbeat
                super().write(key, data)

        def create(self, key, data):
            dataset(self.root, version="v2.1")
            return super().create(key, data)

    with pytest.raises(WorkError, match="at the same time"):
        write_dataset(PausedInMidWrite(tmp_path / "out"), template(), [episode(9, 5)], "v2.1")
    assert files(tmp_path / "out") == files(dataset(tmp_path / "alone", version="v2.1"))


def test_a_file_system_without_hard_links_can_be_written_to(clean, tmp_path, monkeypatch):
    def link(*_):
        raise PermissionError(1, "Operation not permitted")

    monkeypatch.setattr("os.link", link)
    assert files(dataset(tmp_path)) == files(clean["v3.0"])


def overwrite_a_middle_frame(folder, filler):
    """Damages frame 20 of episode 1, which is frame 60 of the file."""
    path = folder / LEFT / "chunk-000/file-000.mp4"
    with av.open(path) as container:
        start, size = [(packet.pos, packet.size) for packet in container.demux(video=0)][60]
    with path.open("r+b") as file:
        file.seek(start + size // 2 if filler == bytes(40) else start)
        file.write(filler)


def noisy_dataset(folder, codec):
    frames = np.random.default_rng(0).integers(0, 255, (40, 64, 64, 3), np.uint8)
    episodes = [replace(episode(n, 40), videos=dict.fromkeys(CAMERAS, Decoded(frames))) for n in range(3)]
    return write(folder, episodes, like=template(encoding=Encoding(codec, crf=30)))


@pytest.mark.parametrize("codec", ["h264", "av1", "hevc"])
def test_zeroed_bytes_in_the_middle_of_a_video_are_found_and_not_copied(tmp_path, codec):
    folder = noisy_dataset(tmp_path / "in", codec)
    overwrite_a_middle_frame(folder, bytes(40))
    (unreadable,) = inspect(folder).unreadable
    assert unreadable.startswith("episode 1:") and "frame 60" in unreadable
    with pytest.raises(InputError, match="frame 60"):
        convert(folder, tmp_path / "out")
    (tmp_path / "drop").write_text("1\n")
    assert inspect(convert(folder, tmp_path / "out", drop=tmp_path / "drop")).unreadable == []


def test_inspect_decodes_every_frame(tmp_path):
    folder = noisy_dataset(tmp_path, "h264")
    overwrite_a_middle_frame(folder, b"\x7f" * 40)
    assert [text.partition(":")[0] for text in inspect(folder).unreadable] == ["episode 1"]


def test_a_camera_whose_folder_cannot_be_read_is_not_dropped(tmp_path, monkeypatch):
    folder = dataset(tmp_path / "in")
    scandir = os.scandir

    def refusing(path):  # permissions do not stop root, as whom CI may run
        if str(path).endswith(LEFT):
            raise PermissionError(errno.EACCES, "Permission denied", str(path))
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refusing)
    with pytest.raises(InputError, match=f"{LEFT}: Permission denied"):
        convert(folder, tmp_path / "out")


@pytest.mark.parametrize("linked", [LEFT, f"{LEFT}/chunk-000/file-000.mp4"])
def test_a_camera_behind_a_broken_link_is_not_dropped(tmp_path, linked):
    folder = dataset(tmp_path / "in")
    (folder / linked).rename(tmp_path / "aside")
    (folder / linked).symlink_to(tmp_path / "disk")
    with pytest.raises(InputError, match="disk, which is not there"):
        convert(folder, tmp_path / "out")
    (tmp_path / "aside").rename(tmp_path / "disk")
    assert contents(convert(folder, tmp_path / "out")) == contents(dataset(tmp_path / "whole"))
