"""Whether a difference between two rows is more than noise."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

DRAWS = 2000
ENOUGH_VIDEOS = 20
"""With fewer, resampling makes an interval much too narrow."""


class Difference(NamedTuple):
    """With its 95% interval, whose ends are NaN for a single video."""

    mean: float
    low: float
    high: float


def paired_bootstrap(ours: Sequence[pd.Series], theirs: Sequence[pd.Series]) -> Difference | None:
    """The difference in mean score, or None unless all were scored on the same queries.

    A draw resamples the videos, the same ones for both rows, and each row's seeds. Videos rather than queries are
    drawn because the queries of one video succeed and fail together.

    Args:
        ours, theirs: For each seed, a score per query, indexed by video first.
    """
    if ours[0].empty or not all(x.index.equals(ours[0].index) for x in (*ours, *theirs)):
        return None
    rng = np.random.default_rng(0)
    sizes = ours[0].groupby(level=0).size().to_numpy()
    mean = float(np.mean(ours) - np.mean(theirs))
    if len(sizes) == 1:
        return Difference(mean, np.nan, np.nan)
    videos = _resampled(len(sizes), rng)

    def means(seeds: Sequence[pd.Series]) -> np.ndarray:
        sums = pd.concat(seeds, axis=1).groupby(level=0).sum().to_numpy()
        return ((videos @ sums) * _resampled(len(seeds), rng)).mean(1) / (videos @ sizes)

    low, high = np.percentile(means(ours) - means(theirs), [2.5, 97.5])
    return Difference(mean, low, high)


def _resampled(count: int, rng: np.random.Generator) -> np.ndarray:
    """(draws, count): how often each item is drawn."""
    return rng.multinomial(count, np.full(count, 1 / count), DRAWS)
