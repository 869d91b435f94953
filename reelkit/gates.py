"""Gates: checks that reject a chunk or a rollout's labels when a metric is worse than it is in real episodes.

A gate is a function that returns a metric, where higher is worse. Its threshold is not declared: it is the worst value
that real episodes give, plus the gate's margin.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from reelkit.errors import InputError

T = TypeVar("T")
Metrics = Mapping[str, float]  # by `gate`, or by `gate/camera`
Metric = float | Mapping[str, float] | None  # one value, one for each camera's key, or none if it does not apply

CAMERA_PREFIX = "observation.images."
MIN_SPREAD_OF_WORST = 0.25  # real values are taken to vary by at least this share of the worst one
ENOUGH_EXAMPLES = 16  # with fewer real examples the margin grows, because their worst value says less


@dataclass(frozen=True)
class Margin:
    """How far past the worst real value a metric may go."""

    share: float = 1.0  # of the distance from the median real value to the worst
    minimum: float = 0.0  # in the metric's own unit, for real examples that hardly differ


@dataclass(frozen=True)
class GateRule:
    """All of a gate but its code. A run stores this, so that `status` and `report` run none of a user's code."""

    sentence: str  # says to a user what is wrong when the gate fails
    margin: Margin = Margin()
    may_fail_when_done: bool = False  # it does not apply once the task looks done
    is_final: bool = False  # a restart would fail it again, so the entry is rejected at once


@dataclass(frozen=True)
class Gate(Generic[T]):
    name: str
    measure: Callable[[T], Metric]
    rule: GateRule


def measure_all(gates: Iterable[Gate[T]], subject: T, decimals: int) -> dict[str, float]:
    """Return the metrics of every gate that applies to `subject`."""
    metrics: dict[str, float] = {}
    for gate in gates:
        metric = gate.measure(subject)
        if isinstance(metric, Mapping):
            metrics |= {f"{gate.name}/{key.removeprefix(CAMERA_PREFIX)}": value for key, value in metric.items()}
        elif metric is not None:
            metrics[gate.name] = metric
    return {name: round(_as_number(name, value), decimals) for name, value in metrics.items()}


def _as_number(name: str, value: float) -> float:
    if np.ndim(value) or isinstance(value, str) or not np.isfinite(value):
        raise InputError(f"the gate {name} gave {value!r}: it must return a finite number, or one for each camera")
    return float(value)


def gate_of(metric: str) -> str:
    """Return the gate's name from a metric's name, such as `blur` from `blur/left`."""
    return metric.partition("/")[0]


def thresholds_from(real: Iterable[Metrics], rules: Mapping[str, GateRule], tolerance: float) -> dict[str, float]:
    """Return each metric's threshold: its worst real value, plus `tolerance` times its gate's margin."""
    values_by_metric = defaultdict(list)
    for metrics in real:
        for name, value in metrics.items():
            values_by_metric[name].append(value)
    return {
        name: max(values) + tolerance * _margin(values, rules[gate_of(name)].margin)
        for name, values in values_by_metric.items()
        if gate_of(name) in rules
    }


def _margin(values: list[float], margin: Margin) -> float:
    worst = max(values)
    spread = max(worst - float(np.median(values)), MIN_SPREAD_OF_WORST * abs(worst))
    widening: float = max(1.0, ENOUGH_EXAMPLES / len(values)) ** 0.5
    return max(margin.share * (spread * widening), margin.minimum)


def exceeded(metrics: Metrics, thresholds: Metrics) -> list[str]:
    """Return the names of the metrics that are over their thresholds."""
    return [name for name, value in metrics.items() if name in thresholds and not value <= thresholds[name]]
