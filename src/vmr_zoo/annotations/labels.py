"""Label files."""

import json
import logging
from collections.abc import Callable, Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from vmr_zoo import limits
from vmr_zoo.annotations.charades import read_charades_sta
from vmr_zoo.annotations.checks import check_labels
from vmr_zoo.annotations.elan import read_eaf
from vmr_zoo.annotations.json_labels import read_document, read_lines
from vmr_zoo.annotations.names import Names, UnreadFields, check_names, require_names
from vmr_zoo.annotations.subtitles import read_subtitles
from vmr_zoo.annotations.tables import read_table
from vmr_zoo.annotations.times import Frames, name_the_unit
from vmr_zoo.annotations.unit_checks import Times
from vmr_zoo.annotations.units import labels_in_seconds
from vmr_zoo.errors import InputError, require
from vmr_zoo.files import atomic
from vmr_zoo.types import Annotation, HighlightAnnotation

SUFFIXES = (".jsonl", ".json", ".csv", ".tsv", ".xlsx", ".txt")
"""Those under which a data folder may hold a split. The other formats describe one video each."""

log = logging.getLogger(__name__)


class LabelFile(NamedTuple):
    records: list[Annotation]
    warnings: list[str]  # About what was not read, or could be read in two ways.


class _Reading(NamedTuple):
    """What a reader is asked for, and where it gathers what it finds beside the records."""

    path: Path
    need_durations: bool
    names: Names
    frames: Frames
    unread_fields: UnreadFields


class _Format(NamedTuple):
    read: Callable[[_Reading], list[Annotation]]
    has_names: bool = True


_TABLE = _Format(lambda x: read_table(x.path, x.names, x.frames, x.unread_fields))
_SUBTITLES = _Format(lambda x: read_subtitles(x.path, x.unread_fields), has_names=False)
_FORMATS = {
    ".jsonl": _Format(lambda x: read_lines(*x)),
    ".json": _Format(lambda x: read_document(*x)),
    ".csv": _TABLE,
    ".tsv": _TABLE,
    ".xlsx": _TABLE,
    ".txt": _Format(lambda x: read_charades_sta(x.path, x.need_durations), has_names=False),
    ".srt": _SUBTITLES,
    ".vtt": _SUBTITLES,
    ".eaf": _Format(lambda x: read_eaf(x.path, x.names, x.unread_fields)),
}


def read_annotations(
    path: str | PathLike[str],
    need_durations: bool = True,
    label_unit: str | None = None,
    label_names: Mapping[str, str] | None = None,
) -> list[Annotation]:
    """Read a label file as published, without repairing its spans. Frames with an `fps` become seconds.

    It refuses times that can only be another unit, and warns of what may be a label and was not read.

    Args:
        path: JSON Lines as those of QVHighlights, TVSum or YouTube Highlights; a Charades-STA `.txt` file with the
            Charades CSV beside it; a `.json` file of ActivityNet Captions, Charades-CD, TACoS, CNM, VUE-TR or Ego4D
            NLQ; a `.csv`, `.tsv` or `.xlsx` table; `.srt`, `.vtt` or ELAN's `.eaf`, or a folder of such files.
        need_durations: If False, a duration that is not given is NaN, as it always is in tables, subtitles and ELAN.
        label_unit: That of the file's times, such as "milliseconds", "percent" or "25fps", if it is not seconds.
        label_names: The names in any other table or JSON, such as `{"vid": "clip", "query": "events.text"}`.
    """
    records, warnings = parse_labels(Path(path), need_durations, label_unit, label_names)
    for warning in (*warnings, *check_labels(records, Times(path, label_unit))):
        log.warning(warning)
    return records


def parse_labels(
    path: Path, need_durations: bool, unit: str | None = None, names: Mapping[str, str] | None = None
) -> LabelFile:
    """`read_annotations` with nothing logged, for a caller that checks the times once it knows the durations."""
    check_names(names := names or {})
    if path.is_dir():
        return _parse_folder(path, unit, names)
    suffix, frames, unread_fields = path.suffix.lower(), Frames(), UnreadFields()
    require(suffix not in (".xls", ".ods", ".numbers"), f"Cannot read {path}. Save it as .xlsx or .csv.")
    read, has_names = _FORMATS.get(suffix, _FORMATS[".jsonl"])
    if not has_names:
        require_names(path, names, (), f"A {suffix} file has no names.")
    records = read(_Reading(path, need_durations, names, frames, unread_fields))
    require(bool(records), f"{path} holds no queries.")
    for x in (x for x in records if not x.query):
        raise InputError(f"{path}, qid {x.qid}: the query about {x.vid} is empty. Write its sentence, or delete it.")
    records, warnings = frames.in_seconds(labels_in_seconds(records, unit, path), path, unit)
    for x in (x for x in records if x.duration > limits.SECONDS):
        raise InputError(
            f"{path}, qid {x.qid}: the duration {x.duration:g} is past the limit of {limits.SECONDS:,} seconds. If the "
            f"times are milliseconds, {name_the_unit('milliseconds')}."
        )
    return LabelFile(records, unread_fields.warnings(path, names) + warnings)


def _parse_folder(folder: Path, unit: str | None, names: Names) -> LabelFile:
    """The files in it that describe one video each."""
    suffixes = [x for x in _FORMATS if x not in SUFFIXES]
    paths = sorted(x for x in folder.glob("[!.]*") if x.suffix.lower() in suffixes and x.is_file())
    require(bool(paths), f"Cannot read {folder}: it is a folder with no {', '.join(suffixes)} file. Name a label file.")
    files = {path: parse_labels(path, False, unit, names) for path in paths}
    first: dict[str, Path] = {}
    for path, file in files.items():
        vid = file.records[0].vid
        require(
            first.setdefault(vid, path) == path, f"{first[vid]} and {path} both label {vid}. Keep one in the folder."
        )
    return LabelFile([x for y in files.values() for x in y.records], [x for y in files.values() for x in y.warnings])


def read_run_labels(path: Path) -> list[Annotation]:
    """Those that a run has kept. They were checked then, and it may have been given records that no file could hold."""
    return read_lines(path, False, {}, Frames(), UnreadFields())


def write_annotations(path: Path, records: Iterable[Annotation]) -> None:
    """Write the records to a label file, as JSON Lines."""
    with atomic(path) as draft:
        draft.write_text("".join(label_lines(records)), encoding="utf-8")


def label_lines(records: Iterable[Annotation]) -> list[str]:
    """Those that `write_annotations` writes."""
    lines = []
    for x in records:
        row: dict[str, Any] = {"qid": x.qid, "vid": x.vid, "query": x.query, "duration": x.duration}
        if x.windows:
            row["relevant_windows"] = x.windows
        if x.ratings:
            row |= {"relevant_clip_ids": [*x.ratings], "saliency_scores": [*x.ratings.values()]}
        if isinstance(x, HighlightAnnotation):
            row |= {"label": x.clip_ratings, "domain": x.domain}
        if x.fields:
            row["fields"] = x.fields
        lines.append(json.dumps(row, allow_nan=False) + "\n")
    return lines
