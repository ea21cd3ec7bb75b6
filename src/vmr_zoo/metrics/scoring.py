"""Every metric at once, for a file or for a model's answers."""

import logging
import math
from collections.abc import Iterable, Mapping, Sequence

from torch import Tensor

from vmr_zoo import limits
from vmr_zoo.annotations.checks import flawed
from vmr_zoo.errors import require
from vmr_zoo.metrics.base import in_order
from vmr_zoo.metrics.corpus import corpus_scores
from vmr_zoo.metrics.highlights import LEVELS, Highlights, domain_scores, rated_videos, video_scores
from vmr_zoo.metrics.moments import BUCKETS, THRESHOLDS, Windows
from vmr_zoo.metrics.pairing import (
    LabelFlags,
    Labels,
    Paired,
    PredictionFlags,
    Predictions,
    has_scores,
    pair_all,
    read_answers,
)
from vmr_zoo.metrics.rejection import AUROC, REJECTION_ACCURACY, answer_confidences, outranked, rejected, rejections
from vmr_zoo.metrics.sets import set_scores
from vmr_zoo.types import RATED_CLIP_SECONDS, TVSUM_MAP, YOUTUBE_MAP, Annotation, Answer

Scores = dict[str, float | None]
"""Percentages by metric name; None for a length bucket that holds no query."""

HEADLINE = (
    *("R1@0.1", "R1@0.3", "R1@0.5", "R1@0.7", "R5@0.1", "R5@0.3", "R5@0.5", "R5@0.7", "mIoU"),
    *("mAP", "mAP@0.5", "mAP@0.7", "mAP@0.75", "mAP-short", "mAP-middle", "mAP-long"),
    *("HL-mAP", "HL-Hit1", TVSUM_MAP, YOUTUBE_MAP, REJECTION_ACCURACY, AUROC),
)
"""The scores that a run logs where they apply, unless its data set names others."""

NEGATIVE = "negative:"
"""In front of the qid of a query that was given apart as a negative, which may be another query's too."""

_NEED_MOMENTS = "negatives and min_score need moments, and labels with windows."

log = logging.getLogger(__name__)


def evaluate(
    predictions: Predictions,
    annotations: Labels | None = None,
    subset: bool = False,
    negatives: Predictions | None = None,
    min_score: float | None = None,
    *,
    label_unit: str | None = None,
    prediction_unit: str | None = None,
    label_names: Mapping[str, str] | None = None,
    prediction_names: Mapping[str, str] | None = None,
) -> Scores:
    """Score any model's predictions against labels with the same queries.

    Answers are matched to labels by qid, or by video and sentence where their ids are another code base's own.
    It refuses times that can only be another unit than seconds, and warns of those that nothing could match. A file
    of highlight scores alone gets the highlight scores alone. Labels of TVSum or YouTube Highlights get that
    benchmark's mAP, for each domain that the predictions answer and as the mean of those. Queries
    with no moment get the rejection accuracy and the AUROC, and of the other scores count in those over sets alone.
    Answers over a corpus get the recall of videos, and of videos with moments. If some answers are `unreadable` or
    `reversed`, they are misses, and their counts stand under those names.

    Args:
        predictions: A file, or what `trainer.predict` returns.
        annotations: A label file, or records such as `data.annotations("test")`. By default, the copy that a video
            LLM's file keeps of them.
        subset: Score just the labelled queries that the predictions answer, and say how many those are.
        negatives: Predictions for further queries that have no moment in their video. They need no labels.
        min_score: An answer whose `pred_exist_score`, or else whose first moment, scores less is a rejection. Where
            there is a moment, that is a miss.
        label_unit: That of the labels' times, such as "milliseconds", "percent" or "25fps", if it is not seconds.
        prediction_unit: That of the predicted moments.
        label_names: The label file's own names for ours, as in `read_annotations`.
        prediction_names: Those of the prediction file, as in `read_predictions`.
    """
    flags = LabelFlags(label_unit, label_names), [PredictionFlags(prediction_unit, prediction_names)]
    (paired,) = pair_all([predictions], annotations, subset, *flags)
    longest = BUCKETS["long"][1]
    over = [label.qid for label, _ in paired.results for start, end in label.windows if end - start > longest]
    if over and not paired.windowless:
        log.warning(
            f"{len(over)} ground-truth windows, such as one of qid {over[0]}, last over {longest} s, so they are in no "
            "length bucket. The overall scores count them, and so does --by length."
        )
    return all_scores(paired, negatives_of(paired, negatives, min_score, prediction_names), min_score)


