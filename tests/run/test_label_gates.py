from dataclasses import replace

import numpy as np
import pytest

from dreamreel.locations import find_dataset
from idm.gates import LABEL_GATES, RealStatistics, measure_labels
from idm.protocol import Labels
from reelkit.gates import exceeded, thresholds_from

RULES = {gate.name: gate.rule for gate in LABEL_GATES}
FAULTS = {
    "uncertain": lambda labels: replace(labels, uncertainty=10 * labels.uncertainty),
    "range": lambda labels: replace(labels, state=labels.state + 3),
    "speed": lambda labels: replace(labels, state=labels.state[::8], action=labels.action[::8]),
    "start": lambda labels: replace(labels, start_error=1.0),
    "unexplained": lambda labels: replace(labels, action=-labels.action),
}


@pytest.mark.parametrize("gate", RULES)
def test_a_planted_fault_is_named_by_its_gate(real, gate):
    dataset = find_dataset(real)
    statistics = RealStatistics(dataset)
    true = [Labels(one.state, one.action, np.full(len(one), 0.1), start_error=0.05) for one in dataset.episodes]
    thresholds = thresholds_from([measure_labels(labels, statistics) for labels in true], RULES, tolerance=1)
    assert not exceeded(measure_labels(true[0], statistics), thresholds)
    assert gate in exceeded(measure_labels(FAULTS[gate](true[0]), statistics), thresholds)
