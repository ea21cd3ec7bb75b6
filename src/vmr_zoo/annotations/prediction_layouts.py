"""Finding each query's object in any code base's prediction file, and giving it the keys of the QVHighlights format."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any

from vmr_zoo import limits
from vmr_zoo.annotations.names import plain, quoted
from vmr_zoo.annotations.rows import Row, entries, json_lines, located
from vmr_zoo.errors import InputError, require
from vmr_zoo.files import parse_json, read_json, reading

WINDOWS, SALIENCY, CORPUS = "pred_relevant_windows", "pred_saliency_scores", "pred_corpus_moments"
EXISTS, TEXT, TRUTH = "pred_exist_score", "pred_text", "relevant_windows"

# Best first. A label file's "text" and "description" are not among them, as they may be what a model wrote.
_ALIASES = {
    "qid": ("qid", "queryid", "descid"),
    "vid": ("vid", "videoid", "vidname", "videoname", "video", "videofile", "videopath"),
    "query": ("query", "sentence", "desc"),
    "duration": ("duration", "videoduration"),
    TRUTH: ("relevantwindows", "target", "gt", "groundtruth"),
    TEXT: ("predtext", "outputtext", "output", "modeloutput", "response"),
}
_SPANS = [f"{x}{s}" for x in ("timestamp", "window", "span", "segment", "moment", "time") for s in ("", "s")]
_NEUTRAL = *_SPANS, "answer", "answers"
_PREDICTED = (  # Times come before words.
    {"prediction", "predictions", *(f"{x}{y}" for x in ("pred", "predicted") for y in ("", "s", *_SPANS))},
    {"predtext", "predanswer", "predictedanswer"},
)
_JOINT = ">>>"
_WORD = re.compile(r"[^\s\d]*")
_REMEDY = f"Give an object with qid and {WINDOWS} for each query, one per line or in one list."
_RENAME = f"{WINDOWS}, in the file or with --prediction_names '{{{WINDOWS}: KEY}}'"


def query_objects(path: Path, given: Mapping[str, str] | None = None) -> list[Row]:
    """Each query's object, with our keys beside its own. One that has no id, and is known without, gets its location.

    Args:
        given: For some of our keys, the file's.
    """
    rows = [(location, _unwrapped(x) if isinstance(x, dict) else x) for location, x in _objects(path)]
    objects = [row for _, row in rows if isinstance(row, dict)]
    with located(path, rows[0][0] if rows else "line 1"):
        names = _names(objects, given or {})
    for location, row in (x for x in rows if isinstance(x[1], dict)):
        row |= {ours: row.get(theirs) for ours, theirs in names.items() if theirs in row or ours in (given or ())}
        if "qid" not in names and (("vid" in row and "query" in row) or (TRUTH in row and WINDOWS in names)):
            row["qid"] = location
        if WINDOWS in names and row.get(SALIENCY) is None and row.get(CORPUS) is None:
            row.setdefault(WINDOWS, None)
    return rows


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
    if not isinstance(value, dict) or {"qid", "filtered_resps", WINDOWS, SALIENCY, CORPUS} & {*value}:
        return False
    is_by_id = all(isinstance(x, dict | list) or _JOINT in key for key, x in value.items())
    is_one_query = "id" in value or any(_find(x, value) for x in ("qid", "vid", TRUTH))
    return len(_lists_of_objects(value)) == 1 or is_by_id or not is_one_query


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
    return (
        (f"entry {number}", {key: x}) if _JOINT in key else (f"key {key!r:.60}", _keyed(key, x))
        for number, (key, x) in enumerate(document.items(), start=1)
    )


def _keyed(key: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        return {"qid": key, WINDOWS: value}
    return value if _find("qid", value) else {"qid": key} | value


def _unwrapped(row: dict[str, Any]) -> dict[str, Any]:
    if "filtered_resps" in row or "doc_hash" in row:
        return _of_lmms_eval(row)
    return _of_joined_key(*next(iter(row.items()))) if len(row) == 1 and _JOINT in next(iter(row)) else row


def _of_lmms_eval(sample: dict[str, Any]) -> dict[str, Any]:
    """A line of `--log_samples`. It names its query in what its task gave the metrics, or in `doc` if it is old."""
    row = {"qid": f"doc {sample['doc_id']}"} if "doc_id" in sample else {}  # It is no id of the labels'.
    text = sample.get("filtered_resps")
    while isinstance(text, list):
        text = next(iter(text), None)
    for part in (x for x in sample.values() if isinstance(x, dict)):
        known = part | {"query": part["caption"]} if "caption" in part else _unwrapped(part) if len(part) == 1 else part
        row |= {ours: known[name] for ours in ("qid", "vid", "query", "duration") if (name := _find(ours, known))}
    return sample | row | {TRUTH: _as_json(sample.get("target")), WINDOWS: text, TEXT: text}


def _of_joined_key(key: str, value: Any) -> dict[str, Any]:
    """TimeLens and lmms-eval file an answer under `VID.mp4>>>query>>>[start, end]`."""
    vid, _, rest = key.partition(_JOINT)
    query, _, truth = rest.rpartition(_JOINT) if _JOINT in rest else (rest, "", "")
    row = {"vid": vid, "query": query, TRUTH: _as_json(truth.replace("(", "[").replace(")", "]"))}
    if not isinstance(value, dict):
        return row | {WINDOWS: value, TEXT: value}
    row = value | row | ({TEXT: value["answers"]} if "answers" in value else {})
    if "timestamps" not in value:
        return row
    with suppress(TypeError, KeyError, ValueError, OverflowError):
        # It is what TimeLens writes for an answer that it could not read.
        if value["timestamps"] == [[round(value["duration"] + 10), round(value["duration"] + 20)]]:
            return row | {WINDOWS: None}
    return row | {WINDOWS: value["timestamps"]}


def _as_json(value: Any) -> Any:
    with suppress(ValueError, InputError):
        return parse_json(value) if isinstance(value, str) else value
    return None


def _names(rows: Sequence[dict[str, Any]], given: Mapping[str, str]) -> dict[str, str]:
    """For each of our keys, the file's. All rows choose it together, since one may lack its answer."""
    keys = dict.fromkeys(chain.from_iterable(rows))
    names = {ours: name for ours in _ALIASES if (name := _find(ours, keys))}
    for ours, theirs in given.items():
        known = [*_ALIASES, WINDOWS, SALIENCY, CORPUS, EXISTS]
        require(ours in known, f"--prediction_names maps {', '.join(known)}, and not {ours!r:.40}.")
        theirs = names.get(TEXT, TEXT) if theirs == TEXT else theirs
        require(theirs in keys, f"there is no key {theirs!r:.40} for {ours}. The keys are {quoted([*keys])}.")
        names[ours] = theirs
    if "qid" not in names and len({x["id"] for x in rows if isinstance(x.get("id"), int | str)}) == len(rows):
        names["qid"] = "id"  # Where it repeats, it is more likely the video's.
    if WINDOWS in names or WINDOWS in keys:
        return {WINDOWS: WINDOWS} | names
    for predicted in _PREDICTED:
        if found := [x for x in keys if plain(x) in predicted]:
            require(
                len(found) == 1, f"the keys {quoted(found)} could each be the moments. Name the right one {_RENAME}."
            )
            return names | {WINDOWS: found[0]}
    if "answer" in keys and all(x.get("task") == "temporal_retrieval" for x in rows):  # As in VUE-TR.
        return names | {WINDOWS: "answer"}
    # Many files keep the ground truth under such a name, and the answer under one that only their authors know.
    found = [x for x in keys if plain(x) in (*_NEUTRAL, *_ALIASES[TEXT])]
    if found and not {SALIENCY, CORPUS} & {*keys}:
        read = found[0], EXISTS, *(name for ours, name in names.items() if ours != TEXT)
        unknown = (x for x in keys if x not in read and plain(x) not in ("id", "split", "model"))
        others = [x for x in unknown if x in found or not all(_is_a_word(row.get(x, "")) for row in rows)]
        require(
            not others,
            f"{found[0]!r} may be the ground truth, since there is also {quoted(others)}. Name the predicted moments "
            f"{_RENAME}.",
        )
        return names | {WINDOWS: found[0]}
    return names


def _is_a_word(value: Any) -> bool:
    """As a category is. It cannot be an answer."""
    return isinstance(value, str) and bool(_WORD.fullmatch(value))


def _find(ours: str, keys: Iterable[str]) -> str | None:
    by_spelling = {plain(x): x for x in keys}
    return ours if ours in keys else next((by_spelling[x] for x in _ALIASES[ours] if x in by_spelling), None)
