"""The audit passes what is right, fails what is wrong, and its verdict travels with the data."""

from dataclasses import replace

import numpy as np
import pytest

from dreamreel.curate.audit import audit, audit_episodes
from dreamreel.curate.batch import origin_in
from dreamreel.curate.convert import convert
from dreamreel.curate.mix import mix
from dreamreel.curate.stitch import stitch
from dreamreel.locations import find_dataset
from reelkit.episode import Episode
from reelkit.errors import InputError, WorkError
from reelkit.lerobot.layout import DatasetSpec
from reelkit.video.clips import Joined
from reelkit.video.encoding import Encoding
from tests.factories import CAMERAS, continuations, episode, failed, write
from tests.support.decoded import Decoded


def finding(result, check):
    return next(one for one in result.findings if one.check == check)


def arm_episode(number):
    """Steps in x and y; a roll that only trembles; a yaw that aligns at the start; and a parked joint."""
    rng = np.random.default_rng(number)
    t = np.arange(100)
    x, y = 0.5 * np.sin(t * rng.uniform(0.1, 0.2, (2, 1)) + rng.uniform(0, 6, (2, 1)))
    roll = 0.02 * np.sin(t * rng.uniform(0.2, 0.3) + number)
    yaw = rng.choice([-0.3, 0.3]) * (t < 6) + rng.normal(0, 0.004, 100)
    action = np.column_stack([x, y, roll, yaw])
    state = np.column_stack([0.2 * (action.cumsum(axis=0) - action), rng.normal(0, 1e-4, 100)])
    return Episode("reach", state.astype(np.float32), action.astype(np.float32), {})


@pytest.fixture(scope="module")
def arm(tmp_path_factory):
    like = DatasetSpec.new(
        20, "arm", [], ["x", "y", "roll", "yaw", "parked"], ["dx", "dy", "droll", "dyaw"], Encoding()
    )
    return find_dataset(write(tmp_path_factory.mktemp("arm"), map(arm_episode, range(24)), like=like))


def suffixes(real, count, start=0, action=1, state=1):
    return [
        Episode(one.task, one.state[start:] * state, one.action[start:] * action, {}, origin_in(real, n, start, n))
        for n, one in enumerate(real.episodes[:count])
    ]


@pytest.mark.parametrize("count", [2, 12])
def test_a_dimension_that_only_trembles_is_reported_and_fails_nothing(arm, count):
    result = audit_episodes(suffixes(arm, count, action=[1, 1, 0.1, 1]), arm.schema, arm)
    assert result.passed and "droll" in finding(result, "action size").detail


def test_a_parked_joint_may_lose_its_jitter(arm):
    assert audit_episodes(suffixes(arm, 12, state=[1, 1, 1, 1, 0]), arm.schema, arm).passed


def test_a_parked_joint_may_not_gain_jitter(arm):
    assert failed(audit_episodes(suffixes(arm, 12, state=[1, 1, 1, 1, 30]), arm.schema, arm)) == {"not constant"}


def test_true_suffixes_need_not_show_what_happens_only_at_the_start(arm):
    assert audit_episodes(suffixes(arm, 12, start=20), arm.schema, arm).passed


@pytest.mark.parametrize(
    ("action", "check"), [([1, 1, 30, 1], "action size"), ([1, 1, 1, 0], "dead"), ([0.8, 1, 1, 1], "action size")]
)
def test_an_error_that_matters_fails_in_any_dimension(arm, action, check):
    assert check in failed(audit_episodes(suffixes(arm, 12, action=action), arm.schema, arm))


def test_an_action_in_small_units_still_matters(tmp_path):
    like = DatasetSpec.new(
        20, "arm", [], ["x", "y", "roll", "yaw", "parked"], ["dx", "dy", "droll", "dyaw"], Encoding()
    )
    episodes = [replace(one, action=one.action * [0.01, 1, 1, 1]) for one in map(arm_episode, range(12))]
    real = find_dataset(write(tmp_path, episodes, like=like))
    assert failed(audit_episodes(suffixes(real, 12, action=[0.8, 1, 1, 1]), real.schema, real)) == {"action size"}


def test_a_wrong_time_base_is_named(arm):
    def slower(one):
        times = np.arange(0, len(one) - 1, 0.8)
        state, action = ([np.interp(times, range(len(one)), c) for c in rows.T] for rows in (one.state, one.action))
        return replace(one, state=np.transpose(state), action=0.8 * np.transpose(action))

    pace = finding(audit_episodes([slower(one) for one in suffixes(arm, 12)], arm.schema, arm), "pace")
    assert pace.verdict == "note" and "a time base of 0.8" in pace.detail


def test_a_state_that_lags_its_video_is_not_blamed_on_the_time_base(toy):
    lagging = [replace(one, state=one.state[0] + 0.1 * (one.state - one.state[0])) for one in continuations(toy)]
    pace = finding(audit_episodes(lagging, toy.schema, toy), "pace")
    assert pace.verdict == "FAIL" and "the video at 1.00x" in pace.detail and "time base" not in pace.detail


def test_unfinished_episodes_are_counted_and_fail_nothing(arm):
    flags = [False, True, False, None]
    episodes = [replace(one, origin=replace(one.origin, finished=flags.pop())) for one in suffixes(arm, 4)]
    result = audit_episodes(episodes, arm.schema, arm)
    assert result.passed and finding(result, "finished").detail.startswith("2 of 4 episodes are unfinished")


