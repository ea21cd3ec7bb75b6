"""Times as label files give them, in seconds: typed by people, or counted in frames."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from vmr_zoo.annotations.rows import located, positive_duration, window_rows
from vmr_zoo.annotations.units import frame_rate
from vmr_zoo.errors import InputError, require
from vmr_zoo.files import parse_json
from vmr_zoo.types import Annotation

ROUNDING = 0.05
"""Seconds by which two durations may differ and be the same."""

_CLOCK = re.compile(r"(?:(\d{1,9}):)?(\d{1,9}):([0-5]\d(?:[.,]\d+)?)")
_NUMBER = re.compile(r"-?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_GROUPED = re.compile(r"\d{1,3}(?:([.,])\d{3})+(?!\1)[.,]\d+")
_EITHER = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")  # 1,234 is one and a bit, or over a thousand.
_UNIT = re.compile(r"(?<=\d) ?(s|secs?|seconds?)\.?$", re.IGNORECASE)


def decimal_marks(cells: Iterable[str], delimiter: str) -> set[str]:
    """What a table's own times show its decimal mark to be. With no evidence, what its delimiter suggests."""
    cells = (_UNIT.sub("", x) for x in cells)
    marks = {found[-1] for x in cells if not _is_ambiguous(x) and (found := re.findall("[.,]", x))}
    return marks or {"," if delimiter == ";" else "."}


def _is_ambiguous(text: str) -> bool:
    return bool(_EITHER.fullmatch(text))


def seconds(text: str, marks: set[str]) -> float:
    """From `83.5`, `83,5`, `83.5 s`, `1:23.5` or `00:01:23.5`."""
    text = _UNIT.sub("", text)
    if match := _CLOCK.fullmatch(text):
        hours, minutes, rest = match.groups()
        require(hours is None or int(minutes) < 60, f"the time {text} has more than 59 minutes.")
        return round(3600 * int(hours or 0) + 60 * int(minutes) + float(rest.replace(",", ".")), 9)
    if match := _GROUPED.fullmatch(text):
        return float(text.replace(match[1], "").replace(",", "."))
    if (match := _EITHER.fullmatch(text)) and marks != {match[1]}:
        whole, part = text.split(match[1])
        raise InputError(f"{text} could be {whole}{part} or just over {whole}. Write {whole}{part} or {text}0.")
    require(bool(_NUMBER.fullmatch(text)), f"{text!r:.40} is not a time. Write seconds, as 83.5, or 1:23.5 or 0:01:23.")
    return float(text.replace(",", "."))


def written_windows(text: str, marks: set[str]) -> list[tuple[float, ...]]:
    """From `4.0-10.0`, `0:04 to 0:10; 0:20 to 0:25`, `[4, 10]` or `[[4, 10], [20, 25]]`."""
    problem = f"{text!r:.60} is no window. Write 4.0-10.0, with a semicolon before another, or [[4.0, 10.0]]."
    if text.startswith("["):
        try:
            rows = parse_json(text)
        except ValueError:
            raise InputError(problem) from None
        rows = [rows] if rows and not isinstance(rows[0], list) else rows
    else:
        pairs = [re.split(r"[-\u2013]| to ", x) for x in text.split(";")]
        require(all(len(pair) == 2 for pair in pairs), problem)
        rows = [[seconds(x.strip(), marks) for x in pair] for pair in pairs]
    return window_rows(rows, "each window to be [start, end]", 2)


def are_moments_lengths(records: Sequence[Annotation]) -> bool:
    """Whether each duration is its window's end minus its start, and so cannot be the video's."""
    gaps = [abs(end - start - x.duration) for x in records for start, end in x.windows if start > 1 and x.duration > 0]
    return bool(gaps) and max(gaps) <= ROUNDING


def without_moments_lengths(records: list[Annotation], names: Mapping[str, str]) -> list[Annotation]:
    """In a file that is read by its own names, a `duration` that the user has not named may be anything."""
    if names and "duration" not in names and are_moments_lengths(records):
        return [replace(x, duration=math.nan) for x in records]
    return records


def name_the_unit(unit: str) -> str:
    """A remedy, for a reader that does not know which command it serves."""
    return f"give --label_unit {unit} (in a run, --data.label_unit)"


