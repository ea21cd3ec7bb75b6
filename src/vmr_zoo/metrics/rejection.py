"""Metrics for queries that have no moment in their video (Flanagan et al., 2025).

Each takes `update(preds, target)` as the moment metrics do. A query with no moment has no true rows, or just [0, 0].
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from vmr_zoo.errors import require
from vmr_zoo.metrics.base import PerQuery, QueryMean, pad
from vmr_zoo.types import Answer

REJECTION_ACCURACY, AUROC = "rejection-accuracy", "AUROC"


def confidences(preds: PerQuery) -> Tensor:
    """(queries,): the score of the first moment listed, or -inf where none is."""
    rows, mask = pad([moments[:1] for moments in preds], "[start, end, score] rows", 3)
    return rows[:, 0, 2].masked_fill(~mask[:, 0], -torch.inf)


def answer_confidences(answers: Sequence[Answer], are_absent: bool = False) -> Tensor:
    """(queries,): each answer's `exist_score`, or else as `confidences`. One that cannot be read is always wrong."""
    scores = confidences([x.moments for x in answers])
    for index, answer in enumerate(answers):
        if answer.exist_score is not None:
            scores[index] = answer.exist_score
        elif are_absent and answer.is_unreadable and not answer.moments:
            scores[index] = math.inf
    return scores


def rejections(absent: Sequence[Answer], min_score: float | None) -> Tensor:
    """(queries,): 1 where a query with no moment is rejected. An `exist_score` with no threshold gives NaN."""
    scores = rejected(answer_confidences(absent, are_absent=True), min_score).double()
    return scores * math.nan if min_score is None and absent[0].exist_score is not None else scores


def rejected(confidence: Tensor, min_score: float | None) -> Tensor:
    require(min_score is None or math.isfinite(min_score), f"min_score must be a finite number, but is {min_score}.")
    return confidence.isneginf() if min_score is None else confidence < min_score


def outranked(present: Tensor, absent: Tensor) -> Tensor:
    """For each of `present`, the fraction of `absent` below it, with a tie as half. Their mean is the AUROC."""
    ranked = absent.sort().values
    below, not_above = (torch.searchsorted(ranked, present, right=x) for x in (False, True))
    return (below + not_above).double() / (2 * len(absent))


def _has_no_moment(target: Sequence[Any] | Tensor) -> Tensor:
    windows, mask = pad(target, "true [start, end] rows", 2)
    return (mask.sum(1) <= 1) & (windows == 0).flatten(1).all(1)


class RejectionAccuracy(QueryMean):
    """The fraction of the queries with no moment that are rejected: none is listed, or the first scores too low.

    Args:
        min_score: An answer whose first moment scores less is a rejection.
    """

    def __init__(self, min_score: float | None = None, **kwargs: Any) -> None:
        super().__init__(min_score, **kwargs)
        self.min_score = min_score

    def per_query(self, preds: PerQuery, target: PerQuery) -> Tensor:
        return rejected(confidences(preds), self.min_score)[_has_no_moment(target)].double()


class PresenceAUROC(Metric):
    """How often a query with a moment has a higher first score than one without, in percent. A guess has 50.

    It needs no threshold. It is NaN until it has seen both kinds.
    """

    higher_is_better = True
    is_differentiable = False
    full_state_update = False
    confidence: list[Tensor]
    absent: list[Tensor]

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.add_state("confidence", [], dist_reduce_fx="cat")
        self.add_state("absent", [], dist_reduce_fx="cat")

    def update(self, preds: PerQuery, target: PerQuery) -> None:
        require(len(preds) == len(target), f"Got predictions for {len(preds)} queries, labels for {len(target)}.")
        if len(preds):
            self.confidence.append(confidences(preds).to(self.device))
            self.absent.append(_has_no_moment(target).to(self.device))

    def compute(self) -> Tensor:
        if not len(self.absent):
            return torch.tensor(torch.nan, dtype=torch.float64)
        confidence, absent = dim_zero_cat(self.confidence), dim_zero_cat(self.absent)
        return 100 * outranked(confidence[~absent], confidence[absent]).mean()
