"""Actions of the wrong size have two causes: labels that do not fit their own motion, and video at the wrong pace."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dreamreel.curate.batch import source_of
from reelkit.episode import Episode, Floats
from reelkit.lerobot.reader import Dataset
from reelkit.motion import ActionStateRegression
from reelkit.parallel import prefetch_map
from reelkit.schema import of_kind
from reelkit.video.thumbnails import thumbnails

STRIDE = 4  # frames; over fewer, jitter would count as travel
BLOCKS = 12
T_95 = 2.2  # Student's t for a 95% interval from that many blocks
MIN_MOTION = 0.4  # of the real action's standard deviation; less tells nothing about a gain
MIN_CORRELATION = 0.3
MAX_REAL_EPISODES = 100


@dataclass(frozen=True)
class Ratio:
    """With an interval of about 95%."""

    value: float
    low: float
    high: float

    def outside(self, least: float, most: float) -> bool:
        return self.high < least or self.low > most

    def __str__(self) -> str:
        return f"{self.value:.2f}x ({self.low:.2f} to {self.high:.2f})"


@dataclass(frozen=True)
class Gain(Ratio):
    """The size of an action dimension, over the size that the state's motion calls for."""

    error: float  # the RMS gap between the two, in standard deviations of that action within a real episode


def generated(episode: Episode) -> slice:
    """Its frames after any real prefix."""
    return slice(episode.origin.real_frames, None)


def label_gains(episodes: Sequence[Episode], real: Dataset, motion: ActionStateRegression) -> dict[int, Gain]:
    """Return the gain of each action dimension that moves enough here to be judged."""
    given, expected = _compare(episodes, motion)
    if len(given) < BLOCKS:
        return {}
    sample = real.episodes[:: max(1, len(real.episodes) // MAX_REAL_EPISODES)]
    real_errors = _rms(np.subtract(*_compare(sample, motion)))
    real_motions = np.sqrt(np.mean([episode.action[:, motion.judged].var(axis=0) for episode in sample], axis=0))
    errors = _rms(given - expected) / (real_motions + 1e-12)
    gains = {}
    for column, dimension in enumerate(motion.judged):
        spread = expected[:, column].std()
        if spread <= MIN_MOTION * real.action[:, dimension].std():
            continue
        # The relation's own error can lean one way through a whole episode, so only more episodes average it out.
        min_margin = float(real_errors[column] / spread / np.sqrt(len(episodes)))
        ratio = _slope(given[:, column], expected[:, column], min_margin)
        gains[dimension] = Gain(ratio.value, ratio.low, ratio.high, float(errors[column]))
    return gains


def _compare(episodes: Sequence[Episode], motion: ActionStateRegression) -> tuple[Floats, Floats]:
    pairs = [motion.compare(e.state[generated(e)], e.action[generated(e)]) for e in episodes]
    given, expected = (np.concatenate(side) for side in zip(*pairs, strict=True))
    return given, expected


def _rms(values: Floats) -> Floats:
    return np.asarray(np.sqrt(np.square(values).mean(axis=0)))


def _slope(given: Floats, expected: Floats, min_margin: float) -> Ratio:
    """Return the slope of `given` over `expected`, with an interval from a jackknife over blocks of windows."""
    y = given - given.mean()
    x = expected - expected.mean()
    xy, xx, yy = (np.array([part.sum() for part in np.array_split(terms, BLOCKS)]) for terms in (x * y, x * x, y * y))
    slopes_without_a_block = (xy.sum() - xy) / (xx.sum() - xx + 1e-12)
    margin = max(T_95 * float(slopes_without_a_block.std()) * (BLOCKS - 1) ** 0.5, min_margin)
    slope = float(xy.sum() / xx.sum())
    if xy.sum() <= MIN_CORRELATION * np.sqrt(xx.sum() * yy.sum()):  # labels that do not follow the motion at all
        return Ratio(slope, slope - margin, slope + margin)
    # Noise on either side pulls a fitted slope its own way. The truth lies between the two fits.
    reverse_slope = float(yy.sum() / xy.sum())
    return Ratio((slope * reverse_slope) ** 0.5, slope - margin, reverse_slope + margin)


def pace(episodes: Sequence[Episode], real: Dataset, by_state: bool) -> Ratio | None:
    """Progress for each frame, over that of the real segments continued; of real episodes at large where unknown."""
    live = of_kind(real.schema.state, "continuous")
    spread = real.state[:, live].std(axis=0)
    scale = np.maximum(spread, np.median(spread)) if live else spread  # a joint that only trembles is not travel

    def travel(episode: Episode, start: int) -> Floats:
        frames = range(start, len(episode), STRIDE)
        points = episode.state[frames][:, live] / scale if by_state else thumbnails(episode.views(frames))
        points = points.reshape(len(frames), -1)
        return np.append(0, np.linalg.norm(np.diff(points, axis=0), axis=1).cumsum())

    def ratio(numbered: tuple[int, Episode]) -> float:
        number, episode = numbered
        source = source_of(episode, real)
        mine = travel(episode, episode.origin.real_frames)
        theirs = (
            travel(source, episode.origin.start_frame)
            if source
            else travel(real.episodes[number % len(real.episodes)], 0)
        )
        if min(len(mine), len(theirs)) < 4 or theirs[-1] == 0:
            return np.nan
        # The time that each takes over the same distance: an idle tail, or a short clip, does not matter.
        distance = 0.7 * min(mine[-1], theirs[-1])
        if distance == 0:
            return 0.01
        return float(np.interp(distance, theirs, range(len(theirs))) / np.interp(distance, mine, range(len(mine))))

    some = episodes[:: max(1, len(episodes) // (500 if by_state else 32))]
    logs = np.log([value for value in prefetch_map(ratio, enumerate(some)) if value > 0])
    if not len(logs):
        return None
    # Two people do one task at different speeds, so a few episodes never give a narrow interval.
    middle, margin = np.median(logs), 2.5 * max(float(logs.std()), 0.25) / len(logs) ** 0.5
    return Ratio(*np.exp([middle, middle - margin, middle + margin]).tolist())
