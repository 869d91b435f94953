"""The range of each state and action dimension, against the real one: dead, not constant, or far out of scale."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np

from dreamreel.curate.batch import source_of
from dreamreel.curate.importance import MIN_WEIGHT
from dreamreel.curate.magnitude import Ratio
from dreamreel.curate.outliers import MAX_NORMALISED_VALUE, QUANTILES, largest_normalised, normalised
from dreamreel.curate.sampling import generated_rows
from dreamreel.curate.verdict import Finding, Row, some_of
from reelkit.episode import Episode, Floats
from reelkit.lerobot.reader import Dataset
from reelkit.rotations import mean_row, nearest
from reelkit.schema import Dimension, names_of

MIN_EPISODES = 10  # fewer may cover a corner of what the robot does, and be right all the same
MAX_NORMALISED = 10  # pi0.5 expects -1 to 1
MIN_STD_RATIO = 0.01  # of the real standard deviation; below this a dimension is dead
NARROW_RANGE = 1 / 3  # of the narrowest range that as many real segments show
REAL_SAMPLES = 40  # random sets of real segments, among which that narrowest range is sought
MAX_OUTLIER_RATIO = 2  # the largest normalised value, over that of the real data
MAX_GLITCH_SHARE = 0.02  # of the rows of a parked joint, if its real sensor has glitches too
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

    `weights` say how much each dimension matters to the robot's motion, from 0 to 1. Rotations on both sides are
    written near the real mean, so that wrapping does not count as range.
    """

    def __init__(self, vector: str, episodes: Sequence[Episode], real: Dataset, weights: Floats) -> None:
        self.vector = vector
        self.episodes = episodes
        self.real = real
        self.weights = weights
        self.dimensions = getattr(real.schema, vector)
        self.values = np.concatenate([generated_rows(episode, vector) for episode in episodes])
        self.real_values: Floats = getattr(real, vector)
        self.real_mean = mean_row(self.real_values, self.dimensions)

    def rows(self, gains: Mapping[int, Ratio]) -> Iterator[Row]:
        """Yield the audit's row for each dimension. `gains` holds those that were measured."""
        values = self._near_real_mean(self.values)
        real_values = self._near_real_mean(self.real_values)
        for dim, name in enumerate(names_of(self.dimensions)):
            synthetic = values[:, dim].astype(float)
            real = real_values[:, dim].astype(float)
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

    def outliers(self) -> Iterator[str]:
        """Yield each dimension in which normalisation blows up some row as it is stored, with the largest result."""
        for dim, name in enumerate(names_of(self.dimensions)):
            synthetic = self.values[:, dim]
            real = self.real_values[:, dim]
            # A policy is normalised by its training set, which may be either side, or a mix that is mostly one.
            here = max(largest_normalised(synthetic, by=real), largest_normalised(synthetic, by=synthetic))
            if here > MAX_NORMALISED_VALUE:
                yield f"{self.vector} {name} to {here:,.0f}"
            elif (there := largest_normalised(real, by=real)) > MAX_NORMALISED_VALUE:
                yield f"{self.vector} {name} to {there:,.0f} in the real data"

    def _near_real_mean(self, values: Floats) -> Floats:
        return nearest(values, self.real_mean, self.dimensions)

    def _problem(self, dim: int, synthetic: Floats, real: Floats) -> str | None:
        """Return what is wrong with one dimension's values: a key of `_PROBLEMS`, `MINOR`, or None."""
        dimension = self.dimensions[dim]
        if dimension.kind == "constant":
            return None if _is_as_constant(synthetic, real, dimension) else "not constant"
        if dimension.kind == "binary" and not _is_as_binary(synthetic, real, dimension):
            return "gripper"
        if not np.ptp(real) and dimension.rotation:  # its length is checked with the rest of the quaternion
            return None
        if _has_new_outliers(synthetic, real):
            return "quantiles"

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
            low, high = np.quantile(self._near_real_mean(rows), QUANTILES, axis=0)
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


def range_findings(rows: Sequence[Row], dead_vectors: Sequence[str], outliers: Sequence[str]) -> Iterator[Finding]:
    """Yield one finding for each kind of problem.

    `dead_vectors` are those in which nothing varies, and `outliers` come from `Ranges.outliers`. Those fail nothing
    by themselves, since the real data may have them too.
    """
    problems = [("dead", f"all of the {vector}") for vector in dead_vectors]
    problems += [(row.problem, f"{row.vector} {row.name}") for row in rows if row.problem]
    for check, meaning in _PROBLEMS.items():
        names = [name for problem, name in problems if problem == check]
        details = [f"{meaning}: {some_of(names)}"] if names else []
        if check == "quantiles" and outliers:
            details.append(f"q01 and q99 normalise single values of {some_of(outliers)}")
        yield Finding(check, "FAIL" if names else "note" if details else "ok", "; ".join(details))
    if names := [name for problem, name in problems if problem == MINOR]:
        yield Finding("minor", "note", f"varies too little here, but adds little to the motion: {some_of(names)}")


def _is_as_constant(synthetic: Floats, real: Floats, dimension: Dimension) -> bool:
    """Tell whether the values are the real constant, or stay about as near to it as the real noise does."""
    if dimension.parked_at is None:
        return bool((synthetic.astype(np.float32) == np.float32(real[0])).all())
    is_far = np.abs(normalised(synthetic, by=real)) > MAX_NORMALISED
    if not is_far.any():
        return True
    has_real_glitches = largest_normalised(real, by=real) > MAX_NORMALISED
    return has_real_glitches and is_far.mean() <= MAX_GLITCH_SHARE and not _has_new_outliers(synthetic, real)


def _is_as_binary(synthetic: Floats, real: Floats, dimension: Dimension) -> bool:
    """Tell whether the values are the real two. If the real data has more, those between the two pass too."""
    ends = np.array([dimension.low, dimension.high], np.float32)
    values = synthetic.astype(np.float32)
    if np.isin(real.astype(np.float32), ends).all():
        return bool(np.isin(values, ends).all())
    return bool(ends[0] <= values.min() and values.max() <= ends[1])


def _has_new_outliers(synthetic: Floats, real: Floats) -> bool:
    """Tell whether normalisation blows up some value, and by more than any real one."""
    largest = largest_normalised(synthetic, by=real)
    return largest > MAX_NORMALISED_VALUE and largest > MAX_OUTLIER_RATIO * largest_normalised(real, by=real)


def _quantiles(values: Floats) -> tuple[float, float]:
    low, high = np.quantile(values, QUANTILES).tolist()
    return low, high


def _normalised_extent(values: Floats, by: Floats) -> float:
    """Return how far from 0 the values' q01 and q99 come, once those of `by` are mapped to -1 and 1."""
    return largest_normalised(np.array(_quantiles(values)), by)


def _histogram(values: Floats, bounds: tuple[float, float]) -> list[float]:
    """Return the share of the values in each bin."""
    counts, _ = np.histogram(values, HISTOGRAM_BINS, bounds)
    shares: list[float] = (counts / len(values)).round(4).tolist()
    return shares
