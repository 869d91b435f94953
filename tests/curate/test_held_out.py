"""Held-out episodes stay held out through convert, mix and stitch."""

import json
import math
import shutil
from collections import defaultdict
from dataclasses import replace

import pytest

from dreamreel.curate.batch import origin_in
from dreamreel.curate.convert import convert
from dreamreel.curate.mix import mix
from dreamreel.curate.stitch import stitch
from dreamreel.locations import find_dataset
from reelkit.episode import Origin
from reelkit.errors import InputError
from tests.factories import AWKWARD, contents, continuations, dataset, episode, numbers, with_splits, write


@pytest.fixture
def split(toy, tmp_path):
    """The toy dataset, with its last four episodes held out."""
    return with_splits(shutil.copytree(toy.location, tmp_path / "split"), train="0:8", test="8:12")


def shown(location):
    """The episode number that is drawn into each episode's pictures. A continuation shows its source's."""
    return [numbers(one.views([0]).popitem()[1])[0][0] for one in find_dataset(location).episodes]


def stated_splits(location):
    return json.loads(find_dataset(location).store.read("meta/info.json"))["splits"]


def leaks(location, eval_split):
    """The starts that are on both sides when the last ceil(n * eval_split) episodes of each task are evaluated on."""
    by_task = defaultdict(list)
    for one, number in zip(find_dataset(location).episodes, shown(location), strict=True):
        by_task[one.task].append(number)
    training = set()
    evaluation = set()
    for group in by_task.values():
        cut = len(group) - math.ceil(len(group) * eval_split)
        training.update(group[:cut])
        evaluation.update(group[cut:])
    return training & evaluation


@pytest.mark.parametrize("version", ["v3.0", "v2.1"])
def test_convert_keeps_the_splits(split, tmp_path, version):
    assert stated_splits(convert(split, tmp_path / "out", version)) == {"train": "0:8", "test": "8:12"}


@pytest.mark.parametrize(
    ("choice", "episodes", "splits"),
    [
        ({"split": "test"}, [8, 9, 10, 11], {"test": "0:4"}),
        ({"episodes": "1,6-9"}, [1, 6, 7, 8, 9], {"train": "0:3", "test": "3:5"}),
        ({"tasks": AWKWARD[1:], "split": "train"}, [1, 3, 5, 7], {"train": "0:4"}),
    ],
)
def test_a_converted_selection_keeps_each_episode_in_its_split(split, tmp_path, choice, episodes, splits):
    out = convert(split, tmp_path / "out", **choice)
    assert (shown(out), stated_splits(out)) == (episodes, splits)


def test_episodes_in_no_split_do_not_become_training_data(split, tmp_path):
    out = convert(with_splits(split, train="0:8"), tmp_path / "out", episodes="8-11")
    assert find_dataset(out).splits == {"train": []}


@pytest.mark.parametrize("text", [b"[0, 2.0]", b"\xef\xbb\xbf[\r\n 2,\r\n 0]\r\n", b"\xef\xbb\xbf0\r\n\r\n 2 \r\n2"])
def test_a_drop_file_is_a_list_or_lines_however_it_was_saved(tmp_path, text):
    (tmp_path / "drop").write_bytes(text)
    assert shown(convert(dataset(tmp_path / "in"), tmp_path / "out", drop=tmp_path / "drop")) == [1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"0\nx\n", "line 2"),
        (b"[0, 1.5]", "item 2"),
        (b"2.000", "line 1"),
        (b"\n", "is empty"),
        (b"[7]", "lacks: 7"),
        (b"0\n1\n2", "left"),
        (b"\xff\xfe0", "UTF-8"),
    ],
)
def test_a_bad_drop_file_is_refused_before_anything_is_written(tmp_path, text, message):
    (tmp_path / "drop").write_bytes(text)
    with pytest.raises(InputError, match=message):
        convert(dataset(tmp_path / "in"), tmp_path / "out", drop=tmp_path / "drop")
    assert not (tmp_path / "out").exists()


def test_repeats_keep_their_pictures_in_a_selection_and_go_with_a_dropped_episode(tmp_path):
    repeats = [episode(n, 5, origin=Origin(repeat_of=n)) for n in (1, 2, 1)]
    source = write(tmp_path / "in", [*(episode(n, 5) for n in range(3)), *repeats])
    chosen = convert(source, tmp_path / "chosen", episodes="2-5")
    assert shown(chosen) == [2, 1, 2, 1]
    assert [one.origin.repeat_of for one in find_dataset(chosen).episodes] == [None, None, 0, 1]
    (tmp_path / "drop").write_text("1")
    assert shown(convert(source, tmp_path / "rest", drop=tmp_path / "drop")) == [0, 2, 2]


