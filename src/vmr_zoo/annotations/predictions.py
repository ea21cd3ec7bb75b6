"""Prediction files. They are written in the QVHighlights submission format, and read in others too."""

import json
import math
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from vmr_zoo import limits
from vmr_zoo.annotations.moments import has_another_form, read_moments
from vmr_zoo.annotations.prediction_layouts import CORPUS, EXISTS, SALIENCY, TEXT, TRUTH, WINDOWS, query_objects
from vmr_zoo.annotations.rows import Row, field, numbers, parse_rows, qid_of, window_rows
from vmr_zoo.errors import InputError, check_format_version, require
from vmr_zoo.files import atomic
from vmr_zoo.types import Annotation, Answer, CorpusMoment

FORMAT_VERSION = 2
"""Only a line with a `pred_exist_score` is stamped so, since a reader of version 1 misreads no other."""

NOTES = "vmr_zoo_notes"  # In an ensemble's file, those that a report would give the runs of its members.


class PredictionFile(NamedTuple):
    answers: list[Answer]
    windowless: bool  # It leaves out the moments within each query's video. An empty list of them is an answer.
    rows: list[Row]  # Each answer's place in the file, and its object.


def read_predictions(path: str | PathLike[str], prediction_names: Mapping[str, str] | None = None) -> list[Answer]:
    """Read any model's predictions: JSON Lines, or one JSON document, with times as numbers or in prose.

    Windows with no score get 0, so they rank as listed. A reversed one stays reversed, and an answer that cannot be
    read has no moments and `is_unreadable`. A file of highlight scores alone gives no moments. The ids and the unit are
    the file's own: `evaluate` is what matches them to a label file's.

    Args:
        prediction_names: The file's own names for our keys, as in `{"pred_relevant_windows": "reply"}`.
    """
    return parse_predictions(Path(path), prediction_names).answers


def parse_predictions(path: Path, names: Mapping[str, str] | None = None) -> PredictionFile:
    windowless = []

    def answer(row: dict[str, Any]) -> Answer:
        if WINDOWS in row or (row.get(SALIENCY) is None and row.get(CORPUS) is None):
            return _answer(row)
        windowless.append(row.get("qid"))
        return _answer(row | {WINDOWS: []})

    answers = parse_rows(path, rows := query_objects(path, names), answer)
    if 0 < len(windowless) < len(answers):
        raise InputError(f"{path} has no {WINDOWS} for qid {windowless[0]}. Give them for all queries or none.")
    for location, row in rows if not any(x.moments for x in answers) else ():
        require(
            not has_another_form(row.get(WINDOWS)),
            f"{path}, {location}: expected moments as [start, end, score], but got {row.get(WINDOWS)!r:.60}.",
        )
    if 0 < len(unscored := [x.qid for x in answers if x.exist_score is None]) < len(answers):
        raise InputError(f"{path} has no {EXISTS} for qid {unscored[0]}. Give it for all queries or none.")
    return PredictionFile(answers, bool(windowless), rows)


def duration_in(row: dict[str, Any]) -> float:
    """That of an answer's video, or NaN if its object gives none."""
    seconds = row.get("duration")
    return float(seconds) if isinstance(seconds, int | float) and 0 < seconds <= limits.SECONDS else math.nan


def write_predictions(path: str | PathLike[str], results: Iterable[tuple[Annotation, Answer]]) -> None:
    """Write each query's record with its answer as JSON Lines, in the QVHighlights submission format."""
    with atomic(Path(path)) as draft, draft.open("w", encoding="utf-8") as file:
        for annotation, answer in results:
            row = {
                "qid": annotation.qid,
                "query": annotation.query,
                "vid": annotation.vid,
                **({} if math.isnan(annotation.duration) else {"duration": annotation.duration}),
                WINDOWS: None if answer.is_unreadable and not answer.moments else answer.moments,
                **({} if answer.saliency is None else {SALIENCY: answer.saliency}),
                **({} if answer.corpus is None else {CORPUS: answer.corpus}),
                **({} if answer.exist_score is None else {EXISTS: answer.exist_score}),
                "vmr_zoo_format": 1 if answer.exist_score is None else FORMAT_VERSION,
            }
            file.write(json.dumps(row, allow_nan=False) + "\n")


def _answer(row: dict[str, Any]) -> Answer:
    check_format_version(row.get("vmr_zoo_format", FORMAT_VERSION), FORMAT_VERSION, "it")
    qid = qid_of(row)
    moments, reading = read_moments(row[WINDOWS] if WINDOWS in row else field(row, WINDOWS))
    if reading.text is None and isinstance(row.get(TEXT), str):
        reading = reading._replace(text=row[TEXT])
    if row.get(TRUTH) is not None and not (truth := read_moments(row[TRUTH]))[1].is_unreadable:
        windows = tuple((x.start, x.end) for x in truth[0]) or ((0.0, 0.0),)
        reading = reading._replace(truth=windows, duration=None if math.isnan(seconds := duration_in(row)) else seconds)
    saliency = None if row.get(SALIENCY) is None else list(numbers(row[SALIENCY], SALIENCY))
    vid, query = (None if row.get(key) is None else str(row[key]) for key in ("vid", "query"))
    corpus = None if row.get(CORPUS) is None else _corpus_moments(field(row, CORPUS, list), qid)
    exists = None if row.get(EXISTS) is None else numbers([row[EXISTS]], EXISTS)[0]
    return Answer(qid, moments, saliency, vid, query, corpus, exists, reading)


def _corpus_moments(rows: list[Any], qid: int | str) -> list[CorpusMoment]:
    form = f"each of {CORPUS} to be [vid, start, end, score]"
    require(
        all(isinstance(x, list) and x and isinstance(x[0], str) for x in rows), f"expected {form}, with vid as text."
    )
    no_score = [0] * all(len(x) == 3 for x in rows)
    spans = window_rows([x[1:] + no_score for x in rows], form, 3)
    for start, end, _ in (x for x in spans if x[0] > x[1]):
        raise InputError(f"the window [{start}, {end}] of qid {qid} ends before it starts.")
    return [CorpusMoment(x[0], *y) for x, y in zip(rows, spans, strict=True)]
