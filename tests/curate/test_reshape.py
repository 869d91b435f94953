"""`convert` joins and slices columns, and renames, drops and resizes cameras."""

import json
import shlex
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dreamreel.curate.convert import convert
from reelkit.columns import join, parse_parts, unused
from reelkit.errors import InputError
from reelkit.lerobot.reader import open_dataset
from tests.factories import CAMERAS, contents, dataset, edit_json, episode, numbers, template, write

LEFT, WRIST = CAMERAS
JOINTS = "observation.state.joints"
FINGERS = "observation.state.fingers"
ITEM = pa.struct([("content", pa.string()), ("camera", pa.string())])
MODALITY = {
    "state": {"position": {"start": 0, "end": 2}, "finger": {"start": 2, "end": 3}, "pad": {"start": 3, "end": 4}},
    "action": {"step": {"start": 0, "end": 2, "absolute": False}, "grip": {"start": 2, "end": 3}},
    "video": {"left": {}, "hand": {"original_key": WRIST}},
}


def with_columns(folder, features, columns, like=None):
    """Write two episodes of five rows, which have these columns too. `columns` has the same rows for both."""
    like = like or template()
    episodes = [replace(episode(number, 5), extras=columns) for number in range(2)]
    return write(folder, episodes, like=replace(like, features=like.features | features))


@pytest.fixture(scope="module")
def gr00t(tmp_path_factory):
    return dataset(tmp_path_factory.mktemp("gr00t") / "in", like=replace(template(), modality=json.dumps(MODALITY)))


def modality_of(folder):
    return json.loads((folder / "meta/modality.json").read_text())


def test_a_state_that_is_spread_over_columns_is_joined_by_the_advised_command(tmp_path, cli):
    joints = np.arange(15, dtype=np.float32).reshape(5, 3)
    features = {
        JOINTS: {"dtype": "float32", "shape": [3], "names": ["a", "b", "c"]},
        FINGERS: {"dtype": "float32", "shape": [1], "names": None},
    }
    columns = {JOINTS: pa.FixedSizeListArray.from_arrays(joints.ravel(), 3), FINGERS: pa.array(-joints[:, 0])}
    stateless = template()
    del stateless.features["observation.state"]
    source = with_columns(tmp_path / "in", features, columns, stateless)

    code, _, message = cli("convert", source, "--out", tmp_path / "copy")
    words = shlex.split(message.partition(": dreamreel ")[2].splitlines()[0])
    assert code == 0 and cli(*[tmp_path / "out" if word == "NEW" else word for word in words])[0] == 0
    joined = open_dataset(tmp_path / "out")
    assert np.array_equal(joined.episodes[1].state, np.c_[joints, -joints[:, 0]])
    assert [each.name for each in joined.schema.state] == ["a", "b", "c", "fingers"]
    assert joined.template.extras == [] and joined.faults == []

    convert(source, tmp_path / "part", state="joints[1:],zeros[1]")
    assert open_dataset(tmp_path / "part").template.extras == [JOINTS, FINGERS]


def test_names_declarations_and_modality_follow_their_dimensions(gr00t, tmp_path, cli):
    convert(gr00t, tmp_path / "declared", declare=["action[0:2]=delta"])
    choices = "--state", "zeros[1],state[2],state[0],action[-1]", "--action", "action[2],action[:2]"
    code, _, message = cli("convert", tmp_path / "declared", "--out", tmp_path / "out", *choices)
    assert code == 0 and "observation.state[1:2], observation.state[3:4]" in message and "state.position" in message

    before, after = open_dataset(gr00t), open_dataset(tmp_path / "out")
    assert np.array_equal(after.state, np.c_[0 * before.state[:, 0], before.state[:, [2, 0]], before.action[:, 2]])
    assert np.array_equal(after.action, before.action[:, [2, 0, 1]])
    assert [each.name for each in after.schema.state] == ["pad_0", "finger", "x", "grip"]
    assert [(each.name, each.mode) for each in after.schema.action] == [
        ("grip", None),
        ("dx", "delta"),
        ("dy", "delta"),
    ]
    modality = modality_of(tmp_path / "out")
    assert modality["action"] == {"grip": {"start": 0, "end": 1}, "step": {"start": 1, "end": 3, "absolute": False}}
    assert modality["state"]["finger"] == {"start": 1, "end": 2} and "position" not in modality["state"]
    assert after.faults == []


def test_cameras_swap_names_without_being_encoded_again(gr00t, tmp_path):
    convert(gr00t, tmp_path / "out", cameras=["left=wrist", f"{WRIST}={LEFT}"])
    before, after = (open_dataset(folder).episodes[1].views() for folder in (gr00t, tmp_path / "out"))
    assert np.array_equal(after[LEFT], before[WRIST]) and np.array_equal(after[WRIST], before[LEFT])
    assert modality_of(tmp_path / "out")["video"] == {"wrist": {"original_key": WRIST}, "hand": {"original_key": LEFT}}


def test_a_camera_is_dropped_and_another_resized_to_height_by_width(gr00t, tmp_path, cli):
    code, _, message = cli("convert", gr00t, "--out", tmp_path / "out", "--camera", "left=", "--size", "32x33")
    copy = open_dataset(tmp_path / "out")
    (frames,) = copy.episodes[1].views().values()
    assert code == 0 and f"cameras: {LEFT}" in message and copy.faults == []
    assert frames.shape == (14, 32, 33, 3) and numbers(frames[:, :, :32]) == [(1, frame, 1) for frame in range(14)]
    assert list(modality_of(tmp_path / "out")["video"]) == ["hand"]


