"""The gates on a rollout's labels. Each is declared once, below, with the sentence that a user sees when it fails.

They need no simulator: only the real episodes say what is plausible.
"""

from collections.abc import Callable, Iterable

import numpy as np

from idm.protocol import Labels
from reelkit.gates import Gate, GateRule, Margin, Metric, measure_all
from reelkit.lerobot.reader import Dataset
from reelkit.motion import ActionStateRegression
from reelkit.rotations import mean_row, nearest, steps, to_continuous
from reelkit.schema import of_kind

UNCERTAINTY_QUANTILE = 0.9  # over the frames of a rollout
METRIC_DECIMALS = 5


class RealStatistics:
    """What the real episodes say about labels."""

    def __init__(self, real: Dataset) -> None:
        self.regression = ActionStateRegression(real.episodes, real.schema)
        self.dimensions = real.schema.state
        self.mean_state = mean_row(real.state, self.dimensions)
        state = nearest(real.state, self.mean_state, self.dimensions)
        self.varying_dims = [dim for dim in of_kind(self.dimensions, "continuous") if np.ptp(state[:, dim])]
        self.low = state[:, self.varying_dims].min(axis=0)
        self.high = state[:, self.varying_dims].max(axis=0)
        well_fit = self.regression.well_fit_dims
        action = to_continuous(real.action, real.schema.action)
        self.action_scale = np.sqrt(np.square(action[:, well_fit] - self.regression.zero[well_fit]).mean(axis=0))


Subject = tuple[Labels, RealStatistics]


class LabelGate(Gate[Subject]):
    """A gate that a rollout's labels must pass."""


def label_gate(
    sentence: str, margin: Margin | None = None, is_final: bool = False, name: str | None = None
) -> Callable[[Callable[[Labels, RealStatistics], Metric]], LabelGate]:
    """Declare a function as a gate, under its own name. `sentence` says what is wrong when the gate fails."""
    rule = GateRule(sentence, margin or Margin(), is_final=is_final)
    return lambda measure: LabelGate(name or measure.__name__, lambda subject: measure(*subject), rule)


@label_gate("The IDM is unsure of its labels.")
def uncertain(labels: Labels, real: RealStatistics) -> Metric:
    if labels.uncertainty is None:
        return None
    return float(np.quantile(labels.uncertainty, UNCERTAINTY_QUANTILE))


@label_gate("The state leaves the range of the real episodes.", name="range")
def state_range(labels: Labels, real: RealStatistics) -> Metric:
    if not real.low.size:
        return None
    state = nearest(labels.state, real.mean_state, real.dimensions)[:, real.varying_dims]
    from_middle = np.abs(state - (real.low + real.high) / 2)
    return float(2 * (from_middle / (real.high - real.low)).max())  # 1 at the edge of the real range


@label_gate("The state changes faster than in the real episodes.")
def speed(labels: Labels, real: RealStatistics) -> Metric:
    if not real.low.size:
        return None
    changes = np.abs(steps(labels.state, real.dimensions))[:, real.varying_dims]
    return float((changes / (real.high - real.low)).max(initial=0))


# Every restart begins with the same real frame, so the IDM would misread it again.
@label_gate("The state that the IDM reads in the start frame is far from the known one.", is_final=True)
def start(labels: Labels, real: RealStatistics) -> Metric:
    return labels.start_error


@label_gate("The actions do not fit the motion of the state.")
def unexplained(labels: Labels, real: RealStatistics) -> Metric:
    labelled, expected = real.regression.compare(labels.state, labels.action)
    if not labelled.size:
        return None
    return float(np.sqrt(np.square((labelled - expected) / real.action_scale).mean()))


LABEL_GATES = [value for value in list(globals().values()) if isinstance(value, LabelGate)]


def measure_labels(labels: Labels, real: RealStatistics, gates: Iterable[LabelGate] = LABEL_GATES) -> dict[str, float]:
    """Return the gates' metrics for one rollout's labels."""
    return measure_all(gates, (labels, real), METRIC_DECIMALS)
