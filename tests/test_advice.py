"""What a message advises works when it is followed. Runs and trainings are in tests/integration/test_advice.py."""

import json
import re
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from dreamreel.locations import find_dataset
from tests.factories import (
    AWKWARD,
    CAMERAS,
    advised,
    contents,
    continuations,
    dataset,
    edit_rows,
    episode,
    template,
    with_splits,
    write,
)
from tests.support.advice import (
    AWKWARD_FOLDER,
    COMMAND,
    followed_names,
    follows,
    messages_in,
    product_messages,
    refused,
    require_followed,
    succeed,
)
from tests.support.dreamgen import batch_items, continuation, write_clips, write_dump, write_json
from tests.support.mishaps import truncate, zero_middle
from tests.support.robocasa_page import write_oracle
from tests.support.robomimic_files import demo, write_robomimic

ANOTHER_PROGRAM = re.compile(
    r"pip install|apt install|python -m|hf auth|`ray |git lfs|with nvidia-smi|NVIDIA's \w+\.py|upgrade dreamreel"
)
INSTALLS = "it installs packages, which needs a registry and changes the environment of the tests"
NEEDS_AN_ACCOUNT = "it needs an account on the Hugging Face Hub"
NEEDS_A_GPU = "it needs an NVIDIA driver and a GPU"

# The advice that no test can follow, and why.
CANNOT_BE_FOLLOWED = {
    "dreamreel.adopt._with_weights": "the script is NVIDIA's, and needs its training environment",
    "dreamreel.cluster.pool.Pool": "`ray status` only shows a cluster, whose owner must then add a machine",
    "dreamreel.curate.hdf5._no_pictures": "the scripts are RoboCasa's and robomimic's, and need their simulators",
    "dreamreel.curate.push.push": NEEDS_AN_ACCOUNT,
    "gen.guardrail.require_importable": INSTALLS,
    "gen.load.check_packages": INSTALLS,
    "idm.model.backbone": INSTALLS,
    "reelkit.hardware._cuda_advice": NEEDS_A_GPU,
    "reelkit.hardware.enough_memory": NEEDS_A_GPU,
    "reelkit.serialization.require_format": "it needs a release that is newer than this one",
    "reelkit.storage.hub._request": f"{NEEDS_AN_ACCOUNT}, whose owner accepts a licence",
    "reelkit.video.clips.refuse_lfs_pointer": "it needs a clone of a Git LFS server's repository",
}
# These only look like a command.
NOT_ADVICE = {
    "dreamreel.cli._print_version": ["dreamreel \0"],
    "dreamreel.run.plan.open_run": ["a dreamreel run"],
}

STARTS = (2, 5), (0, 0), (1, 9)
CLIP_FRAMES = 30
LABEL = "idm", "label", "oracle.py"


def test_each_message_that_advises_a_command_has_a_test_that_follows_it():
    messages = product_messages(COMMAND)
    advising = {name for name, texts in messages.items() if texts != NOT_ADVICE.get(name)}
    assert advising == followed_names(), "each needs a test with the decorator tests.support.advice.follows"


def test_each_message_that_advises_another_program_is_listed_with_a_reason():
    assert product_messages(ANOTHER_PROGRAM).keys() == CANNOT_BE_FOLLOWED.keys()


@pytest.mark.parametrize(
    "advice",
    [
        'f"copy it with dreamreel convert {path}"',
        '"see dreamreel " "idm eval"',
        '"use `convert --drop`"',
        '"see `dreamreel repair`"',
        'f"try: dreamreel {command}"',
        'shlex.join(["dreamreel", "mix", path])',
        "f\"{'dreamreel status' if path else ''}\"",
    ],
)
def test_a_command_is_found_however_it_is_written(advice):
    source = f'def advise():\n    raise InputError({advice})\ndef other():\n    """For `dreamreel run`."""'
    assert list(messages_in(source, "new", COMMAND)) == ["new.advise"]


