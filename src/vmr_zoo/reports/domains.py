"""The mean over a highlight benchmark's domains, which is the figure that papers quote."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from vmr_zoo.reports.groups import Group

log = logging.getLogger(__name__)


def domain_means(groups: Sequence[Group], metrics: Sequence[str]) -> Iterator[dict[str, Any]]:
    """A row for each set of rows that differ in their domain alone, over the seeds that all of them have."""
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
        for name in metrics:
            by_domain = [[x.seeds[x.seed_values.index(seed)][name].mean() for seed in seeds] for x in members]
            means = pd.DataFrame(by_domain).mean()
            row |= {name: means.mean(), f"{name} sd": means.std()}
        yield row
