"""The range of each state and action dimension, against the real one: dead, not constant, or far out of scale."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np

from dreamreel.curate.batch import source_of
from dreamreel.curate.importance import MIN_WEIGHT
from dreamreel.curate.magnitude import Ratio, generated
from dreamreel.curate.verdict import Finding, Row, some_of
from reelkit.episode import Episode, Floats
from reelkit.lerobot.reader import Dataset
from reelkit.schema import names_of

MIN_EPISODES = 10  # fewer may cover a corner of what the robot does, and be right all the same
MAX_NORMALISED = 10  # pi0.5 expects -1 to 1
DEAD_SPREAD = 0.01  # of the real standard deviation
NARROW_RANGE = 1 / 3  # of the narrowest range that as many real segments show
REAL_SAMPLES = 40
HISTOGRAM_BINS = 24
MINOR = "narrow (minor)"  # a row's problem that fails nothing

_PROBLEMS = {
    "dead": "varies in the real data and not here",
    "not constant": "is constant in the real data, so any other value explodes in pi0.5's normalisation",
    "gripper": "takes other values than the real gripper's two",
    "quantiles": f"would be normalised past {MAX_NORMALISED} by one side's q01 and q99",
}


class Ranges:
    """One vector, "state" or "action", of the generated frames beside the real ones."""

    def __init__(self, vector: str, episodes: Sequence[Episode], real: Dataset, weights: Floats) -> None:
        self.vector = vector
        self.episodes = episodes
        self.real = real
        self.weights = weights  # how much each dimension matters, from 0 to 1
        self.dimensions = getattr(real.schema, vector)
        self.values = np.concatenate([getattr(episode, vector)[generated(episode)] for episode in episodes])

    def rows(self, gains: Mapping[int, Ratio]) -> Iterator[Row]:
        for d, name in enumerate(names_of(self.dimensions)):
            synthetic_values = self.values[:, d].astype(float)
            real_values = getattr(self.real, self.vector)[:, d].astype(float)
            ends = min(synthetic_values.min(), real_values.min()), max(synthetic_values.max(), real_values.max())
            yield Row(
                vector=self.vector,
                name=name,
                real=_quantiles(real_values),
                here=_quantiles(synthetic_values),
                spread=float(synthetic_values.std() / real_values.std()) if np.ptp(real_values) else None,
                gain=gains[d].value if d in gains else None,
                problem=self._problem(d, synthetic_values, real_values),
                histograms=(_histogram(real_values, ends), _histogram(synthetic_values, ends)),
            )

    def _problem(self, d: int, synthetic_values: Floats, real_values: Floats) -> str | None:
        real = self.dimensions[d]
        if real.kind == "constant":
            return None if (synthetic_values.astype(np.float32) == np.float32(real.low)).all() else "not constant"
        if real.kind == "binary" and not np.isin(synthetic_values, (real.low, real.high)).all():
            return "gripper"
        # A few episodes may be all about a movement that is rare in the whole, and then show it in their quantiles.
        low, high = _quantiles(synthetic_values)
        within_real = real_values.min() <= low and high <= real_values.max()
        if not within_real and _normalised(synthetic_values, by=real_values) > MAX_NORMALISED:
            return "quantiles"
        problem = self._narrowness(synthetic_values, real_values, real.kind == "binary")
        if not problem or high - low >= NARROW_RANGE * self._narrowest_real[d]:
            return None
        weight = self.weights[d]
        if problem == "quantiles":  # it does move, so what counts is how much more real segments would
            weight *= self._narrowest_real[d] / max(np.ptp(_quantiles(real_values)), 1e-8)
        return problem if weight >= MIN_WEIGHT else MINOR

    def _narrowness(self, synthetic_values: Floats, real_values: Floats, is_binary: bool) -> str | None:
        if len(self.episodes) < MIN_EPISODES:  # a short pilot may never close its gripper
            return "dead" if np.ptp(synthetic_values) == 0 and not is_binary else None
        if synthetic_values.std() < DEAD_SPREAD * real_values.std():
            return "dead"
        return "quantiles" if _normalised(real_values, by=synthetic_values) > MAX_NORMALISED else None

    @cached_property
    def _narrowest_real(self) -> Floats:
        """The least distance from q01 to q99 in each dimension, over sets of real segments like these episodes."""
        rng = np.random.default_rng(0)
        draws = rng.integers(len(self.real.episodes), size=(REAL_SAMPLES, len(self.episodes)))
        samples = [[self.real.episodes[position] for position in draw] for draw in draws]
        continued = zip(self.episodes, samples[0], strict=True)
        samples.append([source_of(episode, self.real) or other for episode, other in continued])
        widths = []
        for sources in samples:
            rows = np.concatenate([self._segment(*pair, rng) for pair in zip(self.episodes, sources, strict=True)])
            low, high = np.quantile(rows, [0.01, 0.99], axis=0)
            widths.append(high - low)
        return np.asarray(np.min(widths, axis=0))

    def _segment(self, episode: Episode, source: Episode, rng: np.random.Generator) -> Floats:
        """Return the source's rows from where the episode began, or from anywhere if that is not known."""
        length = len(episode) - episode.origin.real_frames
        latest = max(0, len(source) - length)
        is_known = episode.origin.episode is not None
        start = min(episode.origin.start_frame, latest) if is_known else int(rng.integers(latest + 1))
        return np.asarray(getattr(source, self.vector)[start : start + length])


def range_findings(rows: Sequence[Row], dead_vectors: Sequence[str]) -> Iterator[Finding]:
    """Yield one finding for each kind of problem. `dead_vectors` are those in which nothing varies."""
    problems = [("dead", f"all of the {vector}") for vector in dead_vectors]
    problems += [(row.problem, f"{row.vector} {row.name}") for row in rows if row.problem]
    for check, meaning in _PROBLEMS.items():
        names = [name for problem, name in problems if problem == check]
        yield Finding(check, "FAIL", f"{meaning}: {some_of(names)}") if names else Finding(check, "ok", "")
    if names := [name for problem, name in problems if problem == MINOR]:
        yield Finding("minor", "note", f"varies too little here, but adds little to the motion: {some_of(names)}")


def _quantiles(values: Floats) -> tuple[float, float]:
    low, high = np.quantile(values, [0.01, 0.99]).tolist()
    return low, high


def _normalised(values: Floats, by: Floats) -> float:
    """Return how far from 0 the values' q01 and q99 come, once those of `by` are mapped to -1 and 1."""
    low, high = _quantiles(by)
    return float(np.abs((np.array(_quantiles(values)) - low) / max(high - low, 1e-8) * 2 - 1).max())


def _histogram(values: Floats, ends: tuple[float, float]) -> list[float]:
    shares: list[float] = (np.histogram(values, HISTOGRAM_BINS, ends)[0] / len(values)).round(4).tolist()
    return shares
