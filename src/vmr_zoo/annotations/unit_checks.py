"""Signs that times are not in seconds. Where they can only be another unit they are refused, and else warned of.

An unknown duration is NaN, so that every comparison with it is false.
"""

import math
from collections.abc import Sequence
from statistics import fmean, median
from typing import NamedTuple

from vmr_zoo.annotations.units import conversion
from vmr_zoo.errors import require
from vmr_zoo.types import Annotation, Answer

MANY = 20  # Windows enough for their spread to be no accident.
_HOURS = 3 * 3600
_WHOLE = 1.05  # As a fraction of the video, which published windows pass a little.
_DAY = 86400
_CLEAR_GAIN = 0.15  # In mean IoU.
_SAMPLE = 400  # Queries enough to measure that.

_FRAMES, _CLIPS = "25fps", "0.5fps"
_NAMES = {
    _FRAMES: "frames",
    _CLIPS: "clip numbers",
    "fractions": "fractions of the video",
    "days": "fractions of a day, as a spreadsheet stores a time",
    "mm.ss": "minutes and seconds, with 1.23 for 1:23",
}

Results = Sequence[tuple[Annotation, Answer]]


class Span(NamedTuple):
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


class Times(NamedTuple):
    """How a file's times were read.

    Attributes:
        source: What messages call the file.
        unit: The one that the user named, if any.
        flag: The flag that names it.
    """

    source: object
    unit: str | None = None
    flag: str = "--label_unit"


class _Doubt(NamedTuple):
    sign: str
    units: Sequence[str]  # The likeliest first.
    is_sure: bool
    otherwise: str = ""  # Another cause of the same sign.


def check_label_unit(windows: Sequence[Span], times: Times) -> list[str]:
    """Windows past their video are wrong in any unit, so naming seconds does not excuse them."""
    windows = [x for x in windows if x.start < x.end and x.end > 0]
    if doubt := _labels_past_the_end(windows):
        return _said(doubt, times, may_be_seconds=False)
    return _said(_label_doubt(windows), times) if windows and times.unit != "seconds" else []


def check_answer_unit(results: Results, answers: Times, labels: Times) -> list[str]:
    """Whether the moments and their labels have one unit. A poor model is not taken for another unit."""
    results = [(x, y) for x, y in results if y.moments]
    if not results:
        return []
    doubt = None if answers.unit == "seconds" else _answer_doubt(results)
    if answers.unit == "seconds" != labels.unit and (apart := _far_apart(results)) and apart.is_sure:
        _said(_Doubt(apart.sign, [_FRAMES, "milliseconds"], True), labels)
    if not (doubt and doubt.is_sure):
        for times in (x for x in (answers, labels) if x.unit != "seconds"):
            _said(_better_unit(results, of_labels=times is labels), times)
    return _said(doubt, answers)


def first_moments(results: Results) -> list[Span]:
    return [Span(*y.moments[0][:2], x.duration, x.qid) for x, y in results if y.moments]


def _said(doubt: _Doubt | None, times: Times, may_be_seconds: bool = True) -> list[str]:
    """The warning, unless the doubt is sure enough to refuse."""
    if doubt is None:
        return []
    names = ", or ".join(_NAMES.get(x, x) for x in doubt.units)
    flags = " or ".join(f"{times.flag} {x}" for x in doubt.units)
    message = f"In {times.source}, {f'read as {times.unit}, ' if times.unit else ''}{doubt.sign}."
    if doubt.units:
        message += f" They {'look like' if doubt.is_sure else 'may be'} {names}{doubt.otherwise}."
        message += f" To convert them, give {flags}{', with their own rate' * ('fps' in flags)}."
    message += f" If they are right, give {times.flag} seconds." * may_be_seconds
    require(not doubt.is_sure, message)
    return [message]


def _too_large(spans: Sequence[Span]) -> list[str]:
    """The likely units of spans that lie past their videos."""
    if max(x.end / x.duration for x in spans) > 120:  # More than the frames in a second.
        return ["milliseconds"]
    return ["percent", _FRAMES] if max(x.end for x in spans) <= 100 else [_FRAMES]


