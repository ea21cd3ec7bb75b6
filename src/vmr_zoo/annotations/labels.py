"""Label files."""

import json
import logging
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from vmr_zoo import limits
from vmr_zoo.annotations.charades import read_charades_sta
from vmr_zoo.annotations.checks import check_labels
from vmr_zoo.annotations.json_labels import read_document, read_objects
from vmr_zoo.annotations.names import UnreadFields
from vmr_zoo.annotations.rows import json_lines
from vmr_zoo.annotations.tables import read_table
from vmr_zoo.annotations.times import Frames, name_the_unit
from vmr_zoo.annotations.unit_checks import Times
from vmr_zoo.annotations.units import labels_in_seconds
from vmr_zoo.errors import InputError, require
from vmr_zoo.files import atomic
from vmr_zoo.types import Annotation, HighlightAnnotation

SUFFIXES = (".jsonl", ".json", ".csv", ".tsv", ".xlsx", ".txt")

log = logging.getLogger(__name__)


class LabelFile(NamedTuple):
    records: list[Annotation]
    warnings: list[str]  # About what was not read, or could be read in two ways.


def read_annotations(
    path: str | PathLike[str], need_durations: bool = True, label_unit: str | None = None
) -> list[Annotation]:
    """Read a label file as published, without repairing its spans. Frames with an `fps` become seconds.

    It refuses times that can only be another unit, and warns of what may be a label and was not read.

    Args:
        path: JSON Lines as those of QVHighlights, TVSum or YouTube Highlights; a Charades-STA `.txt` file with the
            Charades CSV beside it; a `.json` file of ActivityNet Captions, Charades-CD, TACoS or CNM; or a `.csv`,
            `.tsv` or `.xlsx` table.
        need_durations: If False, a duration that is not given is NaN, as it always is in a table.
        label_unit: That of the file's times, such as "milliseconds", "percent" or "25fps", if it is not seconds.
    """
    records, warnings = parse_labels(Path(path), need_durations, label_unit)
    for warning in (*warnings, *check_labels(records, Times(path, label_unit))):
        log.warning(warning)
    return records


def parse_labels(
    path: Path, need_durations: bool, unit: str | None = None, names: Mapping[str, str] | None = None
) -> LabelFile:
    """`read_annotations` with nothing logged, for a caller that checks the times once it knows the durations."""
    suffix, frames, unread_fields = path.suffix.lower(), Frames(), UnreadFields()
    require(suffix not in (".xls", ".ods", ".numbers"), f"Cannot read {path}. Save it as .xlsx or .csv.")
    if suffix in (".csv", ".tsv", ".xlsx"):
        records = read_table(path, frames, unread_fields)
    elif suffix == ".txt":
        records = read_charades_sta(path, need_durations)
    elif suffix == ".json":
        records = read_document(path, need_durations, frames, unread_fields)
    else:
        records = read_objects(path, json_lines(path), need_durations, frames, unread_fields)
    require(bool(records), f"{path} holds no queries.")
    records, warnings = frames.in_seconds(labels_in_seconds(records, unit, path), path, unit)
    for x in (x for x in records if x.duration > limits.SECONDS):
        raise InputError(
            f"{path}, qid {x.qid}: the duration {x.duration:g} is past the limit of {limits.SECONDS:,} seconds. If the "
            f"times are milliseconds, {name_the_unit('milliseconds')}."
        )
    return LabelFile(records, unread_fields.warnings(path) + warnings)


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
        lines.append(json.dumps(row, allow_nan=False) + "\n")
    return lines
