"""Which columns are the state and the action, and what happens to all others."""

import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dreamreel.curate.convert import convert
from dreamreel.curate.inspect import inspect
from dreamreel.curate.mix import mix
from reelkit.errors import InputError
from reelkit.lerobot.labels import require_labels
from reelkit.lerobot.reader import open_dataset
from reelkit.lerobot.vectors import find_key
from tests.factories import advised, edit_json
from tests.support.advice import follows
from tests.support.raw_datasets import TOP, raw_episodes, stored_json, stored_rows, text_table, vectors, write_raw


@pytest.mark.parametrize(
    ("columns", "state", "action"),
    [
        ("state actions", "state", "actions"),
        ("state joint_state observation.state action actions", "observation.state", "action"),
        ("observation/state next.state Action", "observation/state", "Action"),
        ("observation.qpos observation.qvel action.joints", "observation.qpos", "action.joints"),
        ("observation.state.arm observation.gripper action.arm action.hand", None, None),
        ("observation.environment_state action_weight", None, None),
        ("state states actions", None, "actions"),
    ],
)
def test_a_column_is_taken_only_where_there_is_one_reading(columns, state, action):
    features = {key: {"dtype": "float32", "shape": [3]} for key in columns.split()}
    found = [find_key(features, "state"), find_key(features, "action")]
    assert [key if key in features else None for key in found] == [state, action]


def test_a_mix_has_the_real_datasets_keys(tmp_path):
    real = write_raw(tmp_path / "real", raw_episodes([20, 20]), "v2.1", keys=("state", "actions"))
    others = raw_episodes([20, 20], first=2)
    rows = stored_rows(mix(real, write_raw(tmp_path / "other", others), tmp_path / "mix", force=True).dataset)
    assert "observation.state" not in rows.column_names and "action" not in rows.column_names
    assert others[1].action[5].tolist() in rows["actions"].to_pylist()
    assert "the action is the column actions" in str(inspect(real))


def with_parts(folder, parts):
    """A dataset whose state and action are in these columns. Each is (vector, slice)."""
    episodes = raw_episodes([30, 30])
    for one in episodes:
        one.columns = {key: vectors(getattr(one, vector)[:, part]) for key, (vector, part) in parts.items()}
    return write_raw(folder, episodes, keys=(None, None)), episodes


@follows("reelkit.lerobot.labels._convert_command")
def test_several_readings_are_listed_with_a_command_that_chooses(tmp_path, cli):
    parts = {
        "observation.state.arm": ("state", np.s_[:2]),
        "observation.state.the hand": ("state", np.s_[2:]),
        "action.arm": ("action", np.s_[:2]),
        "action.hand": ("action", np.s_[2:]),
    }
    source, episodes = with_parts(tmp_path / "my data", parts)
    code, _, refusal = cli("mix", source, source, "--out", tmp_path / "mix")
    assert code == 2 and "action.arm (2 wide), action.hand (1 wide)" in refusal
    assert cli(*advised(refusal, NEW=tmp_path / "joined"))[0] == 0
    joined = open_dataset(tmp_path / "joined").episodes[1]
    assert np.array_equal(joined.state, episodes[1].state) and np.array_equal(joined.action, episodes[1].action)
    assert cli("mix", tmp_path / "joined", tmp_path / "joined", "--out", tmp_path / "mix")[0] == 0


def test_a_column_with_no_telling_name_is_offered(tmp_path, cli):
    source, episodes = with_parts(tmp_path / "in", {"state": ("state", np.s_[:]), "command": ("action", np.s_[:])})
    with pytest.raises(InputError, match=r"command \(3 wide\)") as refusal:
        require_labels(open_dataset(source))
    assert cli(*advised(str(refusal.value), NEW=tmp_path / "out"))[0] == 0
    require_labels(copy := open_dataset(tmp_path / "out"), needs_state=True)
    assert np.array_equal(copy.episodes[0].action, episodes[0].action)


def test_statistics_are_those_of_the_finite_values(tmp_path, capsys):
    def columns(number, length):
        return {"reward": pa.array([np.nan] * (length - 1) + [number]), "force": vectors(np.full((length, 2), np.inf))}

    copy = convert(write_raw(tmp_path / "in", raw_episodes(columns=columns)), tmp_path / "out")
    stats = stored_json(copy, "stats")
    assert [stats["reward"][name] for name in ("min", "mean", "max")] == [[0], [1], [2]]
    assert stats["force"]["max"] == [0, 0] and "reward has NaN" in capsys.readouterr().err
    assert np.isnan(stored_rows(copy)["reward"]).sum() == 27


