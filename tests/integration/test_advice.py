"""What a message about a run, a model or a training advises works when it is followed."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import pytest

from dreamreel.locations import find_card, find_dataset, find_idm
from dreamreel.run.jobs import MakeChunk
from dreamreel.simulators.source import SHIPPED
from reelkit.training import loop
from reelkit.video.images import encode_image
from tests.conftest import ROOT
from tests.factories import advised, dataset, with_splits
from tests.support import random_cosmos
from tests.support.advice import AWKWARD_FOLDER, follows, refused, succeed
from tests.support.dreamgen import write_json

BRIEFLY = "steps=2", "batch=2", "device=cpu"
# The least run that exports from the dataset `real`. Later words replace these.
SMALL = "pilot", "dataset=real", "out=run", "entries=1", "chunks=1", "gates=false", "force=true", "until=export"
REJECTING = "gates=true", "tolerance=0", "retries=0"

# An IDM whose labels fail several checks of the audit.
STILL_IDM = """
import numpy as np

OUTPUTS = ["action", "state"]

def load(schema, device):
    def predict(views):
        return {name: np.zeros((len(views[min(views)]), len(getattr(schema, name)))) for name in OUTPUTS}
    return predict
"""


@pytest.fixture(autouse=True)
def work(real, tmp_path, monkeypatch, inline):
    """Messages give absolute locations, and in this working directory each of those needs quotes."""
    shutil.copytree(real, tmp_path / AWKWARD_FOLDER / "real")
    monkeypatch.chdir(tmp_path / AWKWARD_FOLDER)
    monkeypatch.setattr("gen.miniature.AUTOENCODER_BATCH", 4)  # for speed
    monkeypatch.setattr(loop, "BATCH_NORM_BATCHES", 2)


@pytest.fixture
def toy(work):
    """Four episodes of another robot than the sandbox's, with other cameras."""
    return dataset("toy", [40] * 4)


@pytest.fixture(scope="module")
def cosmos(tmp_path_factory, guardrail_weights):
    return random_cosmos.save(random_cosmos.pipeline("predict2"), tmp_path_factory.mktemp("my cosmos"))


def chunks_made(jobs):
    return sum(isinstance(job, MakeChunk) for job in jobs)


@follows("dreamreel.exports.dataset_of_run")
def test_a_run_that_is_given_as_a_dataset_points_to_its_status_and_its_exports(cli):
    succeed(cli, "run", *SMALL, "until=generate")
    assert "not complete" in succeed(cli, *advised(refused(cli, "inspect", "run")))

    succeed(cli, "run", *SMALL)
    refused(cli, "run", *SMALL, *REJECTING)
    error = refused(cli, "inspect", "run")
    assert "1 rejected" in succeed(cli, *advised(error))
    succeed(cli, "inspect", error.rpartition(", name ")[2].strip())

    succeed(cli, "run", *SMALL, "seed=1")
    listed = succeed(cli, *advised(cli("inspect", "run")[2]))
    assert "seed=0" in listed and "seed=1" in listed


@follows("dreamreel.run.videos.write_videos")
def test_videos_points_to_the_status_of_an_empty_run_and_to_the_labelling_of_its_clips(cli):
    refused(cli, "run", *SMALL, *REJECTING)
    assert "rejected by" in succeed(cli, *advised(refused(cli, "videos", "run", "--out", "clips")))

    succeed(cli, "run", *SMALL, "until=generate", "entries=2", "chunks=3")
    succeed(cli, *advised(succeed(cli, "videos", "run", "--out", "clips"), IDM="sandbox", NEW="b1"))
    assert [one.origin.synthetic for one in find_dataset("b1").episodes] == [True, True]


@follows("dreamreel.locations.fit_card", "idm.source._advice_to_train")
def test_a_run_on_another_robot_works_after_the_two_advised_trainings(toy, cli):
    # The models that do not fit are where the trainings write by default.
    for command in ("finetune",), ("idm", "train"):
        succeed(cli, *command, "dataset=real", *BRIEFLY)
    command = ["run", *SMALL, f"dataset={toy}", "model=models/world", "idm=models/idm"]
    for _ in range(2):
        training = advised(refused(cli, *command), NEW="new")
        printed = succeed(cli, *training, *BRIEFLY)
        key = re.search(r"^(model|idm)=", printed, re.MULTILINE)[1]
        command.append(f"{key}={Path('new').rename(key)}")
    succeed(cli, *command)
    assert find_dataset("run").schema.robot == "point"


