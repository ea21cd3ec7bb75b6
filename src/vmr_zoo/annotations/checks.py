"""Whether labels and answers can be meant as they stand. `check`, runs, `evaluate` and `extract` all ask here.

Each check gives warnings for its caller to log, and changes no time. An unknown duration is NaN, so that every
comparison with it is false.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from vmr_zoo.errors import InputError, require
from vmr_zoo.types import RATED_CLIP_SECONDS, Annotation, Answer, HighlightAnnotation

_DURATION_TOLERANCE = 2.0  # Seconds.
_MANY = 20  # Windows enough for their spread to be no accident.
_DAY = 86400
_BEST_RATING = 4


class _Span(NamedTuple):
    start: float
    end: float
    duration: float
    qid: int | str

    @property
    def unmatchable(self) -> bool:
        return max(self.start, 0) >= min(self.end, self.duration)

    @property
    def mostly_past_the_end(self) -> bool:
        """Many published windows end a little after their video."""
        return self.start + self.end > 2 * self.duration

    def __str__(self) -> str:
        return f"[{self.start:g}, {self.end:g}] of qid {self.qid}"


def usable_windows(record: Annotation) -> list[tuple[float, float]]:
    """Those that overlap their video, as published."""
    return [x for x in record.windows if not _Span(*x, record.duration, record.qid).unmatchable]


def check_labels(
    records: Sequence[Annotation], source: object, refuse_windows: bool = False, refuse_ratings: bool = False
) -> list[str]:
    """Warnings on labels in another unit, or that nothing could match.

    Args:
        source: What the messages call the labels.
        refuse_windows: Refuse them, and do not just warn, if most windows start after their video ends.
        refuse_ratings: Likewise if any rated clip does.
    """
    windows = [_Span(*window, x.duration, x.qid) for x in records if not x.has_no_moment for window in x.windows]
    warnings = []
    if unit := _likely_unit([x for x in windows if x.start < x.end and x.end > 0]):
        warnings.append(f"In {source}, {unit}. Give times and durations in seconds, or frames with an fps.")
    late = sum(x.start >= x.duration for x in windows)
    require(
        not refuse_windows or late <= max(len(windows) / 2, 1),
        f"In {source}, {late} of {len(windows)} windows start after their video ends. Times and durations are "
        "seconds, not milliseconds, and frames need an fps.",
    )
    if lost := [x for x in windows if x.unmatchable and not (unit and x.start >= x.duration)]:
        warnings.append(
            f"In {source}, nothing can match {len(lost)} of {len(windows)} windows, such as {lost[0]}: they are empty, "
            f"reversed or outside their video. Where they are scored, each is a miss."
        )
    if absent := [x.qid for x in records if x.has_no_moment]:
        warnings.append(
            f"In {source}, [0, 0] marks a query that has no moment: {len(absent)} of {len(records)}, such as qid "
            f"{absent[0]}. They count in the rejection accuracy and the AUROC alone."
        )
    if twice := [x.qid for x in records if len(set(x.windows)) < len(x.windows)]:
        warnings.append(
            f"In {source}, {len(twice)} queries have the same window twice, such as qid {twice[0]}. mAP wants a "
            "moment for each."
        )
    first = {x.vid: x.duration for x in reversed(records)}
    if disputed := [x for x in records if abs(x.duration - first[x.vid]) > _DURATION_TOLERANCE]:
        x = disputed[0]
        warnings.append(
            f"In {source}, {len({x.vid for x in disputed})} videos have more than one duration, such as {x.vid}: "
            f"{first[x.vid]:g} s and {x.duration:g} s."
        )
    rated = [x for x in records if x.ratings]
    return warnings + _check_ratings(rated, source, refuse_ratings) + _check_scale(rated, source)


def check_one_kind(records: Sequence[Annotation], source: object) -> None:
    """One metric must fit all the queries."""
    kinds = {x.metric if isinstance(x, HighlightAnnotation) else "windows": x.qid for x in reversed(records)}
    if len(kinds) > 1:
        listed = " and ".join(f"qid {qid} is scored by {kind}" for kind, qid in kinds.items())
        raise InputError(f"In {source}, {listed}. Give each kind of label a file of its own.")


def check_durations(records: Sequence[Annotation], measured: Mapping[str, float], source: object) -> list[str]:
    """A warning if the labels' durations are not those of the video files."""
    wrong = {x.vid: x.duration for x in records if abs(x.duration - measured[x.vid]) > _DURATION_TOLERANCE}
    return [
        f"In {source}, {len(wrong)} videos have another duration than their files, such as {vid}: {given:g} s, but it "
        f"lasts {measured[vid]:g} s. Are they the right videos, and is the unit seconds?"
        for vid, given in [*wrong.items()][:1]
    ]


