"""The cells of a CSV, TSV or xlsx file as text, and the row that is its header."""

import csv
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import date, time, timedelta
from io import StringIO
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile, ZipFile

from vmr_zoo import limits
from vmr_zoo.annotations.names import ALIASES, FORMS, Names, UnreadFields, plain, query_fields, quoted, require_names
from vmr_zoo.annotations.rows import located
from vmr_zoo.errors import InputError, require
from vmr_zoo.files import lines

_TITLE_ROWS = 50
ELAN_TIMES = [(f"begintime{x}", f"endtime{x}") for x in ("ss.msec", "hh:mm:ss.ms")]
"""The pairs of time columns in ELAN's tables, as `plain` spells them."""

_UNNAMED = 2  # Columns read past as many as the header names: room for a start and an end that it leaves out.


class Sheet(NamedTuple):
    header: list[str]
    rows: dict[int, list[str]]  # By their numbers, as a spreadsheet shows them.
    delimiter: str


def _header_rank(cells: Iterable[str], given: Names) -> int:
    """0 for a row that is no header. Of several, vid and query outrank a title such as `Video, Description`."""
    names = set(map(plain, cells))
    named = {field for field, x in given.items() if plain(x) in names}
    if any(names.issuperset(pair) for pair in ELAN_TIMES):
        return 3 + len(named)
    others = {"vid": ALIASES["vid"], "query": (*ALIASES["query"], "narration")}
    if any(field not in named and names.isdisjoint((field, *x)) for field, x in others.items()):
        return min(len(named), 1)  # A message can then list the header's names.
    timed = not names.isdisjoint(("start", "startframe", *ALIASES["start"]))
    return (3 if {"vid", "query"} <= names else 1 + timed) + 3 * len(named)


def _no_header(path: Path, given: Names) -> str:
    vid, query = (given.get(x, x) for x in ("vid", "query"))
    return f"{path} has no header row with the columns {vid} and {query}. {FORMS}"


def named_columns(path: Path, header: Sequence[str], given: Names) -> dict[str, str]:
    """The user's names as the header spells them."""
    found = {x: [y for y in header if y == x] or [y for y in header if plain(y) == plain(x)] for x in given.values()}
    require_names(path, given, [x for x in found if found[x]], f"The columns are {quoted(header)}.")
    for name, columns in found.items():
        require(len(columns) == 1, f"{path} has two columns named {name}. Keep one.")
    return {field: found[x][0] for field, x in given.items()}


def _column_names(cells: Iterable[str]) -> list[str]:
    return [cell.strip() or f"column {number}" for number, cell in enumerate(cells, start=1)]


def read_delimited(path: Path, given: Names) -> Sheet:
    """A CSV or TSV file. The delimiter is the one that separates the header's names."""
    import pandas as pd

    content = list(lines(path))
    ranks = {
        (index, mark): _header_rank(next(csv.reader([line[:10000]], delimiter=mark, skipinitialspace=True), []), given)
        for index, line in enumerate(content[:_TITLE_ROWS])
        for mark in ",;\t"
    }
    require(any(ranks.values()), _no_header(path, given))
    index, delimiter = max(ranks, key=ranks.__getitem__)
    text = _keeping_quotations("".join(content[index:]), delimiter)
    try:
        # As text, so that ids such as 00607, 50E06 and NA stay what they are.
        options = {"dtype": str, "na_filter": False, "skip_blank_lines": False, "skipinitialspace": True}
        table = pd.read_csv(StringIO(text), sep=delimiter, header=None, **options)
    except pd.errors.ParserError as error:
        found = re.search(r"in line (\d+)", str(error))
        problem = f", row {int(found[1]) + index}: more cells than the header" if found else ": a quote is left open"
        raise InputError(f"{path}{problem}. Put a cell that holds {delimiter!r} between double quotes.") from None
    header, *rows = table.to_numpy().tolist()
    sheet = Sheet(_column_names(header), dict(enumerate(rows, start=index + 2)), delimiter)
    _refuse_swallowed_rows(path, sheet)
    return sheet


def _keeping_quotations(text: str, delimiter: str) -> str:
    """In `"Stop" sign`, words follow the closing quote, so the quotes are the sentence's. pandas would drop them."""

    def escaped(cell: re.Match[str]) -> str:
        return '"' + cell[0].lstrip(" ").replace('"', '""') + '"' if cell[1].strip() else cell[0]

    return re.sub(rf'(?<![^{delimiter}\n]) *+"(?:[^"]++|"")*+"([^{delimiter}\n]*)', escaped, text)


def _refuse_swallowed_rows(path: Path, sheet: Sheet) -> None:
    """Two stray quotes make one cell of all the rows between them."""
    for number, row in sheet.rows.items():
        parts = [x for x in sheet.delimiter.join(row).split("\n") if x]
        if len(parts) > 1 and all(x.count(sheet.delimiter) >= len(row) - 1 for x in parts):
            raise InputError(f"{path}, row {number}: a quote is left open, and takes in the rows below. Close it.")


