"""SRT and WebVTT files. Each cue is a query about the video that the file is named after."""

import math
import re
from pathlib import Path

from vmr_zoo.annotations.names import UnreadFields, video_name
from vmr_zoo.errors import InputError, require
from vmr_zoo.files import read_text
from vmr_zoo.types import Annotation

_TIME = {"srt": r"\d{1,4}:\d\d:\d\d[.,]\d{3}", "vtt": r"(?:\d{1,4}:)?\d\d:\d\d[.,]\d{3}"}
_TIMINGS = {kind: re.compile(rf"{x}\s*-->\s*{x}(?!\S)") for kind, x in _TIME.items()}
_LANGUAGE = re.compile(r"\.[a-z]{2}(-[A-Za-z]{2,4})?$")  # As in yard.en.vtt and yard.pt-BR.srt.
# A time and anything like an arrow, or two full times and nothing else.
_MEANT_AS_TIMINGS = re.compile(r"[^\s:]*+:[\w:.,]++\s*+[-\u2013\u2014]++\s*+>|(\d++:\d\d:\d\d[\d.,]*+(\W|to)*+){2}$")


def read_subtitles(path: Path, unread_fields: UnreadFields) -> list[Annotation]:
    """A cue's lines are joined with spaces, without their tags. Its speaker, if it names one, is the field `voice`."""
    import webvtt

    text, kind = read_text(path).replace("\ufeff", "").lstrip(), path.suffix.lower()[1:]
    _check_timings(path, text.split("\n"), kind)
    try:
        cues = webvtt.from_string(text, format=kind)
    except webvtt.WebVTTError as error:
        first = "WEBVTT" if kind == "vtt" else "the number of a cue, and then its times"
        problem = f"It must begin with {first}" if isinstance(error, webvtt.MalformedFileError) else error
        raise InputError(f"Cannot read {path} as subtitles. {problem}.") from None
    for issue in cues.parse_issues:
        is_empty_cue = len(issue.lines) <= 2 and _TIMINGS[kind].match(issue.lines[-1].strip())
        if not is_empty_cue:
            raise InputError(f"{path}: {' '.join(issue.lines)!r:.80} is no cue. Give it a line of times, or delete it.")

    records: list[Annotation] = []
    vid = video_name(_LANGUAGE.sub("", path.stem))
    for cue in cues.captions:
        window = cue.start_in_milliseconds / 1000, cue.end_in_milliseconds / 1000
        require(window[0] <= window[1], f"{path}: the cue at {cue.start} ends before it starts, at {cue.end}.")
        if within := _TIMINGS[kind].search(cue.text):
            raise InputError(
                f"{path}: the cue at {within[0]!r:.60} needs an empty line before it, and then a plain number."
            )
        if query := " ".join(cue.text.split()):
            fields = {"voice": cue.voice} if cue.voice else {}
            records.append(Annotation(f"{vid}_{len(records)}", vid, query, math.nan, (window,), fields=fields))
    if empty := len(cues.parse_issues) + len(cues.captions) - len(records):
        unread_fields.notes.append(f"In {path}, {empty} cues have no text, and are left out.")
    return records


def _check_timings(path: Path, lines: list[str], kind: str) -> None:
    """Refuse the lines of times that the parser would take for text, or whose ,5 it would read as ,005."""
    timed = [index for index, line in enumerate(lines) if _MEANT_AS_TIMINGS.match(line.strip())]
    for index in timed:
        line, mark = lines[index].strip(), "," if kind == "srt" else "."
        example = f"00:00:04{mark}500 --> 00:00:10{mark}000"
        require(bool(_TIMINGS[kind].match(line)), f"{path}: expected times such as {example}, but got {line!r:.60}.")
        joined = kind == "vtt" and index > 2 and all(x.strip() for x in lines[index - 2 : index])
        require(not joined, f"{path}: the cue at {line!r:.60} needs an empty line before it.")
