"""`idm label` takes GR00T-Dreams' output as it is, and each command that a message advises leads on."""

import json
import shlex
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from dreamreel.locations import find_dataset
from dreamreel.run import relabel
from dreamreel.run.relabel import label_dataset
from reelkit.errors import InputError, WorkError
from reelkit.video.clips import VideoFile
from tests.factories import CAMERAS, episode, files, numbered, numbers, template, write
from tests.support.dreamgen import batch_items, continuation, stretched, write_clips, write_dump, write_json, write_mp4
from tests.support.robocasa_page import write_oracle

LEFT, WRIST = CAMERAS
GRID = [[LEFT, WRIST], [None, None]]
STARTS = (2, 5), (0, 0), (1, 9)
LENGTH = 70  # more than is decoded at a time


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    return find_dataset(write(tmp_path_factory.mktemp("my real data"), [episode(n, 90) for n in range(3)]))


@pytest.fixture
def idm(real, tmp_path, inline):
    return write_oracle(tmp_path / "oracle.py", real.location)


@pytest.fixture
def batch(real, tmp_path):
    return write_json(tmp_path / "my batch.json", batch_items(real, STARTS))


@pytest.fixture
def clips(real, batch, tmp_path):
    return write_clips(tmp_path / "my clips", real, json.loads(batch.read_text()), GRID, LENGTH)


@pytest.fixture
def dump(real, batch, tmp_path):
    """It has other camera keys and sizes, too few rows, and lacks the first entry's clip."""
    views = [continuation(real, item, LENGTH) for item in json.loads(batch.read_text())[:0:-1]]
    renamed = [{f"{key}_view": stretched(frames, 96, 96) for key, frames in one.items()} for one in views]
    return write_dump(tmp_path / "my dump", [("a clip", one) for one in renamed], rows=20)


@pytest.fixture
def follow(cli, real, idm, batch, tmp_path):
    """Runs the last command that a message advises, with the user's own values in place of the capitals."""

    def call(message, *more):
        values = {"IDM": idm, "REAL": real.location, "FILE": batch, "NEW": tmp_path / "new"}
        words = shlex.split(message.rpartition(": dreamreel ")[2].partition("\n")[0])
        return cli(*(values.get(word, word) for word in words), *more)

    return call


def assert_rows_show_and_label(dataset, real, spans):
    """Each episode has the images, state and actions of these (real episode, first frame, end)."""
    assert len(dataset.episodes) == len(spans) and dataset.schema.cameras == real.schema.cameras
    for one, (number, first, end) in zip(dataset.episodes, spans, strict=True):
        for camera, key in enumerate(CAMERAS):
            assert numbers(one.videos[key].read()) == [(number, t, camera) for t in range(first, end)]
        assert np.allclose(one.state, real.episode(number).state[first:end], atol=1e-6)
        assert np.allclose(one.action, real.episode(number).action[first:end], atol=1e-6)


@pytest.mark.parametrize(("kind", "starts"), [("clips", STARTS), ("dump", STARTS[:0:-1])])
def test_old_clips_become_b1_and_b3(request, real, idm, batch, tmp_path, cli, kind, starts):
    source = request.getfixturevalue(kind)
    before = files(source)
    known = "--real", real.location, "--batch", batch
    code, _, message = cli("idm", "label", idm, source, *known, "--steps-per-frame", 1, "--out", tmp_path / "b1")
    assert code == 0 and files(source) == before, message
    b1 = find_dataset(tmp_path / "b1")
    assert_rows_show_and_label(b1, real, [(number, start, start + LENGTH) for number, start in starts])
    assert b1.faults == [] and b1.schema.fps == 20 and {one.task for one in b1.episodes} == {"push"}

    assert cli("stitch", b1.location, *known, "--out", tmp_path / "b3")[0] == 0
    b3 = find_dataset(tmp_path / "b3")
    assert_rows_show_and_label(b3, real, [(number, 0, start + LENGTH) for number, start in starts])


def test_a_chain_gets_a_row_for_each_frame_without_a_real_dataset(real, idm, tmp_path):
    views = {key: numbered(1, range(LENGTH), camera) for camera, key in enumerate(CAMERAS)}
    dump = write_dump(tmp_path / "dump", [("push", views)], rows=33)
    labelled = find_dataset(label_dataset(idm, dump, tmp_path / "out", 1))
    assert_rows_show_and_label(labelled, real, [(1, 0, LENGTH)])
    assert labelled.episodes[0].task == "push" and labelled.faults == []


def test_a_recorded_episode_keeps_its_rows_if_its_video_has_one_frame_more(real, idm, tmp_path):
    longer = replace(episode(1, 10), videos=episode(1, 11).videos)
    source = write(tmp_path / "source", [episode(1, 10)], "v2.1")
    for key, frames in longer.views().items():
        write_mp4(source / f"videos/chunk-000/{key}/episode_000000.mp4", frames, fps=20)
    assert_rows_show_and_label(find_dataset(label_dataset(idm, source, tmp_path / "out")), real, [(1, 0, 10)])


