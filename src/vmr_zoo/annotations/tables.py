"""Labels that a user keeps in a spreadsheet."""

import math
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

from vmr_zoo import limits
from vmr_zoo.annotations.elan import export_times, is_export_time, read_export
from vmr_zoo.annotations.names import (
    FLAG,
    TIMES,
    Names,
    UnreadFields,
    plain,
    query_fields,
    quoted,
    short_values,
    video_names,
)
from vmr_zoo.annotations.nested import KEY
from vmr_zoo.annotations.rows import located, numbers, positive_duration
from vmr_zoo.annotations.sheets import Sheet, named_columns, read_delimited, read_workbook
from vmr_zoo.annotations.times import (
    ROUNDING,
    Frames,
    are_moments_lengths,
    decimal_marks,
    seconds,
    without_moments_lengths,
    written_windows,
)
from vmr_zoo.errors import InputError, require
from vmr_zoo.types import Annotation

_TIMES = ("start", "end", "duration")
_PROSE = re.compile("note|comment|remark|memo")
_WHOLE = "The duration is the whole video's length, not the moment's."


def read_table(path: Path, given: Names, frames: Frames, unread_fields: UnreadFields) -> list[Annotation]:
    """Rows with one qid are one query with several windows. Without that column, each row is a query: `vid_0`."""
    all_tiers = {"query": KEY} if given.get("query") == KEY else {}
    given = {ours: x for ours, x in given.items() if ours not in all_tiers}
    sheet = read_workbook(path, given, unread_fields) if path.suffix.lower() == ".xlsx" else read_delimited(path, given)
    given = named_columns(path, sheet.header, given)
    of_elan = export_times(sheet.header) if given.keys().isdisjoint({*TIMES} - {"start", "end"}) else {}
    with located(path, "header"):
        names = query_fields(sheet.header, "columns", of_elan | given)
    # Or else a user has added columns for both the video and the sentence.
    by_tier = "query" not in names or plain(names.get("vid", "file")) in ("file", "filepath")
    if of_elan and (all_tiers or (by_tier and names.keys() <= {"vid", "query", "start", "end"})):
        return read_export(path, sheet, of_elan | given | all_tiers)
    require(not all_tiers, f"{path} is no table of ELAN's, so it has no tiers for {KEY}. Name its column of sentences.")
    with located(path, "header"):
        _check_header(sheet.header, names)
    columns = {field.removesuffix("_frame"): sheet.header.index(name) for field, name in names.items()}
    unread = [x for x, name in enumerate(sheet.header) if x not in columns.values() and not is_export_time(name)]
    vids = video_names(row[columns["vid"]].strip() for row in sheet.rows.values()) if "vid" in given else {}
    times = [columns[name] for name in _TIMES if name in columns]
    marks = decimal_marks((row[x].strip() for row in sheet.rows.values() for x in times), sheet.delimiter)
    window_marks = set() if "start_frame" in names else marks  # A frame 1.250 is likely the 1,250th in any table.
    if sheet.delimiter == "," and "start" in names:
        _refuse_split_decimals(path, sheet, columns)

    queries: dict[int | str, Annotation] = {}
    seen: Counter[str] = Counter()
    for number, row in sheet.rows.items():
        cells = {name: row[column].strip() for name, column in columns.items()}
        if not any(text for name, text in cells.items() if name not in ("fps", "num_frames")):
            continue
        vid, others = vids.get(cells["vid"], cells["vid"]), [(sheet.header[x], row[x].strip()) for x in unread]
        with located(path, f"row {number}"):
            cells = {"qid": f"{vid}_{seen[vid]}"} | cells | {"vid": vid}
            record = _annotation(cells, short_values(others), marks, window_marks)
            queries[record.qid] = _merged(queries[record.qid], record) if record.qid in queries else record
        seen[record.vid] += 1
        frames.add(record.vid, cells.get("fps"), cells.get("num_frames"))
        unread_fields.add(others, bool(record.windows))
    if "start_frame" in names:
        frames.named.update(queries)
    return _with_durations(path, without_moments_lengths([*queries.values()], given))


