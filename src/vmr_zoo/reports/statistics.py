"""Statistics across a table's rows: whether a difference is more than noise, and the mean over domains."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from vmr_zoo.reports.groups import Group, joined_notes

DRAWS = 2000
ENOUGH_VIDEOS = 20
"""With fewer, resampling makes an interval much too narrow."""


log = logging.getLogger(__name__)


class Difference(NamedTuple):
    """With its 95% interval, whose ends are NaN for a single video."""

    mean: float
    low: float
    high: float


def paired_bootstrap(
    ours: Sequence[pd.Series], theirs: Sequence[pd.Series], seeds: tuple[Sequence[Any], Sequence[Any]] = ((), ())
) -> Difference | None:
    """The difference in mean score, or None unless all were scored on the same queries.

    A draw resamples the videos, the same ones for both rows, and the seeds, likewise where the rows share them.
    Videos rather than queries are drawn because the queries of one video succeed and fail together.

    Args:
        ours, theirs: For each seed, a score per query, indexed by video first.
        seeds: The values of our seeds and of theirs, where they are known.
    """
    if ours[0].empty or not all(x.index.equals(ours[0].index) for x in (*ours, *theirs)):
        return None
    rng = np.random.default_rng(0)
    sizes = ours[0].groupby(level=0).size().to_numpy()
    mean = float(np.mean(ours) - np.mean(theirs))
    if len(sizes) == 1:
        return Difference(mean, np.nan, np.nan)
    videos = _resampled(len(sizes), rng)

    def means(scores: Sequence[pd.Series], drawn: np.ndarray) -> np.ndarray:
        sums = pd.concat(scores, axis=1).groupby(level=0).sum().to_numpy()
        return np.average(videos @ sums, axis=1, weights=drawn) / (videos @ sizes)

    if {*seeds[0]} & {*seeds[1]}:
        our_draws, their_draws = _resampled_together(seeds, rng)
    else:
        our_draws, their_draws = _resampled(len(ours), rng), _resampled(len(theirs), rng)
    low, high = np.percentile(means(ours, our_draws) - means(theirs, their_draws), [2.5, 97.5])
    return Difference(mean, low, high)


def _resampled_together(rows: Sequence[Sequence[Any]], rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Each row's part of one draw among the seeds of all. A row that gets none of its own counts them evenly."""
    everyones = [*dict.fromkeys(seed for row in rows for seed in row)]
    drawn = _resampled(len(everyones), rng)
    for row in rows:
        own = drawn[:, [*map(everyones.index, row)]]
        yield own + ~own.any(1, keepdims=True)


def _resampled(count: int, rng: np.random.Generator) -> np.ndarray:
    """(draws, count): how often each item is drawn."""
    return rng.multinomial(count, np.full(count, 1 / count), DRAWS)


def domain_means(groups: Sequence[Group], metrics: Sequence[str]) -> Iterator[dict[str, Any]]:
    """A row for each set of rows that differ in their domain alone, over the seeds that all of them have.

    For a highlight benchmark, this mean is the figure that papers quote.
    """
    families = defaultdict(list)
    for group in groups:
        if group.domain:
            families[group.family].append(group)
    for first, *others in (x for x in families.values() if len(x) > 1):
        members = [first, *others]
        label = first.label.replace(f" data.domain={first.domain}", "")
        seeds = [seed for seed in first.seed_values if all(seed in x.seed_values for x in others)]
        if len({x.domain for x in members}) < len(members) or not seeds:
            log.warning(f"{label} gets no mean: its domains share no seed, or one has rows on different data.")
            continue
        row: dict[str, Any] = {"run": f"{label}, mean of {len(members)} domains", "seeds": len(seeds)}
        row["note"] = joined_notes(members)
        for name in metrics:
            by_domain = [[x.seeds[x.seed_values.index(seed)][name].mean() for seed in seeds] for x in members]
            means = pd.DataFrame(by_domain).mean()
            row |= {name: means.mean(), f"{name} sd": means.std()}
        yield row
