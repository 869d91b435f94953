"""`convert` reads robomimic's HDF5 files as RoboCasa, MimicGen and LIBERO write them."""

import gzip
import io
import json
import shlex
import weakref

import h5py
import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from dreamreel.curate.convert import convert
from reelkit.errors import InputError
from reelkit.lerobot.reader import open_dataset
from reelkit.robomimic.hdf5 import read_rows
from tests.conftest import ROOT
from tests.factories import AWKWARD, files, numbers
from tests.support.advice import follows
from tests.support.robomimic_files import HELDOUT_ACTION, HELDOUT_STATE, demo, env_args, write_robomimic

JOINTS = "--state", "robot0_joint_pos"
LEFT = "obs/robot0_agentview_left_image"
WRIST = "obs/robot0_eye_in_hand_image"


def demos(*numbers, length=4):
    return [demo(number, length) for number in numbers]


def without(contents, *names):
    return {name: value for name, value in contents.items() if name not in names}


def shown(location):
    """Return the number that each episode's pictures show."""
    return [numbers(next(iter(episode.views([0]).values())))[0][0] for episode in open_dataset(location).episodes]


def read_json(path):
    return json.loads(path.read_text())


def advised(message):
    return shlex.split(message.rpartition(": dreamreel ")[2].splitlines()[0])


def spoil_chunk(path, member):
    with h5py.File(path) as file:
        chunk = file[member].id.get_chunk_info(0)
    with path.open("r+b") as file:
        file.seek(chunk.byte_offset)
        file.write(b"\xff" * chunk.size)


@pytest.mark.parametrize(("version", "compression"), [("v3.0", "gzip"), ("v2.1", None)])
def test_the_heldout_schema_is_one_command(tmp_path, cli, version, compression):
    recorded = [demo(number, 3 + number % 4, AWKWARD[number % 2]) for number in range(11)]
    source = write_robomimic(tmp_path / "demo.hdf5", recorded, compression=compression)
    choices = "--state", HELDOUT_STATE, "--action", HELDOUT_ACTION, "--format", version
    code, _, message = cli("convert", source, "--out", tmp_path / "out", *choices)
    assert code == 0 and "actions[7:12], obs/robot0_eef_pos, obs/robot0_gripper_qpos[1:2]" in message

    dataset = open_dataset(tmp_path / "out")
    for number, (episode, original) in enumerate(zip(dataset.episodes, recorded, strict=True)):
        fingers = original["obs/robot0_gripper_qpos"]
        state = np.c_[original["obs/robot0_joint_pos"], fingers[:, 0], np.zeros((len(fingers), 8))]
        assert np.array_equal(episode.state, state.astype(np.float32))
        assert np.array_equal(episode.action, original["actions"][:, :7].astype(np.float32))
        assert episode.task == AWKWARD[number % 2]
        assert episode.extras["next.done"].to_pylist() == [False] * (len(fingers) - 1) + [True]
        for camera, frames in enumerate(episode.views().values()):
            assert numbers(frames) == [(number, frame, camera) for frame in range(len(fingers))]
    schema = dataset.schema
    assert (schema.fps, schema.robot, dataset.faults) == (20, "PandaMobile", [])
    assert [camera.name for camera in schema.cameras] == ["robot0_agentview_left", "robot0_eye_in_hand"]
    assert [each.name for each in schema.state][6:9] == ["robot0_joint_pos_6", "robot0_gripper_qpos_0", "pad_0"]
    assert [each.name for each in schema.action] == ["dx", "dy", "dz", "drx", "dry", "drz", "gripper"]
    modality = read_json(tmp_path / "out/meta/modality.json")
    assert modality["state"]["robot0_gripper_qpos"] == {"start": 7, "end": 8}
    assert list(modality["action"]) == ["end_effector_position", "end_effector_rotation", "gripper_close"]


