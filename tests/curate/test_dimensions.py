"""The commands treat rotations and parked joints as what they are, and a user's declarations travel with the data."""

import re
from dataclasses import replace
from itertools import accumulate

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from dreamreel.config import RunConfig
from dreamreel.curate.audit import audit, audit_episodes
from dreamreel.curate.batch import origin_in
from dreamreel.curate.convert import convert
from dreamreel.curate.inspect import inspect
from dreamreel.curate.mix import mix
from dreamreel.curate.stitch import stitch
from dreamreel.locations import find_dataset
from dreamreel.run.driver import run
from reelkit.episode import Episode
from reelkit.errors import InputError, WorkError
from reelkit.lerobot.layout import DatasetSpec
from reelkit.video.encoding import Encoding
from tests.curate.test_audit import finding
from tests.factories import continuations, edit_json, episode, failed, write
from tests.support.decoded import Decoded
from tests.support.rotating import PARKED, QUATERNION, ROLL, hand_dataset, hand_episode, wrapped

START = 10


@pytest.fixture(scope="module")
def hand(tmp_path_factory):
    return find_dataset(hand_dataset(tmp_path_factory.mktemp("hand"), map(hand_episode, range(12))))


def rollouts(real, change=lambda rows: None):
    """Return the true suffixes of the real episodes, after `change` has altered their state and action in place."""
    result = []
    for number, one in enumerate(real.episodes):
        state, action = one.state[START:].copy(), one.action[START:].copy()
        change(state)
        change(action)
        videos = {key: Decoded(frames[START:]) for key, frames in one.views().items()}
        origin = origin_in(real, number, START, number)
        result.append(replace(one, state=state, action=action, videos=videos, origin=origin, extras={}))
    return result


def test_inspect_shows_what_was_inferred(hand, toy, cli):
    code, out, _ = cli("inspect", hand.location)
    assert code == 0
    for row in "roll +angle in radians .* target", "d +quaternion", "constant, parked at 0.7", "gripper +binary":
        assert re.search(row, out)
    assert inspect(toy.location).action_modes == ["delta", "delta", None]


def test_other_signs_and_a_wrap_at_the_seam_are_the_same_motion(hand, tmp_path):
    def change(rows):
        rows[::2, QUATERNION] *= -1
        rows[:, ROLL] = wrapped(rows[:, ROLL] + 0.03)
        rows[:, PARKED] = hand.schema.state[PARKED].constant

    stitched = stitch(hand_dataset(tmp_path / "b1", rollouts(hand, change)), hand.location, tmp_path / "b3")
    assert stitched.state_jump == pytest.approx(0.03 / (0.4 * hand.state[:, 0].std()), abs=0.01)
    result = audit(stitched.dataset, hand.location)
    assert result.passed and "1.00x" in finding(result, "pace").detail
    assert [row.spread for row in result.dimensions[:7]] == pytest.approx([1] * 7, abs=0.1)


def averaged_across_the_wrap(rows):
    rows[5::20, ROLL] = 0.3


def counted_from_zero(rows):
    rows[:, ROLL] %= 2 * np.pi


def shrunk_quaternion(rows):
    rows[:, QUATERNION] *= 0.9


def one_jolt(rows):
    rows[3, PARKED] += 0.1


@pytest.mark.parametrize(
    ("change", "check"),
    [
        (averaged_across_the_wrap, "quantiles"),
        (counted_from_zero, "rotation"),
        (shrunk_quaternion, "rotation"),
        (one_jolt, "not constant"),
    ],
)
def test_labels_that_the_robot_could_not_give_fail(hand, change, check):
    assert check in failed(audit_episodes(rollouts(hand, change), hand.schema, hand))


