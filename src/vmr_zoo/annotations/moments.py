"""The moments in an answer as a file gives it: as numbers, as times on a clock, or as a video LLM's prose."""

import math
from contextlib import suppress
from itertools import chain
from typing import Any

from vmr_zoo import limits
from vmr_zoo.annotations.prose import read_times
from vmr_zoo.annotations.times import seconds
from vmr_zoo.errors import InputError, require
from vmr_zoo.types import Moment, Reading


def read_moments(value: Any) -> tuple[list[Moment], Reading]:
    """A moment that is reversed or cannot be read keeps its place, so that no later one is promoted."""
    if value == [[]]:  # As VUE-TR may write an empty list.
        return [], Reading()
    if isinstance(value, list) and value and not any(isinstance(x, list) for x in value):
        is_prose = all(isinstance(x, str) for x in value) and _moment(value, 0) is None
        value = "\n".join(value) if is_prose else [value]
    if isinstance(value, str):
        spans, unit = stated if (stated := read_times(value)) else ([], None)
        return [Moment(*x, 0.0) for x in spans], Reading(value, unit, is_unreadable=stated is None)
    if not isinstance(value, list):
        return [], Reading(is_unreadable=True)
    if len(value) > limits.WINDOWS and all(isinstance(x, list) and len(x) == 2 for x in value):
        return [], Reading(is_unreadable=True)  # A video LLM may repeat itself until it is stopped.
    require(
        len(value) <= limits.WINDOWS, f"{len(value):,} windows are past the limit of {limits.WINDOWS:,} for a query."
    )
    if plain := _plain_moments(value):
        return plain, Reading()
    moments: list[Moment] = []
    found = [_moment(x, math.nan) for x in value]
    score = next((x.score for x in found if x and not math.isnan(x.score)), 0.0)
    for moment in found:
        score = moment.score if moment and not math.isnan(moment.score) else score
        moments.append(moment._replace(score=score) if moment else Moment(0.0, 0.0, score))
    return moments if any(found) else [], Reading(is_unreadable=not all(found))


def has_another_form(value: Any) -> bool:
    """Whether it holds what no model's slip explains, such as an object or a window of four numbers."""
    rows = value if isinstance(value, list) and any(isinstance(x, list | dict) for x in value) else [value]
    return any(
        isinstance(x, dict) or (isinstance(x, list) and (len(x) > 3 or any(isinstance(y, list | dict) for y in x)))
        for x in rows
    )


def _plain_moments(rows: list[Any]) -> list[Moment]:
    """Those of a ranked list with no flaw. A file has tens of thousands, so they are checked together."""
    if {*map(type, rows)} == {list} and {*map(len, rows)} == {3}:
        values = [*chain.from_iterable(rows)]
        with suppress(OverflowError):  # An integer that no float holds.
            if {*map(type, values)} <= {int, float} and all(map(math.isfinite, values)):
                return [Moment(*map(float, x)) for x in rows]
    return []


def _moment(row: Any, score: float) -> Moment | None:
    """`score` is for a row that has none."""
    row = row[:2] if isinstance(row, list) and row[2:] == [None] else row
    if not (isinstance(row, list) and len(row) in (2, 3) and {*map(type, row)} <= {int, float, str}):
        return None
    with suppress(InputError, OverflowError):
        values = [seconds(x.strip(), {"."}) if isinstance(x, str) else float(x) for x in row]
        if all(map(math.isfinite, values)):
            return Moment(*[*values, score][:3])
    return None