@follows("idm.card.read_idm_card")
def test_a_missing_idm_is_trained_by_the_advised_command(toy, cli):
    command = "idm", "eval", "my idm", dataset("others", [30] * 5)
    succeed(cli, *advised(refused(cli, *command), REAL=toy), *BRIEFLY)
    succeed(cli, *command)


@follows("idm.training_schema.training_schema")
def test_a_new_folder_trains_with_the_meaning_that_inspect_shows(toy, cli):
    succeed(cli, "idm", "train", f"dataset={toy}", "out=idm", *BRIEFLY)
    succeed(cli, "convert", toy, "--out", "declared", "--declare", "action[0]=target")
    warning = succeed(cli, "idm", "train", "dataset=declared", "out=idm", *BRIEFLY, "steps=4")
    assert "target" in succeed(cli, *advised(warning), "declared")
    assert "present meaning" not in succeed(cli, "idm", "train", "dataset=declared", "out=new", *BRIEFLY)
    assert [find_idm(name).schema.action[0].mode for name in ("idm", "new")] == [None, "target"]


@follows("dreamreel.locations.find_card")
def test_weights_without_a_card_run_once_they_have_one(cosmos, cli):
    weights = shutil.copytree(cosmos, "weights")
    Path(weights, "model.yaml").unlink()
    command = "run", *SMALL, "until=generate", "device=cpu"
    error = refused(cli, *command, f"model={weights}")
    succeed(
        cli, *advised(error), weights, "--base", cosmos, "--dataset", "real", "--steps-per-frame", 1, "--out", "new"
    )
    succeed(cli, *command, "model=new")


@follows("gen.card.Card")
def test_a_card_for_other_cameras_is_replaced_in_either_advised_way(cosmos, toy, cli):
    tiles = find_card(cosmos).fitted(find_dataset("real").schema).tiles
    Path("other.yaml").write_bytes(replace(find_card(cosmos), tiles=tiles).to_yaml())
    command = "run", *SMALL, f"dataset={toy}", "until=generate", "device=cpu"
    to_write, to_tune = refused(cli, *command, "model=other.yaml").split(", or ")
    succeed(
        cli, *advised(to_write), cosmos, "--base", cosmos, "--dataset", toy, "--steps-per-frame", 1, "--out", "card"
    )
    succeed(cli, *advised(to_tune), f"dataset={toy}", "out=tuned", *BRIEFLY)
    for model in "card", "tuned":
        succeed(cli, *command, f"model={model}")


@follows("dreamreel.sandbox.replay.replay")
def test_what_the_sandbox_records_can_be_replayed(toy, cli):
    succeed(cli, *advised(refused(cli, "sandbox", "replay", toy)), "new", "--episodes", 1)
    assert "1 of 1 episodes succeed" in succeed(cli, "sandbox", "replay", "new")


@follows("dreamreel.curate.lineage._advice")
def test_rollouts_that_are_generated_again_by_default_come_from_the_train_split(cli):
    with_splits("real", train="0:3", test="3:4")
    succeed(cli, "run", *SMALL, "split=test")
    mix = "mix", "real", "run", "--out", "b2", "--force"
    succeed(cli, *advised(refused(cli, *mix)), *SMALL)
    succeed(cli, *mix)


def test_a_mix_gets_a_safe_evaluation_split_once_the_run_leaves_episodes_out(cli):
    succeed(cli, "run", *SMALL, "entries=4")
    key = re.search(r"out of the run, with `(\w+=)`", succeed(cli, "mix", "real", "run", "--out", "leaky", "--force"))[
        1
    ]
    succeed(cli, "run", *SMALL, "entries=4", f"{key}0-1")
    assert json.loads(cli("mix", "real", "run", "--out", "b2", "--force", "--json")[1])["eval_split"] > 0


def test_a_run_that_fails_its_audit_exports_with_the_advised_settings_and_generates_nothing_again(cli, inline):
    Path("still.py").write_text(STILL_IDM)
    command = ["run", *SMALL, "force=false", "idm=still.py"]
    error = refused(cli, *command)
    succeed(cli, *command, error.split()[-1])
    for _ in range(len(error.splitlines())):  # each line may be a failed check
        code, _, error = cli(*command)
        if code:
            command += shlex.split(re.search(r"add (waive=.+);", error)[1])
    assert code == 0 and find_dataset("run").audit["passed"] and chunks_made(inline) == 1


