"""The dataset commands as they are typed, and the advice of their errors as it is followed."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from dreamreel.locations import find_dataset
from tests.factories import (
    AWKWARD,
    advised,
    contents,
    continuations,
    dataset,
    edit_json,
    edit_rows,
    template,
    with_splits,
    write,
)
from tests.support.advice import follows


def test_convert_keeps_what_meets_every_choice(toy, tmp_path, cli):
    source = with_splits(shutil.copytree(toy.location, tmp_path / "in"), train="0:8", test="8:12")
    (tmp_path / "drop").write_text("2\n")
    choices = "--split", "train", "--episodes", "1-4,7-9", "--drop", tmp_path / "drop"
    assert cli("convert", source, "--out", tmp_path / "a", *choices, "--task", AWKWARD[1])[0] == 0
    assert cli("convert", source, "--out", tmp_path / "b", *choices, "--task", AWKWARD[0], "--task", AWKWARD[1])[0] == 0
    whole = contents(source)
    assert contents(tmp_path / "a") == [whole[n] for n in (1, 3, 7)]
    assert contents(tmp_path / "b") == [whole[n] for n in (1, 3, 4, 7)]


def test_convert_says_when_a_trainer_would_take_held_out_episodes(tmp_path, cli):
    source = with_splits(dataset(tmp_path / "in"), train="0:2", test="2:3")
    assert "episodes 2 of the copy are outside" in cli("convert", source, "--out", tmp_path / "all")[2]
    assert "of the copy" not in cli("convert", source, "--out", tmp_path / "train", "--split", "train")[2]


@pytest.mark.parametrize("command", ["audit", "stitch", "mix"])
def test_a_failed_check_is_waived_by_its_name_and_by_no_other(toy, tmp_path, cli, command):
    small = write(tmp_path / "small", [replace(e, action=e.action * [0.8, 0.8, 1]) for e in continuations(toy)])
    words = {
        "audit": [small, "--real", toy.location],
        "stitch": [small, "--real", toy.location, "--out", tmp_path / "out"],
        "mix": [toy.location, small, "--out", tmp_path / "out"],
    }[command]
    assert cli(command, *words, "--waive", "pace")[0] == 1
    assert cli(command, *words, "--waive", "pace", "--waive", "action size")[0] == 0


def test_what_no_waiver_can_join_is_not_answered_with_a_waiver(toy, tmp_path, cli):
    slow = write(tmp_path / "slow", continuations(toy, 3), like=template(fps=16))
    code, _, message = cli("mix", toy.location, slow, "--out", tmp_path / "out")
    assert code == 1 and "rate: " in message and "idm label" in message and "--waive" not in message


def test_episodes_with_nan_are_named_by_their_own_numbers_and_can_be_left_out(tmp_path, cli):
    source = dataset(tmp_path / "my data", version="v2.1")
    edit_rows(source / "data/chunk-000/episode_000002.parquet", lambda rows: rows[3].update(action=[np.nan, 0, 1]))
    code, _, message = cli("convert", source, "--episodes", "1-2", "--out", tmp_path / "out")
    assert code == 2 and "episodes 2 of" in message
    assert cli(*advised(message, NEW=tmp_path / "out"))[0] == 0 and contents(tmp_path / "out") == contents(source)[1:2]


@follows("dreamreel.curate.mix._evaluation_data")
def test_a_mix_without_a_safe_evaluation_split_points_to_the_held_out_episodes(toy, tmp_path, cli):
    real = with_splits(shutil.copytree(toy.location, tmp_path / "real"), train="0:8", val="8:12")
    rollouts = write(tmp_path / "b1", continuations(toy, 8))
    code, printed, message = cli("mix", real, rollouts, "--out", tmp_path / "b2", "--json")
    assert code == 0 and json.loads(printed)["eval_split"] == 0
    assert cli(*advised(message, NEW=tmp_path / "val"))[0] == 0
    assert contents(tmp_path / "val") == contents(real)[8:] and not find_dataset(tmp_path / "val").splits.get("train")


def test_unfinished_episodes_are_named_wherever_they_go(toy, tmp_path, cli):
    episodes = [replace(e, origin=replace(e.origin, finished=n > 0)) for n, e in enumerate(continuations(toy, 3))]
    b1 = write(tmp_path / "b1", episodes)
    assert "1 of 3 episodes are unfinished" in cli("stitch", b1, "--real", toy.location, "--out", tmp_path / "b3")[2]
    assert "1 of 3 episodes are unfinished" in cli("mix", toy.location, tmp_path / "b3", "--out", tmp_path / "b4")[2]
    assert json.loads(cli("inspect", tmp_path / "b3", "--json")[1])["unfinished_episodes"] == 1


def test_a_missing_split_is_answered_with_those_that_exist(tmp_path, cli):
    source = with_splits(dataset(tmp_path / "in"), train="0:2", test="2:3")
    assert "choose from train, test" in cli("convert", source, "--split", "val", "--out", tmp_path / "out")[2]


@pytest.mark.parametrize(("stated", "training"), [(None, 3), ({}, 3), ({"train": [0, 2]}, 0), ({"train": 0.8}, 0)])
def test_splits_in_another_form_do_not_stop_a_dataset_from_opening(tmp_path, cli, stated, training):
    source = dataset(tmp_path / "in")
    edit_json(source / "meta/info.json", lambda info: info.update(splits=stated))
    inspection = json.loads(cli("inspect", source, "--json")[1])
    assert inspection["splits"] == {"train": training} and bool(inspection["faults"]) == (not training)
