from dataclasses import replace

import numpy as np

from dreamreel.locations import find_dataset
from dreamreel.sandbox import TUNING_LAYOUTS, WEIGHTS
from dreamreel.sandbox.expert import Expert
from dreamreel.sandbox.renderer import Renderer
from dreamreel.sandbox.replay import succeeds
from dreamreel.sandbox.scene import CHAIN, Scene
from dreamreel.sandbox.simulator import Simulator


def test_the_expert_succeeds_at_its_own_pace_and_clear_of_the_joint_limits():
    low, high = np.array([limits for _, _, limits in CHAIN]).T
    lengths = []
    for number in range(TUNING_LAYOUTS, TUNING_LAYOUTS + 30):
        simulator = Simulator(Scene.numbered(number))
        joints = []
        for action in Expert(simulator, number):
            simulator.step(action)
            joints.append(simulator.state[:7])
        assert simulator.solved and (joints > low + 0.1).all() and (joints < high - 0.1).all()
        lengths.append(len(joints))
    assert 80 < min(lengths) < 105 < 130 < max(lengths) < 170


def test_replay_tells_right_actions_from_nearly_right_ones(real, cli):
    assert '"successes": 4' in cli("sandbox", "replay", real, "--json")[1]
    for episode in find_dataset(real).episodes:
        assert not succeeds(0.8 * episode.action, episode.origin)
        assert succeeds(episode.action[40:], replace(episode.origin, start_frame=40))
        assert not succeeds(episode.action[40:], episode.origin)


def test_action_t_leads_from_frame_t_to_the_next(real):
    episode = find_dataset(real).episodes[0]
    simulator = Simulator(Scene.numbered(episode.origin.scene))
    for action in episode.action[:20]:
        simulator.step(action)
    assert np.array_equal(simulator.state, episode.state[20])
    filmed = np.stack(list(episode.views([19, 20, 21]).values()), axis=1).astype(int)
    assert np.abs(filmed - Renderer(simulator).render()).mean(axis=(1, 2, 3, 4)).argmin() == 1


def test_the_varied_look_changes_the_video_and_nothing_else(real, cli, tmp_path):
    plain = find_dataset(real).episodes[0]
    cli("sandbox", "record", tmp_path / "varied", "--episodes", 1, "--seed", plain.origin.scene, "--look", "varied")
    (varied,) = find_dataset(str(tmp_path / "varied")).episodes
    assert np.array_equal(varied.state, plain.state) and np.array_equal(varied.action, plain.action)
    for camera, frames in varied.views([0]).items():
        assert np.abs(frames.astype(int) - plain.views([0])[camera]).mean() > 15


def test_each_varied_scene_has_a_look_of_its_own_that_stays_the_same():
    simulator = Simulator(Scene.numbered(0))
    first, again, other = (Renderer(simulator, "varied", number).render().astype(int) for number in (0, 0, 1))
    assert np.array_equal(first, again) and np.abs(first - other).mean() > 15


def test_physics_that_diverges_solves_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    simulator = Simulator(Scene.numbered(0))
    simulator.data.qvel[0] = 1e12
    for _ in range(3):
        simulator.step(np.zeros(7))
    assert simulator.opening == 0 and not simulator.solved and not list(tmp_path.iterdir())


def test_the_shipped_weights_are_small():
    assert sum(path.stat().st_size for path in WEIGHTS.rglob("*")) < 15e6
