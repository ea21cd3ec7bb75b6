"""Prediction files. They are written in the QVHighlights submission format, and read in others too."""

import json
import math
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from vmr_zoo import limits
from vmr_zoo.annotations.names import plain, quoted
from vmr_zoo.annotations.rows import Row, entries, field, json_lines, located, numbers, parse_rows, window_rows
from vmr_zoo.errors import InputError, check_format_version, require
from vmr_zoo.files import atomic, read_json, reading
from vmr_zoo.types import Annotation, Answer, CorpusMoment, Moment

FORMAT_VERSION = 1

WINDOWS, SALIENCY, CORPUS = "pred_relevant_windows", "pred_saliency_scores", "pred_corpus_moments"
NOTES = "vmr_zoo_notes"  # In an ensemble's file, those that a report would give the runs of its members.

# Best first. A label file's "text" and "description" are not among them, as they may be what a model wrote.
_ALIASES = {
    "qid": ("qid", "queryid", "descid"),
    "vid": ("vid", "videoid", "vidname", "videoname", "video", "videofile", "videopath"),
    "query": ("query", "sentence", "desc"),
}
_SPANS = ("timestamp", "window", "span", "segment", "moment", "time")
_NEUTRAL = {*_SPANS, *(f"{x}s" for x in _SPANS)}
_PREDICTED = {"prediction", "predictions", *(f"{x}{y}" for x in ("pred", "predicted") for y in ("", "s", *_NEUTRAL))}
_HARMLESS = {"id", "duration", "videoduration", "split"}
_REMEDY = f"Give an object with qid and {WINDOWS} for each query, one per line or in one list."


class PredictionFile(NamedTuple):
    answers: list[Answer]
    windowless: bool  # It leaves out the moments within each query's video. An empty list of them is an answer.
    durations: list[float]  # Of each answer's video. NaN where the file gives none.


def read_predictions(path: str | PathLike[str]) -> list[Answer]:
    """Read any model's predictions: JSON Lines, or one JSON document. Reversed windows and NaN are refused.

    Windows with no score get 0, so they rank as listed. A file of highlight scores alone gives no moments. The ids are
    the file's own: `evaluate` is what matches them to a label file's.
    """
    return parse_predictions(Path(path)).answers


def parse_predictions(path: Path) -> PredictionFile:
    windowless, durations = [], []

    def answer(row: dict[str, Any]) -> Answer:
        seconds = row.get("duration")
        durations.append(
            float(seconds) if isinstance(seconds, int | float) and 0 < seconds <= limits.SECONDS else math.nan
        )
        if WINDOWS in row or (row.get(SALIENCY) is None and row.get(CORPUS) is None):
            return _answer(row)
        windowless.append(row.get("qid"))
        return _answer(row | {WINDOWS: []})

    answers = parse_rows(path, query_objects(path), answer)
    if 0 < len(windowless) < len(answers):
        raise InputError(f"{path} has no {WINDOWS} for qid {windowless[0]}. Give them for all queries or none.")
    return PredictionFile(answers, bool(windowless), durations)


