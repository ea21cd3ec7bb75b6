"""Label files."""

from os import PathLike
from pathlib import Path
from typing import Any

from vmr_zoo.annotations.charades import read_charades_sta
from vmr_zoo.annotations.documents import read_document
from vmr_zoo.annotations.rows import field, number_rows, positive_duration, read_rows
from vmr_zoo.errors import require
from vmr_zoo.types import Annotation


def read_annotations(path: str | PathLike[str]) -> list[Annotation]:
    """Read a label file as published, without repairing its spans.

    Args:
        path: QVHighlights-style JSON Lines; a Charades-STA `.txt` file with the Charades CSV beside it; or a
            `.json` file of ActivityNet Captions, Charades-CD or CNM.
    """
    path = Path(path)
    reader = {".txt": read_charades_sta, ".json": read_document}.get(path.suffix.lower())
    records = reader(path) if reader else read_rows(path, _annotation)
    require(bool(records), f"{path} holds no queries.")
    annotators = {len(ratings): record.qid for record in records for ratings in record.ratings.values()}
    require(
        len(annotators) <= 1 and 0 not in annotators,
        f"{path}: each of saliency_scores must hold one rating per annotator, but "
        + " and ".join(f"qid {qid} has one with {count}" for count, qid in annotators.items()),
    )
    return records


def _annotation(row: dict[str, Any]) -> Annotation:
    duration = positive_duration(field(row, "duration", int, float))
    listed = _optional_list(row, "relevant_windows")
    windows = number_rows(listed, "each of relevant_windows to be [start, end]", 2)
    return Annotation(
        qid=row["qid"],
        vid=str(field(row, "vid", str, int)),
        query=field(row, "query", str).strip(),
        duration=duration,
        windows=tuple((start, end) for start, end in windows),
        ratings=_ratings(row),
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
