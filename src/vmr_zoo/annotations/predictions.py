"""Prediction files. They are written in the QVHighlights submission format, and read in others too."""

import json
from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from vmr_zoo.annotations.prediction_rows import CORPUS, SALIENCY, WINDOWS, prediction_rows
from vmr_zoo.annotations.rows import field, numbers, parse_rows, window_rows
from vmr_zoo.errors import InputError, check_format_version, require
from vmr_zoo.files import atomic
from vmr_zoo.types import Annotation, Answer, CorpusMoment, Moment

FORMAT_VERSION = 1


class PredictionFile(NamedTuple):
    answers: list[Answer]
    windowless: bool  # It leaves out the moments within each query's video. An empty list of them is an answer.


def read_predictions(path: str | PathLike[str]) -> list[Answer]:
    """Read any model's predictions: JSON Lines, or one JSON document. Reversed windows and NaN are refused.

    Windows with no score get 0, so they rank as listed. A file of highlight scores alone gives no moments. The ids are
    the file's own: `evaluate` is what matches them to a label file's.
    """
    return parse_predictions(Path(path)).answers


def parse_predictions(path: Path) -> PredictionFile:
    windowless = []

    def answer(row: dict[str, Any]) -> Answer:
        if WINDOWS in row or (row.get(SALIENCY) is None and row.get(CORPUS) is None):
            return _answer(row)
        windowless.append(row.get("qid"))
        return _answer(row | {WINDOWS: []})

    answers = parse_rows(path, prediction_rows(path), answer)
    if 0 < len(windowless) < len(answers):
        raise InputError(f"{path} has no {WINDOWS} for qid {windowless[0]}. Give them for all queries or none.")
    return PredictionFile(answers, bool(windowless))


def write_predictions(path: str | PathLike[str], results: Iterable[tuple[Annotation, Answer]]) -> None:
    """Write each query's record with its answer as JSON Lines, in the QVHighlights submission format."""
    with atomic(Path(path)) as draft, draft.open("w", encoding="utf-8") as file:
        for annotation, answer in results:
            row = {
                "qid": annotation.qid,
                "query": annotation.query,
                "vid": annotation.vid,
                WINDOWS: answer.moments,
                **({} if answer.saliency is None else {SALIENCY: answer.saliency}),
                **({} if answer.corpus is None else {CORPUS: answer.corpus}),
                "vmr_zoo_format": FORMAT_VERSION,
            }
            file.write(json.dumps(row, allow_nan=False) + "\n")


def _answer(row: dict[str, Any]) -> Answer:
    check_format_version(row.get("vmr_zoo_format", FORMAT_VERSION), FORMAT_VERSION, "it")
    qid, windows = field(row, "qid", int, str), field(row, WINDOWS, list)
    moments = _moments(windows, qid, f"each of {WINDOWS} to be [start, end, score]")
    saliency = row.get(SALIENCY)
    saliency = None if saliency is None else list(numbers(saliency, SALIENCY))
    vid, query = (None if row.get(key) is None else str(row[key]) for key in ("vid", "query"))
    corpus = None if row.get(CORPUS) is None else _corpus_moments(field(row, CORPUS, list), qid)
    return Answer(qid, moments, saliency, vid, query, corpus)


def _moments(windows: list[Any], qid: int | str, form: str) -> list[Moment]:
    if all(isinstance(x, list) and len(x) == 2 for x in windows):
        windows = [[*x, 0] for x in windows]
    moments = [Moment(*x) for x in window_rows(windows, form, 3)]
    for start, end, _ in moments:
        if start > end:
            raise InputError(f"the window [{start}, {end}] of qid {qid} ends before it starts.")
    return moments


def _corpus_moments(rows: list[Any], qid: int | str) -> list[CorpusMoment]:
    form = f"each of {CORPUS} to be [vid, start, end, score]"
    require(
        all(isinstance(x, list) and x and isinstance(x[0], str) for x in rows), f"expected {form}, with vid as text."
    )
    return [CorpusMoment(x[0], *y) for x, y in zip(rows, _moments([x[1:] for x in rows], qid, form), strict=True)]
