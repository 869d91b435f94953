"""Whether actions have the size that the motion of their own episode's state calls for."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dreamreel.curate.sampling import evenly_spaced, generated_rows
from reelkit.episode import Episode, Floats
from reelkit.lerobot.reader import Dataset
from reelkit.motion import ActionStateRegression
from reelkit.rotations import to_continuous

JACKKNIFE_BLOCKS = 12
T_95 = 2.2  # Student's t for a 95% interval from that many blocks
MIN_MOTION = 0.4  # of the real action's standard deviation; less tells nothing about a gain
MIN_CORRELATION = 0.3  # between given and expected actions; below this they are unrelated
SAMPLED_REAL_EPISODES = 100


@dataclass(frozen=True)
class Ratio:
    """An estimated ratio, with an interval of about 95%."""

    value: float
    low: float
    high: float

    def outside(self, minimum: float, maximum: float) -> bool:
        """Tell whether the whole interval lies outside this range."""
        return self.high < minimum or self.low > maximum

    def __str__(self) -> str:
        return f"{self.value:.2f}x ({self.low:.2f} to {self.high:.2f})"


@dataclass(frozen=True)
class Gain(Ratio):
    """The size of an action dimension, over the size that the state's motion calls for."""

    error: float  # the RMS gap between the two, in standard deviations of that action within a real episode


def label_gains(episodes: Sequence[Episode], real: Dataset, regression: ActionStateRegression) -> dict[int, Gain]:
    """Return the gain of each action dimension that moves enough in `episodes` to be judged."""
    given, expected = _given_and_expected(episodes, regression)
    if len(given) < JACKKNIFE_BLOCKS:
        return {}
    dims = regression.well_fit_dims
    real_sample = evenly_spaced(real.episodes, SAMPLED_REAL_EPISODES)
    real_given, real_expected = _given_and_expected(real_sample, regression)
    regression_errors = _rms(real_given - real_expected)
    dimensions = real.schema.action
    variances = [to_continuous(episode.action, dimensions)[:, dims].var(axis=0) for episode in real_sample]
    within_episode_stds = np.sqrt(np.mean(variances, axis=0))
    errors = _rms(given - expected) / (within_episode_stds + 1e-12)

    gains = {}
    for dimension, main_dim in enumerate(regression.main_action_dims):
        if main_dim not in dims or dimensions[dimension].kind == "constant":
            continue
        column = dims.index(main_dim)
        expected_std = expected[:, column].std()
        if expected_std <= MIN_MOTION * regression.action_std[main_dim]:
            continue
        # The regression's own error can lean one way through a whole episode, so only more episodes average it out.
        min_margin = float(regression_errors[column] / expected_std / np.sqrt(len(episodes)))
        slope = _slope(given[:, column], expected[:, column], min_margin)
        gains[dimension] = Gain(slope.value, slope.low, slope.high, float(errors[column]))
    return gains


def _given_and_expected(episodes: Sequence[Episode], regression: ActionStateRegression) -> tuple[Floats, Floats]:
    """Return the episodes' actions, and those that their state's motion calls for: each [windows, dimensions]."""
    pairs = [
        regression.compare(generated_rows(episode, "state"), generated_rows(episode, "action")) for episode in episodes
    ]
    return np.concatenate([given for given, _ in pairs]), np.concatenate([expected for _, expected in pairs])


def _rms(values: Floats) -> Floats:
    return np.asarray(np.sqrt(np.square(values).mean(axis=0)))


def _slope(given: Floats, expected: Floats, min_margin: float) -> Ratio:
    """Return the slope of `given` over `expected`, with an interval from a jackknife over blocks of windows."""
    y = given - given.mean()
    x = expected - expected.mean()
    xy = _block_sums(x * y)
    xx = _block_sums(x * x)
    yy = _block_sums(y * y)
    slope = float(xy.sum() / xx.sum())

    slopes_without_a_block = (xy.sum() - xy) / (xx.sum() - xx + 1e-12)
    jackknife_margin = T_95 * float(slopes_without_a_block.std()) * (JACKKNIFE_BLOCKS - 1) ** 0.5
    margin = max(jackknife_margin, min_margin)

    are_unrelated = xy.sum() <= MIN_CORRELATION * np.sqrt(xx.sum() * yy.sum())
    if are_unrelated:
        return Ratio(slope, slope - margin, slope + margin)
    # Noise in x lowers the fit of y on x, and noise in y raises the reverse fit. The true slope lies between them.
    reverse_slope = float(yy.sum() / xy.sum())
    geometric_mean = (slope * reverse_slope) ** 0.5
    return Ratio(geometric_mean, slope - margin, reverse_slope + margin)


def _block_sums(values: Floats) -> Floats:
    return np.array([block.sum() for block in np.array_split(values, JACKKNIFE_BLOCKS)])