def write_predictions(path: str | PathLike[str], results: Iterable[tuple[Annotation, Answer]]) -> None:
    """Write each query's record with its answer as JSON Lines, in the QVHighlights submission format."""
    with atomic(Path(path)) as draft, draft.open("w", encoding="utf-8") as file:
        for annotation, answer in results:
            row = {
                "qid": annotation.qid,
                "query": annotation.query,
                "vid": annotation.vid,
                **({} if math.isnan(annotation.duration) else {"duration": annotation.duration}),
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


def query_objects(path: Path) -> Iterator[Row]:
    """Each query's object, with the keys of the QVHighlights format.

    The first object shows what the file calls things. One with a video and a sentence but no id gets its location.
    """
    names = None
    for location, row in _objects(path):
        if isinstance(row, dict):
            if names is None:
                with located(path, location):
                    names = _names(row)
            row = row | {ours: row[theirs] for ours, theirs in names.items() if theirs in row}
            if names.get(WINDOWS, WINDOWS) != WINDOWS and _is_one_window(row.get(WINDOWS)):
                row[WINDOWS] = [row[WINDOWS]]
            if "qid" not in names and "vid" in row and "query" in row:
                row.setdefault("qid", location)
        yield location, row


def first_object(path: Path) -> dict[str, Any]:
    """That of the first query, with the file's own keys. It is empty if there is none."""
    first = next(iter(_objects(path)), ("", None))[1]
    return first if isinstance(first, dict) else {}


def _objects(path: Path) -> Iterable[Row]:
    """By the file's content, since JSON Lines are often named .json."""
    if path.is_file() and _is_document(path):  # A pipe can be read only once.
        return _within(path, read_json(path, hint=_REMEDY))
    lines = json_lines(path)
    head = [*islice(lines, 2)]
    return _within(path, head[0][1]) if len(head) == 1 and _holds_queries(head[0][1]) else chain(head, lines)


def _is_document(path: Path) -> bool:
    with reading(path) as file:
        first_line = file.read(1000).lstrip().partition("\n")[0].strip()
        too_long = path.suffix == ".json" and len(file.readline(limits.LINE_CHARACTERS)) == limits.LINE_CHARACTERS
    return first_line.startswith("[") or first_line == "{" or too_long


def _holds_queries(value: Any) -> bool:
    """Whether it is an object around several queries, and not that of one query."""
    if not isinstance(value, dict) or {"qid", WINDOWS, SALIENCY, CORPUS} & {*value}:
        return False
    return len(_lists_of_objects(value)) == 1 or all(isinstance(x, dict | list) for x in value.values())


def _lists_of_objects(document: dict[str, Any]) -> list[list[Any]]:
    return [x for x in document.values() if isinstance(x, list) and x and isinstance(x[0], dict)]


def _within(path: Path, document: Any) -> Iterable[Row]:
    """A list of queries, an object with one such list such as `results`, or an object of queries by their ids."""
    if isinstance(document, list):
        return entries(document)
    if not _holds_queries(document):
        return [("its object", document)]
    if lists := _lists_of_objects(document):
        require(len(lists) == 1, f"{path} holds several lists of objects, under {quoted([*document])}. {_REMEDY}")
        return entries(lists[0])
    return ((f"key {key!r:.60}", _keyed(key, x)) for key, x in document.items())


def _keyed(key: str, value: dict[str, Any] | list[Any]) -> dict[str, Any]:
    if isinstance(value, list):
        return {"qid": key, WINDOWS: [value] if _is_one_window(value) else value}
    return value if _find("qid", value) else {"qid": key} | value


def _is_one_window(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and not isinstance(value[0], list)


def _names(row: dict[str, Any]) -> dict[str, str]:
    """For each of our keys that the object has, its own name for it."""
    names = {key: name for key in _ALIASES if (name := _find(key, row))}
    if WINDOWS in row:
        return names
    if found := [x for x in row if plain(x) in _PREDICTED]:
        require(len(found) == 1, f"the keys {quoted(found)} could each be the moments. Name the right one {WINDOWS}.")
        return names | {WINDOWS: found[0]}
    # Many files keep the ground truth under such a name, and the answer under one that only their authors know.
    if (found := [x for x in row if plain(x) in _NEUTRAL]) and not {SALIENCY, CORPUS} & {*row}:
        others = [x for x in row if x not in (found[0], *names.values()) and plain(x) not in _HARMLESS]
        require(
            not others,
            f"{found[0]!r} may be the ground truth, since there is also {quoted(others)}. Name the predicted moments "
            f"{WINDOWS}.",
        )
        return names | {WINDOWS: found[0]}
    return names


def _find(key: str, row: dict[str, Any]) -> str | None:
    by_spelling = {plain(x): x for x in row}
    return key if key in row else next((by_spelling[x] for x in _ALIASES[key] if x in by_spelling), None)
