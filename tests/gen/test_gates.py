import numpy as np
import pytest

from dreamreel.locations import find_card, find_dataset
from gen.gates import MARGINS, measure_chunk
from gen.stopping import StopCriterion
from gen.tiling import Tiling
from reelkit.gates import exceeded, gate_of, thresholds_from
from tests.support.planted_faults import planted


@pytest.mark.parametrize(
    ("fault", "gate"),
    [("15 levels of drift", "colour"), ("10 frames skipped", "jump"), ("noise of 20 levels", "noise")],
)
def test_a_planted_fault_is_named_by_its_gate(real, fault, gate):
    tiling = find_card("sandbox").tiling
    videos = [tiling.join(episode.views(range(60))) for episode in find_dataset(real).episodes]
    limits = thresholds_from(
        (measure_chunk(v[at : at + 33], v[:1], tiling).measures for v in videos for at in (5, 20)), MARGINS, 1
    )
    first, chunk, later = videos[0][:1], videos[0][10:43], videos[0][20:53]
    spoiled = planted(chunk, later, 64, np.random.default_rng(0))[fault]
    assert not exceeded(measure_chunk(chunk, first, tiling).measures, limits)
    assert gate in map(gate_of, exceeded(measure_chunk(spoiled, first, tiling).measures, limits))


def test_a_measure_that_never_varies_in_real_clips_still_gets_a_margin():
    assert not exceeded({"colour/left": 2}, thresholds_from([{"colour/left": 0}] * 48, MARGINS, 1))


def test_only_an_idle_tail_is_trimmed():
    ending = StopCriterion(still=1, rest=6)
    assert ending.frames_to_keep([5] * 10 + [0] * 12 + [5] * 10) is None
    assert ending.frames_to_keep([5] * 10 + [0] * 12 + [5] * 10 + [0] * 30) == 32 + 6


def test_cameras_whose_keys_end_alike_have_their_own_measures():
    cameras = [f"observation.images.{side}.rgb" for side in ("left", "right")]
    tiling = Tiling((tuple(cameras),), 32, 64)
    frames = np.full((9, 32, 64, 3), 200, np.uint8)
    frames[1:, :, :32] = 0
    measures = measure_chunk(frames, frames[:1], tiling).measures
    assert (measures["colour/left.rgb"], measures["colour/right.rgb"]) == (200, 0)
