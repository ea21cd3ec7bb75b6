"""The units that a user may name for a file's times, and their conversion to seconds."""

import math
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from vmr_zoo.errors import InputError, require
from vmr_zoo.types import Annotation, Answer, CorpusMoment, Moment

Conversion = Callable[[float, float], float]
"""Seconds, from a time and its video's duration."""

_CLOCK = re.compile(r"\d:\d\d")
_UNITS: dict[str, Conversion] = {
    "seconds": lambda time, _: time,
    "milliseconds": lambda time, _: time / 1000,
    "minutes": lambda time, _: time * 60,
    "mm.ss": lambda time, _: time // 1 * 60 + time % 1 * 100,
    "days": lambda time, _: time * 86400,
    "percent": lambda time, duration: time * duration / 100,
    "fractions": lambda time, duration: time * duration,
}


def is_relative(unit: str | None) -> bool:
    """Whether it needs a video's duration."""
    return unit in ("percent", "fractions") or bool(_frame_count(unit))


def _frame_count(unit: str | None) -> int | None:
    """That of a unit such as `32frames`, which numbers so many frames that are spread evenly over the video."""
    match = re.fullmatch(r"(\d{1,6})frames", unit or "")
    return int(match[1]) if match else None


def frame_rate(unit: str) -> float | None:
    """That of a unit such as `25fps`."""
    match = re.fullmatch(r"(\d{1,6}(?:\.\d+)?)fps", unit)
    return float(match[1]) if match else None


def conversion(unit: str) -> Conversion:
    """It rounds to microseconds, so that an IoU which equals a threshold in seconds does so in any unit."""
    if rate := frame_rate(unit):
        return lambda time, _: round(time / rate, 6)
    if count := _frame_count(unit):
        return lambda time, duration: round(time * duration / count, 6)
    require(unit in _UNITS, f"A unit is {', '.join(_UNITS)}, or frames as in 25fps or 32frames, not {unit!r}.")
    return lambda time, duration: round(_UNITS[unit](time, duration), 6)


def labels_in_seconds(records: Sequence[Annotation], unit: str | None, source: object) -> list[Annotation]:
    """The durations may be in that unit too, or in seconds. Of the two, the shorter that holds the windows is meant."""
    if unit in (None, "seconds"):
        return [*records]
    convert = _for_videos(str(unit), {x.vid: x.duration for x in records if x.windows}, source)
    timed = [
        replace(x, windows=tuple((convert(a, x.duration), convert(b, x.duration)) for a, b in x.windows))
        for x in records
    ]
    if is_relative(unit):
        return timed
    both = [replace(x, duration=convert(x.duration, math.nan)) for x in timed]
    shorter, longer = (both, timed) if convert(1, math.nan) < 1 else (timed, both)
    past = [start + end > 2 * x.duration for x in shorter for start, end in x.windows]
    return timed if not past else longer if sum(past) > len(past) / 10 else shorter


def answers_in_seconds(
    results: Sequence[tuple[Annotation, Answer]], unit: str | None, source: object
) -> list[tuple[Annotation, Answer]]:
    """`unit` is the one that the user named. `source` is what a message calls the labels, which give the durations."""
    stated = Counter(answer.reading.unit for _, answer in results if answer.moments)
    counts_frames = bool(frame_rate(unit or "") or _frame_count(unit))
    # A model that counts frames or shares may still repeat its prompt's "seconds".
    repeated = sum(x.reading.unit == "seconds" and not _CLOCK.search(x.reading.text or "") for _, x in results)
    is_overruled = (counts_frames or is_relative(unit)) and repeated > stated.total() / 2
    require(
        counts_frames or stated["frames"] <= stated.total() / 2,
        f"{stated['frames']} answers are in frames. Give --prediction_unit with their rate, as in 2fps, or with their "
        "number in each video, as in 32frames.",
    )
    unit = unit or "seconds"
    if unit == "seconds" and not (stated["percent"] or stated["frames"]):
        return [*results]
    durations = {x.vid: math.nan for _, answer in results for x in answer.corpus or ()}
    durations |= {label.vid: label.duration for label, _ in results}
    named = _for_videos(unit, durations, source)
    conversions = {None: named, "seconds": named if is_overruled else conversion("seconds")}
    conversions |= {"frames": named} if counts_frames else {}
    conversions["percent"] = _for_videos("percent", durations if stated["percent"] > stated.total() / 2 else {}, source)

    def span(convert: Conversion, moment: Moment | CorpusMoment, vid: str) -> tuple[float, float, float]:
        return convert(moment.start, durations[vid]), convert(moment.end, durations[vid]), moment.score

    def converted(answer: Answer, vid: str) -> Answer:
        own = answer.reading.unit
        if own not in conversions or (own == "percent" and math.isnan(durations[vid])):
            return answer._replace(moments=[], reading=answer.reading._replace(is_unreadable=True))
        corpus = answer.corpus and [CorpusMoment(x.vid, *span(named, x, x.vid)) for x in answer.corpus]
        return answer._replace(moments=[Moment(*span(conversions[own], x, vid)) for x in answer.moments], corpus=corpus)

    return [(label, converted(answer, label.vid)) for label, answer in results]


def _for_videos(unit: str, durations: Mapping[str, float], source: object) -> Conversion:
    for vid in (vid for vid, duration in durations.items() if is_relative(unit) and math.isnan(duration)):
        raise InputError(f"Times in {unit} need each video's duration, but {source} gives none for {vid}. Add it.")
    return conversion(unit)
