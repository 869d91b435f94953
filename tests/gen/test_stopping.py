from dataclasses import replace
from types import SimpleNamespace

import pytest

from gen.stopping import RestDetector, StopRule

REST = RestDetector(max_motion=1, rest_frames=6)
RULE = StopRule(start_step=0, steps_per_frame=1, shortest_steps=80, longest_steps=100, is_known_task=True, rest=REST)
MOVING = [5] * 32
RESTING = [5] * 10 + [0] * 22


def chain(*chunks):
    return [SimpleNamespace(motion=motion, progress=now, late_progress=late) for motion, now, late in chunks]


def test_only_an_idle_ending_is_trimmed():
    assert REST.frames_to_keep([5] * 10 + [0] * 12 + [5] * 10) is None
    assert REST.frames_to_keep([5] * 10 + [0] * 12 + [5] * 10 + [0] * 30) == 32 + 6


def test_a_rollout_stops_only_if_it_is_long_enough_looks_done_and_is_at_rest():
    assert RULE.frames_if_done(chain((MOVING, 0.5, 0.5), (RESTING, 0.9, 0.9))) == 32 + 10 + 6
    assert RULE.frames_if_done(chain((RESTING, 0.9, 0.9))) is None
    assert RULE.frames_if_done(chain((MOVING, 0.5, 0.5), (RESTING, 0.6, 0.6))) is None
    assert RULE.frames_if_done(chain((MOVING, 0.5, 0.5), (MOVING, 0.9, 0.9))) is None


@pytest.mark.parametrize(
    ("chunks", "is_known_task", "finished"),
    [
        ([(MOVING, 0.4, 0.5), (MOVING, 0.9, 0.9)], True, True),
        ([(MOVING, 0.6, 0.6), (MOVING, 0.0, 1.0)], True, True),  # it ends as it began
        ([(MOVING, 0.1, 1.0), (RESTING, 0.0, 1.0)], True, False),  # it never left the start
        ([(MOVING, 0.1, 0.5), (RESTING, 0.2, 0.5)], False, None),
        ([(MOVING, 0.1, 0.5), (MOVING, 0.2, 0.5)], False, False),
    ],
)
def test_a_rollout_whose_chunks_run_out_is_judged_by_its_last_frame(chunks, is_known_task, finished):
    assert replace(RULE, is_known_task=is_known_task).is_finished(chain(*chunks)) is finished