def test_a_column_whose_type_differs_between_files_keeps_its_values(tmp_path):
    cells = [pa.array([[]] * 9), pa.array([[1, 2]] * 14), pa.array([[0.5]] * 7)]
    source = write_raw(tmp_path / "in", raw_episodes(columns=lambda n, _: {"contacts": cells[n]}), "v2.1")
    path = source / "data/chunk-000/episode_000001.parquet"
    rows = pq.read_table(path)
    pq.write_table(rows.set_column(1, "action", rows["action"].cast(pa.list_(pa.float64(), 3))), path)
    copy = stored_rows(convert(source, tmp_path / "out"))
    assert copy["contacts"].to_pylist() == [[]] * 9 + [[1, 2]] * 14 + [[0.5]] * 7
    assert copy["action"].to_pylist()[9:23] == rows["action"].to_pylist()


def test_an_untrue_entry_of_modality_json_is_a_fault_and_is_not_copied(tmp_path, capsys):
    true = {"state": {"hand": {"start": 0, "end": 2}}, "action": {}, "video": {"top": {}}, "annotation": {}}
    stale = true | {
        "action": {"arm": {"start": 0, "end": 9}},
        "video": {"top": {}, "side": {"original_key": f"{TOP}_left"}},
        "annotation": {"human.validity": {}},
    }
    source = write_raw(tmp_path / "in", files={"meta/modality.json": json.dumps(stale)})
    assert sum("modality.json" in fault for fault in inspect(source).faults) == 3
    assert stored_json(convert(source, tmp_path / "out"), "modality") == true
    assert capsys.readouterr().err.count("that entry is left out") == 3


@pytest.mark.parametrize("other", [{"dtype": "float32", "shape": [2, 4]}, {"dtype": "int64", "shape": [1]}])
def test_a_part_of_any_shape_or_type_is_a_second_reading(other):
    features = {"actions.joint.position": {"dtype": "float32", "shape": [14]}}
    assert find_key(features | {"action_index": other}, "action") == "actions.joint.position"
    assert find_key(features | {"actions.effector": other}, "action") not in features


def test_a_copy_declares_its_columns_as_lerobot_can_load_them(tmp_path):
    def columns(_, length):
        return {
            "reward": pa.array([0.5] * length),
            "done": pa.array([0, 1] * (length // 2)),
            "velocity": pa.array([[]] * length, pa.list_(pa.float32())),
            "contacts": pa.array([[1.0] * (t % 3) for t in range(length)]),
        }

    def misdeclare(info):
        info["features"]["reward"]["dtype"] = "int64"
        info["features"]["done"]["dtype"] = "bool"
        info["features"]["contacts"]["shape"] = [None]

    source = write_raw(tmp_path / "in", raw_episodes([6, 8], columns=columns))
    edit_json(source / "meta/info.json", misdeclare)
    features = stored_json(convert(source, tmp_path / "out"), "info")["features"]
    assert (features["reward"]["dtype"], features["done"]["dtype"]) == ("float64", "bool")
    assert features["contacts"]["shape"] == [-1] and "velocity" not in features
    faults = " ".join(inspect(source).faults)
    assert "reward is declared as int64" in faults and "velocity is 0 wide" in faults


def test_the_instructions_are_the_index_of_the_tasks_whatever_its_name(tmp_path):
    source = write_raw(tmp_path, raw_episodes(tasks=("push", "pull")))
    table = pq.read_table(io.BytesIO(text_table("instruction", ["push", "pull"])))
    renamed = table.rename_columns(["instruction", "task_index"]).replace_schema_metadata(table.schema.metadata)
    pq.write_table(renamed, source / "meta/tasks.parquet")
    opened = open_dataset(source)
    assert [episode.task for episode in opened.episodes] == ["push", "pull", "push"] and not opened.faults


@pytest.mark.parametrize("spell", [float, str])
def test_whole_numbers_in_the_metadata_may_be_spelled_another_way(tmp_path, spell):
    def modality(spell):
        return {"state": {"hand": {"start": spell(0), "end": spell(2)}}}

    def respell_shapes(info):
        for feature in info["features"].values():
            feature["shape"] = list(map(spell, feature["shape"]))

    source = write_raw(tmp_path / "in", files={"meta/modality.json": json.dumps(modality(spell))})
    fingerprint = open_dataset(source).fingerprint
    edit_json(source / "meta/info.json", respell_shapes)
    assert open_dataset(source).fingerprint == fingerprint and not open_dataset(source).faults
    assert json.dumps(stored_json(convert(source, tmp_path / "out"), "modality")) == json.dumps(modality(int))


@pytest.mark.parametrize(("text", "cause"), [("", "line 1"), ('{\n"state": {},\n}', "line"), ("[]", "an object")])
def test_a_modality_file_that_cannot_be_read_is_a_fault_with_its_cause(tmp_path, text, cause):
    (fault,) = open_dataset(write_raw(tmp_path, files={"meta/modality.json": text})).faults
    assert "modality.json" in fault and cause in fault


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("", "stats.json is not valid JSON"),
        ('{"action": null}', "has nothing for action"),
        ('{"action": {"q01": [0], "q99": [1, 2]}}', "quantiles of action"),
    ],
)
def test_broken_statistics_are_a_fault_and_stop_nothing(tmp_path, text, fault):
    assert fault in " ".join(inspect(write_raw(tmp_path, files={"meta/stats.json": text})).faults)
