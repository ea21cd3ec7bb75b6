"""Scores by the length or the position of the true moments."""

from collections.abc import Sequence
from itertools import pairwise
from math import inf
from typing import Literal

import torch

from vmr_zoo import spans
from vmr_zoo.errors import require
from vmr_zoo.metrics.moments import Windows
from vmr_zoo.metrics.scoring import Scores, means, moment_scores, window_groups
from vmr_zoo.types import Annotation, Answer

EDGES = {"length": (0, 5, 10, 30, 60, inf), "position": (0, 20, 40, 60, 80, 100)}


def breakdown(results: Sequence[tuple[Annotation, Answer]], by: Literal["length", "position"]) -> dict[str, Scores]:
    """For each bin, the count of its `queries` and their scores. As in the official buckets, only its windows count.

    A bin includes its upper edge. Lengths are in seconds, and a position is a window's centre, in percent of its video.
    """
    return {
        name: {"queries": sum(len(x.places) for x in within), **means(moment_scores(within))}
        for name, within in binned(results, by).items()
    }


def bin_names(by: str) -> list[str]:
    require(by in EDGES, f"Break scores down by length or position, not {by!r}.")
    unit = "s" if by == "length" else "%"
    return [f"{low}{unit}+" if high == inf else f"{low}-{high}{unit}" for low, high in pairwise(EDGES[by])]


def binned(results: Sequence[tuple[Annotation, Answer]], by: str) -> dict[str, list[Windows]]:
    """For each bin, its ground-truth windows with their queries' moments."""
    names, groups = bin_names(by), window_groups(results)
    durations = torch.tensor([label.duration for label, _ in results], dtype=torch.float64)
    require(by == "length" or not durations.isnan().any(), "Positions need labels that give each video's duration.")
    values = [
        spans.length(x.truth) if by == "length" else 100 * x.truth.mean(-1) / durations[x.places, None] for x in groups
    ]
    bins = [torch.bucketize(x, torch.tensor(EDGES[by][1:-1], dtype=torch.float64)) for x in values]
    return {
        name: [group.keeping(x == index) for group, x in zip(groups, bins, strict=True)]
        for index, name in enumerate(names)
    }