def _are_mostly_past(past: Sequence[Span], count: int) -> bool:
    """One or two that are near their video's end may be slips."""
    return len(past) > count / 2 and (len(past) > 2 or all(x.end > 10 * x.duration for x in past))


def _labels_past_the_end(windows: Sequence[Span]) -> _Doubt | None:
    past, count = [x for x in windows if x.mostly_past_the_end], len(windows)
    if len(past) > max(count / 4, 2) or _are_mostly_past(past, count):
        sign = f"{len(past)} of {count} windows lie past their video's end, such as {past[0]}"
        return _Doubt(sign, _too_large(past), True, ", unless the durations are wrong")
    if far := [x for x in past if x.start > 10 * x.duration]:
        sign = f"{len(far)} of {count} windows lie far past their video's end, such as {far[0]}"
        return _Doubt(f"{sign}. Give all of a file's times in one unit", (), True)
    return None


def _label_doubt(windows: Sequence[Span]) -> _Doubt | None:
    count, latest = len(windows), max(x.end for x in windows)
    if (long := sum(x.end - x.start >= 1000 for x in windows)) > count / 2:
        return _Doubt(f"{long} of {count} windows last 1,000 s or more", ["milliseconds", _FRAMES], latest > _HOURS)

    fractions = {round(time % 1, 9) for x in windows for time in x[:2]} - {0}
    shares = [x.end / x.duration for x in windows if x.duration > 0] or [math.nan]
    reach = max(shares)
    on_a_clock = all(x < 0.6 and x == round(x, 2) for x in fractions)
    if fractions and latest <= _WHOLE and (latest < 0.02 or not median(shares) > 0.25):
        is_of_a_day = reach * _DAY <= 1.5 or latest < 0.02
        units = ["days"] if is_of_a_day else ["fractions", "minutes", *["mm.ss"] * on_a_clock]
        return _Doubt(f"all {count} windows end by {latest:.3g} s", units, True)
    brief = sum(x.end - x.start < 1 for x in windows) > count / 2
    early = f"all {count} windows end within the first {100 * reach:.2g}% of their video"
    if fractions and on_a_clock and reach < 1 / 50:
        return _Doubt(early, ["mm.ss"], brief)
    if on_a_clock and brief and len(fractions - {0.25, 0.5}) > 3:
        return _Doubt(f"most of the {count} windows last under a second, and no time passes .59", ["mm.ss"], True)
    many = len({x[:2] for x in windows}) >= MANY
    if reach < 1 / 50 and (fractions or many):
        is_sure = brief or (many and reach < 1 / 500)
        return _Doubt(early, ["minutes"], is_sure, ", unless the durations are frames or milliseconds")
    if 95 <= latest <= 100 * _WHOLE and len({x[:2] for x in windows if x.duration > 1.3 * latest}) >= MANY:
        return _Doubt(f"all {count} windows end by {latest:.3g} s, also in far longer videos", ["percent"], True)
    if reach < 0.7 and many:
        return _Doubt(early, [_CLIPS], False, ", unless the durations are frames")
    return None


