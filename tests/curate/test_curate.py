import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dreamreel.curate.audit import audit, audit_episodes, padded_share
from dreamreel.curate.convert import convert
from dreamreel.curate.mix import mix
from dreamreel.curate.repeats import repeats
from dreamreel.curate.retime import retime, retimed_length
from dreamreel.curate.stitch import stitch
from dreamreel.locations import find_dataset
from dreamreel.run.relabel import label_dataset
from dreamreel.sandbox.replay import replay
from reelkit.errors import InputError, WorkError
from tests.factories import (
    AWKWARD,
    contents,
    continuations,
    dataset,
    episode,
    failed,
    failed_first_attempt,
    files,
    numbered,
    write,
)


def faster(one):
    return replace(one, state=one.state[::3], action=one.action[::3] * [2.9, 2.9, 1])


FAULTS = {
    "actions at 0.8x": (lambda e: replace(e, action=e.action * [0.8, 0.8, 1]), {"action size"}),
    "one action at 1.3x": (lambda e: replace(e, action=e.action * [1, 1.3, 1]), {"action size"}),
    "actions backward": (lambda e: replace(e, action=e.action * [-1, 1, 1]), {"action size"}),
    "zero state": (lambda e: replace(e, state=0 * e.state), {"dead"}),
    "zero state of another width": (lambda e: replace(e, state=np.zeros((len(e), 44))), {"dead"}),
    "noise in the padding": (lambda e: replace(e, state=e.state + np.array([0, 0, 0, 1e-3])), {"not constant"}),
    "a gripper of 0 and 1": (lambda e: replace(e, action=np.maximum(e.action, [-9, -9, 0])), {"gripper"}),
    "a gripper reversed": (lambda e: replace(e, action=e.action * [1, 1, -1]), {"gripper"}),
    "a finger in other units": (lambda e: replace(e, state=e.state * [1, 1, 100, 1]), {"quantiles"}),
    "NaN": (lambda e: replace(e, action=e.action * np.nan), {"finite"}),
    "video three times as fast": (faster, {"pace"}),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_the_audit_names_each_fault(toy, fault):
    spoil, checks = FAULTS[fault]
    assert failed(audit_episodes([spoil(one) for one in continuations(toy)], toy.schema, toy)) >= checks


@pytest.mark.parametrize("count", [1, 2, 12])
def test_the_audit_passes_correct_continuations(toy, count):
    assert audit_episodes(continuations(toy, count), toy.schema, toy).passed


def test_a_quarter_of_a_93_frame_episodes_targets_are_padding():
    assert padded_share([93]) == pytest.approx(0.26, abs=0.005)


def test_stitching_doubles_no_frame_and_misses_none(toy, tmp_path):
    result = stitch(write(tmp_path / "b1", continuations(toy)), toy.location, tmp_path / "b3")
    for number, (task, state, _, cameras) in enumerate(contents(result.dataset)):
        assert cameras[1] == [(number, frame, 1) for frame in range(5 + number + 60)]
        assert (task, state) == (AWKWARD[number % 2], episode(number, 65 + number).state.tolist())
    stitched = find_dataset(result.dataset)
    assert [e.origin.real_frames for e in stitched.episodes] == list(range(5, 17)) and result.state_jump == 0
    with pytest.raises(InputError, match="stitched already"):
        stitch(result.dataset, toy.location, tmp_path / "again")
    with pytest.raises(InputError, match="other episodes"):
        stitch(tmp_path / "b1", dataset(tmp_path / "other"), tmp_path / "again")


@given(
    first=st.lists(st.integers(1, 500), min_size=1, max_size=9),
    second=st.lists(st.integers(1, 500), min_size=1, max_size=9),
    share=st.floats(0.05, 0.95),
)
def test_repeats_reach_any_share_within_one_percent(first, second, share):
    lengths = first + second
    chosen = [*range(len(lengths)), *repeats(first, second, share)]
    second_rows = sum(lengths[position] for position in chosen if position >= len(first))
    assert second_rows / sum(lengths[position] for position in chosen) == pytest.approx(share, abs=0.01)


def test_a_mix_drops_nothing_and_its_repeats_share_their_video(toy, tmp_path):
    other = write(tmp_path / "b1", continuations(toy, 3))
    result = mix(toy.location, other, tmp_path / "b2")
    mixed = find_dataset(result.dataset)
    seen = contents(result.dataset)
    repeated = {n: e.origin.repeat_of for n, e in enumerate(mixed.episodes) if e.origin.repeat_of is not None}
    originals = [one for n, one in enumerate(seen) if n not in repeated]
    assert sorted(originals) == sorted(contents(toy.location) + contents(other)) and abs(result.share - 0.5) < 0.01
    assert repeated and all(seen[n] == seen[original] for n, original in repeated.items())
    assert mixed.episodes[-1].videos["observation.images.left"].file.num_frames == toy.frames + 180
    older = find_dataset(convert(result.dataset, tmp_path / "v21", "v2.1"))
    assert contents(older.location) == seen and older.audit == mixed.audit
    assert [e.origin for e in older.episodes] == [e.origin for e in mixed.episodes]


@pytest.mark.parametrize("command", [lambda a, b, *rest, **force: stitch(b, a, *rest, **force), mix])
def test_data_that_fails_is_refused_unless_forced_and_the_verdict_is_kept(toy, tmp_path, command):
    bad = write(tmp_path / "bad", [FAULTS["actions at 0.8x"][0](one) for one in continuations(toy)])
    with pytest.raises(WorkError, match="action size"):
        command(toy.location, bad, tmp_path / "out")
    assert not (tmp_path / "out").exists()
    assert not find_dataset(command(toy.location, bad, tmp_path / "out", force=True).dataset).audit["passed"]


@given(length=st.integers(1, 12), pace=st.sampled_from([1, 1.25, 1.875, 2, 0.5]))
def test_retiming_keeps_the_duration_and_the_frames_that_fall_on_a_step(length, pace):
    frames = numbered(0, range(length), size=32)
    retimed = retime(frames, pace)
    assert len(retimed) == retimed_length(length, pace) and 0 <= (length - 1) * pace - (len(retimed) - 1) < 1
    assert all(np.array_equal(retimed[int(n * pace)], frames[n]) for n in range(length) if n * pace % 1 == 0)


def test_interpolation_moves_things_rather_than_fading_them():
    x = np.arange(64)
    stripe = [
        np.broadcast_to((220 * np.exp(-(((x - at) / 3) ** 2)))[:, None], (64, 64, 3)) for at in np.arange(12, 45, 2)
    ]
    truth = np.stack(stripe).astype(np.uint8)
    guessed = retime(truth[::2], 2)[1::2]
    faded = truth[:-1:2] / 2 + truth[2::2] / 2
    assert np.abs(guessed - truth[1::2].astype(int)).mean() < np.abs(faded - truth[1::2]).mean() / 2


def test_the_failed_first_attempt_is_diagnosed_and_becomes_b1_to_b4(real, tmp_path, inline):
    bad, batch = failed_first_attempt(real, tmp_path / "first")
    before = files(bad)
    assert failed(audit(bad, real)) >= {"rate", "dead", "action size"} <= failed(audit(bad, real, batch))
    with pytest.raises(InputError, match=r"(?s)--steps-per-frame 1 .*--steps-per-frame 1\.25"):
        label_dataset("sandbox", bad, tmp_path / "b1", real=real, batch=batch)

    b1 = find_dataset(label_dataset("sandbox", bad, tmp_path / "b1", 1, real, batch))
    assert b1.audit["passed"] and b1.template == find_dataset(real).template and files(bad) == before
    assert all(
        np.array_equal(frames, find_dataset(bad).episodes[1].views()[key])
        for key, frames in b1.episodes[1].views().items()
    )
    assert np.array_equal(b1.episodes[1].state[0], find_dataset(real).episodes[1].state[12])
    assert {key.split("/")[0] for key in b1.files} == {"data", "meta", "videos"}
    shrunk = [replace(one, action=one.action * [*[0.8] * 6, 1]) for one in b1.episodes]
    assert failed(audit_episodes(shrunk, b1.schema, find_dataset(real))) == {"action size"}

    b3 = stitch(b1.location, real, tmp_path / "b3").dataset
    assert replay(find_dataset(b3)) == replay(b1) and replay(b1).successes >= 3
    assert all(
        abs(mix(real, one, tmp_path / name).share - 0.5) < 0.01 for one, name in ((b1.location, "b2"), (b3, "b4"))
    )


def test_labelling_resumes_and_can_interpolate(real, tmp_path, inline, monkeypatch):
    from dreamreel.run import relabel

    bad, _ = failed_first_attempt(real, tmp_path / "first")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(relabel, "write_dataset", lambda *_, **__: 1 / 0)
        label_dataset("sandbox", bad, tmp_path / "out", 1.25)
    with pytest.raises(InputError, match="interrupted"):
        find_dataset(tmp_path / "out")
    made = find_dataset(label_dataset("sandbox", bad, tmp_path / "out", 1.25))
    assert len(inline) == 4 and (made.frames, made.schema.fps, made.faults) == (4 * 116, 20, [])


def test_a_batch_file_in_another_order_is_noticed(real, tmp_path):
    bad, batch = failed_first_attempt(real, tmp_path / "first")
    batch.write_text(json.dumps(json.loads(batch.read_text())[::-1]))
    with pytest.raises(InputError, match="episode order"):
        audit(bad, real, batch)