class Frames:
    """What a file says about frames, which its reader gathers.

    Attributes:
        named: The qids whose times stand under start_frame and end_frame.
    """

    def __init__(self) -> None:
        self.named: set[int | str] = set()
        self._fps: dict[str, float] = {}
        self._counts: dict[str, float] = {}
        self._disputed: set[str] = set()

    def add(self, vid: str, fps: Any, count: Any) -> None:
        """What is no positive number says nothing: files write -1 or n/a for an unknown rate."""
        if fps is not None and (rate := _positive(fps)) and self._fps.setdefault(vid, rate) != rate:
            self._disputed.add(vid)
        if count is not None and not _is_ambiguous(str(count)) and (frames := _positive(count)):
            self._counts[vid] = frames

    def gives_duration(self, vid: str) -> bool:
        return vid in self._fps and vid in self._counts

    def in_seconds(self, records: list[Annotation], path: Path, unit: str | None) -> tuple[list[Annotation], list[str]]:
        """The records with the file's own frames in seconds, and a warning where it leaves their unit open.

        Args:
            unit: The one that the user named. It settles the matter, and a frame rate replaces the file's.
        """
        if not (self._fps or self._counts or self.named):
            return records, []
        chosen, warnings = (set() if frame_rate(unit) else self.named, []) if unit else self._guess(records, path)
        converted = []
        for record in records:
            with located(path, f"qid {record.qid}"):
                converted.append(self._converted(record, record.qid in chosen))
        return converted, warnings

    def _guess(self, records: list[Annotation], path: Path) -> tuple[set[int | str], list[str]]:
        """The qids whose times are frames, and the warnings."""
        unnamed = [x for x in records if x.qid not in self.named and x.windows]
        are_frames, warning = self._judge([x for x in unnamed if x.vid in self._fps], path)
        warnings = [f"{path} gives an fps, and {warning}"] if warning else []
        counted = [x for x in unnamed if x.vid in self._counts and x.vid not in self._fps]
        if counted and all(map(_may_be_frames, counted)):
            warnings.append(
                f"{path} gives {counted[0].vid} num_frames but no fps, so its whole times are read as seconds. Give "
                "an fps if they are frames, or else a duration."
            )
        chosen = self.named | {x.qid for x in unnamed if are_frames and (x.vid in self._fps or _may_be_frames(x))}
        return chosen, warnings

    def _judge(self, records: Sequence[Annotation], path: Path) -> tuple[bool, str | None]:
        """Whether times that are not named as frames are frames. Many files in seconds give an fps too."""
        windows = [(start, end, x) for x in records for start, end in x.windows]
        if not windows or any(start % 1 or end % 1 for start, end, _ in windows):
            return False, None
        rename = "Name them start_frame and end_frame"
        if not any(math.isnan(x.duration) for x in records):
            past = sum(start + end > 2 * x.duration for start, end, x in windows) > len(windows) / 2
            fit = sum(end / self._fps[x.vid] <= x.duration + 1 for _, end, x in windows) > len(windows) / 2
            warning = f"its times fit their videos only as frames, so they are read as frames. {rename} to say so."
            return (True, warning) if past and fit else (False, None)
        if not all(x.vid in self._counts for x in records):
            return False, f"whole times, which are read as seconds. {rename} if they are frames, or give a duration."
        # TACoS' form: a video's length is given in frames alone, and so are its times.
        require(
            any(end > self._counts[x.vid] / self._fps[x.vid] + 1 for _, end, x in windows),
            f"{path} gives an fps and num_frames, and its times fit their videos both as frames and as seconds. "
            f"{rename} if they are frames, or else {name_the_unit('seconds')}.",
        )
        return True, None

    def _converted(self, record: Annotation, in_frames: bool) -> Annotation:
        vid = record.vid
        if math.isnan(record.duration) and self.gives_duration(vid):
            record = replace(record, duration=positive_duration(self._counts[vid] / self._fps[vid]))
        if not in_frames or not record.windows:
            return record
        require(vid in self._fps, f"its times are frames, but {vid} has no fps. Add that, or {name_the_unit('Nfps')}.")
        require(vid not in self._disputed, f"its times are frames, but {vid} has more than one fps. Give one.")
        return replace(record, windows=tuple((a / self._fps[vid], b / self._fps[vid]) for a, b in record.windows))


def _may_be_frames(record: Annotation) -> bool:
    """Its times are whole, and no duration shows them to be seconds."""
    return not any(start % 1 or end % 1 or start + end <= 2 * record.duration for start, end in record.windows)


def _positive(value: Any) -> float | None:
    try:
        number = float(str(value).replace(",", "."))
    except ValueError:
        return None
    return number if 0 < number < math.inf else None