def _answer_doubt(results: Results) -> _Doubt | None:
    firsts, moments = first_moments(results), [x for _, answer in results for x in answer.moments]
    count, latest = len(firsts), max(x.end for x in moments)
    # A model that is not told a video's length passes its end now and then.
    if len(past := [x for x in firsts if x.mostly_past_the_end]) > count / 4:
        sign = f"{len(past)} of {count} first moments lie past their video's end, such as {past[0]}"
        return _Doubt(sign, _too_large(past), _are_mostly_past(past, count))
    windows = [window for label, _ in results for window in label.windows]
    labelled = max((end for _, end in windows), default=math.inf)
    if 0 < latest < 2 and labelled > 4:
        units = ["days"] if latest < 0.02 else ["fractions", "minutes", *["mm.ss"] * (latest < 0.6)]
        is_sure = any(time % 1 for x in moments for time in x[:2]) and (latest <= _WHOLE or count > 5)
        return _Doubt(f"no moment ends after {latest:g}", units, is_sure)
    if all(0 < x.start <= 1 and x.end < x.score for x in moments) and max(x.score for x in moments) > 2:
        sign = "every moment starts by 1 and has a score above its end, as [score, start, end] would"
        return _Doubt(f"{sign}. Write [start, end, score]", (), count > 2)
    timed = [(x, y) for x, y in results if x.duration > 0]
    reach = max((moment.end / x.duration for x, y in timed for moment in y.moments), default=1)
    if len(timed) >= MANY and reach < 0.55 and any(end > 0.9 * x.duration for x, _ in timed for _, end in x.windows):
        sign = f"all moments end within the first {100 * reach:.2g}% of their video"
        is_minutes = reach < 1 / 50 and 0 < fmean(x.end - x.start for x in firsts) < 1
        return _Doubt(sign, ["minutes", "mm.ss"] if is_minutes else [_CLIPS], is_minutes)

    # With no durations, the labels' own extent stands in. The fewer they are, the less that says.
    untimed = [x for x in firsts if math.isnan(x.duration)]
    if len(past := [x for x in untimed if x.start > labelled * (1 + 4 / count)]) > count / 20:
        sign = f"{len(past)} of {count} first moments start after every labelled window has ended, such as {past[0]}"
        units = ["percent", _FRAMES] if latest <= 100 else [_FRAMES, "milliseconds"]
        return _Doubt(sign, units, len(past) > count / 2 or len(past) > max(count / 4, MANY))
    if apart := _far_apart(results):
        return apart
    if sum(start >= latest for start, _ in windows) >= max(MANY, len(windows) / 20):
        return _Doubt(
            f"no moment ends after {latest:g}, while the labels go on to {labelled:g}", ["percent", _CLIPS], False
        )
    return None


def _far_apart(results: Results) -> _Doubt | None:
    """Labels with no durations, which reach much further than any moment."""
    latest = max(x.end for _, answer in results for x in answer.moments)
    labelled = max((end for x, _ in results if math.isnan(x.duration) for _, end in x.windows), default=0)
    if not 0 < 10 * latest < labelled:
        return None
    sign = f"no moment ends after {latest:g}, while the labels go on to {labelled:g}"
    otherwise = ", unless the labels are frames or milliseconds, which --label_unit converts"
    return _Doubt(sign, ["minutes"], len(results) >= MANY or 100 * latest < labelled, otherwise)


def _better_unit(results: Results, of_labels: bool) -> _Doubt | None:
    """A unit in which one side fits the other far better. That must not hold for another query's answer too."""
    labelled = [(x, y.moments[0][:2]) for x, y in results if x.windows and not x.has_no_moment]
    if len(labelled) < MANY:
        return None
    labelled = labelled[:: max(len(labelled) // _SAMPLE, 1)]

    def fit(unit: str, shift: int = 0) -> float:
        ours, theirs = (conversion(x) for x in (("seconds", unit) if of_labels else (unit, "seconds")))
        overlaps = []
        for number, (label, _) in enumerate(labelled):
            a, b = (ours(x, label.duration) for x in labelled[number - shift][1])
            windows = [[theirs(x, label.duration) for x in window] for window in label.windows]
            overlaps.append(max(max(min(b, d) - max(a, c), 0) / (max(b, d) - min(a, c) or 1) for c, d in windows))
        return fmean(overlaps)

    units = ["minutes", "mm.ss", _CLIPS, *["percent"] * all(x.duration > 0 for x, _ in labelled)]
    (best, unit), now = max((fit(x), x) for x in units), fit("seconds")
    if best < _CLEAR_GAIN + max(now, fit(unit, len(labelled) // 2)):
        return None
    sign = f"the times give an mIoU of {100 * now:.0f} as seconds, and of {100 * best:.0f} in another unit"
    return _Doubt(sign, [unit], True)
