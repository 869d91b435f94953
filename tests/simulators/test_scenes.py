import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from dreamreel.curate.new_scenes import make_scenes
from dreamreel.sandbox import FRESH_LAYOUTS
from dreamreel.sandbox.record import demonstrate, record
from reelkit.errors import InputError, WorkError
from tests.factories import files


def items_and_pictures(folder):
    items = json.loads((folder / "batch.json").read_text())
    return items, [
        {key: np.array(Image.open(folder / name)) for key, name in item["input_video"].items()} for item in items
    ]


@pytest.mark.parametrize("upside_down", [False, True])
def test_new_scenes_have_the_datasets_own_state_order_and_orientation(puck, tmp_path, cli, upside_down):
    """This dataset stores y before x, which the simulator's file is told only for restoring a scene."""
    episodes = [puck.episode(*pair, upside_down) for pair in zip(puck.starts, puck.actions, strict=True)]
    real = puck.write("swapped", [replace(one, state=one.state[:, ::-1]) for one in episodes])
    simulator = puck.changed('["state"])', '["state"])[::-1]')

    assert cli("scenes", real, "--simulator", simulator, "--count", 5, "--out", tmp_path / "new")[0] == 0
    items, pictures = items_and_pictures(tmp_path / "new")
    assert [item["prompt"] for item in items] == ["go left", "go right"] * 2 + ["go left"]
    for seed, (item, views) in enumerate(zip(items, pictures, strict=True)):
        y, x = np.random.default_rng(seed).uniform(-0.8, 0.8, size=2)
        assert item["start_state"] == pytest.approx([y, x])
        rows, columns = np.nonzero(views["observation.images.top"][..., 0] > 128)
        seen = np.array([columns.mean(), rows.mean()]) / 15.5 - 1
        assert seen == pytest.approx([x, -y if upside_down else y], abs=0.04)


def test_a_scene_that_is_solved_at_its_start_is_left_out_and_seeds_decide_the_rest(puck, tmp_path):
    sometimes_solved = puck.changed("size=2)", "size=2) * (seed != 1)")
    make_scenes(puck.real, sometimes_solved, 3, tmp_path / "a")
    make_scenes(puck.real, sometimes_solved, 2, tmp_path / "b", seed=2)
    first, later = (items_and_pictures(tmp_path / name)[0] for name in "ab")
    assert [item["dreamreel"]["scene"] for item in first] == ["000000/scene", "000002/scene", "000003/scene"]
    assert later == first[1:]

    before = files(tmp_path / "a")
    with pytest.raises(InputError):
        make_scenes(puck.real, sometimes_solved, 1, tmp_path / "a")
    assert files(tmp_path / "a") == before


@pytest.mark.parametrize(
    ("old", "new", "error", "cause"),
    [
        ("40, np.uint8", "140, np.uint8", InputError, "no picture that looks like observation.images.top"),
        ('"position": self.position', '"position": 100 * self.position', InputError, "state dimension x"),
        ("default_rng(seed)", "default_rng(0)", WorkError, "same as an earlier one"),
        ('"top": picture', '"top": picture, "name": "puck"', WorkError, "name is not one"),
        ("def new_scene", "def other_scene", InputError, "new_scene"),
    ],
)
def test_scenes_that_would_be_wrong_are_refused(puck, tmp_path, old, new, error, cause):
    with pytest.raises(error, match=cause):
        make_scenes(puck.real, puck.changed(old, new), 3, tmp_path / "new")
    assert not (tmp_path / "new/batch.json").exists()
    make_scenes(puck.real, puck.simulator, 3, tmp_path / "new")


def test_the_sandboxs_new_scenes_have_the_look_of_the_real_dataset(tmp_path):
    make_scenes(record(tmp_path / "real", 1, seed=5, look="varied"), "sandbox", 1, tmp_path / "new", seed=7)
    (item,), (views,) = items_and_pictures(tmp_path / "new")
    expected = demonstrate(FRESH_LAYOUTS + 7, "varied")
    assert item["prompt"] == expected.task and item["start_state"] == pytest.approx(expected.state[0].tolist())
    for key, frames in expected.views([0]).items():
        assert np.abs(views[key].astype(int) - frames[0]).mean() < 8  # which compression explains
