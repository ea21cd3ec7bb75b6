"""Every metric at once, for a file or for a model's answers: overall, or by the true moments' length or position."""

import logging
from collections.abc import Iterable, Sequence
from itertools import pairwise
from math import inf
from typing import Literal

import torch
from torch import Tensor

from vmr_zoo import limits, spans
from vmr_zoo.errors import require
from vmr_zoo.metrics.base import in_order
from vmr_zoo.metrics.corpus import corpus_scores
from vmr_zoo.metrics.highlights import LEVELS, Highlights, domain_scores, rated_videos, video_scores
from vmr_zoo.metrics.moments import BUCKETS, THRESHOLDS, Windows
from vmr_zoo.metrics.pairing import Labels, Predictions, has_scores, pair_all, read_answers
from vmr_zoo.metrics.rejection import AUROC, REJECTION_ACCURACY, confidences, outranked, rejected
from vmr_zoo.types import RATED_CLIP_SECONDS, TVSUM_MAP, YOUTUBE_MAP, Annotation, Answer

Scores = dict[str, float | None]
"""Percentages by metric name; None for a length bucket that holds no query."""

HEADLINE = (
    *("R1@0.1", "R1@0.3", "R1@0.5", "R1@0.7", "R5@0.1", "R5@0.3", "R5@0.5", "R5@0.7", "mIoU"),
    *("mAP", "mAP@0.5", "mAP@0.7", "mAP@0.75", "mAP-short", "mAP-middle", "mAP-long"),
    *("HL-mAP", "HL-Hit1", TVSUM_MAP, YOUTUBE_MAP, REJECTION_ACCURACY, AUROC),
)
"""The scores that a run logs where they apply, unless its data set names others."""


EDGES = {"length": (0, 5, 10, 30, 60, inf), "position": (0, 20, 40, 60, 80, 100)}
"""The edges of the bins of `breakdown`."""

log = logging.getLogger(__name__)


def evaluate(
    predictions: Predictions,
    annotations: Labels,
    subset: bool = False,
    negatives: Predictions | None = None,
    min_score: float | None = None,
    *,
    label_unit: str | None = None,
    prediction_unit: str | None = None,
) -> Scores:
    """Score any model's predictions against labels with the same queries.

    Answers are matched to labels by qid, or by video and sentence where their ids are another code base's own.
    It refuses times that can only be another unit than seconds, and warns of those that nothing could match. A file
    of highlight scores alone gets the highlight scores alone. Labels of TVSum or YouTube Highlights get that
    benchmark's mAP, for each domain that the predictions answer and as the mean of those. Queries
    with no moment get the rejection accuracy and the AUROC, and count in no other score. Answers over a corpus get
    the recall of videos, and of videos with moments.

    Args:
        predictions: A file, or what `trainer.predict` returns.
        annotations: A label file, or records such as `data.annotations("test")`.
        subset: Score just the labelled queries that the predictions answer, and say how many those are.
        negatives: Predictions for further queries that have no moment in their video. They need no labels.
        min_score: An answer whose first moment scores less is a rejection. Where there is a moment, that is a miss.
        label_unit: That of the labels' times, such as "milliseconds", "percent" or "25fps", if it is not seconds.
        prediction_unit: That of the predicted moments.
    """
    (paired,) = pair_all([predictions], annotations, subset, label_unit=label_unit, units=prediction_unit)
    results, windowless, source = paired
    if windowless or rated_videos(results):
        require(
            negatives is None and min_score is None, "negatives and min_score need moments, and labels with windows."
        )
    if windowless and not rated_videos(results):
        results = [result for result in results if not result[0].has_no_moment]
        return means(highlight_scores(results) | corpus_scores(results))
    longest = BUCKETS["long"][1]
    if over := [label.qid for label, _ in results for start, end in label.windows if end - start > longest]:
        log.warning(
            f"{len(over)} ground-truth windows, such as one of qid {over[0]}, last over {longest} s, so they are in no "
            "length bucket. The overall scores count them, and so does --by length."
        )
    absent = () if negatives is None else read_answers(negatives)
    check_min_score(min_score, [*absent, *(answer for _, answer in results)], source)
    return score(results, absent, min_score)


def check_min_score(min_score: float | None, answers: Iterable[Answer], source: object) -> None:
    require(min_score is None or has_scores(answers), f"min_score needs scores, and the moments in {source} have none.")


def score(
    results: Sequence[tuple[Annotation, Answer]], negatives: Sequence[Answer] = (), min_score: float | None = None
) -> Scores:
    """Score each answer against its labels. Highlights are scored where there are ratings and saliency."""
    if rated := rated_videos(results):
        return {**domain_scores(rated)}
    absent = [x.moments for x in (*negatives, *(answer for label, answer in results if label.has_no_moment))]
    if not absent and min_score is None:
        return means(query_scores(results))
    per_query = {REJECTION_ACCURACY: rejected(confidences(absent), min_score).double()} if absent else {}
    if present := [result for result in results if not result[0].has_no_moment]:
        confidence = confidences([answer.moments for _, answer in present])
        per_query |= {AUROC: outranked(confidence, confidences(absent))} if absent else {}
        per_query = query_scores(after_rejection(present, min_score)) | per_query
    return means(per_query)


