"""Label files."""

import json
from collections.abc import Iterable
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from vmr_zoo.annotations.charades import read_charades_sta
from vmr_zoo.annotations.documents import read_document
from vmr_zoo.annotations.rows import duration_of, field, number_rows, read_rows, window_rows
from vmr_zoo.annotations.tables import read_table
from vmr_zoo.errors import require
from vmr_zoo.files import atomic
from vmr_zoo.types import Annotation

SUFFIXES = (".jsonl", ".json", ".csv", ".tsv", ".xlsx", ".txt")


def read_annotations(path: str | PathLike[str], need_durations: bool = True) -> list[Annotation]:
    """Read a label file as published, without repairing its spans.

    Args:
        path: QVHighlights-style JSON Lines; a Charades-STA `.txt` file with the Charades CSV beside it; a `.json`
            file of ActivityNet Captions, Charades-CD or CNM; or a `.csv`, `.tsv` or `.xlsx` table.
        need_durations: If False, a duration that is not given is NaN, as it always is in a table.
    """
    path = Path(path)
    suffix = path.suffix.lower()
    require(suffix not in (".xls", ".ods", ".numbers"), f"Cannot read {path}. Save it as .xlsx or .csv.")
    if suffix in (".csv", ".tsv", ".xlsx"):
        records = read_table(path)
    elif reader := {".txt": read_charades_sta, ".json": read_document}.get(suffix):
        records = reader(path, need_durations)
    else:
        records = read_rows(path, partial(_annotation, need_duration=need_durations))
    require(bool(records), f"{path} holds no queries.")
    annotators = {len(ratings): record.qid for record in records for ratings in record.ratings.values()}
    require(
        len(annotators) <= 1 and 0 not in annotators,
        f"{path}: each of saliency_scores must hold one rating per annotator, but "
        + " and ".join(f"qid {qid} has one with {count}" for count, qid in annotators.items()),
    )
    return records


def write_annotations(path: Path, records: Iterable[Annotation]) -> None:
    """As JSON Lines."""
    with atomic(path) as draft, draft.open("w", encoding="utf-8") as file:
        for x in records:
            row: dict[str, Any] = {"qid": x.qid, "vid": x.vid, "query": x.query, "duration": x.duration}
            if x.windows:
                row["relevant_windows"] = x.windows
            if x.ratings:
                row |= {"relevant_clip_ids": [*x.ratings], "saliency_scores": [*x.ratings.values()]}
            file.write(json.dumps(row, allow_nan=False) + "\n")


def _annotation(row: dict[str, Any], need_duration: bool) -> Annotation:
    duration = duration_of(row, need_duration or bool(row.get("saliency_scores")))
    listed = _optional_list(row, "relevant_windows")
    windows = window_rows(listed, "each of relevant_windows to be [start, end]", 2)
    return Annotation(
        qid=row["qid"],
        vid=str(field(row, "vid", str, int)),
        query=field(row, "query", str).strip(),
        duration=duration,
        windows=tuple((start, end) for start, end in windows),
        ratings=_ratings(row),
        split=row["split"].lower() if isinstance(row.get("split"), str) else None,
    )


def _ratings(row: dict[str, Any]) -> dict[int, tuple[float, ...]]:
    scores = _optional_list(row, "saliency_scores")
    if not scores:
        return {}
    clips = field(row, "relevant_clip_ids", list)
    ratings = number_rows(scores, "each of saliency_scores to be a list of ratings")
    require(
        len(clips) == len(ratings) and all(type(clip) is int and clip >= 0 for clip in clips),
        "relevant_clip_ids must give one clip index for each of saliency_scores.",
    )
    return dict(zip(clips, ratings, strict=True))


def _optional_list(row: dict[str, Any], key: str) -> list[Any]:
    return [] if row.get(key) is None else field(row, key, list)
