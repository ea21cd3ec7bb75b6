"""Moment retrieval metrics.

Each takes `update(preds, target)`: for every query, its `[start, end, score]` rows in the model's order, and
its true `[start, end]` rows.
"""

import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from vmr_zoo import spans
from vmr_zoo.errors import InputError, require
from vmr_zoo.metrics.base import PerQuery, QueryMean, by_size, in_order, interpolated, pad

THRESHOLDS = (0.5, 0.55, 0.6, 0.65, 0.7, 0.75, 0.8, 0.85, 0.9, 0.95)
BUCKETS = {"short": (0, 10), "middle": (10, 30), "long": (30, 150)}
MAP_TOP_K = 10


class Windows(NamedTuple):
    """The predicted moments and ground-truth windows of a group of queries, padded."""

    indices: Tensor  # (queries,), among all that are scored
    preds: Tensor  # (queries, k, 3)
    pred_mask: Tensor
    truth: Tensor  # (queries, windows, 2)
    truth_mask: Tensor

    @classmethod
    def groups(cls, preds: PerQuery, target: PerQuery) -> Iterator[Self]:
        for indices, moments, truth in by_size(preds, target):
            group = cls(indices, *pad(moments, "[start, end, score] rows", 3), *pad(truth, "true [start, end] rows", 2))
            require(bool(group.truth_mask.any(1).all()), "A query has no ground-truth window to score against.")
            yield group

    def within(self, bucket: str | None) -> "Windows":
        """Keep the ground-truth windows of one length bucket, and the queries that have any."""
        if bucket is None:
            return self
        shortest, longest = BUCKETS[bucket]
        length = spans.length(self.truth)
        return self.keeping((shortest < length) & (length <= longest))

    def keeping(self, chosen: Tensor) -> "Windows":
        """Keep the (queries, windows) chosen ground-truth windows, and the queries that have any."""
        mask = self.truth_mask & chosen
        return Windows(*(x[mask.any(1)] for x in self._replace(truth_mask=mask)))

    def best_iou(self, n: int) -> Tensor:
        """(queries,): the best IoU of any of the first `n` moments listed with any true one."""
        preds, truth = self.preds[:, :n, None, :2], self.truth[:, None]
        # The official recall divides by the hull, and its mAP by the union. For spans that overlap these
        # differ in rounding alone, but that decides a hit when the IoU sits on a threshold.
        iou = spans.share(spans.intersection(preds, truth), spans.hull(preds, truth))
        return (iou * (self.pred_mask[:, :n, None] & self.truth_mask[:, None])).amax((1, 2))

    def hits(self, n: int, threshold: float) -> Tensor:
        """(queries,): 1 where one of the first `n` moments listed reaches the threshold."""
        return (self.best_iou(n) >= threshold).double()

    def average_precision(self, thresholds: Sequence[float]) -> Tensor:
        """(queries, thresholds): interpolated AP of the first ten moments listed, taken in order of score."""
        preds, listed = self.preds[:, :MAP_TOP_K], self.pred_mask[:, :MAP_TOP_K]
        order = preds[..., 2].masked_fill(~listed, -torch.inf).argsort(dim=1, descending=True, stable=True)
        preds = preds.take_along_dim(order[..., None], dim=1)
        # Reversed, so that `max` settles a tie on the last ground-truth window, as the official evaluator does.
        truth, truth_mask = self.truth.flip(1), self.truth_mask.flip(1)
        iou = spans.iou(preds[:, :, None, :2], truth[:, None]).masked_fill(~listed[..., None], -1)

        bars = torch.tensor(thresholds, dtype=torch.float64)[:, None]
        free = truth_mask[:, None].repeat(1, len(bars), 1)
        matches = []
        for candidate in iou.unbind(1):
            best, window = torch.where(free, candidate[:, None], -1).max(2, keepdim=True)
            matches.append(best >= bars)
            free.scatter_(2, window, free.gather(2, window) & ~matches[-1])

        hit = torch.cat(matches, dim=2).double()
        precision = hit.cumsum(2) / torch.arange(1, hit.shape[2] + 1)
        return (interpolated(precision) * hit).sum(2) / truth_mask.sum(1, keepdim=True)


