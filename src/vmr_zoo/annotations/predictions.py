"""Prediction files, in the QVHighlights submission format."""

import json
from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Any

from vmr_zoo.annotations.rows import field, numbers, read_rows, window_rows
from vmr_zoo.errors import InputError, check_format_version
from vmr_zoo.files import atomic
from vmr_zoo.types import Annotation, Answer, Moment

FORMAT_VERSION = 1


def read_predictions(path: str | PathLike[str]) -> list[Answer]:
    """Read any model's predictions. Windows that are reversed or not finite are refused."""
    return read_rows(Path(path), _answer)


def write_predictions(path: Path, results: Iterable[tuple[Annotation, Answer]]) -> None:
    with atomic(path) as draft, draft.open("w", encoding="utf-8") as file:
        for annotation, answer in results:
            row = {
                "qid": annotation.qid,
                "query": annotation.query,
                "vid": annotation.vid,
                "pred_relevant_windows": answer.moments,
                **({} if answer.saliency is None else {"pred_saliency_scores": answer.saliency}),
                "vmr_zoo_format": FORMAT_VERSION,
            }
            file.write(json.dumps(row, allow_nan=False) + "\n")


def _answer(row: dict[str, Any]) -> Answer:
    check_format_version(row.get("vmr_zoo_format", FORMAT_VERSION), FORMAT_VERSION, "it")
    windows = field(row, "pred_relevant_windows", list)
    moments = [Moment(*x) for x in window_rows(windows, "each of pred_relevant_windows to be [start, end, score]", 3)]
    for start, end, _ in moments:
        if start > end:
            raise InputError(f"the window [{start}, {end}] of qid {row['qid']} ends before it starts.")
    saliency = row.get("pred_saliency_scores")
    saliency = None if saliency is None else list(numbers(saliency, "pred_saliency_scores"))
    vid, query = (None if row.get(key) is None else str(row[key]) for key in ("vid", "query"))
    return Answer(row["qid"], moments, saliency, vid, query)
