"""Whether labels and answers can be meant as they stand. `check`, runs, `evaluate` and `extract` all ask here.

Each check refuses what would give a wrong score, gives warnings of the rest for its caller to log, and changes no time.
An unknown duration is NaN, so that every comparison with it is false.
"""

from collections.abc import Mapping, Sequence

from vmr_zoo.annotations.unit_checks import (
    MANY,
    Results,
    Span,
    Times,
    check_answer_unit,
    check_label_unit,
    first_moments,
)
from vmr_zoo.errors import InputError, require
from vmr_zoo.types import RATED_CLIP_SECONDS, Annotation, Answer, HighlightAnnotation

DURATION_TOLERANCE = 2.0  # Seconds.
FLAWS = {"unreadable": "times that are missing or cannot be read", "reversed": "a moment that ends before it starts"}
_BEST_RATING = 4


def usable_windows(record: Annotation) -> list[tuple[float, float]]:
    """Those that overlap their video, as published."""
    return [x for x in record.windows if not Span(*x, record.duration, record.qid).unmatchable]


def check_labels(
    records: Sequence[Annotation], times: Times, refuse_windows: bool = True, refuse_ratings: bool = False
) -> list[str]:
    """Refuse labels in another unit, and warn of those that nothing could match.

    Args:
        refuse_windows: False where the windows are not used, so that their unit does not matter.
        refuse_ratings: Whether to refuse ratings that do not fit, and not just warn of them.
    """
    windows = [Span(*window, x.duration, x.qid) for x in records if not x.has_no_moment for window in x.windows]
    source, warnings = times.source, check_label_unit(windows, times) if refuse_windows else []
    if lost := [x for x in windows if x.unmatchable]:
        warnings.append(
            f"In {source}, nothing can match {len(lost)} of {len(windows)} windows, such as {lost[0]}: they are empty, "
            f"reversed or outside their video. Where they are scored, each is a miss."
        )
    if absent := [x.qid for x in records if x.has_no_moment]:
        warnings.append(
            f"In {source}, [] or [0, 0] marks a query that has no moment: {len(absent)} of {len(records)}, such as qid "
            f"{absent[0]}. Recall, mIoU and mAP leave them out."
        )
    if twice := [x.qid for x in records if len(set(x.windows)) < len(x.windows)]:
        warnings.append(
            f"In {source}, {len(twice)} queries have the same window twice, such as qid {twice[0]}. mAP wants a "
            "moment for each."
        )
    first = {x.vid: x.duration for x in reversed(records)}
    if disputed := [x for x in records if abs(x.duration - first[x.vid]) > DURATION_TOLERANCE]:
        x = disputed[0]
        warnings.append(
            f"In {source}, {len({x.vid for x in disputed})} videos have more than one duration, such as {x.vid}: "
            f"{first[x.vid]:g} s and {x.duration:g} s."
        )
    return warnings + _check_ratings([x for x in records if x.ratings], source, refuse_ratings)


def check_one_kind(records: Sequence[Annotation], source: object) -> None:
    """One metric must fit all the queries."""
    kinds = {x.metric if isinstance(x, HighlightAnnotation) else "windows": x.qid for x in reversed(records)}
    if len(kinds) > 1:
        listed = " and ".join(f"qid {qid} is scored by {kind}" for kind, qid in kinds.items())
        raise InputError(f"In {source}, {listed}. Give each kind of label a file of its own.")


def check_durations(records: Sequence[Annotation], measured: Mapping[str, float], source: object) -> list[str]:
    """A warning if the labels' durations are not those of the video files."""
    wrong = {x.vid: x.duration for x in records if abs(x.duration - measured[x.vid]) > DURATION_TOLERANCE}
    return [
        f"In {source}, {len(wrong)} videos have another duration than their files, such as {vid}: {given:g} s, but it "
        f"lasts {measured[vid]:g} s. Are they the right videos, and is the unit seconds?"
        for vid, given in [*wrong.items()][:1]
    ]


def check_answers(results: Results, times: Times, labels: Times, moments_expected: bool = True) -> list[str]:
    """Refuse answers in another unit or order than their labels expect, and warn of those that nothing could match."""
    source = times.source
    if any(isinstance(x, HighlightAnnotation) for x, _ in results):
        return _check_clip_counts(results, source)
    warnings, count = _flaw_warnings(results, source), len(results)
    blank = [x.qid for x, y in results if not y.moments and not y.is_unreadable and usable_windows(x)]
    results = [(x, without_flaws(y)) for x, y in results]
    firsts = first_moments(results)
    if doubts := check_answer_unit(results, times, labels):
        warnings += doubts
    elif len(past := [x for x in firsts if x.mostly_past_the_end]) > len(firsts) / 20:
        warnings.append(
            f"In {source}, {len(past)} of {len(firsts)} first moments lie mostly past their video's end, such as "
            f"{past[0]}. They are scored as they are, in seconds."
        )
    elif lost := [x for x in firsts if x.unmatchable]:
        warnings.append(
            f"In {source}, {len(lost)} of {len(firsts)} first moments are empty or outside their video, such as "
            f"{lost[0]}. Each is a miss."
        )
    ranked = [y for _, y in results if len({moment.score for moment in y.moments}) > 1]
    if len(rising := [y for y in ranked if y.moments[0].score < y.moments[-1].score]) > len(ranked) / 4:
        message = (
            f"In {source}, {len(rising)} answers list a moment with a lower score first, such as qid {rising[0].qid}. "
            "Recall and mIoU take moments as listed, and mAP by score, so give the best first, with the highest score."
        )
        require(len(rising) < MANY, message)
        warnings.append(message)
    if moments_expected and blank:
        warnings.append(
            f"In {source}, {len(blank)} of {count} answers have no moment, such as qid {blank[0]}. Each is a miss."
        )
    return warnings + _check_clip_counts(results, source)


