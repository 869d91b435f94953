"""Intervals and tests for success rates."""

import math
from collections.abc import Sequence

from scipy.stats import fisher_exact

Count = tuple[int, int]  # successes, trials
Z95, Z_POWER = 1.959964, 0.841621  # two-sided 95%, and 80% power


def wilson(count: Count) -> tuple[float, float]:
    successes, trials = count
    middle = (successes + Z95**2 / 2) / (trials + Z95**2)
    reach = Z95 * math.sqrt(successes * (trials - successes) / trials + Z95**2 / 4) / (trials + Z95**2)
    return middle - reach if successes else 0.0, middle + reach if successes < trials else 1.0


def fisher(a: Count, b: Count) -> float:
    return float(fisher_exact([[successes, trials - successes] for successes, trials in (a, b)]).pvalue)


def holm(values: Sequence[float]) -> list[float]:
    adjusted, floor = list(values), 0.0
    for place, index in enumerate(sorted(range(len(values)), key=values.__getitem__)):
        adjusted[index] = floor = max(floor, min(1.0, values[index] * (len(values) - place)))
    return adjusted


def stratified(pairs: Sequence[tuple[Count, Count]]) -> tuple[float, float, float, float]:
    """The first side's rate less the second's, its 95% interval, and the least difference that could be detected.

    Tasks are compared only with themselves, with Mantel-Haenszel weights, so that a policy gains nothing
    from having had more trials of an easy one. The interval is Newcombe's, combined over tasks by MOVER,
    which stays sound when a task has no successes or no failures.
    """
    weights = [a[1] * b[1] / (a[1] + b[1]) for a, b in pairs]
    difference = below = above = variance = 0.0
    for (a, b), weight in zip(pairs, (w / sum(weights) for w in weights), strict=True):
        (low_a, high_a), (low_b, high_b), rate_a, rate_b = wilson(a), wilson(b), a[0] / a[1], b[0] / b[1]
        difference += weight * (rate_a - rate_b)
        below += weight**2 * ((rate_a - low_a) ** 2 + (high_b - rate_b) ** 2)
        above += weight**2 * ((high_a - rate_a) ** 2 + (rate_b - low_b) ** 2)
        pooled = (a[0] + b[0] + 1) / (a[1] + b[1] + 2)
        variance += weight**2 * pooled * (1 - pooled) * (1 / a[1] + 1 / b[1])
    detectable = min(1.0, (Z95 + Z_POWER) * math.sqrt(variance))
    return difference, difference - math.sqrt(below), difference + math.sqrt(above), detectable
