import json

import pytest

from dreamreel.curate.batch import read_batch, with_origins
from dreamreel.curate.selection import select_real
from reelkit.episode import Origin
from reelkit.errors import InputError
from reelkit.lerobot.reader import open_dataset
from tests.factories import AWKWARD, dataset, edit_json, episode, with_splits, write


@pytest.fixture
def eight(tmp_path):
    return dataset(tmp_path / "eight", [5] * 8)


@pytest.mark.parametrize(
    ("splits", "choice", "numbers"),
    [
        ({"train": "0:6", "test": "6:8"}, {}, [0, 1, 2, 3, 4, 5]),
        ({"train": "0:6", "test": "6:8"}, {"split": "test"}, [6, 7]),
        ({"train": "0:6", "test": "6:8"}, {"split": "all", "episodes": "5-7"}, [5, 6, 7]),
        ({"train": "0:6", "test": "6:8"}, {"episodes": "0-1, 4-7", "tasks": AWKWARD[:1]}, [0, 4]),
        ({"train": "0:8", "val": ":3"}, {}, [3, 4, 5, 6, 7]),
        ({"train": "0:3"}, {}, [0, 1, 2]),
        ({"train": "0:100"}, {}, list(range(8))),
        ({}, {}, list(range(8))),
    ],
)
def test_a_selection_holds_the_train_split_unless_told_otherwise(eight, splits, choice, numbers):
    whole = open_dataset(with_splits(eight, **splits))
    chosen = select_real(whole, **choice)
    assert chosen.numbers == numbers and chosen.episodes == [whole.episodes[n] for n in numbers]
    assert (chosen.fingerprint, chosen.schema, chosen.location) == (whole.fingerprint, whole.schema, whole.location)
    assert len(chosen.state) == 5 * len(numbers)


def test_only_real_episodes_are_selected_and_the_others_say_why_not(tmp_path, capsys):
    origins = [Origin(), Origin(synthetic=True), Origin(idm="abc"), Origin(repeat_of=0), Origin()]
    folder = write(tmp_path, [episode(n % 3, 5, origin=origin) for n, origin in enumerate(origins)])
    chosen = select_real(open_dataset(with_splits(folder, train="0:4", test="4:5")))
    said = capsys.readouterr().err
    assert chosen.numbers == [0]
    for number, why in enumerate(["synthetic", "labelled by an IDM", "repeating", '"test" split'], 1):
        assert why in said
        with pytest.raises(InputError, match=why):
            chosen.episode(number)


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ({"split": "tset"}, "choose from train, test"),
        ({"episodes": "6-7"}, '(?s)no episode .* is left.*"test" split: 6-7'),
        ({"episodes": "0-8"}, "no episode 8"),
        ({"episodes": "0:4"}, "as in 0-99,120"),
        ({"episodes": "4-2"}, "rising range"),
        ({"tasks": ["say hi & <b>go</b>"]}, "did you mean"),
    ],
)
def test_a_selection_that_cannot_be_meant_is_refused(eight, choice, message):
    with pytest.raises(InputError, match=message):
        select_real(open_dataset(with_splits(eight, train="0:6", test="6:8")), **choice)


def test_a_split_that_cannot_be_read_is_a_fault_and_gives_no_training_data(eight):
    whole = open_dataset(with_splits(eight, train="80%"))
    assert "not a range" in whole.faults[0]
    with pytest.raises(InputError, match="correct `splits`"):
        select_real(whole)


def test_no_episode_is_taken_for_real_when_the_origins_no_longer_line_up(tmp_path):
    folder = write(tmp_path, [episode(n, 5, origin=Origin(synthetic=n > 0)) for n in range(3)])
    edit_json(folder / "meta/dreamreel.json", lambda notes: notes["origins"].pop())
    with pytest.raises(InputError, match="cannot be told apart"):
        select_real(open_dataset(folder))


def test_a_batch_entry_in_a_held_out_episode_is_refused(eight, tmp_path):
    (tmp_path / "batch.json").write_text(json.dumps([{"heldout_ep_idx": 7, "init_frame": 0}]))
    chosen = select_real(open_dataset(with_splits(eight, train="0:6", test="6:8")))
    with pytest.raises(InputError, match=r'entry 0 .*"test" split'):
        read_batch(tmp_path / "batch.json", chosen)


def test_an_origin_names_its_entry_its_picture_and_the_users_own_keys(eight, tmp_path):
    items = [
        {"heldout_ep_idx": 1, "init_frame": 0},
        {"input_video": "starts/b.png", "prompt": "push", "kitchen": 4, "extra": [1]},
    ]
    (tmp_path / "batch.json").write_text(json.dumps(items))
    clips = open_dataset(dataset(tmp_path / "clips", [5, 5]))
    stored = open_dataset(write(tmp_path / "out", with_origins(clips, open_dataset(eight), tmp_path / "batch.json")))
    assert [(e.origin.entry, e.origin.start_image, e.origin.batch) for e in stored.episodes] == [
        (0, None, None),
        (1, "starts/b.png", {"kitchen": 4, "extra": [1]}),
    ]
