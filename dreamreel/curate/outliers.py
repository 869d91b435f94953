"""Values that explode when a policy normalises them by their dimension's q01 and q99, as pi0.5 does."""

from collections.abc import Iterator

import numpy as np

from reelkit.episode import Floats
from reelkit.lerobot.reader import Dataset
from reelkit.schema import names_of

QUANTILES = 0.01, 0.99  # q01 and q99, which normalisation maps to -1 and 1
ZERO_RANGE = 1e-8  # what lerobot divides by where the two are equal
MAX_NORMALISED_VALUE = 100  # of any one row; sound dimensions with long tails reach a few tens


def normalised(values: Floats, by: Floats) -> Floats:
    """Return the values [rows] of one dimension, once the q01 and q99 of `by` are mapped to -1 and 1."""
    low, high = np.quantile(by.astype(np.float64), QUANTILES)
    return np.asarray(2 * (values.astype(np.float64) - low) / (high - low or ZERO_RANGE) - 1)


def largest_normalised(values: Floats, by: Floats) -> float:
    """Return the largest size of the normalised values."""
    return float(np.abs(normalised(values, by)).max())


def outlier_faults(dataset: Dataset) -> Iterator[str]:
    """Yield a sentence for each dimension in which some row is normalised past `MAX_NORMALISED_VALUE`."""
    first_rows = np.cumsum([0, *map(len, dataset.episodes)])
    for vector in "state", "action":
        for name, column in zip(names_of(getattr(dataset.schema, vector)), getattr(dataset, vector).T, strict=True):
            finite_rows = np.flatnonzero(np.isfinite(column))
            if not len(finite_rows):
                continue
            sizes = np.abs(normalised(column[finite_rows], by=column[finite_rows]))
            if sizes.max() > MAX_NORMALISED_VALUE:
                row = finite_rows[sizes.argmax()]
                position = np.searchsorted(first_rows, row, side="right") - 1
                yield (
                    f"{vector} {name} is nearly constant, so its q01 and q99 normalise {column[row]:.3g} (episode "
                    f"{dataset.numbers[position]}, frame {row - first_rows[position]}) to a size of {sizes.max():,.0f}"
                )
