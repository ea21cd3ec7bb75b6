"""Scores by the length or the position of the true moments."""

from collections.abc import Sequence
from itertools import pairwise
from math import inf
from typing import Literal

import torch

from vmr_zoo import spans
from vmr_zoo.errors import require
from vmr_zoo.metrics.evaluator import Scores, means, moment_scores
from vmr_zoo.metrics.moments import Windows
from vmr_zoo.types import Annotation, Answer

EDGES = {"length": (0, 5, 10, 30, 60, inf), "position": (0, 20, 40, 60, 80, 100)}


def breakdown(results: Sequence[tuple[Annotation, Answer]], by: Literal["length", "position"]) -> dict[str, Scores]:
    """For each bin, the count of its `queries` and their scores. As in the official buckets, only its windows count.

    A bin includes its upper edge. Lengths are in seconds, and a position is a window's centre, in percent of its video.
    """
    require(by in EDGES, f"Break scores down by length or position, not {by!r}.")
    windows = Windows.of([answer.moments for _, answer in results], [label.windows for label, _ in results])
    durations = torch.tensor([label.duration for label, _ in results], dtype=torch.float64)
    require(by == "length" or not durations.isnan().any(), "Positions need labels that give each video's duration.")
    values = spans.length(windows.truth) if by == "length" else 100 * windows.truth.mean(-1) / durations[:, None]
    edges, unit = EDGES[by], "s" if by == "length" else "%"
    bins = torch.bucketize(values, torch.tensor(edges[1:-1], dtype=torch.float64))
    table = {}
    for index, (low, high) in enumerate(pairwise(edges)):
        within = windows.keeping(bins == index)
        name = f"{low}{unit}+" if high == inf else f"{low}-{high}{unit}"
        table[name] = {"queries": len(within.truth), **means(moment_scores(within))}
    return table
