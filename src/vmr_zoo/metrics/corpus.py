"""Metrics of corpus moment retrieval, where a query is put to all of a split's videos (Escorcia et al., 2019).

Each takes `update(preds, target)`: for every query, its `[vid, start, end, score]` rows in the model's order, and its
true `[vid, start, end]` rows.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from vmr_zoo.errors import require
from vmr_zoo.metrics.base import PerQuery, QueryMean, in_order
from vmr_zoo.metrics.moments import Windows
from vmr_zoo.types import Annotation, Answer

RANKS, THRESHOLDS = (1, 5, 10), (0.5, 0.7)


class _CorpusMetric(QueryMean):
    def __init__(self, n: int, *settings: object, **kwargs: Any) -> None:
        super().__init__(n, *settings, **kwargs)
        require(n >= 1, f"n must be at least 1, but is {n}.")
        self.n = n

    def update(self, preds: PerQuery, target: PerQuery) -> None:
        require(all(len(x) == 4 for rows in preds for x in rows), "Expected [vid, start, end, score] rows.")
        require(
            all(len(rows) and all(len(x) == 3 for x in rows) for rows in target),
            "Expected true [vid, start, end] rows for each query.",
        )
        super().update(preds, target)


class VideoRecall(_CorpusMetric):
    """VR@n: the fraction of queries whose video is among the first `n` different videos listed."""

    def __init__(self, n: int = 1, **kwargs: Any) -> None:
        super().__init__(n, **kwargs)

    def per_query(self, preds: PerQuery, target: PerQuery) -> Tensor:
        firsts = [[*dict.fromkeys(str(x[0]) for x in rows)][: self.n] for rows in preds]
        hits = [any(str(x[0]) in vids for x in truth) for vids, truth in zip(firsts, target, strict=True)]
        return torch.tensor(hits, dtype=torch.float64)


class CorpusRecallAtIoU(_CorpusMetric):
    """The fraction of queries where one of the first `n` moments is in the right video, with IoU >= `threshold`."""

    def __init__(self, n: int = 1, threshold: float = 0.5, **kwargs: Any) -> None:
        super().__init__(n, threshold, **kwargs)
        require(0 < threshold <= 1, f"The IoU threshold must lie in (0, 1], but is {threshold}.")
        self.threshold = threshold

    def per_query(self, preds: PerQuery, target: PerQuery) -> Tensor:
        queries, moments, windows = [], [], []
        for query, (rows, truth) in enumerate(zip(preds, target, strict=True)):
            for vid in {str(x[0]) for x in truth}:
                queries.append(query)
                moments.append([x[1:] for x in rows[: self.n] if str(x[0]) == vid])
                windows.append([x[1:] for x in truth if str(x[0]) == vid])
        groups = Windows.groups(moments, windows)
        hits = in_order((x.indices, {"hit": x.hits(self.n, self.threshold)}) for x in groups)["hit"]
        return hits.new_zeros(len(preds)).scatter_reduce(0, torch.tensor(queries), hits, "amax")


def recall_name(n: int, threshold: float | None = None) -> str:
    return f"VR@{n}" if threshold is None else f"VCMR-R{n}@{threshold}"


def corpus_scores(results: Sequence[tuple[Annotation, Answer]]) -> dict[str, Tensor]:
    """Each query's score in [0, 1] by metric, if the answers are over a corpus."""
    if not results or any(answer.corpus is None for _, answer in results):
        return {}
    preds = [answer.corpus for _, answer in results]
    target = [[(label.vid, *window) for window in label.windows] for label, _ in results]
    metrics: dict[str, QueryMean] = {recall_name(n): VideoRecall(n) for n in RANKS}
    metrics |= {recall_name(n, x): CorpusRecallAtIoU(n, x) for x in THRESHOLDS for n in RANKS}
    return {name: metric.per_query(preds, target) for name, metric in metrics.items()}