@pytest.mark.parametrize(
    "history",
    [
        [("mix a b", 2, "error: another message"), ("convert a", 0, "")],
        [("mix a b", 2, "error: try: dreamreel convert a"), ("convert a", 2, "")],
        [("mix a b", 2, "error: try: dreamreel convert a"), ("inspect a", 0, "")],
        [("convert a", 0, ""), ("mix a b", 2, "error: try: dreamreel convert a")],
    ],
)
def test_a_message_counts_as_followed_only_if_it_was_shown_and_its_command_then_succeeded(history):
    with pytest.raises(AssertionError):
        require_followed("try: dreamreel convert \0", history)


@pytest.fixture(autouse=True)
def work(tmp_path, monkeypatch):
    """Messages give absolute locations, and in this working directory each of those needs quotes."""
    (tmp_path / AWKWARD_FOLDER).mkdir()
    monkeypatch.chdir(tmp_path / AWKWARD_FOLDER)


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    return dataset(tmp_path_factory.mktemp("recorded"), [70] * 6)


@pytest.fixture
def toy(work, recorded, inline):
    """Six real episodes in `real`, an IDM that knows their labels in `oracle.py`, and `batch.json` for three clips."""
    real = find_dataset(shutil.copytree(recorded, "real"))
    write_oracle(Path("oracle.py"), recorded)
    write_json("batch.json", batch_items(real, STARTS))
    return real


def follow(cli, message, *more):
    """Run the last command of a message with the values of `toy`, into `new`."""
    return succeed(cli, *advised(message, IDM="oracle.py", REAL="real", FILE="batch.json", NEW="new"), *more)


def bare_rollouts(folder):
    """Write what a perfect model would make of `batch.json`, with nothing that says where it began."""
    episodes = [episode(number, CLIP_FRAMES, AWKWARD[number % 2], first=start) for number, start in STARTS]
    return write(folder, episodes)


def clips(real):
    return write_clips(Path("clips"), real, batch_items(real, STARTS), [list(CAMERAS)], CLIP_FRAMES)


def dump(real, rows, starts=STARTS):
    views = [("a clip", continuation(real, item, CLIP_FRAMES)) for item in batch_items(real, starts)]
    return write_dump(Path("dump"), views, rows)


def starts_of(location):
    return [(one.origin.episode, one.origin.start_frame) for one in find_dataset(location).episodes]


def first_frames(location):
    """Return the (episode, frame) that each episode's first image shows."""
    return [cameras[0][0][:2] for *_, cameras in contents(location)]


def assert_true_labels(location, real):
    for one, (number, start) in zip(find_dataset(location).episodes, first_frames(location), strict=True):
        assert np.allclose(one.action, real.episode(number).action[start : start + len(one)], atol=1e-6)


@follows("reelkit.lerobot.metadata._why_no_dataset")
def test_a_folder_of_clips_can_be_stitched_once_it_is_labelled(toy, cli):
    error = refused(cli, "stitch", clips(toy), "--real", "real", "--out", "b3")
    follow(cli, error, "--steps-per-frame", 1)
    succeed(cli, "stitch", "new", "--real", "real", "--out", "b3")
    assert first_frames("b3") == [(number, 0) for number, _ in STARTS]


@follows("dreamreel.run.relabel_checks.label_schema")
def test_each_question_about_a_folder_of_clips_is_answered_by_its_own_advice(toy, cli):
    error = refused(cli, *LABEL, clips(toy), "--out", "new")
    command = advised(error, IDM="oracle.py", REAL="real", NEW="new")
    command += re.search(r"--steps-per-frame \S+", refused(cli, *command))[0].split()
    assert "--batch" in refused(cli, *command)
    succeed(cli, *command, "--batch", "batch.json")
    assert starts_of("new") == list(STARTS)


def test_the_rate_that_is_said_to_keep_the_duration_keeps_it(toy, cli):
    Path("oracle.py").write_text(Path("oracle.py").read_text().replace("in shown]", "in shown[:1] * len(shown)]"))
    command = *LABEL, dump(toy, CLIP_FRAMES), "--out", "new"
    succeed(cli, *command, *re.search(r"(--\S+ \S+) interpolates", refused(cli, *command))[1].split())
    labelled = find_dataset("new")
    seconds = (len(labelled.episodes[0]) - 1) / labelled.schema.fps
    assert labelled.schema.fps == 20 and seconds == pytest.approx((CLIP_FRAMES - 1) / 16, abs=1 / 20)