def _per_query(preds: PerQuery, target: PerQuery, bucket: str | None, score: Callable[[Windows], Tensor]) -> Tensor:
    """A class is given bare tensors, in which padding would count as windows that the model has missed."""
    scores = []
    for group in Windows.groups(preds, target):
        require(bool((spans.length(group.preds) >= 0).all()), "A predicted moment ends before it starts.")
        padding = group.truth_mask & (spans.length(group.truth) == 0) & (group.truth[..., 1] <= 0)
        if padding.any():
            index, window = int(group.indices[padding.any(1)][0]), group.truth[padding][0].tolist()
            raise InputError(
                f"Query {index} has the ground-truth window {window}, which looks like padding. Give each query a "
                "list of its own windows alone."
            )
        if (group.truth_mask & (spans.length(group.truth) < 0)).any():
            warnings.warn("Some ground-truth windows end before they start. Nothing can match them.", stacklevel=1)
        blank = group.pred_mask & (group.preds == 0).all(-1)
        require(
            not (blank.any(1) & (group.preds[..., 2] < 0).any(1)).any(),
            "Some moments look like padding, [0, 0, 0], and would outrank negative scores. Give each query a list of "
            "its own moments alone.",
        )
        kept = group.within(bucket)
        scores.append((kept.indices, {"score": score(kept)}))
    return in_order(scores)["score"]


class _MomentMetric(QueryMean):
    def __init__(self, thresholds: Sequence[float], bucket: str | None, *settings: object, **kwargs: Any) -> None:
        super().__init__(thresholds, bucket, *settings, **kwargs)
        require(
            len(thresholds) > 0 and all(0 < threshold <= 1 for threshold in thresholds),
            f"IoU thresholds must lie in (0, 1], but got {list(thresholds)}.",
        )
        require(bucket is None or bucket in BUCKETS, f"Choose a bucket among {list(BUCKETS)}, not {bucket!r}.")
        self.thresholds, self.bucket = tuple(thresholds), bucket


class RecallAtIoU(_MomentMetric):
    """R@n: the fraction of queries where one of the first `n` moments listed has IoU >= `threshold`.

    Args:
        bucket: "short", "middle" or "long", to score against ground-truth windows of (0, 10], (10, 30] or
            (30, 150] seconds alone.
    """

    def __init__(self, n: int = 1, threshold: float = 0.5, bucket: str | None = None, **kwargs: Any) -> None:
        super().__init__([threshold], bucket, n, **kwargs)
        require(n >= 1, f"n must be at least 1, but is {n}.")
        self.n = n

    def per_query(self, preds: PerQuery, target: PerQuery) -> Tensor:
        return _per_query(preds, target, self.bucket, lambda x: x.hits(self.n, *self.thresholds))


class MomentMAP(_MomentMetric):
    """Mean average precision, averaged over `thresholds`: by default 0.5, 0.55 ... 0.95.

    Args:
        bucket: As in `RecallAtIoU`.
    """

    def __init__(
        self, thresholds: float | Sequence[float] = THRESHOLDS, bucket: str | None = None, **kwargs: Any
    ) -> None:
        super().__init__([thresholds] if isinstance(thresholds, int | float) else thresholds, bucket, **kwargs)

    def per_query(self, preds: PerQuery, target: PerQuery) -> Tensor:
        return _per_query(preds, target, self.bucket, lambda x: x.average_precision(self.thresholds).mean(1))


class MeanIoU(QueryMean):
    """mIoU: the first moment listed, against the ground-truth window that it matches best."""

    def per_query(self, preds: PerQuery, target: PerQuery) -> Tensor:
        return _per_query(preds, target, None, lambda x: x.best_iou(1))