def test_rollouts_that_a_gate_rejects_are_kept_in_either_advised_way_without_generating_again(cli, inline):
    command = "run", *SMALL, *REJECTING
    to_raise, to_set = re.search(r"raise (\w+=) or set (\S+);", refused(cli, *command)).groups()
    succeed(cli, *command, f"{to_raise}1000")
    succeed(cli, *command, to_set)
    assert chunks_made(inline) == 1


def test_the_advised_number_of_chunks_lasts_as_long_as_the_real_episodes(cli):
    command = *SMALL, "entries=2"
    enough = re.search(r"(\S+) is enough", succeed(cli, "plan", *command))[1]
    succeed(cli, "run", *command, enough)
    real = find_dataset("real")
    assert all(len(one) >= len(real.episode(one.origin.episode)) for one in find_dataset("run").episodes)


def test_an_entry_outside_the_split_is_taken_with_a_split_that_holds_it(cli):
    with_splits("real", train="0:3", test="3:4")
    command = "plan", *SMALL, f"entries={write_json('batch.json', [{'heldout_ep_idx': 3, 'init_frame': 0}])}"
    succeed(cli, *command, re.search(r"choose a `(\w+)`", refused(cli, *command))[1] + "=test")


def test_each_sampler_and_context_that_is_offered_can_be_used(cli):
    for key, wrong, offered in ("sampler", "stock", r"use (\w+) or (\w+)"), ("context", 4, r"be (\d) or (\d)"):
        for value in re.search(offered, refused(cli, "run", *SMALL, f"{key}={wrong}")).groups():
            succeed(cli, "run", *SMALL, "until=generate", f"{key}={value}")


def test_a_model_in_a_python_file_runs_as_its_two_messages_advise(cli):
    shutil.copy(ROOT / "examples/my_model.py", ".")
    Path("model.yaml").write_text("family: user\nweights: my_model.py\nwidth: 192\nheight: 64\nframes: 33\nfps: 20\n")
    command = ["run", *SMALL, "sampler=fast"]
    command.append(re.search(r"as in (\S+)", refused(cli, *command, "model=model.yaml"))[1])
    command.remove(re.search(r"leave out (\S+)", refused(cli, *command))[1])
    succeed(cli, *command)


def test_a_few_step_model_runs_on_a_cpu_with_the_settings_that_its_errors_give(cosmos, cli, monkeypatch):
    monkeypatch.setattr("dreamreel.cluster.connect.local_gpu_ids", list)
    teacher = random_cosmos.save(random_cosmos.pipeline("predict2.5"), Path("teacher").resolve())
    published = find_card("predict2.5-2b-dfd")
    small = {"weights": str(teacher), "revision": None, "checkpoint": None, "width": 64, "height": 64, "frames": 9}
    Path("student.yaml").write_bytes(replace(published, **small).to_yaml())
    command = ["run", *SMALL, "until=generate", "model=student.yaml", "sampler=fast", "context=5"]
    command.append("sampler=" + re.search(r"use (\w+)$", refused(cli, *command))[1])
    command.append(re.search(r"use (context=\d)", refused(cli, *command))[1])
    command.append(re.search(r"or set (\S+), and expect", refused(cli, *command))[1])
    succeed(cli, *command)


def test_a_card_is_written_with_the_examples_and_without_the_options_that_its_errors_name(cosmos, cli):
    command = "card", cosmos, "--dataset", "real", "--steps-per-frame", 1, "--out", "new"
    base = refused(cli, *command, "--base", "sandbox").split()[-1]
    size = refused(cli, *command, "--base", base, "--size", "large").split()[-1]
    for option, value in ("--lora-alpha", 8), ("--lora-onto", "diffusers"):
        assert f"{option} is for" in refused(cli, *command, "--base", base, option, value)
    succeed(cli, *command, "--base", base, "--size", size)
    assert f"{find_card('new').height}x{find_card('new').width}" == size


