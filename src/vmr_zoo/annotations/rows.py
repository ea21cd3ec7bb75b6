"""The objects of a JSON Lines file or a JSON list, and checks on their values."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

from vmr_zoo import limits
from vmr_zoo.annotations.names import quoted
from vmr_zoo.errors import InputError, require
from vmr_zoo.files import numbered_lines, parse_json
from vmr_zoo.types import Annotation, Answer

T = TypeVar("T", Annotation, Answer)
Row = tuple[str, Any]
"""A location in a file, such as `line 3`, and the JSON value that stands there."""


@contextmanager
def located(path: Path, location: str) -> Iterator[None]:
    """Put the file and the location in it in front of any complaint."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}, {location}: {error}" if location else f"{path}: {error}") from None


def json_lines(path: Path) -> Iterator[Row]:
    for number, line in numbered_lines(path):
        try:
            yield f"line {number}", parse_json(line)
        except InputError as error:
            raise InputError(f"{path}, line {number}: {error}") from None
        except ValueError as error:
            raise InputError(f"{path}, line {number}: not valid JSON ({error}). Write one object per line.") from None


def entries(values: list[Any]) -> Iterator[Row]:
    return ((f"entry {number}", value) for number, value in enumerate(values, start=1))


def parse_rows(path: Path, rows: Iterable[Row], parse: Callable[[dict[str, Any]], T]) -> list[T]:
    """Parse each object. Each has its own qid, where 12 and "12" are the same."""
    records = []
    first_seen: dict[str, str] = {}
    repeats = []
    for location, row in rows:
        with located(path, location):
            require(isinstance(row, dict), "expected one JSON object per query.")
            records.append(parse(row))
        if (qid := str(records[-1].qid)) in first_seen:
            repeats.append(f"{location}: qid {qid} is on {first_seen[qid]} too")
        first_seen.setdefault(qid, location)
    others = f"; and {len(repeats) - 5:,} more" if len(repeats) > 5 else ""
    require(not repeats, f"{path}, {'; '.join(repeats[:5])}{others}. Give each query one line.")
    return records


def field(row: dict[str, Any], key: str, *kinds: type) -> Any:
    if key not in row:
        raise InputError(f'"{key}" is missing.' + (f" The keys are {quoted([*row])}." if row else ""))
    if type(row[key]) not in kinds:
        names = " or ".join(kind.__name__ for kind in kinds)
        raise InputError(f'"{key}" must be of type {names}, but is {row[key]!r:.60}.')
    return row[key]


def qid_of(row: dict[str, Any]) -> int | str:
    """pandas writes 7 as 7.0 in a column that has had a gap."""
    qid = row.get("qid")
    return int(qid) if type(qid) is float and qid.is_integer() and abs(qid) < 2**53 else field(row, "qid", int, str)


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
    return duration


def duration_of(row: dict[str, Any], needed: bool) -> float:
    if not needed and row.get("duration") is None:
        return math.nan
    return positive_duration(field(row, "duration", int, float))


def window_rows(rows: list[Any], what: str, count: int) -> list[tuple[float, ...]]:
    require(len(rows) <= limits.WINDOWS, f"{len(rows):,} windows are past the limit of {limits.WINDOWS:,} for a query.")
    return number_rows(rows, what, count)