def test_the_documented_command_works(tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_robomimic("kitchens/OpenDrawer/demo_im128.hdf5", demos(0))
    command = (ROOT / "docs/convert.md").read_text().split("```sh\n")[1].split("```")[0].replace("\\\n", "")
    assert cli(*shlex.split(command)[1:])[0] == 0
    assert open_dataset("data/b0").state.shape == (4, 16) and open_dataset("data/b0").action.shape == (4, 7)


def test_scenes_are_kept_and_each_episode_keeps_the_environment_of_its_file(tmp_path):
    recorded = demos(0, 1, 2)
    write_robomimic(tmp_path / "in/task_2/demo.hdf5", recorded[:2], env_args("OpenDrawer"))
    write_robomimic(tmp_path / "in/task_10/demo.hdf5", recorded[2:], env_args("TurnOnStove"))
    convert(tmp_path / "in", tmp_path / "both", state="robot0_joint_pos")
    convert(tmp_path / "both", tmp_path / "out", episodes="1-2")

    assert shown(tmp_path / "out") == [1, 2]
    for position, (number, name) in enumerate([(1, "OpenDrawer"), (2, "TurnOnStove")]):
        scene = tmp_path / f"out/extras/episode_{position:06d}"
        assert gzip.decompress((scene / "model.xml.gz").read_bytes()).decode() == recorded[number]["model_file"]
        assert np.array_equal(np.load(scene / "states.npz")["states"], recorded[number]["states"])
        assert read_json(scene / "ep_meta.json")["layout_id"] == number
        assert read_json(scene / "dataset_meta.json")["env_args"] == env_args(name)
    source = read_json(tmp_path / "out/extras/episode_000001/source.json")
    assert (source["file"], source["demo"]) == ("task_10/demo.hdf5", "demo_0")
    assert "env_args" not in read_json(tmp_path / "out/extras/dataset_meta.json")


def test_a_demo_in_a_merged_file_keeps_its_own_environment(tmp_path):
    recorded = [demo(0, 4), without(demo(1, 4), "ep_meta") | {"env_args": json.dumps(env_args("Coffee_D0"))}]
    convert(write_robomimic(tmp_path / "a.hdf5", recorded), tmp_path / "out", state="robot0_joint_pos")
    assert read_json(tmp_path / "out/extras/episode_000001/dataset_meta.json")["env_args"] == env_args("Coffee_D0")
    assert read_json(tmp_path / "out/extras/dataset_meta.json") == {}
    assert [episode.task for episode in open_dataset(tmp_path / "out").episodes] == ["open the drawer", "Coffee_D0"]


def test_the_same_file_gives_the_same_dataset_wherever_it_lies_and_however_often_it_is_named(tmp_path):
    first, second = (write_robomimic(tmp_path / folder / "demo.hdf5", demos(0, 1)) for folder in "ab")
    convert(first, tmp_path / "one", state="robot0_joint_pos")
    convert([second, second.parent], tmp_path / "two", state="obs/robot0_joint_pos")
    assert files(tmp_path / "one") == files(tmp_path / "two")
    assert read_json(tmp_path / "one/extras/dataset_meta.json") == {"env_args": env_args()}


def test_masks_become_splits_and_a_demo_that_any_split_holds_out_is_held_out(tmp_path, cli):
    masks = {"train": [0, 1, 3], "valid": [1, 2], "3_demos": [2, 3, 4, 99]}
    first = write_robomimic(tmp_path / "a.hdf5", demos(0, 1, 2, 3, 4), masks=masks)
    second = write_robomimic(tmp_path / "b.hdf5", demos(5, 6), masks={"half_train": [1], "half_valid": [0]})
    third = write_robomimic(tmp_path / "c.hdf5", demos(7))

    assert "3_demos" in cli("convert", first, second, third, "--out", tmp_path / "all", *JOINTS)[2]
    assert shown(tmp_path / "all") == [0, 3, 6, 7, 1, 2, 5, 4]
    assert read_json(tmp_path / "all/meta/info.json")["splits"] == {"train": "0:4", "valid": "4:7"}
    for split, expected in ("train", [0, 3, 6, 7]), ("3_demos", [3, 2, 4]):
        convert([first, second, third], tmp_path / split, split=split, state="robot0_joint_pos")
        assert shown(tmp_path / split) == expected
    assert open_dataset(tmp_path / "3_demos").splits == {"train": [0], "valid": [1]}


def test_libero_is_turned_upright_and_has_its_instruction(tmp_path, cli):
    upright = demo(3, 4)
    libero = {
        "obs/agentview_rgb": upright[LEFT][:, ::-1],
        "obs/joint_states": upright["obs/robot0_joint_pos"],
        "obs/gripper_states": upright["obs/robot0_gripper_qpos"],
        "obs/ee_pos": upright["obs/robot0_eef_pos"],
        "actions": upright["actions"][:, :7],
    }
    problem = json.dumps({"language_instruction": '"put the bowl on the plate"'})
    attributes = {"problem_info": problem, "macros_image_convention": "opengl"}
    source = write_robomimic(tmp_path / "it's a bowl.hdf5", [libero], env_args(robots=["Panda"]), None, attributes)

    code, _, message = cli("convert", source, "--out", tmp_path / "out", "--camera", "agentview_rgb=front")
    assert code == 2 and "obs/ee_pos (3 wide)" in message and not (tmp_path / "out").exists()
    code, _, message = cli(*advised(message))
    (episode,) = open_dataset(tmp_path / "out").episodes
    assert code == 0 and "turned upright" in message
    assert numbers(episode.views()["observation.images.front"]) == [(3, frame, 0) for frame in range(4)]
    assert (episode.task, episode.state.shape) == ("put the bowl on the plate", (4, 9))


def test_a_file_that_states_no_rate_or_instruction_is_given_them(tmp_path, cli):
    bare = {"obs/image": demo(1, 4)[LEFT].transpose(0, 3, 1, 2), "obs/qpos": np.ones((4, 2)), "actions": np.eye(4)}
    source = write_robomimic(tmp_path / "fold_the_towel_demo.hdf5", [bare], env={})
    code, _, message = cli("convert", source, "--out", tmp_path / "out")
    assert code == 2 and "--instruction" in cli(*advised(message))[2]
    assert open_dataset(tmp_path / "out").episodes[0].task == "fold the towel" and shown(tmp_path / "out") == [1]

    assert cli("convert", source, "--out", tmp_path / "given", "--fps", 15, "--instruction", AWKWARD[1])[0] == 0
    dataset = open_dataset(tmp_path / "given")
    assert (dataset.schema.fps, dataset.episodes[0].task, dataset.state.shape) == (15, AWKWARD[1], (4, 2))


def test_what_mimicgen_adds_is_named_and_next_obs_is_not_taken_for_obs(tmp_path, cli):
    more = {
        LEFT.replace("obs/", "next_obs/"): demo(9, 4)[LEFT],
        "next_obs/robot0_joint_pos": np.zeros((4, 7)),
        "datagen_info/eef_pose": np.zeros((4, 4, 4)),
        "src_demo_inds": np.arange(2),
    }
    source = write_robomimic(tmp_path / "a.hdf5", [without(demo(0, 4), "ep_meta") | more], env_args("Stack_D0"))
    code, _, message = cli("convert", source, "--out", tmp_path / "out", *JOINTS)
    assert code == 0 and all(name in message for name in ("next_obs", "datagen_info/eef_pose", "src_demo_inds"))
    (episode,) = open_dataset(tmp_path / "out").episodes
    assert episode.task == "Stack_D0" and episode.state.all() and shown(tmp_path / "out") == [0]


@pytest.mark.parametrize(("dtype", "unit", "shape"), [("float32", "m", (4, 6, 8, 1)), ("uint16", "mm", (4, 6, 8))])
def test_depth_is_copied_bit_for_bit(tmp_path, dtype, unit, shape):
    depth = np.random.default_rng(0).uniform(300, 2000, shape).astype(dtype)
    source = write_robomimic(tmp_path / "a.hdf5", [demo(0, 4) | {"obs/agentview_depth": depth}], compression="gzip")
    convert(source, tmp_path / "out", state="robot0_joint_pos", size="32x32")

    key = "observation.images.agentview_depth"
    cells = pq.read_table(tmp_path / "out/data/chunk-000/file-000.parquet")[key].to_pylist()
    stored = np.stack([np.array(Image.open(io.BytesIO(cell["bytes"]))) for cell in cells])
    assert stored.dtype == dtype and np.array_equal(stored, depth.reshape(4, 6, 8))
    assert open_dataset(tmp_path / "out").template.features[key]["info"] == {"is_depth_map": True, "depth_unit": unit}
    assert read_json(tmp_path / "out/meta/stats.json")[key]["mean"][0][0][0] == pytest.approx(depth.mean(), rel=0.2)


def test_a_file_with_no_pictures_says_how_to_get_them_and_is_passed_over_in_a_folder(tmp_path, cli):
    raw = {name: value for name, value in demo(0).items() if not name.startswith("obs/")}
    source = write_robomimic(tmp_path / "in/demo.hdf5", [raw])
    code, _, message = cli("convert", source, "--out", tmp_path / "out")
    assert code == 2 and f"dataset_states_to_obs --dataset {source} --output_name demo_im128.hdf5" in message

    write_robomimic(tmp_path / "in/demo_im128.hdf5", demos(0))
    code, _, message = cli("convert", tmp_path / "in", "--out", tmp_path / "out", *JOINTS)
    assert code == 0 and f"have no pictures: {source}" in message and shown(tmp_path / "out") == [0]


def test_every_file_that_cannot_be_read_is_named_with_its_cause(tmp_path):
    whole = write_robomimic(tmp_path / "whole.hdf5", demos(0))
    (tmp_path / "cut.hdf5").write_bytes(whole.read_bytes()[:5000])
    (tmp_path / "pointer.hdf5").write_text("version https://git-lfs.github.com/spec/v1\n")
    (tmp_path / "page.hdf5").write_text("<html>")
    write_robomimic(tmp_path / "empty.hdf5", [])
    write_robomimic(tmp_path / "env.hdf5", demos(0), env=["Lift"])
    with h5py.File(tmp_path / "aloha.hdf5", "w") as file:
        file["observations/qpos"] = np.zeros((4, 14))
    with pytest.raises(InputError) as raised:
        convert([tmp_path, tmp_path / "absent.hdf5"], tmp_path / "out")
    causes = "cut.hdf5 is cut short", "pointer.hdf5 is a Git LFS", "page.hdf5 is not an HDF5", "holds no demos"
    causes += "aloha.hdf5 is not in robomimic's layout", "env.hdf5 is not as robomimic", "there is no file at"
    assert [cause for cause in causes if cause not in str(raised.value)] == []


@follows("dreamreel.curate.convert_options.ConvertOptions")
def test_all_bad_demos_are_listed_and_the_advice_or_a_drop_file_converts_the_rest(tmp_path, cli):
    recorded = demos(*range(10))
    recorded[1][WRIST] = recorded[1][WRIST][:-1]
    recorded[2]["obs/robot0_joint_pos"][2, 3] = np.nan
    recorded[3] = without(recorded[3], "obs/robot0_joint_pos")
    recorded[4] = without(recorded[4], "actions")
    recorded[5]["ep_meta"] = '{"lang": "cut sh'
    source = write_robomimic(tmp_path / "a.hdf5", recorded, compression="gzip")
    spoil_chunk(source, f"data/demo_7/{LEFT}")
    spoil_chunk(source, "data/demo_8/states")

    code, _, message = cli("convert", source, "--out", tmp_path / "out", *JOINTS, "--action", HELDOUT_ACTION)
    assert code == 2 and "episodes 1-5,7-8 of" in message and f"demo_1 of {source} has 3 frames" in message
    assert cli(*advised(message))[0] == 0
    assert shown(tmp_path / "out") == [0, 6, 9] and open_dataset(tmp_path / "out").action.shape == (12, 7)
    (tmp_path / "drop.json").write_text("[1, 2, 3, 4, 5, 7, 8]")
    assert cli("convert", source, "--out", tmp_path / "dropped", *JOINTS, "--drop", tmp_path / "drop.json")[0] == 0
    assert shown(tmp_path / "dropped") == [0, 6, 9]


def test_damage_that_shows_only_while_writing_is_listed_too(tmp_path, cli):
    source = write_robomimic(tmp_path / "a.hdf5", demos(0, 1, 2, 3), compression="gzip")
    for number in 1, 3:
        spoil_chunk(source, f"data/demo_{number}/{WRIST}")
    code, _, message = cli("convert", source, "--out", tmp_path / "out", *JOINTS)
    assert code == 2 and "episodes 1,3 of" in message
    assert cli(*advised(message))[0] == 0 and shown(tmp_path / "out") == [0, 2]


def test_files_with_other_cameras_sizes_and_widths_are_joined_by_the_options_that_the_error_names(tmp_path, cli):
    first = write_robomimic(tmp_path / "a.hdf5", demos(0, 1, 2))
    narrow = without(demo(3, 4, size=32), WRIST) | {"actions": demo(3, 4)["actions"][:, :7]}
    second = write_robomimic(tmp_path / "b.hdf5", [narrow])
    words = "convert", first, second, "--out", tmp_path / "out", *JOINTS
    assert "has actions 7 wide, where others have 12" in cli(*words)[2]
    message = cli(*words, "--action", HELDOUT_ACTION)[2]
    assert "--size 64x64" in message and "--camera robot0_eye_in_hand= " in message
    assert cli(*words, "--action", HELDOUT_ACTION, "--size", "64x64", "--camera", "robot0_eye_in_hand=")[0] == 0
    assert shown(tmp_path / "out") == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"control_freq": 10}, "the rates differ: 20 fps in"),
        ({"controller_configs": {"type": "OSC_POSE", "control_delta": False}}, "OSC_POSE targets in"),
        ({"controller_configs": {"body_parts": {"right": {"type": "JOINT_POSITION"}}}}, "JOINT_POSITION deltas in"),
    ],
)
def test_files_whose_steps_mean_different_things_are_not_joined(tmp_path, settings, cause):
    write_robomimic(tmp_path / "a.hdf5", demos(0))
    write_robomimic(tmp_path / "b.hdf5", demos(1), env_args(**settings))
    with pytest.raises(InputError, match=cause):
        convert(tmp_path, tmp_path / "out", state="robot0_joint_pos")


