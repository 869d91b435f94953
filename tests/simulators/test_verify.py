import json
import sys
from dataclasses import replace

import pytest

from dreamreel.curate.mix import mix
from dreamreel.curate.readme import write_readme
from dreamreel.curate.verify import verify
from dreamreel.locations import find_dataset
from dreamreel.sandbox.replay import replay
from dreamreel.simulators import process
from reelkit.episode import Origin
from reelkit.errors import InputError
from tests.factories import write

PLAY = "    def play(self, actions):\n"


def test_each_episode_is_played_from_its_own_start_and_the_successes_are_written(puck, tmp_path, cli):
    made = puck.write(
        "made",
        [
            puck.continuation(0, start_frame=4),
            puck.continuation(1, start_frame=4, gain=0.2),
            puck.continuation(2, start_frame=9),  # the puck has arrived already
            puck.continuation(3, start_frame=0, gain=2),  # this would succeed, but the real episode does not
            puck.continuation(1, start_frame=5, real_frames=5),
            puck.continuation(1, start_frame=9, real_frames=9),
            replace(puck.continuation(0, start_frame=0), origin=Origin(synthetic=True, start_image="photo.png")),
        ],
    )
    command = "verify", made, "--real", puck.real, "--simulator", puck.simulator
    code, printed, _ = cli(*command, "--json", "--out", tmp_path / "kept")
    result = json.loads(printed)
    assert (code, result["episodes"], result["successes"], result["failed"]) == (0, 7, 2, [1, 2, 5])
    assert result["solved_at_start"] == [2, 5]
    assert result["unverified"] == {
        "its real episode does not replay": [3],
        "it does not say which scene it starts in": [6],
    }
    kept = find_dataset(tmp_path / "kept")
    assert [(one.origin.episode, one.origin.verified) for one in kept.episodes] == [(0, True), (1, True)]
    assert "2 episodes are verified" in write_readme(kept)


def test_real_episodes_and_the_repeats_of_a_mix_are_counted_by_task(puck, tmp_path):
    result = verify(puck.real, puck.real, puck.simulator)
    assert {task: counts.successes for task, counts in result.tasks.items()} == {"go left": 2, "go right": 1}

    mix(puck.real, puck.write("made", [puck.continuation(0, start_frame=0)]), tmp_path / "mix", force=True)
    result = verify(tmp_path / "mix", puck.real, puck.simulator)
    assert (result.episodes, result.successes) == (8, 7)


def test_a_simulator_that_replays_no_real_episode_verifies_nothing(puck, tmp_path, cli):
    backwards = puck.changed("+ actions.sum", "- actions.sum")
    command = "verify", puck.write("made", [puck.continuation(0, 0, gain=-1)]), "--real", puck.real
    code, printed, _ = cli(*command, "--simulator", backwards)
    assert code == 1 and "0 of 1" in printed and "its real episode does not replay" in printed
    assert cli(*command, "--simulator", backwards, "--out", tmp_path / "kept")[0] == 1
    assert not (tmp_path / "kept").exists()


@pytest.mark.parametrize(
    ("trouble", "cause"),
    [
        ("__import__('os').abort()", "ended with the code -6"),
        ("__import__('time').sleep(600)", "gave no answer"),
        ("1 / 0", "ZeroDivisionError"),
        ("input()", "EOFError"),
    ],
)
def test_a_crash_or_a_hang_costs_one_episode(puck, monkeypatch, trouble, cause):
    def with_short_deadline(self, method, **arguments):
        is_troubled = method == "replay" and abs(arguments["actions"][0][0]) > 1 and "sleep" in trouble
        self._slowest_seconds = 0
        return ask(self, method, **arguments) if not is_troubled else impatient(self, method, **arguments)

    def impatient(self, method, **arguments):
        with monkeypatch.context() as patch:
            patch.setattr(process, "MIN_DEADLINE_SECONDS", 0.1)
            return ask(self, method, **arguments)

    ask = process.SimulatorProcess._ask
    monkeypatch.setattr(process, "cores", lambda: 1)
    monkeypatch.setattr(process.SimulatorProcess, "_ask", with_short_deadline)
    troubled = puck.changed(PLAY, f"{PLAY}        print('a step')\n        if abs(actions).sum() > 1: {trouble}\n")
    made = puck.write("made", [puck.continuation(0, 0), puck.continuation(0, 0, gain=50), puck.continuation(1, 0)])
    result = verify(made, puck.real, troubled)
    ((said, numbers),) = result.unverified.items()
    assert (result.successes, result.failed, numbers) == (2, [], [1]) and cause in said


def test_a_process_is_started_once_for_many_episodes_and_again_after_it_is_killed(puck, tmp_path, monkeypatch):
    starts = tmp_path / "starts"
    counting = puck.changed(
        PLAY,
        f"    with open({str(starts)!r}, 'a') as file: file.write('.')\n\n{PLAY}"
        f"        if self.position[1] > 0.5 and open({str(starts)!r}).read() == '.': __import__('os').abort()\n",
    )
    monkeypatch.setattr(process, "cores", lambda: 1)
    assert verify(puck.real, puck.real, counting).failed == [3]
    assert starts.read_text() == ".."


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("import json", "import robocasa", "No module named 'robocasa'.*line 3.*--python"),
        ("class Simulator", "class Sim", "must define a class Simulator"),
        ("import json", "import json +", "SyntaxError"),
    ],
)
def test_a_simulator_that_cannot_start_gives_one_message(puck, old, new, cause):
    with pytest.raises(InputError, match=f"(?s){cause}"):
        verify(puck.real, puck.real, puck.changed(old, new))


def test_wrong_names_are_refused(puck, real):
    with pytest.raises(InputError, match="did you mean robosuite"):
        verify(puck.real, puck.real, "robosuit")
    with pytest.raises(InputError, match="no program at"):
        verify(puck.real, puck.real, puck.simulator, python="env/bin/python")
    with pytest.raises(InputError, match="2 wide at 10 fps"):
        verify(puck.real, real, puck.simulator)
    with pytest.raises(InputError, match="not recorded in the sandbox"):
        verify(puck.real, puck.real, "sandbox")


def test_the_users_python_needs_nothing_of_ours(puck, monkeypatch):
    checked = puck.changed(
        PLAY, f"{PLAY}        assert not {{'dreamreel', 'reelkit'}} & set(__import__('sys').modules)\n"
    )
    assert verify(puck.real, puck.real, checked, python=sys.executable).successes == 3


def test_in_the_sandbox_it_agrees_with_the_sandboxs_own_replay(real, tmp_path):
    dataset = find_dataset(real)
    episodes = [replace(one, action=one.action * (0.2 if n == 2 else 1)) for n, one in enumerate(dataset.episodes)]
    write(tmp_path / "made", episodes, like=dataset.template)
    assert verify(tmp_path / "made", real, "sandbox").failed == replay(find_dataset(tmp_path / "made")).failed == [2]
