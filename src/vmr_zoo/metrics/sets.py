"""VUE-TR's metrics (Vidi Team, 2025), which take all of an answer's moments as one set of times.

Each takes `update(preds, target)` as the moment metrics do. A query's IoU, precision or recall counts as the area under
its curve over 101 thresholds, which is within half a point of it.
"""

import math
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from vmr_zoo.metrics.base import PerQuery, QueryMean, by_size, in_order, pad
from vmr_zoo.types import Annotation, Answer

SET_METRICS = "set-IoU", "set-precision", "set-recall"

_THRESHOLDS = np.linspace(0, 1, 101)
Span = tuple[float, float]


def set_scores(results: Sequence[tuple[Annotation, Answer]], min_score: float | None = None) -> dict[str, Tensor]:
    """For each metric, a score in [0, 1] for each query, or NaN where it does not count that query.

    Args:
        min_score: The moments that score less are not in the set. An answer's `exist_score` stands for all of its own.
    """
    shares = []
    for label, answer in results:
        exists = answer.exist_score
        kept = [x for x in answer.moments if min_score is None or (x.score if exists is None else exists) >= min_score]
        says_nothing = answer.is_unreadable and exists is None and not answer.moments
        shares.append((0, math.nan, math.nan) if says_nothing and label.has_no_moment else _shares(kept, label.windows))
    return _areas(shares)


def _shares(moments: Sequence[Sequence[float]], windows: Iterable[Sequence[float]]) -> tuple[float, float, float]:
    """The IoU, the precision and the recall, as the official evaluator takes them, on whole seconds."""
    truth = _merged((start, end) for start, end in windows if start < end)
    if not truth:
        return (0, 0, math.nan) if moments else (1, 1, math.nan)
    if not moments:
        return 0, math.nan, 0
    forward = [(start, end) for start, end, _ in moments if start <= end]
    if len(forward) < len(moments) and all(start == end == start // 1 for start, end in forward):
        return 0, 0, 0  # Only what is reversed has any length.
    is_ranked = any(score for *_, score in moments)
    spans = [(start // 1, -(-end // 1)) for start, end, _ in moments if start <= end or not is_ranked]
    found = _merged(x for x in spans if x[0] <= x[1])
    # The published precision and recall take spans as listed, and a reversed one the other way round. That presumes a
    # list in order of time, which a ranked one is not.
    listed = found if is_ranked else [(min(x), max(x)) for x in spans]
    shared, length, size = _shared(truth, found), _length(truth), _length(listed)
    right = _shared(truth, listed)
    return shared / (_length(found) + length - shared), right / size if size else math.nan, right / length


def _merged(spans: Iterable[Span]) -> list[Span]:
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start < merged[-1][1]:
            merged[-1] = merged[-1][0], max(merged[-1][1], end)
        else:
            merged.append((start, end))
    return merged


def _length(spans: Iterable[Span]) -> float:
    return sum(end - start for start, end in spans)


def _shared(truth: Sequence[Span], spans: Sequence[Span]) -> float:
    """The time that two lists in order of time have in common."""
    total, passed = 0.0, 0
    for start, end in spans:
        while passed < len(truth):
            first, last = truth[passed]
            total += max(min(end, last) - max(start, first), 0)
            if last >= end:
                break
            passed += 1
    return total


def _areas(shares: Sequence[Sequence[float]]) -> dict[str, Tensor]:
    """By trapezoids. An IoU must pass a threshold, and the others need only reach it."""
    areas = {}
    for name, values in zip(SET_METRICS, np.array(shares, dtype=np.float64).reshape(-1, 3).T, strict=True):
        passed = np.searchsorted(_THRESHOLDS, values.clip(max=1), side="left" if name == "set-IoU" else "right")
        areas[name] = torch.from_numpy(np.where(np.isnan(values), np.nan, (passed - 0.5).clip(0, 100) / 100))
    return areas


class _SetMetric(QueryMean):
    metric: str

    def per_query(self, preds: PerQuery, target: PerQuery) -> Tensor:
        groups = []
        for indices, moments, windows in by_size(preds, target):
            padded = pad(moments, "[start, end, score] rows", 3), pad(windows, "true [start, end] rows", 2)
            ours, truth = ([x[:n] for x, n in zip(y.tolist(), mask.sum(1).tolist(), strict=True)] for y, mask in padded)
            groups.append((indices, _areas([*map(_shares, ours, truth)])))
        scores = in_order(groups)[self.metric]
        return scores[~scores.isnan()]


class SetIoU(_SetMetric):
    """The time that a query's moments share with its windows, over the time that either cover."""

    metric = "set-IoU"


class SetPrecision(_SetMetric):
    """The share of the moments' time that lies in a window. A query that has windows and no moments does not count."""

    metric = "set-precision"


class SetRecall(_SetMetric):
    """The share of the windows' time that the moments cover. A query with no window does not count."""

    metric = "set-recall"