def test_the_pictures_of_only_a_few_demos_are_in_memory_at_once(tmp_path, monkeypatch):
    alive = []
    most_alive = 0

    def counting(array, rows):
        nonlocal most_alive
        pictures = read_rows(array, rows)
        alive.append(weakref.ref(pictures))
        most_alive = max(most_alive, sum(each() is not None for each in alive))
        return pictures

    monkeypatch.setattr("reelkit.robomimic.cameras.read_rows", counting)
    monkeypatch.setattr("reelkit.parallel.cores", lambda: 2)
    convert(write_robomimic(tmp_path / "a.hdf5", demos(*range(12))), tmp_path / "out", state="robot0_joint_pos")
    assert len(alive) >= 24 and most_alive <= 4


@given(data=st.data(), filters=st.sampled_from([{}, {"shuffle": True}, {"compression": "lzf"}, {"compression": None}]))
def test_rows_are_read_as_h5py_reads_them_whatever_the_chunks(data, filters):
    shape = data.draw(st.tuples(st.integers(1, 9), st.integers(1, 7), st.integers(1, 7), st.integers(1, 3)))
    chunks = tuple(data.draw(st.integers(1, size)) for size in shape)
    wanted = sorted(data.draw(st.lists(st.integers(0, shape[0] - 1), min_size=1, max_size=12)))
    written = data.draw(st.sampled_from([shape[0], shape[0], shape[0] // 2]))
    values = np.random.default_rng(0).integers(0, 255, shape).astype(data.draw(st.sampled_from(["u1", "f4", ">u2"])))
    with h5py.File(io.BytesIO(), "w") as file:
        array = file.create_dataset("a", shape, values.dtype, chunks=chunks, **{"compression": "gzip", **filters})
        array[:written] = values[:written]
        file.flush()
        assert np.array_equal(read_rows(array, wanted), array[()][wanted])


@pytest.mark.parametrize(
    "stored", [{"obs/lang_fixed/language_raw": np.array([b"pour it"] * 4)}, {"language": np.bytes_(b"pour it")}]
)
def test_an_instruction_may_be_an_array_of_text(tmp_path, stored):
    source = write_robomimic(tmp_path / "demo.hdf5", [without(demo(0, 4), "ep_meta") | stored])
    assert open_dataset(convert(source, tmp_path / "out", state="robot0_joint_pos")).episodes[0].task == "pour it"