def test_interpolated_clips_keep_their_duration_and_their_frames(real, batch, clips, idm, tmp_path):
    (tmp_path / "still.py").write_text(
        idm.read_text().replace("for e, t, _ in shown", "for e, t, _ in shown[:1] * len(shown)")
    )
    with pytest.raises(WorkError, match="fail the audit"):
        label_dataset(tmp_path / "still.py", clips, tmp_path / "out", 1.25, real.location, batch)
    first = find_dataset(tmp_path / "out").episodes[0]
    assert len(first) == 87 and numbers(first.videos[WRIST].read())[::5] == [(2, t, 1) for t in range(5, 75, 4)]


def test_each_clip_is_decoded_once_and_only_changed_clips_are_labelled_again(
    real, idm, batch, clips, tmp_path, inline, monkeypatch
):
    decoded = []
    raw_frames = VideoFile.raw_frames

    def counting(file, wanted):
        decoded.extend(wanted if file.index.size == (96, 160) else ())
        return raw_frames(file, wanted)

    monkeypatch.setattr(VideoFile, "raw_frames", counting)
    arguments = idm, clips, tmp_path / "b1", 1, real.location, batch
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(relabel, "write_dataset", lambda *_, **__: 1 / 0)
        label_dataset(*arguments)
    (clips / "clip_0.mp4").unlink()
    label_dataset(*arguments)
    assert len(inline) == 3 and sorted(filter(None, decoded)) == sorted([*range(1, LENGTH)] * 3)
    assert_rows_show_and_label(find_dataset(tmp_path / "b1"), real, [(n, t, t + LENGTH) for n, t in STARTS[1:]])


@pytest.mark.parametrize("command", ["stitch", "mix", "idm train", "stitch a folder", "label a folder"])
def test_the_advice_about_old_clips_leads_to_labels(request, real, idm, batch, tmp_path, cli, follow, command):
    source = request.getfixturevalue("clips" if "folder" in command else "dump")
    out = "--out", tmp_path / "out"
    words = {
        "stitch": ("stitch", source, "--real", real.location, "--batch", batch, *out),
        "mix": ("mix", real.location, source, *out),
        "idm train": ("idm", "train", f"dataset={source}", f"out={tmp_path / 'out'}"),
        "stitch a folder": ("stitch", source, "--real", real.location, *out),
        "label a folder": ("idm", "label", idm, source, *out),
    }[command]
    code, _, advice = cli(*words)
    assert code and "dreamreel idm label" in advice, advice
    with_batch = () if "--batch" in advice.splitlines()[-1].rpartition(": dreamreel ")[2] else ("--batch", batch)
    code, _, question = follow(advice, *with_batch)
    assert code == 2 and "--steps-per-frame 1 " in question, question
    assert follow(advice, *with_batch, "--steps-per-frame", 1)[0] == 0
    assert cli("stitch", tmp_path / "new", "--real", real.location, *out)[0] == 0


def test_without_a_real_dataset_other_cameras_are_asked_about_and_never_sent_to_idm_train(
    real, idm, dump, tmp_path, cli
):
    words = "idm", "label", idm, dump, "--steps-per-frame", 1, "--out", tmp_path / "out"
    code, _, message = cli(*words)
    assert code == 2 and "--real REAL --batch FILE" in message and "idm train" not in message
    assert cli(*words, *shlex.split(message.rpartition("add: ")[2]))[0] == 0
    spans = [(number, start, start + LENGTH) for number, start in STARTS[:0:-1]]
    assert_rows_show_and_label(find_dataset(tmp_path / "out"), real, spans)

    code, _, message = cli("idm", "label", "sandbox", dump, "--out", tmp_path / "other")
    assert code == 2 and "robot: " in message and "--real REAL" in message and "idm train" not in message


def test_recorded_episodes_of_another_robot_are_not_taken_for_the_real_ones_by_their_camera_names(real, idm, tmp_path):
    like = template()
    like.features["action"]["names"] = ["left", "right", "horn"]
    grey = [replace(one, videos=episode(n + 20, 12, first=500).videos) for n, one in enumerate([episode(0, 12)] * 2)]
    with pytest.raises(InputError, match="not clear which camera"):
        label_dataset(idm, write(tmp_path / "car", grey, like=like), tmp_path / "out", real=real.location)


def test_labels_are_not_written_into_the_folder_of_clips(real, idm, batch, clips):
    with pytest.raises(InputError, match="never changed"):
        label_dataset(idm, clips, clips / "b1", 1, real.location, batch)


@pytest.mark.parametrize(("steps_per_frame", "kept"), [(1, ["next.reward"]), (2, [])])
def test_new_labels_replace_every_part_of_the_old_and_keep_the_instruction_columns(
    idm, tmp_path, steps_per_frame, kept
):
    columns = {"action.gripper": [0.5] * 9, "next.reward": [1.0] * 9, "annotation.human.task_description": [0] * 9}
    extras = {key: pa.array(values) for key, values in columns.items()}
    features = {
        key: {"dtype": np.array(values).dtype.name, "shape": [1], "names": None} for key, values in columns.items()
    }
    like = replace(template(), features=template().features | features, tasks=("push",))
    source = write(tmp_path / "source", [replace(episode(0, 9), extras=extras)], like=like)

    labelled = find_dataset(label_dataset(idm, source, tmp_path / "out", steps_per_frame))
    assert labelled.template.extras == [*kept, "annotation.human.task_description"]
    numbers_of_tasks = labelled.episodes[0].extras["annotation.human.task_description"].to_pylist()
    assert [labelled.template.tasks[number] for number in numbers_of_tasks] == ["push"] * (1 + 8 * steps_per_frame)