def check_answers(
    results: Sequence[tuple[Annotation, Answer]], source: object, moments_expected: bool = True
) -> list[str]:
    """Warnings on answers in another unit than their labels, or that nothing could match."""
    if any(isinstance(x, HighlightAnnotation) for x, _ in results):
        return _check_clip_counts(results, source)
    warnings = []
    firsts = [_Span(*y.moments[0][:2], x.duration, x.qid) for x, y in results if y.moments]
    if mismatch := firsts and _unit_mismatch(results, firsts):
        warnings.append(f"In {source}, {mismatch}. Give seconds.")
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
        warnings.append(
            f"In {source}, {len(rising)} answers list a moment with a lower score first, such as qid {rising[0].qid}. "
            "Recall and mIoU take moments as listed, so give the best first."
        )
    if moments_expected and (blank := [x.qid for x, y in results if not y.moments and usable_windows(x)]):
        warnings.append(
            f"In {source}, {len(blank)} of {len(results)} answers have no moment, such as qid {blank[0]}. "
            "Each is a miss."
        )
    # Published models give a score too few or too many for some videos.
    scored = [(x, len(y.saliency)) for x, y in results if x.ratings and y.saliency is not None]
    if odd := [(x, count) for x, count in scored if abs(count - x.duration / RATED_CLIP_SECONDS) >= 2]:
        label, count = odd[0]
        warnings.append(
            f"In {source}, {len(odd)} queries do not have a saliency score per {RATED_CLIP_SECONDS:g} s clip, such as "
            f"qid {label.qid}: {count} scores for {label.duration // RATED_CLIP_SECONDS:.0f} clips. They are cut or "
            "padded with 0, as the official evaluator does."
        )
    return warnings


def _check_clip_counts(results: Sequence[tuple[Annotation, Answer]], source: object) -> list[str]:
    odd = [(x, len(y.saliency)) for x, y in results if y.saliency is not None and len(y.saliency) != x.rated_clips[0]]
    return [
        f"In {source}, {len(odd)} videos do not have a saliency score per rated clip, such as qid {label.qid}: {count} "
        f"scores for {label.rated_clips[0]} clips. Further scores are cut, and clips without one rank last."
        for label, count in odd[:1]
    ]


def _likely_unit(windows: Sequence[_Span]) -> str | None:
    """What shows that these are not seconds, and what they look like."""
    if not windows:
        return None
    count, latest = len(windows), max(x.end for x in windows)
    if len(past := [x for x in windows if x.mostly_past_the_end]) > count / 4:
        return f"{len(past)} of {count} windows lie past their video's end, such as {past[0]}. {_too_large(past)}"
    if (long := sum(x.end - x.start >= 1000 for x in windows)) > count / 2:
        return f"{long} of {count} windows last 1,000 s or more. They look like milliseconds, or frames"

    fractions = {round(time % 1, 9) for x in windows for time in x[:2]} - {0}
    reach = max((x.end / x.duration for x in windows if x.duration > 0), default=math.nan)
    on_a_clock = all(x < 0.6 and x == round(x, 2) for x in fractions)
    if fractions and latest <= 1 and (latest < 0.02 or not reach > 0.25):
        unit = "the video, or minutes" + (" and seconds, with 0.23 for 0:23" if on_a_clock else "")
        if reach * _DAY <= 1.5 or latest < 0.02:
            unit = "a day, as a spreadsheet stores a time"
        return f"all {count} windows end by {latest:.3g} s. They look like fractions of {unit}"
    brief = len(fractions - {0.25, 0.5}) > 3 and sum(x.end - x.start < 1 for x in windows) > count / 2
    early = f"all {count} windows end within the first {100 * reach:.2g}% of their video"
    if fractions and on_a_clock and (reach < 1 / 50 or brief):
        sign = early if reach < 1 / 50 else f"most of the {count} windows last under a second, and no time passes .59"
        return f"{sign}. They look like minutes and seconds, with 1.23 for 1:23"
    many = len({x[:2] for x in windows}) >= _MANY
    if reach < 1 / 50 and (fractions or many):
        return f"{early}. They look like minutes, unless the durations are frames or milliseconds"
    if reach < 0.7 and many:
        return f"{early}. They may be percent or clip numbers, unless the durations are frames"
    return None


