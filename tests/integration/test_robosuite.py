"""The robosuite test bed, with real robosuite in its own environment, at two episodes for each task."""

import json
import os

import h5py
import numpy as np
import pytest

from benchmarks import robosuite as bed
from benchmarks.robosuite import caching, recordings, replay, world_model

AGENTVIEW = "observation.images.agentview"
NO_ACTIONS = np.zeros((5, 7))


@pytest.fixture(scope="module", autouse=True)
def small_bed(tmp_path_factory, lacking):
    if not os.path.exists(os.environ.get("ROBOSUITE_PYTHON", "")):
        lacking("needs robosuite's Python in ROBOSUITE_PYTHON: `make integration` sets it up")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(caching, "CACHE", tmp_path_factory.mktemp("cache"))
        patch.setitem(recordings.EPISODES_PER_TASK, "training", 2)
        patch.setattr(world_model, "SETTINGS", {"codec_steps": 2, "steps": 2, "batch": 2})
        yield
    replay.demos.cache_clear()


def test_the_files_are_robomimics_and_the_dataset_holds_their_rows_upright():
    lift, door = bed.hdf5_files("training")
    episodes = bed.dataset("training").episodes
    assert [episode.task for episode in episodes] == ["lift the cube"] * 2 + ["open the door"] * 2
    with h5py.File(door) as file:
        demo = file["data/demo_1"]
        assert json.loads(file["data"].attrs["env_args"])["env_name"] == "Door"
        assert demo.attrs["num_samples"] == len(demo["states"]) == len(episodes[3])
        np.testing.assert_allclose(episodes[3].action, demo["actions"], atol=1e-6)
        # A flattened state has the time, and then the arm's joints. robosuite observes a few ms before a step ends.
        joints = demo["states"][:, 1:8]
        assert np.abs(episodes[3].state[:, :7] - joints).max() < np.abs(np.diff(joints, axis=0)).max() / 5
    with h5py.File(lift) as file:
        bottom_row = file["data/demo_0/obs/agentview_image"][0, -1].astype(int)
    assert (bottom_row[:, 0] > bottom_row[:, 2] + 50).all(), "the yellow table is at the bottom, not the blue sky"


def test_true_actions_lead_to_the_recorded_state_in_any_order_of_scenes():
    simulator = replay.Simulator()
    for number in 3, 0, 2, 1:
        demo = replay.demos("training")[number]
        answer = simulator.play(demo, demo.actions[:-1])
        assert answer["solved"] and answer["state"] == pytest.approx(demo.states[-1], abs=1e-3)
    simulator.close()


def test_each_scene_gets_its_own_actions():
    true = [episode.action for episode in bed.dataset("training").episodes]
    assert bed.replayed("training", [true[0], NO_ACTIONS, None, true[3]]) == [True, False, True]
    assert bed.replayed("training", [true[2], true[1], true[0], NO_ACTIONS]) == [False, True, False, False]


def test_a_simulator_that_fails_is_not_taken_for_a_failed_task():
    with pytest.raises(SystemExit, match="the simulator ended"):
        replay.Simulator().play(replay.demos("training")[0], NO_ACTIONS[:, :3])


def test_generated_video_begins_with_each_real_first_frame():
    for episode, views in zip(bed.dataset("training").episodes, bed.generated("training"), strict=True):
        assert views[AGENTVIEW].shape == (1 + 32 * world_model.CHUNKS, 64, 64, 3)
        np.testing.assert_array_equal(views[AGENTVIEW][:1], episode.views([0])[AGENTVIEW])
