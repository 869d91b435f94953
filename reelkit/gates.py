"""How far a measure may go, learned from real examples. Every measure is worse when it is higher."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

Metrics = Mapping[str, float]  # by gate, or by `gate/camera`


@dataclass(frozen=True)
class Margin:
    share: float  # of the distance from a typical real value to the worst
    least: float = 0.0  # in the measure's own unit, for real examples that hardly differ


def thresholds_from(examples: Iterable[Metrics], margins: Mapping[str, Margin], tolerance: float) -> dict[str, float]:
    """The worst real value, plus the gate's margin."""
    seen = defaultdict(list)
    for example in examples:
        for name, value in example.items():
            seen[name].append(value)
    limits = {}
    for name, values in seen.items():
        worst, typical = max(values), float(np.median(values))
        reach = max(worst - typical, abs(worst) / 4) * max(1.0, 16 / len(values)) ** 0.5  # few examples say less
        margin = margins[gate_of(name)]
        limits[name] = worst + tolerance * max(margin.share * reach, margin.least)
    return limits


def gate_of(name: str) -> str:
    return name.partition("/")[0]


def exceeded(measures: Metrics, limits: Metrics) -> list[str]:
    return [name for name, value in measures.items() if name in limits and not value <= limits[name]]
