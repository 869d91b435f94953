"""The range of each state and action dimension, against the real one: dead, not constant, or far out of scale."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np

from dreamreel.curate.batch import source_of
from dreamreel.curate.importance import MIN_WEIGHT
from dreamreel.curate.magnitude import Ratio
from dreamreel.curate.sampling import generated_rows
from dreamreel.curate.verdict import Finding, Row, some_of
from reelkit.episode import Episode, Floats
from reelkit.lerobot.reader import Dataset
from reelkit.schema import names_of

MIN_EPISODES = 10  # fewer may cover a corner of what the robot does, and be right all the same
MAX_NORMALISED = 10  # pi0.5 expects -1 to 1
MIN_STD_RATIO = 0.01  # of the real standard deviation; below this a dimension is dead
NARROW_RANGE = 1 / 3  # of the narrowest range that as many real segments show
REAL_SAMPLES = 40  # random sets of real segments, among which that narrowest range is sought
QUANTILES = 0.01, 0.99  # q01 and q99, which pi0.5's normalisation maps to -1 and 1
HISTOGRAM_BINS = 24
MINOR = "narrow (minor)"  # a row's problem that fails nothing

_PROBLEMS = {
    "dead": "varies in the real data and not here",
    "not constant": "is constant in the real data, so any other value explodes in pi0.5's normalisation",
    "gripper": "takes other values than the real gripper's two",
    "quantiles": f"would be normalised past {MAX_NORMALISED} by one side's q01 and q99",
}


class Ranges:
    """Compares one vector, "state" or "action", of generated frames with the real ones, dimension by dimension.

    `weights` say how much each dimension matters to the robot's motion, from 0 to 1.
    """

    def __init__(self, vector: str, episodes: Sequence[Episode], real: Dataset, weights: Floats) -> None:
        self.vector = vector
        self.episodes = episodes
        self.real = real
        self.weights = weights
        self.dimensions = getattr(real.schema, vector)
        self.values = np.concatenate([generated_rows(episode, vector) for episode in episodes])

    def rows(self, gains: Mapping[int, Ratio]) -> Iterator[Row]:
        """Yield the audit's row for each dimension. `gains` holds those that were measured."""
        for dim, name in enumerate(names_of(self.dimensions)):
            synthetic = self.values[:, dim].astype(float)
            real = getattr(self.real, self.vector)[:, dim].astype(float)
            bounds = min(synthetic.min(), real.min()), max(synthetic.max(), real.max())
            yield Row(
                vector=self.vector,
                name=name,
                real=_quantiles(real),
                here=_quantiles(synthetic),
                spread=float(synthetic.std() / real.std()) if np.ptp(real) else None,
                gain=gains[dim].value if dim in gains else None,
                problem=self._problem(dim, synthetic, real),
                histograms=(_histogram(real, bounds), _histogram(synthetic, bounds)),
            )

    def _problem(self, dim: int, synthetic: Floats, real: Floats) -> str | None:
        """Return what is wrong with one dimension's values: a key of `_PROBLEMS`, `MINOR`, or None."""
        dimension = self.dimensions[dim]
        if dimension.kind == "constant":
            is_same_constant = (synthetic.astype(np.float32) == np.float32(dimension.low)).all()
            return None if is_same_constant else "not constant"
        if dimension.kind == "binary" and not np.isin(synthetic, (dimension.low, dimension.high)).all():
            return "gripper"

        # Too wide? A few episodes may be all about a movement that is rare in the real data, and then show it in
        # their quantiles. So values that the real data has are allowed.
        low, high = _quantiles(synthetic)
        is_within_real = real.min() <= low and high <= real.max()
        if not is_within_real and _normalised_extent(synthetic, by=real) > MAX_NORMALISED:
            return "quantiles"

        # Too narrow? That is allowed if as many real segments can be about as narrow.
        problem = self._narrowness_problem(synthetic, real, is_binary=dimension.kind == "binary")
        if not problem or high - low >= NARROW_RANGE * self._narrowest_real_ranges[dim]:
            return None
        weight = self.weights[dim]
        if problem == "quantiles":  # it does move, so what counts is how much more real segments would
            weight *= self._narrowest_real_ranges[dim] / max(np.ptp(_quantiles(real)), 1e-8)
        return problem if weight >= MIN_WEIGHT else MINOR

    def _narrowness_problem(self, synthetic: Floats, real: Floats, is_binary: bool) -> str | None:
        if len(self.episodes) < MIN_EPISODES:  # a short pilot may never close its gripper
            return "dead" if np.ptp(synthetic) == 0 and not is_binary else None
        if synthetic.std() < MIN_STD_RATIO * real.std():
            return "dead"
        return "quantiles" if _normalised_extent(real, by=synthetic) > MAX_NORMALISED else None

    @cached_property
    def _narrowest_real_ranges(self) -> Floats:
        """The least distance from q01 to q99 in each dimension, over sets of real segments like these episodes."""
        rng = np.random.default_rng(0)
        draws = rng.integers(len(self.real.episodes), size=(REAL_SAMPLES, len(self.episodes)))
        samples = [[self.real.episodes[position] for position in draw] for draw in draws]
        # One more set holds the episodes that were really continued, where they are known.
        with_fallbacks = zip(self.episodes, samples[0], strict=True)
        samples.append([source_of(episode, self.real) or fallback for episode, fallback in with_fallbacks])

        ranges = []
        for sources in samples:
            pairs = zip(self.episodes, sources, strict=True)
            rows = np.concatenate([self._real_segment(episode, source, rng) for episode, source in pairs])
            low, high = np.quantile(rows, QUANTILES, axis=0)
            ranges.append(high - low)
        return np.asarray(np.min(ranges, axis=0))

    def _real_segment(self, episode: Episode, source: Episode, rng: np.random.Generator) -> Floats:
        """Return as many rows of `source` as `episode` has, from its start frame, or from anywhere if it has none."""
        length = len(episode) - episode.origin.real_frames
        latest_start = max(0, len(source) - length)
        if episode.origin.episode is None:
            start = int(rng.integers(latest_start + 1))
        else:
            start = min(episode.origin.start_frame, latest_start)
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
    low, high = np.quantile(values, QUANTILES).tolist()
    return low, high


def _normalised_extent(values: Floats, by: Floats) -> float:
    """Return how far from 0 the values' q01 and q99 come, once those of `by` are mapped to -1 and 1."""
    low, high = _quantiles(by)
    normalised = (np.array(_quantiles(values)) - low) / max(high - low, 1e-8) * 2 - 1
    return float(np.abs(normalised).max())


def _histogram(values: Floats, bounds: tuple[float, float]) -> list[float]:
    """Return the share of the values in each bin."""
    counts, _ = np.histogram(values, HISTOGRAM_BINS, bounds)
    shares: list[float] = (counts / len(values)).round(4).tolist()
    return shares
