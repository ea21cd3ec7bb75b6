"""The names that label files give to their columns and keys, and those of them that went unread."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from vmr_zoo.errors import InputError, require
from vmr_zoo.files import VIDEO_SUFFIXES

Names = Mapping[str, str]
"""For some of a query's fields, the name that a file gives to it."""

FLAG = "--label_names (in a run, --data.label_names)"
FORMS = (
    "The forms that are read are JSON Lines or a JSON list of queries, JSON keyed by video, Ego4D NLQ, Charades-STA's "
    ".txt, tables (.csv, .tsv, .xlsx) such as EPIC-KITCHENS', .srt, .vtt and ELAN's .eaf. For any other table or JSON, "
    f"give its names with {FLAG}, as in '{{vid: clip, query: events.text}}'."
)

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
    "end": (*(f"{word}{unit}" for word in ("end", "stop") for unit in _UNITS), "stop", "offset", "to"),
    "start_frame": (),
    "end_frame": ("stopframe",),
    "sentences": ("queries", "captions", "descriptions"),
}
"""For each field, its other names, as `plain` spells them."""

_SOURCES = (("relevant_windows",), ("start", "end"), ("start_frame", "end_frame"))
TIMES = tuple(field for source in _SOURCES for field in source)
_OTHERS = ("qid", "vid", "query", "duration", "split", "fps", "num_frames")
_FIELD_CHARACTERS = 100

_TIME_WORD = re.compile(r"(start|end|begin|stop|onset|window|timestamp|span|segment|moment)s?|ts")


class NamesAbsent(InputError):
    """A file has none of the names that the user gave. They may be meant for another file of the same command."""


@lru_cache(maxsize=1024)
def plain(name: str) -> str:
    """`Start (s)` and ` START` are `start`, and `Query ID` is `queryid`."""
    return re.sub(r"[\s_-]|[(\[](s|secs?|seconds)\.?[)\]]", "", name.lower())


def find(field: str, names: Sequence[str], kind: str) -> str | None:
    """The name that stands for a field. Its own comes before an alias. `kind` is "columns" or "keys"."""
    own = [x for x in names if plain(x) == plain(field)]
    require(len(own) < 2, f"it has two {kind} named {field}. Keep one.")
    found = own or [x for x in names if plain(x) in ALIASES[field]]
    require(len(found) < 2, f"the {kind} {' and '.join(found)} could each be {field}. Name it with {FLAG}.")
    return found[0] if found else None


def query_fields(names: Sequence[str], kind: str, given: Names) -> dict[str, str]:
    """For each field of a query that is among the names, its name. Its windows come from one source.

    Args:
        given: Those that the user has named. They come before all others.
    """
    names = [x for x in names if x not in given.values()]
    found = {field: name for field in _OTHERS if (name := given.get(field) or find(field, names, kind))}
    spelled = {plain(x): x for x in names}
    if "query" not in found and "narration" in spelled:  # As in EPIC-KITCHENS.
        found = {
            field: spelled[x] for field, x in (("query", "narration"), ("qid", "narrationid")) if x in spelled
        } | found
    if "onset" not in spelled and plain(given.get("start", "")) != "onset":
        names = [x for x in names if plain(x) != "offset"]  # Beside a start, it is as likely a length or a shift.
    chosen = [x for x in _SOURCES if not given.keys().isdisjoint(x)]
    for source in chosen or _SOURCES[kind == "columns" :]:
        times = {field: name for field in source if (name := given.get(field) or find(field, names, kind))}
        if len(times) == len(source):
            return found | times
        require(not chosen, f"only one of {' and '.join(source)} is named. Name both with {FLAG}.")
    return found | ({"relevant_windows": spelled["gt"]} if kind == "keys" and "gt" in spelled else {})  # As in VUE-TR.


