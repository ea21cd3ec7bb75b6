"""The rows of a JSON Lines file, and checks on their values."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

from vmr_zoo import limits
from vmr_zoo.errors import InputError, require
from vmr_zoo.files import numbered_lines, parse_json

T = TypeVar("T")


@contextmanager
def located(path: Path, place: str) -> Iterator[None]:
    """Put the file and the place in it in front of any complaint."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}, {place}: {error}") from None


def read_rows(path: Path, parse: Callable[[dict[str, Any]], T]) -> list[T]:
    """Parse each line's object. Each has its own qid, where 12 and "12" are the same."""
    records = []
    first_seen: dict[str, int] = {}
    repeats = []
    for number, line in numbered_lines(path):
        with located(path, f"line {number}"):
            try:
                row = parse_json(line)
            except ValueError as error:
                raise InputError(f"not valid JSON ({error}). Write one object per line.") from None
            require(isinstance(row, dict), "expected one JSON object per line.")
            qid = field(row, "qid", int, str)
            if (earlier := first_seen.setdefault(str(qid), number)) != number:
                repeats.append(f"line {number}: qid {qid} is on line {earlier} too")
            records.append(parse(row))
    others = f"; and {len(repeats) - 5:,} more" if len(repeats) > 5 else ""
    require(not repeats, f"{path}, {'; '.join(repeats[:5])}{others}. Give each query one line.")
    return records


def field(row: dict[str, Any], key: str, *kinds: type) -> Any:
    require(key in row, f'"{key}" is missing.')
    if type(row[key]) not in kinds:
        names = " or ".join(kind.__name__ for kind in kinds)
        raise InputError(f'"{key}" must be of type {names}, but is {row[key]!r:.60}.')
    return row[key]


def numbers(values: Any, what: str, count: int | None = None) -> tuple[float, ...]:
    """`values` as finite floats. `what` says what they should have been."""
    if not _are_rows([values], count):
        raise InputError(f"expected {what} as finite numbers, but got {values!r:.60}.")
    return tuple(map(float, values))


def number_rows(rows: list[Any], what: str, count: int | None = None) -> list[tuple[float, ...]]:
    """`numbers` of each row. A file has tens of thousands, so they are checked together."""
    if _are_rows(rows, count):
        return [tuple(map(float, row)) for row in rows]
    return [numbers(row, what, count) for row in rows]


def _are_rows(rows: list[Any], count: int | None) -> bool:
    if {*map(type, rows)} - {list} or (count is not None and {*map(len, rows)} - {count}):
        return False
    values = list(chain.from_iterable(rows))
    try:
        return {*map(type, values)} <= {int, float} and all(map(math.isfinite, values))
    except OverflowError:  # An integer that no float holds.
        return False


def positive_duration(value: Any) -> float:
    (duration,) = numbers([value], "the duration")
    require(duration > 0, f"the duration must be positive, in seconds, but is {duration}.")
    require(duration <= limits.SECONDS, f"the duration {duration:g} is past the limit of {limits.SECONDS:,} seconds.")
    return duration


def duration_of(row: dict[str, Any], needed: bool) -> float:
    if not needed and row.get("duration") is None:
        return math.nan
    return positive_duration(field(row, "duration", int, float))


def window_rows(rows: list[Any], what: str, count: int) -> list[tuple[float, ...]]:
    require(len(rows) <= limits.WINDOWS, f"{len(rows):,} windows are past the limit of {limits.WINDOWS:,} for a query.")
    return number_rows(rows, what, count)