@follows("dreamreel.curate.batch._advice_to_match")
def test_clips_that_are_fewer_than_their_entries_are_matched_and_then_stitched(toy, cli):
    known = "--real", "real", "--batch", "batch.json", "--out", "b3"
    follow(cli, refused(cli, "stitch", dump(toy, CLIP_FRAMES, STARTS[1:]), *known), "--steps-per-frame", 1)
    succeed(cli, "stitch", "new", *known)
    assert starts_of("b3") == list(STARTS[1:])


@follows("reelkit.lerobot.labels.require_labels")
def test_placeholder_labels_are_replaced_by_the_advised_command(toy, cli):
    dead = write("dead", [replace(one, state=0 * one.state) for one in toy.episodes])
    follow(cli, refused(cli, "idm", "train", f"dataset={dead}", "out=idm"))
    assert np.allclose(find_dataset("new").state, toy.state, atol=1e-6)


@follows("dreamreel.curate.mix.require_same_shape")
def test_rollouts_of_another_rate_can_be_mixed_once_they_are_labelled(toy, cli):
    slow = write("slow", continuations(toy, 3), like=template(fps=16))
    follow(cli, refused(cli, "mix", "real", slow, "--out", "b2"), "--steps-per-frame", 1)
    succeed(cli, "mix", "real", "new", "--out", "b2")


@follows("dreamreel.curate.readable.require_readable", "dreamreel.curate.selection.advise_keeping")
def test_unreadable_episodes_are_left_out_and_placeholder_rows_are_made_again(toy, cli):
    follow(cli, refused(cli, "mix", "real", dump(toy, CLIP_FRAMES + 9), "--out", "b2"), "--steps-per-frame", 1)
    succeed(cli, "mix", "real", "new", "--out", "b2")

    cut = write("cut", continuations(toy, 3), "v2.1")
    truncate(next(cut.rglob("episode_000001.mp4")))
    error = refused(cli, "mix", "real", cut, "--out", "mixed")
    succeed(cli, *advised(error, NEW="kept"))
    succeed(cli, *advised(error.partition(", or keep")[0]), write_json("drop.json", [1]), cut, "--out", "dropped")
    assert first_frames("kept") == first_frames("dropped") == [(0, 5), (2, 7)]
    succeed(cli, "mix", "real", "kept", "--out", "mixed")


@follows("reelkit.video.clips.DROP_ADVICE", "dreamreel.curate.inspect.Inspection")
def test_a_damaged_video_leads_to_inspect_and_from_there_to_a_copy_that_can_be_used(toy, cli):
    cut = write("cut", toy.episodes[:3], "v2.1")
    zero_middle(next(cut.rglob("episode_000001.mp4")), count=200)
    error = refused(cli, "idm", "eval", "oracle.py", cut)
    _, report, _ = cli(*advised(error.partition(" names with ")[0]), cut)
    Path("drop.json").write_text(re.search(r"write (.+) in FILE", report)[1])
    succeed(cli, *advised(report, FILE="drop.json", NEW="new"))
    assert "No faults" in succeed(cli, "inspect", "new") and first_frames("new") == [(0, 0), (2, 0)]
    succeed(cli, "idm", "eval", "oracle.py", "new")


@follows("dreamreel.curate.selection.require_finite")
def test_rollouts_that_all_hold_nan_can_be_mixed_once_they_are_labelled(toy, cli):
    spoiled = write("spoiled", continuations(toy, 3), "v2.1")
    for path in spoiled.glob("data/*/*.parquet"):
        edit_rows(path, lambda rows: rows[3].update(action=[np.nan, 0, 1]))
    follow(cli, refused(cli, "mix", "real", spoiled, "--out", "b2"))
    succeed(cli, "mix", "real", "new", "--out", "b2")
    assert_true_labels("new", toy)