def by_dataset(
    results: Sequence[tuple[Annotation, Answer]], names: Sequence[str]
) -> dict[str, list[tuple[Annotation, Answer]]]:
    """All the results under "", and under `NAME/` those of each data set of a mixture, whose ids begin so."""
    prefixes = "", *(f"{name}/" for name in names)
    return {x: own for x in prefixes if (own := [y for y in results if str(y[0].qid).startswith(x)])}


def after_rejection(
    results: Sequence[tuple[Annotation, Answer]], min_score: float | None
) -> list[tuple[Annotation, Answer]]:
    """An answer that is rejected loses its moments."""
    refused = zip(results, rejected(confidences([answer.moments for _, answer in results]), min_score), strict=True)
    return [(x, y._replace(moments=[]) if no else y) for (x, y), no in refused]


def means(per_query: dict[str, Tensor]) -> Scores:
    return {name: 100 * float(x.mean()) if len(x) else None for name, x in per_query.items()}


def query_scores(results: Sequence[tuple[Annotation, Answer]]) -> dict[str, Tensor]:
    """For each metric, a score in [0, 1] for each query that it counts."""
    if rated := rated_videos(results):
        return video_scores(rated)
    groups = window_groups(results)
    per_query = {
        f"{name}-{bucket}" if bucket else name: x
        for bucket in (None, *BUCKETS)
        for name, x in moment_scores(group.within(bucket) for group in groups).items()
    }
    return per_query | highlight_scores(results) | corpus_scores(results)


def window_groups(results: Sequence[tuple[Annotation, Answer]]) -> list[Windows]:
    require(bool(results), "There is no query to score.")
    return [*Windows.groups([answer.moments for _, answer in results], [label.windows for label, _ in results])]


def highlight_scores(results: Sequence[tuple[Annotation, Answer]]) -> dict[str, Tensor]:
    rated = [(answer.saliency, label) for label, answer in results if label.ratings and answer.saliency is not None]
    if not rated:
        return {}
    clips = sum(max(len(saliency), x.duration / RATED_CLIP_SECONDS) for saliency, x in rated)
    require(
        clips <= limits.RATED_CLIPS,
        f"{len(rated):,} rated queries have {clips:,.0f} clips in all, past the limit of {limits.RATED_CLIPS:,}. "
        "Are the durations in seconds?",
    )
    groups = Highlights.groups([saliency for saliency, _ in rated], [x.rating_table() for _, x in rated])
    metrics = {"mAP": Highlights.average_precision, "Hit1": Highlights.hits}
    return in_order(
        (x.indices, {highlight_name(level, name): metrics[name](x, level) for level in LEVELS for name in metrics})
        for x in groups
    )


def highlight_name(level: str, metric: str) -> str:
    return f"HL-{metric}" if level == "VeryGood" else f"HL-{level}-{metric}"


def moment_scores(groups: Iterable[Windows]) -> dict[str, Tensor]:
    return in_order((group.indices, _group_scores(group)) for group in groups)


def _group_scores(windows: Windows) -> dict[str, Tensor]:
    precision, first, first_five = windows.average_precision(THRESHOLDS), windows.best_iou(1), windows.best_iou(5)
    return {
        **{f"R1@{threshold}": (first >= threshold).double() for threshold in (0.1, 0.3, *THRESHOLDS)},
        **{f"R5@{threshold}": (first_five >= threshold).double() for threshold in (0.1, 0.3, 0.5, 0.7)},
        "mIoU": first,
        "mAP": precision.mean(1),
        **{f"mAP@{threshold}": x for threshold, x in zip(THRESHOLDS, precision.T, strict=True)},
    }


def breakdown(results: Sequence[tuple[Annotation, Answer]], by: Literal["length", "position"]) -> dict[str, Scores]:
    """For each bin, the count of its `queries` and their scores. As in the official buckets, only its windows count.

    A bin includes its upper edge. Lengths are in seconds, and a position is a window's centre, in percent of its video.
    """
    return {
        name: {"queries": sum(len(x.indices) for x in within), **means(moment_scores(within))}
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
        spans.length(x.truth) if by == "length" else 100 * x.truth.mean(-1) / durations[x.indices, None] for x in groups
    ]
    bins = [torch.bucketize(x, torch.tensor(EDGES[by][1:-1], dtype=torch.float64)) for x in values]
    return {
        name: [group.keeping(x == index) for group, x in zip(groups, bins, strict=True)]
        for index, name in enumerate(names)
    }
