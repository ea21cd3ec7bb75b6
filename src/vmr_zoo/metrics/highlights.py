"""Highlight detection metrics: QVHighlights', and the mAP of TVSum and of YouTube Highlights.

Each class takes `update(preds, target)`: for every query, a score per clip, and its (clips, annotators) ratings as
`Annotation.rating_table()` gives them.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from statistics import fmean
from typing import Any, NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from vmr_zoo.errors import InputError, require
from vmr_zoo.metrics.base import PerQuery, QueryMean, by_size, in_order, interpolated, pad
from vmr_zoo.types import TVSUM_MAP, Annotation, Answer, HighlightAnnotation

LEVELS = {"Fair": 2, "Good": 3, "VeryGood": 4}

Rated = Sequence[tuple[HighlightAnnotation, Answer]]

_TVSUM_TOP_K = 5


class Highlights(NamedTuple):
    """The clip scores and ratings of a group of queries, padded with 0 to one length."""

    indices: Tensor  # (queries,), among all that are scored
    scores: Tensor  # (queries, clips)
    score_mask: Tensor
    ratings: Tensor  # (queries, clips, annotators)
    rating_mask: Tensor

    @classmethod
    def groups(cls, preds: PerQuery, target: PerQuery) -> Iterator[Self]:
        for indices, saliency, tables in by_size(preds, target):
            scores, score_mask = pad(saliency, "a score per clip")
            ratings, rating_mask = pad(tables, "(clips, annotators) ratings")
            if not rating_mask.any():  # Videos shorter than a clip.
                ratings = ratings[..., None]
            require(
                scores.ndim == 2 and ratings.ndim == 3,
                "Expected a score per clip, and (clips, annotators) ratings, for each query.",
            )
            clips, parts = max(scores.shape[1], ratings.shape[1]), (scores, score_mask, ratings, rating_mask)
            yield cls(indices, *(F.pad(x.movedim(1, -1), (0, clips - x.shape[1])).movedim(-1, 1) for x in parts))

    def looks_transposed(self) -> bool:
        """Whether each query's count of scores is within one of its annotators', and not of its clips'."""
        scored = self.score_mask.sum(1)
        across, along = (scored - self.ratings.shape[2]).abs(), (scored - self.rating_mask.sum(1)).abs()
        return bool(((across <= 1) & (along > 1)).all())

    def hits(self, level: str) -> Tensor:
        """(queries,): 1 where any annotator rates the top-scoring clip at the level or above."""
        top = self.scores.masked_fill(~self.score_mask, -torch.inf).argmax(1)
        best_rating = self.ratings[torch.arange(len(top)), top].amax(1)
        return ((best_rating >= LEVELS[level]) & self.score_mask.any(1)).double()

    def average_precision(self, level: str) -> Tensor:
        """(queries,): the mean over annotators of the interpolated precision wherever recall rises.

        Clips with equal scores make one point of the curve, and scores that a query lacks count as 0.
        """
        scores, order = self.scores.masked_fill(~self.rating_mask, -torch.inf).sort(dim=1, descending=True)
        found = (self.ratings.take_along_dim(order[..., None], dim=1) >= LEVELS[level]).cumsum(1).mT.double()
        is_point = (scores > F.pad(scores[:, 1:], (0, 1), value=-torch.inf))[:, None]

        precision = interpolated(is_point * found / torch.arange(1, found.shape[2] + 1))
        found_before = F.pad((is_point * found).cummax(2).values[..., :-1], (1, 0))
        rises = is_point & (found > found_before)
        return ((precision * rises).sum(2) / rises.sum(2).clamp(min=1)).mean(1)


class _HighlightMetric(QueryMean):
    def __init__(self, level: str = "VeryGood", **kwargs: Any) -> None:
        super().__init__(level, **kwargs)
        require(level in LEVELS, f"Choose a level among {list(LEVELS)}, not {level!r}.")
        self.level = level

    def _per_query(self, preds: PerQuery, target: PerQuery, score: Callable[[Highlights, str], Tensor]) -> Tensor:
        groups = [*Highlights.groups(preds, target)]
        require(
            not all(group.looks_transposed() for group in groups),
            f"Query 0 has {len(preds[0])} clip scores, but ratings for {len(target[0])} clips. The ratings look "
            "transposed: give them as (clips, annotators).",
        )
        return in_order((group.indices, {"score": score(group, self.level)}) for group in groups)["score"]


class HighlightMAP(_HighlightMetric):
    """HL-mAP. A highlight is a clip rated at least `level`: "Fair" (2), "Good" (3) or "VeryGood" (4)."""

    def per_query(self, preds: PerQuery, target: PerQuery) -> Tensor:
        return self._per_query(preds, target, Highlights.average_precision)


class HitAtOne(_HighlightMetric):
    """HL-Hit1: the fraction of queries whose top-scoring clip some annotator rates at least `level`."""

    def per_query(self, preds: PerQuery, target: PerQuery) -> Tensor:
        return self._per_query(preds, target, Highlights.hits)


def rated_videos(results: Sequence[tuple[Annotation, Answer]]) -> Rated:
    return [(label, answer) for label, answer in results if isinstance(label, HighlightAnnotation)]


def video_scores(results: Rated) -> dict[str, Tensor]:
    """Each video's AP in [0, 1] under the name of its metric, as UMT (Liu et al., 2022) and later papers have it."""
    return {results[0][0].metric: torch.stack([_video_score(*result) for result in results])}


def domain_scores(results: Rated) -> dict[str, float]:
    """In percent: the mean over domains, however many videos each has, and then each domain's own."""
    ((name, scores),) = video_scores(results).items()
    domains = defaultdict(list)
    for (label, _), score in zip(results, scores.tolist(), strict=True):
        domains[label.domain].append(100 * score)
    means = {f"{name}-{domain}": fmean(domains[domain]) for domain in sorted(domains)}
    return {name: fmean(means.values()), **means}


def _video_score(label: HighlightAnnotation, answer: Answer) -> Tensor:
    if answer.saliency is None:
        raise InputError(f"{label.metric} needs a saliency score per clip, but the answer to qid {label.qid} has none.")
    ratings = torch.tensor(label.clip_ratings, dtype=torch.float64)
    scores = torch.tensor(answer.saliency[: len(ratings)], dtype=torch.float64)
    require(bool(scores.isfinite().all()), f"The saliency scores of qid {label.qid} hold NaN or infinity.")
    scores = F.pad(scores, (0, len(ratings) - len(scores)), value=-torch.inf)
    ranked = ratings[scores.argsort(descending=True, stable=True)]
    if label.metric == TVSUM_MAP:  # Of an even count, torch's median is the lower one, and the protocol takes that.
        return _trapezoid_ap(ranked[:_TVSUM_TOP_K] > ratings.median(0).values)
    return _trapezoid_ap(ranked > 0)


def _trapezoid_ap(hits: Tensor) -> Tensor:
    """The area under the precision-recall curve by trapezoids, from precision 1, for (ranks, annotators) hits.

    Recall counts the hits among these ranks alone. An annotator with none scores 0.
    """
    precision = hits.cumsum(0).double() / torch.arange(1, len(hits) + 1)[:, None]
    heights = (precision + F.pad(precision[:-1], (0, 0, 1, 0), value=1)) / 2
    return ((heights * hits).sum(0) / hits.sum(0).clamp(min=1)).mean()