def without_flaws(answer: Answer) -> Answer:
    """For any use but scoring, where a reversed or unreadable moment keeps its place as a miss."""
    if not (answer.is_reversed or answer.is_unreadable):
        return answer
    moments = [x for x in answer.moments if x.start < x.end]
    return answer._replace(moments=moments, reading=answer.reading._replace(is_unreadable=not moments))


def flawed(results: Results) -> dict[str, list[Answer]]:
    """The answers that are `unreadable`, and those that are `reversed`, if there are any."""
    flaws = {
        "unreadable": [x for _, x in results if x.is_unreadable],
        "reversed": [x for _, x in results if x.is_reversed],
    }
    return {name: answers for name, answers in flaws.items() if answers}


def _flaw_warnings(results: Results, source: object) -> list[str]:
    return [
        f"In {source}, {len(answers)} of {len(results)} answers have {FLAWS[name]}, such as qid {answers[0].qid}. "
        "Each such moment is a miss. `evaluate --readings` lists them."
        for name, answers in flawed(results).items()
    ]


def _check_clip_counts(results: Results, source: object) -> list[str]:
    """Published models give a score too few or too many for some videos. If most are far off, the clips are others."""
    by_label = any(isinstance(x, HighlightAnnotation) for x, _ in results)
    scored = [(x, len(y.saliency)) for x, y in results if y.saliency is not None and (by_label or x.ratings)]
    gaps = [(x, count, abs(count - x.duration / x.rated_clips[1])) for x, count in scored]
    if not (odd := [(x, count, gap) for x, count, gap in gaps if gap >= (0.5 if by_label else 2)]):
        return []
    label, count, _ = odd[0]
    clips, seconds = label.rated_clips
    message = (
        f"In {source}, {len(odd)} queries do not have a saliency score per rated clip, such as qid {label.qid}: "
        f"{count} scores for {clips} clips of {seconds:.3g} s."
    )
    far = sum(gap > max(x.rated_clips[0] / 4, 2) for x, _, gap in odd)
    require(far <= max(len(scored) / 2, 2), f"{message} Give one for each, or leave out pred_saliency_scores.")
    missing = "rank last" if by_label else "count as 0, as in the official evaluator"
    return [f"{message} Further scores are cut, and clips without one {missing}."]


def _check_ratings(rated: Sequence[Annotation], source: object, refuse: bool) -> list[str]:
    def problem(found: Sequence[Annotation], what: str) -> str:
        clip = max(found[0].ratings)
        return (
            f"In {source}, {len(found)} of {len(rated)} rated queries {what}, such as qid {found[0].qid}: its clip "
            f"{clip} starts at {clip * RATED_CLIP_SECONDS:g} s of {found[0].duration:g} s. relevant_clip_ids count "
            f"clips of {RATED_CLIP_SECONDS:g} s, from 0."
        )

    def apart(x: Annotation) -> bool:
        first, last = min(x.ratings) * RATED_CLIP_SECONDS, (max(x.ratings) + 1) * RATED_CLIP_SECONDS
        return bool(x.windows) and not any(start < last and first < end for start, end in x.windows)

    best, wrong = max((max(row) for x in rated for row in x.ratings.values()), default=_BEST_RATING), None
    if past := [x for x in rated if max(x.ratings) * RATED_CLIP_SECONDS >= x.duration]:
        wrong = problem(past, "have a rated clip past their video's end")
    elif not 1 < best <= _BEST_RATING:
        wrong = f"In {source}, the highest rating is {best:g}. Give saliency_scores a scale from 0 to {_BEST_RATING}."
    if wrong:
        require(not refuse, wrong)
        return [wrong]
    if len(elsewhere := [*filter(apart, rated)]) > len(rated) / 4:
        return [problem(elsewhere, "have no rated clip in any of their windows")]
    if cut := [x for x in rated if (max(x.ratings) + 1) * RATED_CLIP_SECONDS > x.duration]:
        return [problem(cut, "rate a last clip that is not whole, which no score counts")]
    return []