def tumbling_episode(seed):
    """The actions turn a quaternion from any orientation, and a heading in degrees that goes round and round."""
    rng = np.random.default_rng(seed)
    action = 0.05 * np.sin(np.arange(80)[:, None] * rng.uniform(0.05, 0.15, 4) + rng.uniform(0, 7, 4))
    turns = Rotation.from_rotvec(action[:-1, :3])
    orientations = accumulate(turns, lambda pose, turn: turn * pose, initial=Rotation.random(rng=rng))
    heading = (rng.uniform(0, 360) + 200 * (action[:, 3].cumsum() - action[:, 3])) % 360
    return Episode("tumble", np.c_[[each.as_quat(canonical=True) for each in orientations], heading], action, {})


def test_deltas_are_measured_against_rotations_that_go_all_the_way_round(tmp_path):
    like = DatasetSpec.new(20, "ball", [], list("xyzwh"), ["rx", "ry", "rz", "dh"], Encoding())
    real = find_dataset(write(tmp_path, map(tumbling_episode, range(16)), like=like))
    factors = [1, 0.5, 1, 0.7]
    episodes = [replace(one, action=one.action * factors) for one in map(tumbling_episode, range(20, 30))]
    result = audit_episodes(episodes, real.schema, real)
    assert [row.gain for row in result.dimensions[5:]] == pytest.approx(factors, abs=0.05)
    assert failed(result) == {"action size"}


def test_a_turn_of_the_hand_at_a_seam_is_a_tear(hand, tmp_path):
    episodes = rollouts(hand)
    episodes[4].state[1:, ROLL] = wrapped(episodes[4].state[1:, ROLL] + 0.7)
    with pytest.raises(WorkError, match=r"seam: 1 of 12 episodes \(4\)"):
        stitch(hand_dataset(tmp_path / "b1", episodes), hand.location, tmp_path / "b3")


def test_a_value_that_normalisation_blows_up_is_named_with_its_size(tmp_path):
    episodes = [episode(number, 100) for number in range(3)]
    for one in episodes:
        one.state[:, 3] = np.random.default_rng(0).choice([-1e-6, 0, 1e-6], 100)
    episodes[1].state[7, 3] = 0.5
    location = write(tmp_path, episodes)
    (fault,) = inspect(location).faults
    assert "state pad" in fault and "episode 1, frame 7" in fault and "500,000" in fault
    result = audit(location, location)
    assert result.passed and "state pad to 500,000" in finding(result, "quantiles").detail


def test_one_wild_label_fails_though_no_quantile_shows_it(toy):
    episodes = continuations(toy)
    episodes[0].state[30, 0] = 500
    assert "quantiles" in failed(audit_episodes(episodes, toy.schema, toy))


def test_a_dataset_whose_actions_all_have_two_values_is_audited(toy, tmp_path):
    location = write(tmp_path, [replace(one, action=np.where(one.action > 0, 0.1, -0.1)) for one in toy.episodes])
    assert audit(location, location).passed


def meanings(location):
    schema = find_dataset(location).schema
    return [(each.meaning, each.mode) for each in schema.state + schema.action]


DECLARED = [
    ("angle in radians (declared)", None),
    ("continuous", None),
    ("binary (declared)", None),
    ("constant", None),
    ("continuous", "delta"),
    ("continuous", "target"),
    ("binary", None),
]


@pytest.fixture(scope="module")
def declared(toy, tmp_path_factory):
    options = ["state[0]=radians", "state[finger]=binary", "action=delta", "action[1:2]=target"]
    return convert(toy.location, tmp_path_factory.mktemp("declared"), declare=options)


def test_declarations_travel_through_convert_stitch_and_mix_from_either_side(toy, declared, tmp_path):
    assert meanings(declared) == DECLARED
    assert meanings(convert(declared, tmp_path / "v21", format="v2.1", episodes="0-5")) == DECLARED
    plain = write(tmp_path / "b1", continuations(toy, 3))
    b1 = write(tmp_path / "declared-b1", continuations(toy, 3), like=find_dataset(declared).template)
    for name, (real, synthetic) in {"real": (declared, plain), "synthetic": (toy.location, b1)}.items():
        assert meanings(stitch(synthetic, real, tmp_path / f"{name}-b3", force=True).dataset) == DECLARED
        assert meanings(mix(real, synthetic, tmp_path / f"{name}-b2", force=True).dataset) == DECLARED