def _check_header(header: list[str], names: dict[str, str]) -> None:
    """Refuse half a pair of time columns, and a pair in a unit of its own, such as start_ms and end_ms."""
    for name in ("vid", "query"):
        require(name in names, f"no column is {name}. Name one of {quoted(header)} with {FLAG}.")
    alike = [x for x in header if re.fullmatch("(start|end).*|begin|stop|from|to", plain(x))]
    if alike and names.keys().isdisjoint(TIMES):
        missing = "end" if "start" in map(plain, header) else "start"
        raise InputError(f"it has the column {' and '.join(alike)}, but none named {missing}. Name both with {FLAG}.")


def _refuse_split_decimals(path: Path, sheet: Sheet, columns: dict[str, int]) -> None:
    """A start of 3,5 with no quotes is two cells. That pushes the last time into the next column, which is for text."""
    last = max(columns[name] for name in _TIMES if name in columns)
    if last + 1 == len(sheet.header) or last + 1 in (columns["vid"], columns.get("qid")):
        return
    name, number = sheet.header[last + 1], re.compile(r"\s*\d+(\.\d+)?\s*")
    filled = [row[last + 1] for row in sheet.rows.values() if row[last + 1].strip()]
    prose = last + 1 == columns["query"] or _PROSE.search(plain(name))
    if not prose and sum(bool(number.fullmatch(x)) for x in filled) > len(filled) / 2:
        return
    for index, row in sheet.rows.items():
        whole, part = row[columns["start"]], row[columns["start"] + 1]
        spilled = all(map(number.fullmatch, row[last : last + 2])) and whole.isdecimal() and part.isdecimal()
        if spilled and any(number.fullmatch(x) and float(x) >= float(row[last]) for x in row[last + 1 : last + 4]):
            raise InputError(
                f"{path}, row {index}: {name} is the number {row[last + 1]}, so {whole},{part} may be one time that "
                f"has shifted the cells. Write {whole}.{part}, or if the cells are right, put that column first."
            )


def _annotation(cells: dict[str, str], fields: dict[str, str], marks: set[str], window_marks: set[str]) -> Annotation:
    for name in ("vid", "query", "qid"):
        require(bool(cells[name]), f"{name} is empty. Fill it in on every row.")
    windows = []
    if text := cells.get("relevant_windows"):
        windows = [(start, end) for start, end in written_windows(text, window_marks)] or [(0.0, 0.0)]
        require(all(start <= end for start, end in windows), f"a window of {text!r:.60} ends before it starts.")
    if cells.get("start") or cells.get("end"):
        require(bool(cells["start"] and cells["end"]), "give both start and end, or neither.")
        start, end = numbers([seconds(cells[name], window_marks) for name in ("start", "end")], "start and end")
        require(start <= end, f"it ends at {cells['end']}, before it starts at {cells['start']}.")
        windows.append((start, end))
    duration = positive_duration(seconds(cells["duration"], marks)) if cells.get("duration") else math.nan
    split = cells.get("split", "").lower() or None
    return Annotation(cells["qid"], cells["vid"], cells["query"], duration, tuple(windows), split=split, fields=fields)


def _merged(first: Annotation, second: Annotation) -> Annotation:
    for name in ("vid", "query", "split"):
        if getattr(first, name) != getattr(second, name):
            raise InputError(
                f"qid {first.qid} has the {name} {getattr(first, name)!r} on an earlier row. Give another qid."
            )
    require(
        not abs(first.duration - second.duration) > ROUNDING,
        f"qid {first.qid} has another duration on an earlier row.",
    )
    require(
        len(first.windows) < limits.WINDOWS, f"qid {first.qid} has more than the limit of {limits.WINDOWS} windows."
    )
    timed = second if math.isnan(first.duration) else first
    fields = {name: x for name, x in (first.fields | second.fields).items() if first.fields.get(name, x) == x}
    return replace(timed, windows=tuple(dict.fromkeys(first.windows + second.windows)), fields=fields)


def _with_durations(path: Path, records: list[Annotation]) -> list[Annotation]:
    """A video's duration needs typing only once."""
    known: dict[str, float] = {}
    for x in records:
        if not math.isnan(x.duration) and abs(known.setdefault(x.vid, x.duration) - x.duration) > ROUNDING:
            raise InputError(f"{path} gives {x.vid} the durations {known[x.vid]:g} and {x.duration:g}. {_WHOLE}")
    require(not are_moments_lengths(records), f"In {path}, each duration is its row's end minus its start. {_WHOLE}")
    return [replace(x, duration=known[x.vid]) if math.isnan(x.duration) and x.vid in known else x for x in records]