def stitch_into(real, other, out, **options):
    return stitch(other, real, out, **options)


@pytest.mark.parametrize("command", [mix, stitch_into])
def test_rollouts_from_held_out_episodes_are_refused_even_by_force(toy, split, tmp_path, command):
    rollouts = write(tmp_path / "b1", continuations(toy))
    with pytest.raises(InputError, match=r"(?s)episodes 8-11 .*holds out.*--episodes 0-7 "):
        command(split, rollouts, tmp_path / "out", force=True)
    assert not (tmp_path / "out").exists()
    advised = convert(rollouts, tmp_path / "kept", episodes="0-7")
    assert set(shown(command(split, advised, tmp_path / "out").dataset)) == set(range(8))


@pytest.mark.parametrize("order", [1, -1])
def test_mix_refuses_rollouts_from_another_dataset(toy, tmp_path, order):
    training = write(tmp_path / "training", [episode(n, 70, AWKWARD[n % 2]) for n in range(20, 26)])
    inputs = training, write(tmp_path / "b1", continuations(toy, 3))
    with pytest.raises(InputError, match="other episodes"):
        mix(*inputs[::order], tmp_path / "out", force=True)


def test_rollouts_find_their_episodes_in_a_renumbered_selection(toy, tmp_path):
    selection = convert(toy.location, tmp_path / "b0", episodes="2-7")
    rollouts = write(tmp_path / "b1", continuations(toy, 5)[2:])
    for n, (_, _, _, cameras) in enumerate(contents(stitch(rollouts, selection, tmp_path / "b3").dataset), 2):
        assert cameras[0] == [(n, frame, 0) for frame in range(65 + n)]


def test_origins_without_a_fingerprint_of_their_episode_are_checked_by_number(toy, split, tmp_path):
    older = [replace(one, origin=replace(one.origin, episode_id=None)) for one in continuations(toy)]
    with pytest.raises(InputError, match="episodes 8-11"):
        mix(split, write(tmp_path / "all", older), tmp_path / "out")
    assert mix(split, write(tmp_path / "train", older[:8]), tmp_path / "out").episodes >= 16


def test_a_mix_holds_no_held_out_episode_and_no_copy_of_one(toy, split, tmp_path, capsys):
    result = mix(split, toy.location, tmp_path / "out")
    assert set(shown(result.dataset)) == set(range(8)) and '"test" split: 8-11' in capsys.readouterr().err


@pytest.mark.parametrize(("share", "stitched"), [(0.5, False), (0.1, False), (0.5, True)])
def test_the_evaluation_split_of_a_mix_holds_no_relative_of_a_training_episode(toy, tmp_path, share, stitched):
    other = write(tmp_path / "b1", continuations(toy, 4))
    if stitched:
        other = stitch(other, toy.location, tmp_path / "b3").dataset
    result = mix(toy.location, other, tmp_path / "out", share)
    assert not leaks(result.dataset, 0.1) and abs(result.share - share) < 0.01
    assert result.eval_split > 0.09 and not leaks(result.dataset, result.eval_split)
    assert leaks(result.dataset, result.eval_split + 0.001)


def test_rollouts_from_one_start_picture_are_relatives(toy, tmp_path):
    pictures = [20, 21, 22, 23, 22, 23]
    origins = (replace(origin_in(toy, None, 0, seed), start_image=f"{n}.png") for seed, n in enumerate(pictures))
    other = write(tmp_path / "b1", [episode(n, 70, AWKWARD[n % 2], next(origins)) for n in pictures])
    result = mix(toy.location, other, tmp_path / "out", share=0.32)
    assert result.eval_split == 0.5 and not leaks(result.dataset, 0.7) and leaks(result.dataset, 0.8)


def test_a_mix_says_what_to_do_when_no_episode_is_safe_to_evaluate_on(toy, tmp_path, capsys):
    result = mix(toy.location, write(tmp_path / "b1", continuations(toy)), tmp_path / "out")
    said = capsys.readouterr().err
    assert "leave eval_split at 0" in said and "episodes=" in said and result.eval_split == 0