@follows("dreamreel.curate.selection.require_matching_origins")
def test_episodes_are_removed_without_losing_the_origins(toy, cli):
    written = write("written", continuations(toy, 3))
    edited = write("edited", continuations(toy, 2))
    shutil.copy(written / "meta/dreamreel.json", edited / "meta")
    error = refused(cli, "mix", "real", edited, "--out", "b2")
    succeed(cli, *advised(error, FILE=write_json("drop.json", [2])), written, "--out", "new")
    succeed(cli, "mix", "real", "new", "--out", "b2")
    assert starts_of("new") == [(0, 5), (1, 6)]


@pytest.mark.parametrize("cause", ["held out", "another dataset"])
def test_rollouts_that_would_leak_are_left_out_by_the_advised_command(toy, cli, cause):
    rollouts = write("b1", continuations(toy, 6))
    if cause == "held out":
        training = with_splits("real", train="0:4", test="4:6")
    else:
        training = write("first four", toy.episodes[:4])
    follow(cli, refused(cli, "mix", training, rollouts, "--out", "b2"))
    succeed(cli, "mix", training, "new", "--out", "b2")
    assert {number for number, _ in first_frames("b2")} == {0, 1, 2, 3}


@follows("dreamreel.curate.mix._eval_split")
def test_a_mix_gets_a_safe_evaluation_split_once_its_rollouts_have_origins(toy, cli):
    succeed(cli, *LABEL, bare_rollouts("bare"), "--out", "b1")
    _, printed, advice = cli("mix", "real", "b1", "--out", "leaky", "--json", "--force")
    assert json.loads(printed)["eval_split"] == 0
    follow(cli, advice)
    assert json.loads(cli("mix", "real", "new", "--out", "b2", "--json")[1])["eval_split"] > 0


@follows("dreamreel.curate.seams.seam_finding")
def test_a_torn_rollout_is_dropped_and_the_others_are_stitched(toy, cli):
    rollouts = continuations(toy, 6)
    rollouts[4].state[1:, 0] += 4 * toy.state[:, 0].std()
    error = refused(cli, "stitch", write("b1", rollouts), "--real", "real", "--out", "b3")
    Path("drop.txt").write_text(re.search(r"episodes \((.+?)\) tear", error)[1])
    succeed(cli, *advised(error), "drop.txt", "b1", "--out", "new")
    succeed(cli, "stitch", "new", "--real", "real", "--out", "b3")
    assert [number for number, _ in first_frames("b3")] == [0, 1, 2, 3, 5]


@follows("dreamreel.curate.carry.log_faults")
def test_the_faults_that_a_copy_does_not_list_are_all_shown_by_the_advised_command(cli):
    names = [f"part{number}x" for number in range(50)]
    source = with_splits(dataset("in"), train="0:3", **dict.fromkeys(names, "some"))
    listed = follow(cli, succeed(cli, "convert", source, "--out", "out"))
    assert [name for name in names if name not in listed] == []


@pytest.mark.parametrize("pattern", [r"add (--waive .+);", r"add (--force)"])
def test_a_failed_audit_is_accepted_in_either_advised_way(toy, cli, pattern):
    small = write("small", [replace(one, action=one.action * [0.8, 0.8, 1]) for one in continuations(toy, 6)])
    command = "mix", "real", small, "--out", "b2"
    succeed(cli, *command, *shlex.split(re.search(pattern, refused(cli, *command))[1]))


def test_rollouts_without_origins_are_stitched_with_the_option_that_is_asked_for(toy, cli):
    command = "stitch", bare_rollouts("bare"), "--real", "real", "--out", "b3"
    succeed(cli, *command, refused(cli, *command).split()[-1], "batch.json")
    assert starts_of("b3") == list(STARTS)


def test_a_batch_file_is_taken_with_the_option_that_it_needs(toy, cli):
    command = *LABEL, bare_rollouts("bare"), "--batch", "batch.json", "--out", "new"
    succeed(cli, *command, re.search(r"needs (--\w+)", refused(cli, *command))[1], "real")
    assert starts_of("new") == list(STARTS)


def test_the_example_of_a_camera_option_is_taken_and_tiles_can_be_left_out(toy, cli):
    command = *LABEL, bare_rollouts("bare"), "--out", "new"
    assert "leave it out" in refused(cli, *command, "--tiles", "grid")
    succeed(cli, *command, "--camera", refused(cli, *command, "--camera", "left").split()[-1])
    assert_true_labels("new", toy)