def negatives_of(
    paired: Paired, negatives: Predictions | None, min_score: float | None, names: Mapping[str, str] | None
) -> list[tuple[Annotation, Answer]]:
    """Each of them with a label of no moment, once it is clear that they and `min_score` can be applied."""
    results, windowless, source = paired
    require(negatives is None or not (windowless or rated_videos(results)), _NEED_MOMENTS)
    absent = [] if negatives is None else read_answers(negatives, names)
    answers = [*absent, *(answer for _, answer in results)]
    kinds = {x.exist_score is None for x in answers}
    require(len(kinds) == 1, f"Give pred_exist_score for all queries or none, in {source} and in its negatives.")
    has_threshold = kinds == {False} or has_scores(answers)
    require(min_score is None or has_threshold, f"min_score needs scores, and the moments in {source} have none.")
    if kinds == {False} and min_score is None and (absent or any(x.has_no_moment for x, _ in results)):
        log.info(f"{source} has pred_exist_score. For the rejection accuracy, give its threshold as --min_score.")
    return [
        (Annotation(f"{NEGATIVE}{x.qid}", x.vid or str(x.qid), x.query or "", math.nan, ((0, 0),)), x) for x in absent
    ]


def all_scores(paired: Paired, negatives: Sequence[tuple[Annotation, Answer]], min_score: float | None) -> Scores:
    """Those of `evaluate`."""
    results = [*paired.results, *negatives]
    rated = rated_videos(results)
    require(min_score is None or not (paired.windowless or rated), _NEED_MOMENTS)
    if rated:
        return score(results)
    if paired.windowless:
        results = [result for result in results if not result[0].has_no_moment]
        return means(highlight_scores(results) | corpus_scores(results))
    counts = {name: len(answers) for name, answers in flawed(results).items()}
    return score(results, min_score) | means(set_scores(paired.results, min_score)) | counts


def score(results: Sequence[tuple[Annotation, Answer]], min_score: float | None = None) -> Scores:
    """Score each answer against its labels. Highlights are scored where there are ratings and saliency."""
    if rated := rated_videos(results):
        return {**domain_scores(rated)}
    absent = [answer for label, answer in results if label.has_no_moment]
    if not absent and min_score is None:
        return means(query_scores(results))
    per_query = {REJECTION_ACCURACY: rejections(absent, min_score)} if absent else {}
    if present := [result for result in results if not result[0].has_no_moment]:
        per_query |= {AUROC: presence(present, absent)} if absent else {}
        per_query = query_scores(after_rejection(present, min_score)) | per_query
    return means(per_query)


def presence(present: Sequence[tuple[Annotation, Answer]], absent: Sequence[Answer]) -> Tensor:
    """Each query's part of the AUROC."""
    return outranked(answer_confidences([x for _, x in present]), answer_confidences(absent, are_absent=True))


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
    refused = zip(results, rejected(answer_confidences([answer for _, answer in results]), min_score), strict=True)
    return [(x, y._replace(moments=[]) if no else y) for (x, y), no in refused]


def means(per_query: dict[str, Tensor]) -> Scores:
    """A query with NaN does not count."""
    return {name: None if x.isnan().all() else 100 * float(x.nanmean()) for name, x in per_query.items()}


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
