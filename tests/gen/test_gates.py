import numpy as np
import pytest

from dreamreel.locations import find_card, find_dataset
from gen.gates import CHUNK_GATES, ChunkVideo, measure_chunk
from gen.tiling import Tiling
from reelkit.errors import InputError
from reelkit.gates import Gate, GateRule, exceeded, gate_of, measure_all, thresholds_from
from tests.support.planted_faults import planted

RULES = {gate.name: gate.rule for gate in CHUNK_GATES}
FAULTS = {
    "frozen": "frozen in mid-task",
    "jump": "10 frames skipped",
    "colour": "15 levels of drift",
    "blur": "blur of 3% of the width",
    "noise": "noise of 20 levels",
}


def metrics(frames, start, tiling):
    return measure_chunk(ChunkVideo(tiling.tiles(frames), tiling.tiles(start)))


@pytest.mark.parametrize("gate", RULES)
def test_a_planted_fault_is_named_by_its_gate(real, gate):
    tiling = find_card("sandbox").tiling
    videos = [tiling.join(episode.views(range(60))) for episode in find_dataset(real).episodes]
    real_metrics = (metrics(video[at : at + 33], video[:1], tiling) for video in videos for at in (5, 20))
    thresholds = thresholds_from(real_metrics, RULES, tolerance=1)
    start, chunk, later = videos[0][:1], videos[0][10:43], videos[0][20:53]
    spoiled = planted(chunk, later, 64, np.random.default_rng(0))[FAULTS[gate]]
    assert not exceeded(metrics(chunk, start, tiling), thresholds)
    assert gate in map(gate_of, exceeded(metrics(spoiled, start, tiling), thresholds))


@pytest.mark.parametrize(("tolerance", "threshold"), [(0, 20), (1, 30), (2.5, 45)])
def test_tolerance_scales_the_margin_past_the_worst_real_value(tolerance, threshold):
    real_metrics = [{"colour/left": value} for value in [10] * 47 + [20]]
    assert thresholds_from(real_metrics, RULES, tolerance) == {"colour/left": threshold}


def test_a_metric_that_never_varies_in_real_clips_still_gets_a_margin():
    assert not exceeded({"colour/left": 2}, thresholds_from([{"colour/left": 0}] * 48, RULES, 1))


def test_cameras_whose_keys_end_alike_have_their_own_metrics():
    cameras = [f"observation.images.{side}.rgb" for side in ("left", "right")]
    frames = np.full((9, 32, 64, 3), 200, np.uint8)
    frames[1:, :, :32] = 0
    found = metrics(frames, frames[:1], Tiling((tuple(cameras),), 32, 64))
    assert (found["colour/left.rgb"], found["colour/right.rgb"]) == (200, 0)


@pytest.mark.parametrize("value", [np.nan, np.zeros(3), "high"])
def test_a_metric_that_is_not_a_number_is_refused(value):
    with pytest.raises(InputError, match="the gate mine gave"):
        measure_all([Gate("mine", lambda _: value, GateRule("Wrong."))], None, decimals=2)