@follows("dreamreel.curate.convert.convert")
def test_two_datasets_that_convert_does_not_join_are_joined_by_the_advised_command(toy, cli):
    sources = "real", write("b1", continuations(toy, 3))
    succeed(cli, *advised(refused(cli, "convert", *sources, "--out", "new")), *sources, "--out", "new")
    assert set(first_frames("new")) == {*first_frames("real"), *first_frames("b1")}


def test_the_advised_split_gives_a_training_set(cli):
    source = with_splits(dataset("in"), train="0:2", test="2:3")
    option = re.search(r"convert with (.+)", succeed(cli, "convert", source, "--out", "all"))[1]
    succeed(cli, "convert", source, "--out", "new", *option.split())
    assert first_frames("new") == [(0, 0), (1, 0)]


def test_each_split_that_is_offered_can_be_chosen(cli):
    source = with_splits(dataset("in"), train="0:2", test="2:3")
    error = refused(cli, "convert", source, "--split", "val", "--out", "new")
    offered = re.search(r'choose from (\w+), (\w+); or "(\w+)"', error).groups()
    copies = [succeed(cli, "convert", source, "--split", name, "--out", name) and contents(name) for name in offered]
    assert [len(copy) for copy in copies] == [2, 1, 3]


def test_the_example_of_a_size_is_taken(cli):
    command = "convert", dataset("in", [3]), "--out", "new", "--size"
    example = refused(cli, *command, "large").split()[-1]
    succeed(cli, *command, example)
    assert {f"{camera.height}x{camera.width}" for camera in find_dataset("new").schema.cameras} == {example}


def test_a_mask_that_is_no_split_is_chosen_by_the_advised_option(cli):
    source = write_robomimic("a.hdf5", [demo(number, 3) for number in range(3)], masks={"50_percent": [1]})
    command = "convert", source, "--state", "robot0_joint_pos"
    option, mask = re.search(r"but (--\w+) chooses one: (.+)", succeed(cli, *command, "--out", "all")).groups()
    succeed(cli, *command, option, mask, "--out", "new")
    assert first_frames("new") == [(1, 0)]


def test_a_dimension_that_is_nan_in_every_episode_is_left_out_by_the_advised_option(cli):
    source = dataset("in", [5], "v2.1")
    edit_rows(next(source.glob("data/*/*.parquet")), lambda rows: rows[3].update(action=[0, 0, np.nan]))
    option = re.search(r"(--action) can leave out", refused(cli, "convert", source, "--out", "new"))[1]
    succeed(cli, "convert", source, "--out", "new", option, "action[0:2]")
    assert find_dataset("new").action.shape == (5, 2)


def test_the_example_of_a_share_is_taken(toy, cli):
    command = "mix", "real", write("b1", continuations(toy, 3)), "--out", "b2", "--json", "--share"
    mixed = json.loads(cli(*command, refused(cli, *command, 50).split()[-1])[1])
    assert mixed["share"] == pytest.approx(0.5, abs=0.05)


def test_the_policies_that_are_offered_make_a_contrast(cli):
    Path("trials.csv").write_text("policy,task,success\nB0,open,1\nB0,open,0\nB2,open,1\nB2,open,1\n")
    command = "compare", "trials.csv", "--out", "new", "--contrast"
    succeed(cli, *command, "-".join(re.search(r"two of (\w+), (\w+)", refused(cli, *command, "B4")).groups()))


def test_the_rollouts_of_a_mix_can_be_retimed_alone(toy, cli):
    Path("oracle.py").write_text(Path("oracle.py").read_text().replace("in shown]", "in shown[:1] * len(shown)]"))
    succeed(cli, "mix", "real", write("b1", continuations(toy, 2)), "--out", "b2", "--share", 0.2)
    options = "--steps-per-frame", 2, "--out", "new"
    assert "label the synthetic episodes alone" in refused(cli, *LABEL, "b2", *options)
    succeed(cli, *LABEL, "b1", *options)