@pytest.fixture(scope="module")
def small_actions(toy, tmp_path_factory):
    episodes = [replace(one, action=one.action * [0.8, 0.8, 1]) for one in continuations(toy)]
    return write(tmp_path_factory.mktemp("small"), episodes)


def test_a_waiver_covers_one_check_and_is_stored(toy, small_actions, tmp_path):
    assert not audit(small_actions, toy.location, waive=["pace"]).passed
    with pytest.raises(InputError, match="did you mean action size"):
        audit(small_actions, toy.location, waive=["action_size"])
    stored = find_dataset(mix(toy.location, small_actions, tmp_path / "out", waive=["action size"]).dataset).audit
    assert stored["passed"] and stored["waived"] == ["action size"]
    assert [one["check"] for one in stored["findings"] if one["verdict"] == "waived"] == ["action size"]


def test_a_failed_audit_survives_mixing_again_and_converting(toy, small_actions, tmp_path, capsys):
    forced = mix(toy.location, small_actions, tmp_path / "forced", share=0.2, force=True).dataset
    good = write(tmp_path / "good", continuations(toy, 4))
    with pytest.raises(WorkError, match="action size: in the stored audit of the first dataset"):
        mix(forced, good, tmp_path / "again")
    assert not find_dataset(mix(forced, good, tmp_path / "again", force=True).dataset).audit["passed"]
    capsys.readouterr()
    assert not find_dataset(convert(forced, tmp_path / "copy")).audit["passed"]
    assert "failed its audit" in capsys.readouterr().err


def torn_state(toy, one):
    state = one.state.copy()
    state[1:, 0] += 4 * toy.state[:, 0].std()
    return replace(one, state=state)


def torn_picture(toy, one):
    videos = {key: Joined(video, 1, Decoded(255 - video.read()[1:])) for key, video in one.videos.items()}
    return replace(one, videos={key: Decoded(video.read()) for key, video in videos.items()})


@pytest.mark.parametrize("tear", [torn_state, torn_picture])
def test_one_tear_after_the_copied_first_frame_is_refused_and_stays_failed(toy, tmp_path, tear):
    rollouts = continuations(toy)
    rollouts[7] = tear(toy, rollouts[7])
    b1 = write(tmp_path / "b1", rollouts)
    with pytest.raises(WorkError, match=r"seam: 1 of 12 episodes \(7\)"):
        stitch(b1, toy.location, tmp_path / "b3")
    (tmp_path / "drop").write_text("7")
    rest = convert(b1, tmp_path / "rest", drop=tmp_path / "drop")
    assert stitch(rest, toy.location, tmp_path / "untorn").episodes == 11
    forced = stitch(b1, toy.location, tmp_path / "b3", force=True)
    assert forced.state_jump == pytest.approx(4, abs=0.01) if tear is torn_state else forced.picture_jump > 200
    with pytest.raises(WorkError, match="seam"):
        mix(toy.location, forced.dataset, tmp_path / "b4")


def test_swapped_cameras_are_refused_by_mix_and_stitch(toy, tmp_path):
    episodes = [replace(one, videos=dict(zip(CAMERAS[::-1], one.videos.values(), strict=True))) for one in toy.episodes]
    swapped = write(tmp_path / "swapped", episodes)
    b1 = write(tmp_path / "b1", continuations(toy))
    with pytest.raises(WorkError, match="cameras are swapped"):
        mix(swapped, b1, tmp_path / "out")
    with pytest.raises(WorkError, match=r"(?s)cameras are swapped.*seam"):
        stitch(b1, swapped, tmp_path / "out")


@pytest.mark.parametrize("cameras", [1, 2])
def test_real_video_that_is_not_the_one_continued_is_refused_by_mix(toy, tmp_path, cameras):
    def written(name, episodes):
        features = {key: value for key, value in toy.template.features.items() if key not in CAMERAS[cameras:]}
        return write(tmp_path / name, episodes, like=replace(toy.template, features=features))

    def black(one):
        return replace(one, videos=dict.fromkeys(CAMERAS, Decoded(np.zeros((len(one), 64, 64, 3), np.uint8))))

    real = find_dataset(written("real", toy.episodes))
    b1 = written("b1", continuations(real))
    with pytest.raises(WorkError, match="not the one that was continued"):
        mix(written("black", map(black, toy.episodes)), b1, tmp_path / "out")
    assert mix(real.location, b1, tmp_path / "out")


def test_swapped_cameras_are_found_in_new_scenes_too(real):
    whole = find_dataset(real)
    reference = whole.without({2: "new", 3: "new"})
    fresh = [replace(one, origin=origin_in(whole, None, 0, 0)) for one in whole.episodes[2:]]
    left, right, wrist = fresh[0].videos
    swapped = [replace(e, videos={left: e.videos[right], right: e.videos[left], wrist: e.videos[wrist]}) for e in fresh]
    assert "cameras" not in failed(audit_episodes(fresh, whole.schema, reference))
    assert "cameras" in failed(audit_episodes(swapped, whole.schema, reference))


def test_a_stitched_rollout_keeps_a_new_instruction(toy, tmp_path):
    prefixed = f"The robot arm is performing a task. {toy.episodes[1].task}."
    rollouts = [episode(n, 60, task, origin_in(toy, n, 5, n), first=5) for n, task in enumerate(["go left", prefixed])]
    new, same = find_dataset(stitch(write(tmp_path / "b1", rollouts), toy.location, tmp_path / "b3").dataset).episodes
    assert new.tasks == [toy.episodes[0].task] * 5 + ["go left"] * 60
    assert same.tasks == [toy.episodes[1].task] * 65