@follows("dreamreel.run.plan._with_simulator")
def test_an_entry_with_no_scene_is_planned_in_either_advised_way(cli):
    first = find_dataset("real").episodes[0]
    Path("start.png").write_bytes(encode_image(find_card("sandbox").tiling.join(first.views([0]))[0]))
    batch = write_json("batch.json", [{"input_video": "start.png", "prompt": first.task}])
    error = refused(cli, "plan", *SMALL, f"entries={batch}", "simulator=sandbox")
    succeed(cli, "plan", *SMALL, f"entries={batch}")
    succeed(cli, *advised(error), "real", "--simulator", "sandbox", "--count", 1, "--out", "new")
    succeed(cli, "plan", *SMALL, "entries=new/batch.json", "simulator=sandbox")


@pytest.mark.parametrize("pattern", ["camera-0.png", "scene/*.json"])
def test_a_start_that_changes_while_the_run_begins_is_used_by_the_same_command(cli, monkeypatch, pattern):
    succeed(cli, "scenes", "real", "--simulator", "sandbox", "--count", 2, "--out", "new")
    first, second = sorted(Path("new").glob(f"*/{pattern}"))

    def connect_after_a_change():
        shutil.copy(second, first)
        return nullcontext()

    monkeypatch.setattr("dreamreel.run.driver.connected", connect_after_a_change)
    write_json("new/one.json", json.loads(Path("new/batch.json").read_text())[:1])
    command = "run", *SMALL, "entries=new/one.json"
    assert "run the command again" in refused(cli, *command)
    succeed(cli, *command)


def test_a_simulator_with_its_own_environment_starts_with_the_advised_option_or_setting(cli):
    Path("packages").mkdir()
    Path("packages/only_there.py").touch()
    python = Path("python").resolve()
    launch = shlex.join(["env", f"PYTHONPATH={ROOT}:{Path.cwd()}/packages", sys.executable])
    python.write_text(f'#!/bin/sh\nexec {launch} "$@"\n')
    python.chmod(0o755)
    Path("mine.py").write_text(SHIPPED["sandbox"].read_text() + "import only_there\n")

    verify = "verify", "real", "--real", "real", "--simulator", "mine.py"
    option, setting = re.search(r"Python with (\S+) or (\S+)", refused(cli, *verify)).groups()
    assert "4 of 4" in succeed(cli, *verify, option, python)
    plan = "plan", *SMALL, f"{setting}{python}"
    succeed(cli, *plan, re.search(r"add (\w+=)", refused(cli, *plan))[1] + "mine.py")


def test_the_advised_setting_gives_a_rollout_that_failed_its_task_more_tries(cli, inline):
    command = "run", *SMALL, "simulator=sandbox", "retries=0"
    setting = re.search(r"(\w+=) allows more tries", refused(cli, *command))[1]
    cli(*command, f"{setting}1")  # one chunk is too short for the task, so this fails it too
    assert chunks_made(inline) == 2


def test_a_job_in_rays_copy_finds_its_dataset_by_the_advised_path(cli, monkeypatch):
    submitted_from = Path.cwd()
    copy = submitted_from / "working_dir_files/_ray_pkg_1"
    copy.mkdir(parents=True)
    Path("data").mkdir()
    Path("real").rename("data/real")
    monkeypatch.chdir(copy)
    command = "plan", *SMALL, f"out={submitted_from / 'run'}"
    typed = refused(cli, *command, "dataset=data/real").rpartition("such as ")[2]
    words = subprocess.check_output(f"printf '%s\\n' {typed}", shell=True, cwd=submitted_from, text=True)
    succeed(cli, *command, *words.splitlines())


def test_training_goes_on_with_the_values_that_its_errors_offer(toy, cli):
    command = ["idm", "train", f"dataset={toy}", *BRIEFLY, "backbone=large"]
    command.append("backbone=" + re.search(r"must be `(\w+)`", refused(cli, *command))[1])
    patch = int(re.search(r"divide by (\d+)", refused(cli, *command, "size=50"))[1])
    succeed(cli, *command, f"size={2 * patch}")

    command = "finetune", f"dataset={toy}", *BRIEFLY
    succeed(cli, *command, "base=" + re.search(r"must be (\w+)", refused(cli, *command, "base=sandbox"))[1])


def test_more_workers_than_there_are_can_be_lowered(toy, cli, monkeypatch):
    monkeypatch.setattr("dreamreel.training.connected", nullcontext)  # this machine is then the whole cluster
    command = "idm", "train", f"dataset={toy}", *BRIEFLY
    succeed(cli, *command, re.search(r"lower (\w+);", refused(cli, *command, "workers=999"))[1] + "=1")