def _too_large(spans: Sequence[_Span]) -> str:
    """The likely unit of spans that lie past their videos."""
    if max(x.end / x.duration for x in spans) > 120:  # More than the frames in a second.
        return "They look like milliseconds"
    return "They look like " + ("percent of the video, or frames" if max(x.end for x in spans) <= 100 else "frames")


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

    if past := [x for x in rated if max(x.ratings) * RATED_CLIP_SECONDS >= x.duration]:
        message = problem(past, "have a rated clip past their video's end")
        require(not refuse, message)
        return [message]
    if len(elsewhere := [*filter(apart, rated)]) > len(rated) / 4:
        return [problem(elsewhere, "have no rated clip in any of their windows")]
    if cut := [x for x in rated if (max(x.ratings) + 1) * RATED_CLIP_SECONDS > x.duration]:
        return [problem(cut, "rate a last clip that is not whole, which no score counts")]
    return []


def _check_scale(rated: Sequence[Annotation], source: object) -> list[str]:
    best = max((max(row) for x in rated for row in x.ratings.values()), default=_BEST_RATING)
    if 1 < best <= _BEST_RATING:
        return []
    return [f"In {source}, the highest rating is {best:g}. Highlight scores expect a scale from 0 to {_BEST_RATING}."]


def _unit_mismatch(results: Sequence[tuple[Annotation, Answer]], firsts: Sequence[_Span]) -> str | None:
    """What shows that the moments are not in the labels' unit. `firsts` are each answer's first."""
    # A model that is not told a video's length passes its end now and then.
    if len(past := [x for x in firsts if x.mostly_past_the_end]) > len(firsts) / 4:
        return (
            f"{len(past)} of {len(firsts)} first moments lie past their video's end, such as {past[0]}. "
            f"{_too_large(past)}"
        )
    windows = [window for label, _ in results for window in label.windows]
    labelled = max((end for _, end in windows), default=math.inf)
    latest = max(moment.end for _, answer in results for moment in answer.moments)
    if latest < 2 and labelled > 4:
        return f"no moment ends after {latest:g}. They look like fractions of the video"
    moments = [moment for _, answer in results for moment in answer.moments]
    if all(0 < x.start <= 1 and x.end < x.score for x in moments) and max(x.score for x in moments) > 2:
        return "every moment starts by 1 and has a score above its end. They look like [score, start, end]"
    timed = [(x, y) for x, y in results if x.duration > 0 and y.moments]
    reach = max((moment.end / x.duration for x, y in timed for moment in y.moments), default=1)
    if len(timed) >= _MANY and reach < 0.55 and any(end > 0.9 * x.duration for x, _ in timed for _, end in x.windows):
        return (
            f"all moments end within the first {100 * reach:.2g}% of their video. They may be clip numbers or minutes"
        )

    # With no durations, the labels' own extent stands in. The fewer they are, the less that says.
    untimed = [x for x in firsts if math.isnan(x.duration)]
    if len(past := [x for x in untimed if x.start > labelled * (1 + 4 / len(results))]) > len(firsts) / 20:
        return (
            f"{len(past)} of {len(firsts)} first moments start after every labelled window has ended, such as "
            f"{past[0]}. They look like percent, frames or milliseconds"
        )
    beyond = sum(start >= latest for start, _ in windows)
    if beyond >= max(_MANY, len(windows) / 20) or (untimed and 10 * latest < labelled):
        return (
            f"no moment ends after {latest:g}, while the labels go on to {labelled:g}. The moments may be percent, "
            "clip numbers or minutes, or the labels frames or milliseconds"
        )
    return None
