"""The units that a user may name for a file's times, and their conversion to seconds."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from vmr_zoo.errors import InputError, require
from vmr_zoo.types import Annotation, Answer, CorpusMoment, Moment

Conversion = Callable[[float, float], float]
"""Seconds, from a time and its video's duration."""

_UNITS: dict[str, Conversion] = {
    "seconds": lambda time, _: time,
    "milliseconds": lambda time, _: time / 1000,
    "minutes": lambda time, _: time * 60,
    "mm.ss": lambda time, _: time // 1 * 60 + time % 1 * 100,
    "days": lambda time, _: time * 86400,
    "percent": lambda time, duration: time * duration / 100,
    "fractions": lambda time, duration: time * duration,
}
RELATIVE = ("percent", "fractions")
"""The units that need a video's duration."""


def frame_rate(unit: str) -> float | None:
    """That of a unit such as `25fps`."""
    match = re.fullmatch(r"(\d{1,6}(?:\.\d+)?)fps", unit)
    return float(match[1]) if match else None


def conversion(unit: str) -> Conversion:
    """It rounds to microseconds, so that an IoU which equals a threshold in seconds does so in any unit."""
    if rate := frame_rate(unit):
        return lambda time, _: round(time / rate, 6)
    require(unit in _UNITS, f"A unit is {', '.join(_UNITS)}, or a frame rate such as 25fps, not {unit!r}.")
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
    if unit in RELATIVE:
        return timed
    both = [replace(x, duration=convert(x.duration, math.nan)) for x in timed]
    shorter, longer = (both, timed) if convert(1, math.nan) < 1 else (timed, both)
    past = [start + end > 2 * x.duration for x in shorter for start, end in x.windows]
    return timed if not past else longer if sum(past) > len(past) / 10 else shorter


def answers_in_seconds(
    results: Sequence[tuple[Annotation, Answer]], unit: str | None, source: object
) -> list[tuple[Annotation, Answer]]:
    """`source` is what a message calls the labels, which give the durations."""
    if unit in (None, "seconds"):
        return [*results]
    durations = {x.vid: math.nan for _, answer in results for x in answer.corpus or ()}
    durations |= {label.vid: label.duration for label, _ in results}
    convert = _for_videos(str(unit), durations, source)

    def span(moment: Moment | CorpusMoment, vid: str) -> tuple[float, float, float]:
        return convert(moment.start, durations[vid]), convert(moment.end, durations[vid]), moment.score

    def converted(answer: Answer, vid: str) -> Answer:
        corpus = answer.corpus and [CorpusMoment(x.vid, *span(x, x.vid)) for x in answer.corpus]
        return answer._replace(moments=[Moment(*span(x, vid)) for x in answer.moments], corpus=corpus)

    return [(label, converted(answer, label.vid)) for label, answer in results]


def _for_videos(unit: str, durations: Mapping[str, float], source: object) -> Conversion:
    for vid in (vid for vid, duration in durations.items() if unit in RELATIVE and math.isnan(duration)):
        raise InputError(f"Times in {unit} need each video's duration, but {source} gives none for {vid}. Add it.")
    return conversion(unit)