def test_declarations_travel_through_a_run(real, tmp_path, inline, cli):
    assert cli("convert", real, "--out", tmp_path / "real", "--declare", "action=delta")[0] == 0
    run(
        RunConfig(
            dataset=str(tmp_path / "real"), out=str(tmp_path / "run"), entries=1, chunks=1, gates=False, force=True
        )
    )
    assert find_dataset(tmp_path / "run").schema.action[0].mode == "delta"


def test_a_declaration_overrides_the_inference_and_can_be_taken_back(hand, tmp_path):
    plain = convert(hand.location, tmp_path / "plain", declare=["state=continuous"])
    assert {each.meaning for each in find_dataset(plain).schema.state} == {"continuous (declared)"}
    again = convert(plain, tmp_path / "again", declare=["state=inferred"])
    assert find_dataset(again).template == hand.template


def test_a_declared_mode_decides_what_the_audit_expects_of_an_action(hand, tmp_path):
    def gain_of_x(real):
        halved = [replace(one, action=one.action * np.float32([0.5, *[1] * 8])) for one in rollouts(real)]
        rows = audit_episodes(halved, real.schema, real).dimensions
        return next(row.gain for row in rows if (row.vector, row.name) == ("action", "x"))

    assert gain_of_x(hand) == pytest.approx(0.5, abs=0.02)
    # It is really a target, so as a delta the state's motion does not explain it, and it gets no gain.
    assert gain_of_x(find_dataset(convert(hand.location, tmp_path, declare=["action[x]=delta"]))) is None


def test_deltas_and_targets_are_not_mixed(toy, declared, tmp_path):
    other = convert(write(tmp_path / "b1", continuations(toy, 3)), tmp_path / "other", declare=["action=target"])
    with pytest.raises(WorkError, match="action dimension 0: a delta in the real data, a target in this"):
        mix(declared, other, tmp_path / "mixed")


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("delta", "is not a declaration"),
        ("action=deltas", "did you mean delta"),
        ("action=", "choose from continuous"),
        ("action=delta,target", "both delta and target"),
        ("state=delta", "only an action"),
        ("action[gripp]=binary", "did you mean grip"),
        ("action[3]=binary", "there are 3"),
        ("state[0:3]=quaternion", "part of a quaternion"),
    ],
)
def test_a_wrong_declaration_is_refused_before_anything_is_written(toy, tmp_path, option, message):
    with pytest.raises(InputError, match=message):
        convert(toy.location, tmp_path / "out", declare=[option])
    assert not list(tmp_path.rglob("*.*"))


def test_the_declarations_that_the_message_advises_work(hand, tmp_path, cli):
    _, _, error = cli("convert", hand.location, "--out", tmp_path / "out", "--declare", "delta")
    advised = re.findall(r"(?:state|action)\S*=\w+", error)
    assert len(advised) == 3
    assert cli("convert", hand.location, "--out", tmp_path / "out", *[f"--declare={each}" for each in advised])[0] == 0
    assert meanings(tmp_path / "out")[3] == ("quaternion (declared)", None)


@pytest.mark.parametrize("wrong", [["delta"], {"0": 1}, {"dz": "delta"}])
def test_info_json_can_be_edited_in_place_and_a_mistake_there_is_named(tmp_path, wrong):
    location = write(tmp_path, [episode(0, 30)])

    def declare(entries):
        edit_json(location / "meta/info.json", lambda info: info["features"]["action"].update(dimensions=entries))

    declare(wrong)
    with pytest.raises(InputError, match=r'"dimensions" of action in .*meta/info\.json'):
        inspect(location)
    declare({":": "Delta", "dy": "degrees, target"})
    assert meanings(location)[4:6] == [("continuous", "delta"), ("angle in degrees (declared)", "target")]