def check_names(names: Names) -> None:
    """Refuse what no file could make right."""
    require(isinstance(names, Mapping), f"Write label_names as '{{ours: theirs, ...}}', and not as {names!r:.60}.")
    for ours, theirs in names.items():
        known = ", ".join((*_OTHERS, *TIMES))
        require(ours in (*_OTHERS, *TIMES), f"label_names has {ours!r:.40} before a colon, where it takes {known}.")
        require(isinstance(theirs, str) and bool(theirs), f"label_names must give {ours} a name, not {theirs!r:.40}.")
    sources = [" and ".join(x) for x in _SOURCES if not names.keys().isdisjoint(x)]
    require(len(sources) < 2, f"label_names gives the windows twice, as {', and as '.join(sources)}. Keep one.")
    times = [names[x] for x in TIMES if x in names]
    require(len({*times}) == len(times), "label_names gives start and end one name. Give that to relevant_windows.")


def require_names(path: Path, names: Names, present: Collection[str], hint: str) -> None:
    """Refuse a name that the user gave and the file lacks."""
    if absent := [x for x in names.values() if x not in present]:
        error = NamesAbsent if len(absent) == len(names) else InputError
        raise error(f"{path} has nothing under {quoted(absent)}, which label_names gives. {hint}")


def video_name(file: str, *suffixes: str) -> str:
    """`yard` for `videos/yard.mp4`. What has no video's suffix, nor one of those given, is a name already."""
    stem, dot, suffix = file.replace("\\", "/").rpartition("/")[2].rpartition(".")
    return stem if stem and dot + suffix.lower() in (*VIDEO_SUFFIXES.split(), *suffixes) else file


def video_names(files: Iterable[str], *suffixes: str) -> dict[str, str]:
    """`video_name` of each. Files that would share a name keep their paths."""
    names = {x: video_name(x, *suffixes) for x in files}
    counts = Counter(name for file, name in names.items() if name != file)
    return {file: name if counts[name] < 2 else file for file, name in names.items()}


def short_values(values: Iterable[tuple[str, Any]], prefix: str = "") -> dict[str, str]:
    """What `Annotation.fields` holds: numbers, truth values and short texts, with dots in the names of inner ones."""
    found: dict[str, str] = {}
    for name, value in values:
        if isinstance(value, dict):
            found |= short_values(value.items(), f"{prefix}{name}.")
        elif value is not None and not isinstance(value, list):
            text = str(value).lower() if isinstance(value, bool) else str(value).strip()
            if 0 < len(text) <= _FIELD_CHARACTERS:
                found[prefix + name] = text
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
        left_out: By what they lack, the places of the entries that give no query.
        notes: Whole warnings.
    """

    def __init__(self) -> None:
        self.sheets: list[str] = []
        self.left_out: dict[str, list[str]] = defaultdict(list)
        self.notes: list[str] = []
        self._with_windows: dict[str, bool] = {}  # Whether it may hold a further label, which an object does not.
        self._without: dict[str, None] = {}

    def add(self, unread: Iterable[tuple[str, Any]], has_windows: bool) -> None:
        """Take one query's unread names, with their values."""
        for name, value in unread:
            if value in (None, "", []):
                continue
            if has_windows:
                self._with_windows[name] = not isinstance(value, dict)
            else:
                self._without[name] = None

    def warnings(self, path: Path, given: Names) -> list[str]:
        """Once the user has named the windows, other times are known to be none."""
        found = self.notes + [
            f"In {path}, {len(places)} entries {lack}, and are left out. The first is {places[0]}."
            for lack, places in self.left_out.items()
        ]
        if names := [x for x in self._without if x not in self._with_windows]:
            remedy = f"Name their start and end, or their relevant_windows, with {FLAG}."
            if "label" in names:
                remedy += " A rating per clip under 'label', as TVSum has, is read only beside a 'domain'."
            found.append(f"{path} has queries with no window, of which {quoted(names)} went unread. {remedy}")
        further = [x for x, may in self._with_windows.items() if may and given.keys().isdisjoint(TIMES)]
        if names := [*filter(_may_be_a_label, further)]:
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
    if name[-1:].isdigit() and plain(name).rstrip(".0123456789") in ("query", *ALIASES["query"]):
        return True
    return any(map(_TIME_WORD.fullmatch, words)) and words.isdisjoint({"frame", "frames", "id", "date", "narration"})
