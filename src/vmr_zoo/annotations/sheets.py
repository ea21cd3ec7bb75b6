"""A table's cells as text, and the row that is its header."""

from collections.abc import Iterable
from typing import NamedTuple

from vmr_zoo.annotations.names import ALIASES, plain

TITLE_ROWS = 50
NO_HEADER = (
    "has no header row with the columns vid and query. Rename the column of video names to vid, and that of sentences "
    "to query. The other columns that are read are start, end, qid, duration and split."
)


class Sheet(NamedTuple):
    header: list[str]
    rows: dict[int, list[str]]  # By their numbers, as a spreadsheet shows them.
    delimiter: str


def header_rank(cells: Iterable[str]) -> int:
    """0 for a row that is no header. Of several, vid and query outrank a title such as `Video, Description`."""
    names = set(map(plain, cells))
    if any(names.isdisjoint((field, *ALIASES[field])) for field in ("vid", "query")):
        return 0
    timed = not names.isdisjoint(("start", "startframe", *ALIASES["start"]))
    return 3 if {"vid", "query"} <= names else 1 + timed


def column_names(cells: Iterable[str]) -> list[str]:
    return [cell.strip() or f"column {number}" for number, cell in enumerate(cells, start=1)]
