"""`simulator=` in a run."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from dreamreel.curate.verify import verify
from dreamreel.locations import find_dataset
from dreamreel.run.driver import plan, run
from dreamreel.run.jobs import MakeChunk, VerifyRollout
from dreamreel.run.status import status
from dreamreel.sandbox.replay import replay
from dreamreel.simulators.source import SHIPPED
from reelkit.errors import InputError, WorkError
from tests.factories import advised
from tests.support.advice import follows


@pytest.fixture
def config(config):
    return replace(config, entries=2, chunks=5, force=True)


def sandbox_but(folder, solved):
    """Return a simulator that is the sandbox, except that the expression `solved` says whether its task is."""
    text = SHIPPED["sandbox"].read_text().replace("return self.physics.solved", f"return {solved}")
    text = text.replace("        self.number =", "        self.played = []\n        self.number =")
    text = text.replace(
        "            self.physics.step", "            self.played.append(action)\n            self.physics.step"
    )
    (folder / "simulator.py").write_text(text)
    return str(folder / "simulator.py")


def count(jobs, kind):
    return sum(isinstance(job, kind) for job in jobs)


def test_adding_a_simulator_to_a_finished_run_generates_only_replacements(config, inline, tmp_path):
    first = find_dataset(run(config).dataset)
    doomed = first.episodes[1].action[0, 0]
    simulator = sandbox_but(tmp_path, f"self.physics.solved and self.played[0][0] != {float(doomed)!r}")
    inline.clear()

    verified = replace(config, simulator=simulator, until="report")
    result = run(verified)
    assert (count(inline, MakeChunk), count(inline, VerifyRollout)) == (5, 3)
    assert (result.verified, result.retries) == (2, {"task failed": 1}) and "2 episodes are verified" in str(result)
    second = find_dataset(result.dataset)
    assert np.array_equal(second.episodes[0].action, first.episodes[0].action)
    assert second.episodes[1].action[0, 0] != doomed and replay(second).successes == 2
    assert [one.origin.verified for one in (*first.episodes, *second.episodes)] == [False, False, True, True]
    assert '"verified"' in Path(result.report).read_text()

    inline.clear()
    assert run(verified) == status(config.out) == result and not inline


def test_a_verdict_overrules_the_label_gates_and_failures_end_with_the_budget(config, tmp_path):
    (tmp_path / "gates.py").write_text(
        "from idm.gates import label_gate\n"
        "@label_gate('It is longer than real episodes.')\n"
        "def too_long(labels, real): return 1e6 if len(labels.action) > 160 else 1\n"
    )
    gated = replace(config, entries=1, gates=True, extra_gates=str(tmp_path / "gates.py"), retries=0, tolerance=100)
    with pytest.raises(WorkError, match="too_long"):
        run(gated)
    assert run(replace(gated, simulator="sandbox")).verified == 1

    with pytest.raises(WorkError, match="failed their task in the simulator"):
        run(replace(config, entries=1, chunks=1, retries=2, simulator="sandbox"))
    assert status(config.out).chunks == 3


def test_no_rollout_starts_where_the_simulator_cannot_judge_it(config, real, inline, tmp_path):
    """Here a task is solved from frame 10 on, and never in the first real episode."""
    dataset = find_dataset(real)
    simulator = sandbox_but(tmp_path, f"len(self.played) >= 10 and self.number != {dataset.episodes[0].origin.scene}")
    config = replace(config, entries=4, chunks=1, start="spread", simulator=simulator)
    made = find_dataset(run(config).dataset)
    assert len(made.episodes) == 4 and count(inline, MakeChunk) == 4
    assert all(one.origin.episode != 0 and one.origin.start_frame < 10 for one in made.episodes)
    assert sorted(one.task for one in made.episodes) == sorted(one.task for one in dataset.episodes)

    starts = [(0, 0), (1, 10), (1, 9)]
    (tmp_path / "batch.json").write_text(json.dumps([{"heldout_ep_idx": e, "init_frame": f} for e, f in starts]))
    result = run(replace(config, entries=str(tmp_path / "batch.json")))
    assert result.rejections == {"its real episode does not replay": 1, "solved at its start": 1}
    assert (result.entries.done, result.chunks) == (1, 1)


def test_a_simulator_that_replays_nothing_stops_the_run_before_any_chunk_until_it_is_mended(config, inline, tmp_path):
    simulator = sandbox_but(tmp_path, f"Path({str(tmp_path / 'assets')!r}).read_text() and self.physics.solved")
    config = replace(config, entries=1, simulator=simulator)
    with pytest.raises(WorkError, match=r"(?s)1 of 1 real episodes.*FileNotFoundError"):
        run(config)
    assert not count(inline, MakeChunk)
    (tmp_path / "assets").write_text("installed")
    assert run(config).verified == 1


@follows("dreamreel.curate.new_scenes.make_scenes")
def test_new_scenes_go_through_a_run_and_can_be_verified_wherever_the_export_goes(config, real, tmp_path, cli):
    message = cli("scenes", real, "--simulator", "sandbox", "--count", 2, "--out", tmp_path / "new scenes")[2]
    command = advised(message, MODEL="sandbox", IDM="sandbox", NEW=config.out)
    code, printed, message = cli(*command, "gates=false", "force=true", "until=export", "--json")
    assert code == 0 and json.loads(printed)["verified"] == 2, message

    assert cli("videos", config.out, "--out", tmp_path / "clips")[0] == 0
    cli("idm", "label", "sandbox", tmp_path / "clips", "--real", real, "--out", tmp_path / "labelled")
    shutil.rmtree(tmp_path / "new scenes")
    assert verify(config.out, real, "sandbox").successes == 2
    assert not verify(tmp_path / "labelled", real, "sandbox").unverified
    assert not any(one.origin.verified for one in find_dataset(tmp_path / "labelled").episodes)


def test_an_entry_may_give_one_image_for_each_camera_and_several_instructions(config, real, tmp_path):
    dataset = find_dataset(real)
    views = dataset.episodes[0].views([0])
    images = {key.rpartition(".")[2]: f"{number}.png" for number, key in enumerate(views)}
    for name, frames in zip(images.values(), views.values(), strict=True):
        Image.fromarray(frames[0]).resize((128, 128), Image.Resampling.NEAREST).save(tmp_path / name)
    tasks = sorted({one.task for one in dataset.episodes})
    batch = tmp_path / "batch.json"
    batch.write_text(json.dumps([{"input_video": dict(reversed(images.items())), "prompt": tasks}]))
    config = replace(config, entries=str(batch), chunks=1)

    made = find_dataset(run(config).dataset)
    assert [one.task for one in made.episodes] == tasks
    for key, frames in made.episodes[1].views([0]).items():
        assert np.abs(frames.astype(int) - views[key]).mean() < 5

    with pytest.raises(InputError, match="has no scene"):
        plan(replace(config, simulator="sandbox"))
    batch.write_text(json.dumps([{"input_video": {"left": "0.png"}, "prompt": tasks[0]}]))
    with pytest.raises(InputError, match="one image for each camera"):
        plan(config)


def test_plan_says_how_to_use_the_scenes_and_finds_a_missing_package(real, tmp_path, cli):
    command = "plan", "pilot", f"dataset={real}", f"out={tmp_path}"
    advice = cli(*command)[2].partition(" add ")[2].split()[0]
    code, _, message = cli(*command, advice)
    assert (advice, code) == ("simulator=sandbox", 0) and "has its scenes" not in message
    code, _, message = cli(*command, "simulator=robosuite")
    assert code == 2 and "No module named 'robosuite'" in message and "simulator_python=" in message