def test_language_that_names_a_camera_follows_it(tmp_path):
    said = [{"content": "a", "camera": LEFT}, {"content": "b", "camera": WRIST}, {"content": "c", "camera": None}]
    features = {"language_events": {"dtype": "language", "shape": [1], "names": None}}
    column = pa.array([[], said, None, said[1:2], said[:1]], pa.list_(ITEM))
    source = with_columns(tmp_path / "in", features, {"language_events": column})
    convert(source, tmp_path / "out", cameras=["left=front", "wrist="])
    front = {"content": "a", "camera": "observation.images.front"}
    rows = open_dataset(tmp_path / "out").episodes[1].extras["language_events"].to_pylist()
    assert rows == [[], [front, said[2]], None, [], [front]]


def test_files_that_may_describe_the_old_columns_are_left_out_by_name(tmp_path, cli):
    source = dataset(tmp_path / "in")
    (source / "meta/relative_stats.json").write_text("{}")
    edit_json(source / "meta/dreamreel.json", lambda stored: stored.update(audit={"findings": []}))
    assert cli("convert", source, "--out", tmp_path / "same")[0] == 0
    assert (tmp_path / "same/meta/relative_stats.json").exists() and open_dataset(tmp_path / "same").audit

    code, _, message = cli("convert", source, "--out", tmp_path / "out", "--action", "action[0:2]")
    assert code == 0 and "meta/relative_stats.json" in message and "audit" in message
    assert not (tmp_path / "out/meta/relative_stats.json").exists() and not open_dataset(tmp_path / "out").audit


def test_the_advice_for_unreadable_episodes_keeps_the_options(tmp_path, cli):
    source = dataset(tmp_path / "my data", lengths=(4, 5, 6, 7), version="v2.1")
    expected = [contents(source)[number][3] for number in (0, 3)]
    (source / "data/chunk-000/episode_000001.parquet").write_bytes(b"cut")
    (source / f"videos/chunk-000/{WRIST}/episode_000002.mp4").write_bytes(b"cut")
    options = "--out", tmp_path / "out", "--state", "state[0:2]", "--size", "32x32", "--format", "v2.1"

    code, _, message = cli("convert", source, *options)
    assert code == 2 and "episodes 1-2 of" in message
    assert cli(*shlex.split(message.rpartition(": dreamreel ")[2]))[0] == 0
    copy = open_dataset(tmp_path / "out")
    assert (copy.version, copy.state.shape, copy.schema.cameras[0].width) == ("v2.1", (11, 2), 32)
    assert [each[3] for each in contents(tmp_path / "out")] == expected


def test_an_option_for_hdf5_is_refused_with_the_command_that_lacks_it(gr00t, tmp_path, cli):
    code, _, message = cli("convert", gr00t, "--out", tmp_path / "out", "--fps", 10)
    assert code == 2 and cli(*shlex.split(message.partition(": dreamreel ")[2]))[0] == 0


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"state": "joints"}, r'no column of numbers named "joints"\n  choose from observation.state \(4 wide\)'),
        ({"state": "state[0:5]"}, "observation.state is 4 wide"),
        ({"state": "state[2:2]"}, "has no part"),
        ({"state": "state[0,1]"}, "is not a part"),
        ({"action": ""}, "is not a part"),
        ({"action": "zeros[3]"}, "takes nothing from any column"),
        ({"action": "action,zeros"}, "does not give a number of zeros"),
        ({"cameras": ["top=left"]}, 'no camera named "top"'),
        ({"cameras": ["left"]}, "OLD= drops one"),
        ({"cameras": ["left=wrist"]}, "to two features"),
        ({"cameras": ["left=a", "left=b"]}, "twice"),
        ({"cameras": ["left=../x"]}, "cannot name a camera"),
        ({"cameras": ["left=", "wrist="]}, "drops every colour camera"),
        ({"size": "128"}, "is not a size"),
        ({"size": "0x64"}, "is not a size"),
    ],
)
def test_a_wrong_choice_is_refused_before_anything_is_written(gr00t, tmp_path, options, cause):
    with pytest.raises(InputError, match=cause):
        convert(gr00t, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


BOUNDS = st.none() | st.integers(-6, 6)


@given(st.lists(st.tuples(BOUNDS, BOUNDS).filter(lambda bounds: range(6)[slice(*bounds)]), min_size=1, max_size=3))
def test_slices_mean_what_they_mean_in_python_and_what_they_leave_is_named(slices):
    values = np.arange(12.0).reshape(2, 6)
    words = [f"a[{start}:{stop}]".replace("None", "") for start, stop in slices]
    parts = parse_parts("--state", ", ".join(words), {"obs/a": 6})
    joined = join(parts, lambda _: values, length=2)
    assert np.array_equal(joined, np.hstack([values[:, start:stop] for start, stop in slices]))

    rest = [parse_parts("--state", name, {"obs/a": 6})[0].dimensions for name in unused(parts, "obs/a", 6)]
    assert [index for dimensions in rest for index in dimensions] == sorted(set(range(6)) - set(joined[0]))
