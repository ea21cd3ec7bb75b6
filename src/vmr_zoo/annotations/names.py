"""The names that label files give to their columns and keys, and those of them that went unread."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from vmr_zoo.errors import require

_UNITS = ("time", "timestamp", "s", "sec", "secs", "seconds")
ALIASES = {
    "qid": ("queryid", "descid"),
    "vid": ("video", "videoid", "videoname", "vidname", "filename", "file", "videofile", "videopath"),
    "query": ("sentence", "caption", "description", "desc", "text"),
    "duration": ("videoduration",),
    "split": (),
    "fps": ("framerate",),
    "num_frames": ("nframes", "totalframes", "framecount"),
    "relevant_windows": ("windows", "timestamps", "timestamp", "ts", "spans", "span", "segments", "segment"),
    "start": (*(f"start{unit}" for unit in _UNITS), "begin", "begintime", "onset", "from"),
    "end": (*(f"end{unit}" for unit in _UNITS), "stop", "stoptime", "offset", "to"),
    "start_frame": (),
    "end_frame": ("stopframe",),
    "sentences": ("queries", "captions", "descriptions"),
}
"""For each field, its other names, as `plain` spells them."""

_TIME_WORD = re.compile(r"(start|end|begin|stop|onset|window|timestamp|span|segment|moment)s?|ts")


def plain(name: str) -> str:
    """`Start (s)` and ` START` are `start`, and `Query ID` is `queryid`."""
    return re.sub(r"[\s_-]|[(\[](s|secs?|seconds)\.?[)\]]", "", name.lower())


def find(field: str, names: Sequence[str], kind: str) -> str | None:
    """The name that stands for a field. Its own comes before an alias. `kind` is "columns" or "keys"."""
    own = [x for x in names if plain(x) == plain(field)]
    require(len(own) < 2, f"it has two {kind} named {field}. Keep one.")
    found = own or [x for x in names if plain(x) in ALIASES[field]]
    require(len(found) < 2, f"the {kind} {' and '.join(found)} could each be {field}. Name the right one {field}.")
    return found[0] if found else None


def query_fields(names: Sequence[str], kind: str) -> dict[str, str]:
    """For each field of a query that is among the names, its name. Its windows come from one source."""
    fields = ("qid", "vid", "query", "duration", "split", "fps", "num_frames")
    found = {field: name for field in fields if (name := find(field, names, kind))}
    if not any(plain(x) == "onset" for x in names):
        names = [x for x in names if plain(x) != "offset"]  # Beside a start, it is as likely a length or a shift.
    lists = [("relevant_windows",)] if kind == "keys" else []
    for source in (*lists, ("start", "end"), ("start_frame", "end_frame")):
        times = {field: name for field in source if (name := find(field, names, kind))}
        if len(times) == len(source):
            return found | times
    return found


def quoted(names: Sequence[str]) -> str:
    """The first few names, for a message."""
    others = f" and {len(names) - 10:,} more" if len(names) > 10 else ""
    return ", ".join(f"{name!r:.40}" for name in names[:10]) + others


class UnreadFields:
    """What a label file holds and its reader did not use.

    Files carry much that is no label, such as notes and tokens. Only what may be one is named.

    Attributes:
        sheets: Those of a workbook that have a header, and were not read.
    """

    def __init__(self) -> None:
        self.sheets: list[str] = []
        self._with_windows: dict[str, None] = {}
        self._without: dict[str, None] = {}

    def add(self, unread: Iterable[tuple[str, Any]], has_windows: bool) -> None:
        """Take one query's unread names, with their values."""
        for name, value in unread:
            if value not in (None, "", []):
                (self._with_windows if has_windows else self._without)[name] = None

    def warnings(self, path: Path) -> list[str]:
        found = []
        if names := [x for x in self._without if x not in self._with_windows]:
            remedy = "Give windows as start and end, or in JSON as relevant_windows."
            if "label" in names:
                remedy += " A rating per clip under 'label', as TVSum has, is read only beside a 'domain'."
            found.append(f"{path} has queries with no window, of which {quoted(names)} went unread. {remedy}")
        if names := [*filter(_may_be_a_label, self._with_windows)]:
            found.append(
                f"In {path}, {quoted(names)} went unread. Give a further window a row with the same qid, or a place "
                "in relevant_windows, and a further sentence a qid of its own."
            )
        if names := [x for x in self._with_windows if "saliency" in x.lower()]:
            found.append(
                f"In {path}, {quoted(names)} went unread. Ratings are read from JSON, as relevant_clip_ids and "
                "saliency_scores."
            )
        if self.sheets:
            found.append(f"In {path}, the sheets {quoted(self.sheets)} went unread. Keep all labels in one sheet.")
        return found


def _may_be_a_label(name: str) -> bool:
    """As `start2`, `altWindows` and `query_2` may, and `start_frame` beside `start`, or `segment_id`, may not."""
    words = {word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+", name)}
    if name[-1].isdigit() and plain(name).rstrip(".0123456789") in ("query", *ALIASES["query"]):
        return True
    return any(map(_TIME_WORD.fullmatch, words)) and words.isdisjoint({"frame", "frames", "id", "date"})
