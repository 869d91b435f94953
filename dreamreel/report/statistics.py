"""Intervals and tests for success rates."""

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from scipy.stats import binomtest, fisher_exact, norm

SuccessCount = tuple[int, int]  # successes, trials

ALPHA = 0.05  # the level of every test, so intervals cover 95%
POWER = 0.8  # the chance of finding a difference that is called detectable
_DETECTABLE_STANDARD_ERRORS = float(norm.ppf(1 - ALPHA / 2) + norm.ppf(POWER))


class Difference(NamedTuple):
    """One success rate minus another, its 95% interval, and the smallest difference that the trials could detect."""

    estimate: float
    low: float
    high: float
    detectable: float


def rate(count: SuccessCount) -> float:
    """Return the share of the trials that succeeded."""
    successes, trials = count
    return successes / trials


@cache
def wilson(count: SuccessCount) -> tuple[float, float]:
    """Return the 95% Wilson interval of a success rate."""
    interval = binomtest(*count).proportion_ci(1 - ALPHA, method="wilson")
    return float(interval.low), float(interval.high)


def fisher(a: SuccessCount, b: SuccessCount) -> float:
    """Return the p-value of Fisher's two-sided exact test that two success rates are equal."""
    table = [[successes, trials - successes] for successes, trials in (a, b)]
    return float(fisher_exact(table).pvalue)


def holm(p_values: Sequence[float]) -> list[float]:
    """Return the p-values in the same order, after Holm's correction for making that many tests."""
    adjusted = list(p_values)
    ascending = sorted(range(len(p_values)), key=lambda index: p_values[index])
    largest_so_far = 0.0
    for rank, index in enumerate(ascending):
        remaining_tests = len(p_values) - rank
        largest_so_far = max(largest_so_far, p_values[index] * remaining_tests)
        adjusted[index] = min(1.0, largest_so_far)
    return adjusted


def stratified_difference(pairs: Sequence[tuple[SuccessCount, SuccessCount]]) -> Difference:
    """Return the success rate of policy A minus that of policy B, from their counts (A, B) on each task.

    Each task is compared only with itself, with Mantel-Haenszel weights, so a policy gains nothing from having had
    more trials of an easy task. The interval is Newcombe's, combined over tasks by the method of variance estimates
    recovery (MOVER), which stays valid when a task has no successes or no failures.
    """
    total_weight = sum(_mantel_haenszel_weight(a, b) for a, b in pairs)
    estimate = 0.0
    squared_margin_below = 0.0
    squared_margin_above = 0.0
    null_variance = 0.0
    for a, b in pairs:
        weight = _mantel_haenszel_weight(a, b) / total_weight
        low_a, high_a = wilson(a)
        low_b, high_b = wilson(b)
        estimate += weight * (rate(a) - rate(b))
        squared_margin_below += weight**2 * ((rate(a) - low_a) ** 2 + (high_b - rate(b)) ** 2)
        squared_margin_above += weight**2 * ((high_a - rate(a)) ** 2 + (rate(b) - low_b) ** 2)
        null_variance += weight**2 * _variance_if_equal(a, b)
    return Difference(
        estimate,
        low=estimate - math.sqrt(squared_margin_below),
        high=estimate + math.sqrt(squared_margin_above),
        detectable=min(1.0, _DETECTABLE_STANDARD_ERRORS * math.sqrt(null_variance)),
    )


def _mantel_haenszel_weight(a: SuccessCount, b: SuccessCount) -> float:
    _, trials_a = a
    _, trials_b = b
    return trials_a * trials_b / (trials_a + trials_b)


def _variance_if_equal(a: SuccessCount, b: SuccessCount) -> float:
    """The variance of the difference of two rates, if both policies have the same true rate."""
    successes_a, trials_a = a
    successes_b, trials_b = b
    # One more success and one more failure keep the variance above zero when all trials agree.
    pooled = (successes_a + successes_b + 1) / (trials_a + trials_b + 2)
    return pooled * (1 - pooled) * (1 / trials_a + 1 / trials_b)