def read_workbook(path: Path, given: Names, unread_fields: UnreadFields) -> Sheet:
    """The one sheet of an xlsx file that has the header. Cells that are only formatted, however far out, are not kept.

    pandas would drop the cells' formats, which tell 1:23 from 01:23:00 and 00607 from 607.
    """
    with _opened(path, values=True) as book:
        title, header_row, cells = _header(path, book, given, unread_fields)
        named = [column for column, cell in enumerate(cells) if cell.strip()]
        columns = sorted({*named, *range(len(named) + _UNNAMED)})
        rows = dict(_rows(book[title], header_row + 1, columns))
    names = _column_names(cells + [""] * _UNNAMED)
    header = [names[column] for column in columns]
    given = named_columns(path, header, given)
    with located(path, f"row {header_row}"):
        fields = {header.index(name): field for field, name in query_fields(header, "columns", given).items()}

    # A formula that no spreadsheet has computed reads as an empty cell.
    if blank := {(number, x) for number, row in rows.items() for x in fields if _is_blank(row[x])}:
        with _opened(path, values=False) as book:
            formulas = _rows(book[title], header_row + 1, columns)
            lost = [(n, x) for n, row in formulas for x in fields if (n, x) in blank and row[x].data_type == "f"]
        if lost:
            raise InputError(
                f"{path}, row {lost[0][0]}: {header[lost[0][1]]} is a formula with no stored result. Open the workbook "
                "in a spreadsheet and save it, or write the values."
            )

    texts = {}
    for number, row in rows.items():
        with located(path, f"row {number}"):
            texts[number] = [_text(cell, fields.get(x)) for x, cell in enumerate(row)]
    return Sheet(header, texts, "")


@contextmanager
def _opened(path: Path, values: bool) -> Iterator[Any]:
    """With the stored results of its formulas, or else with the formulas."""
    from openpyxl import load_workbook

    try:
        with ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        require(size <= limits.DOCUMENT_BYTES, f"{path} unpacks past the limit of {limits.DOCUMENT_BYTES:,} bytes.")
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            book = load_workbook(file, read_only=True, data_only=values)
            for sheet in book.worksheets:
                sheet.reset_dimensions()  # Some programs state them wrongly.
            yield book
    except InputError:
        raise
    except (OSError, BadZipFile, KeyError, ValueError, SyntaxError) as error:
        raise InputError(f"Cannot read {path} as an xlsx workbook: {error}.") from None


def _header(path: Path, book: Any, given: Names, unread_fields: UnreadFields) -> tuple[str, int, list[str]]:
    """Its sheet's title, its row's number, and its cells."""
    found: dict[str, tuple[int, int, list[str]]] = {}
    for sheet in book.worksheets:
        for number, row in enumerate(sheet.iter_rows(max_row=_TITLE_ROWS, values_only=True), start=1):
            if (rank := _header_rank(map(str, filter(None, row)), given)) > found.get(sheet.title, (0,))[0]:
                found[sheet.title] = rank, number, [str(value or "") for value in row]
    require(bool(found), _no_header(path, given))
    best = max(rank for rank, _, _ in found.values())
    titles = [title for title in found if found[title][0] == best]
    require(len(titles) == 1, f"{path} has labels in the sheets {' and '.join(titles)}. Keep one to a file.")
    unread_fields.sheets = [title for title in found if title not in titles]
    return titles[0], *found[titles[0]][1:]


def _rows(sheet: Any, first: int, columns: Sequence[int]) -> Iterator[tuple[int, list[Any]]]:
    """By number, the cells in these columns of each row that has one of them in the file."""
    from openpyxl.cell.read_only import EMPTY_CELL

    previous = None
    for number, row in enumerate(sheet.iter_rows(min_row=first, max_col=columns[-1] + 1), start=first):
        if row is not previous:  # One tuple stands for all the rows that the file leaves out.
            previous, cells = row, [row[column] for column in columns]
            if any(cell is not EMPTY_CELL for cell in cells):
                yield number, cells


def _is_blank(cell: Any) -> bool:
    """Whether it is in the file with no value. A formula whose result is the empty text has another type."""
    return cell.value is None and cell.data_type == "n" and hasattr(cell, "row")


def _text(cell: Any, column: str | None) -> str:
    """`column` is the field that it holds, if any."""
    if (value := cell.value) is None:
        return ""
    if column in (None, "fps", "num_frames"):  # Labels in seconds are read whatever these hold.
        return str(value)
    form = cell.number_format or ""
    retype = "Format the column as text, and type it again."
    require(cell.data_type != "e", f"{column} is the error {value}.")
    require(not isinstance(value, date), f"the spreadsheet has made a date of {column}: {value}. {retype}")
    if isinstance(value, time | timedelta):
        if isinstance(value, time):
            value = timedelta(
                hours=value.hour, minutes=value.minute, seconds=value.second, microseconds=value.microsecond
            )
        # A spreadsheet takes 1:23 for hours and minutes, and 25:30 for more than a day.
        unseen_hours = "h" not in form.lower() and value >= timedelta(hours=1) and not value % timedelta(minutes=1)
        sure = not value or ("s" in form.lower() and value < timedelta(days=1) and not unseen_hours)
        require(sure, f"{column} is {value}, which may have been typed as minutes and seconds. {retype}")
        return f"{value.total_seconds():.6f}"
    if isinstance(value, int | float) and column in ("vid", "qid"):
        exact = "E+" not in form.upper() and abs(value) < 1e15  # A spreadsheet keeps 15 digits.
        require(exact, f"the spreadsheet has made the number {value:g} of a {column}. {retype}")
        return f"{value:.15g}".zfill(len(form) if set(form) == {"0"} else 0)
    if isinstance(value, float) and 0 < value < 0.5 and form == "0":  # As pandas writes a Timedelta.
        raise InputError(f"{column} shows as 0, but is {value:.3g}, which may be a fraction of a day. Write seconds.")
    return f"{value:.9f}" if isinstance(value, float) and column not in ("query", "relevant_windows") else str(value)
