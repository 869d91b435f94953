"""Actions of the wrong size have two causes: labels that do not fit their own motion, and video at the wrong pace."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dreamreel.curate.batch import source_of
from gen.gates import thumbnails
from reelkit.episode import Episode, Floats
from reelkit.lerobot.reader import Dataset
from reelkit.motion import Motion
from reelkit.parallel import ahead
from reelkit.schema import of_kind

STRIDE = 4  # frames; over fewer, jitter would count as travel
BLOCKS = 12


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


def generated(episode: Episode) -> slice:
    """Its frames after any real prefix."""
    return slice(episode.origin.real_frames, None)


def label_gains(episodes: Sequence[Episode], real: Dataset) -> dict[int, Ratio]:
    """For each action dimension that can be judged: its size, over the size that the state's motion calls for."""
    motion = Motion(real.episodes, real.schema)
    pairs = [motion.compare(e.state[generated(e)], e.action[generated(e)]) for e in episodes]
    given, expected = (np.concatenate(side) for side in zip(*pairs, strict=True))
    if len(given) < BLOCKS:
        return {}
    given, expected = given - given.mean(axis=0), expected - expected.mean(axis=0)
    gains = {}
    for column, dimension in enumerate(motion.judged):
        a, e = given[:, column], expected[:, column]
        if e.std() < 0.4 * real.action[:, dimension].std():  # too little motion here to tell anything by
            continue
        sums = np.array([[part.sum() for part in np.array_split(product, BLOCKS)] for product in (a * e, e * e, a * a)])
        (both, theirs, mine), rest = sums.sum(axis=1), sums.sum(axis=1, keepdims=True) - sums
        margin = 2.2 * float((rest[0] / (rest[1] + 1e-12)).std()) * (BLOCKS - 1) ** 0.5  # by jackknife
        # Noise on either side pulls a fitted slope its own way. The truth lies between the two fits.
        slope, related = both / theirs, both > 0.3 * np.sqrt(mine * theirs)
        other = mine / both if related else slope
        gains[dimension] = Ratio(float(np.sqrt(slope * other) if related else slope), slope - margin, other + margin)
    return gains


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
    logs = np.log([value for value in ahead(ratio, enumerate(some)) if value > 0])
    if not len(logs):
        return None
    # Two people do one task at different speeds, so a few episodes never give a narrow interval.
    middle, margin = np.median(logs), 2.5 * max(float(logs.std()), 0.25) / len(logs) ** 0.5
    return Ratio(*np.exp([middle, middle - margin, middle + margin]).tolist())
