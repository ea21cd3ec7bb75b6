"""Label files in JSON Lines, and in JSON."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from vmr_zoo.annotations.checks import check_one_kind
from vmr_zoo.annotations.ego4d import ego4d_rows, is_ego4d
from vmr_zoo.annotations.names import (
    ALIASES,
    FLAG,
    FORMS,
    TIMES,
    Names,
    UnreadFields,
    find,
    plain,
    query_fields,
    quoted,
    require_names,
    short_values,
)
from vmr_zoo.annotations.nested import named_rows
from vmr_zoo.annotations.rows import (
    Row,
    duration_of,
    entries,
    field,
    json_lines,
    located,
    number_rows,
    numbers,
    parse_rows,
    qid_of,
    window_rows,
)
from vmr_zoo.annotations.times import Frames, seconds, without_moments_lengths, written_windows
from vmr_zoo.errors import InputError, check_format_version, require
from vmr_zoo.files import read_json, reading
from vmr_zoo.types import Annotation, HighlightAnnotation

RATINGS = ("relevant_clip_ids", "saliency_scores")

OWN_KEYS = HASH_KEY, VID_KEY, IDS_KEY, FORMAT_KEY = "vmr_zoo_hash", "vmr_zoo_vid", "vmr_zoo_ids", "vmr_zoo_format"
"""What the search page adds to a line: its video's content hash, its windows by id, and the version of this form."""
FORMAT_VERSION = 2

_TVSUM_CLIP_SECONDS = 2.0
_HASH = re.compile("[0-9a-f]{32}")
_WINDOW_AS_TEXT = re.compile(r"\s*+[\d:.]++\s*+(-|to)\s*+[\d:.]++\s*+(s|seconds)?\.?")


def read_lines(
    path: Path, need_durations: bool, names: Names, frames: Frames, unread_fields: UnreadFields
) -> list[Annotation]:
    """JSON Lines under any suffix, or a JSON list that is named so."""
    opening = "{"
    if path.is_file():  # A pipe can be read only once.
        with reading(path) as file:
            opening = "".join(file.read(4096).split()) or opening
    if opening.startswith("[{"):
        return read_document(path, need_durations, names, frames, unread_fields)
    require(opening[0] == "{" or path.suffix.lower() == ".jsonl", f"{path} is in no form that is known. {FORMS}")
    return read_objects(path, json_lines(path), need_durations, names, frames, unread_fields)


def read_objects(
    path: Path, rows: Iterable[Row], need_durations: bool, named: Names, frames: Frames, unread_fields: UnreadFields
) -> list[Annotation]:
    """Each query is a JSON object: a line of JSON Lines, or an entry of a list. Without qids, they are as `vid_0`."""
    numbered: Counter[str] = Counter()
    have_qids: set[bool] = set()
    no_moment: set[int | str] = set()
    pairs = tuple(named.items())

    def annotation(given: dict[str, Any]) -> Annotation:
        digest = video_hash(given)
        names, unread = _keys(tuple(given), tuple(map(type, given.values())), pairs)
        row = {key: x for key, x in given.items() if key not in named.values()} if named else given
        row = row | {name: given[key] for name, key in names.items()}
        vid, query = str(field(row, "vid", str, int)), field(row, "query", str).strip()
        have_qids.add("qid" in names)
        require(len(have_qids) == 1, '"qid" is missing from this query, or from those before. Give one to all or none.')
        qid = qid_of(row) if "qid" in names else f"{vid}_{numbered[vid]}"
        numbered[vid] += 1
        frames.add(vid, row.get("fps"), row.get("num_frames"))
        if "start_frame" in names:
            frames.named.add(qid)
        ratings, windows = _ratings(row), _windows(row, names)
        split = row["split"].lower() if isinstance(row.get("split"), str) else None
        others = [(key, given[key]) for key in unread]
        fields = short_values(others) if others else {}
        if isinstance(given.get("fields"), dict):  # As `write_annotations` keeps them.
            fields |= short_values(given["fields"].items())
        if digest:
            fields[HASH_KEY] = digest
        if not windows and not ratings and _has_clip_ratings(row):
            return replace(_highlight_annotation(row, qid, vid, split), fields=fields)
        if windows == []:
            no_moment.add(qid)
        elif windows and "start" in names and named.keys().isdisjoint(TIMES):
            _refuse_other_answer(row)
        unread_fields.add(others, bool(windows))
        return Annotation(
            qid=qid,
            vid=vid,
            query=query,
            duration=duration_of(row, (need_durations or bool(ratings)) and not frames.gives_duration(vid)),
            windows=tuple((start, end) for start, end in windows or ()),
            ratings=ratings,
            split=split,
            fields=fields,
        )

    records = parse_rows(path, named_rows(path, rows, named) if named else rows, annotation)
    if no_moment and any(x.windows for x in records):  # With no window at all, it is a split whose labels are withheld.
        records = [replace(x, windows=((0.0, 0.0),)) if x.qid in no_moment else x for x in records]
    records = without_moments_lengths(records, named)
    check_one_kind(records, path)
    annotators = {len(ratings): record.qid for record in records for ratings in record.ratings.values()}
    require(
        len(annotators) <= 1 and 0 not in annotators,
        f"{path}: each of saliency_scores must hold one rating per annotator, but "
        + " and ".join(f"qid {qid} has one with {count}" for count, qid in annotators.items()),
    )
    return records


def video_hash(row: dict[str, Any]) -> str | None:
    """That of the video which the search page labelled, unless someone has since given the line another vid.

    A line that a later release wrote is refused.
    """
    if (version := row.get(FORMAT_KEY)) is not None:  # A table's export may have made it 2.0 or "2".
        text = str(version).removesuffix(".0")
        check_format_version(int(text) if text.isdecimal() else version, FORMAT_VERSION, "it")
    if (digest := row.get(HASH_KEY)) is not None and not (isinstance(digest, str) and _HASH.fullmatch(digest)):
        raise InputError(f"{HASH_KEY} must be 32 hex digits, but is {digest!r:.60}. Delete it to go by the vid.")
    return digest if row.get(VID_KEY) is None or str(row[VID_KEY]) == str(row.get("vid", row[VID_KEY])) else None


@lru_cache
def _keys(
    keys: tuple[str, ...], kinds: tuple[type, ...], named: tuple[tuple[str, str], ...]
) -> tuple[dict[str, str], list[str]]:
    """Each field's key, and the other keys. A `timestamp` that is no list is when the row was written."""
    types, lists = dict(zip(keys, kinds, strict=True)), (*ALIASES["relevant_windows"], "gt")
    names = query_fields([x for x in keys if types[x] is list or plain(x) not in lists], "keys", dict(named))
    for name in ("vid", "query"):
        require(name in names, f'"{name}" is missing. The keys are {quoted(keys)}. {FORMS}')
    read = (*names.values(), *RATINGS, *OWN_KEYS, "fields" if types.get("fields") is dict else None)
    return names, [x for x in keys if x not in read]


def _windows(row: dict[str, Any], names: dict[str, str]) -> list[tuple[float, ...]] | None:
    """None where the query is not labelled, and empty where its list is."""
    if key := names.get("relevant_windows"):
        if isinstance(windows := row["relevant_windows"], str) and key != "relevant_windows":
            return written_windows(windows.strip(), {"."}) if windows.strip() else None
        if windows is None:
            return None
        windows = field({key: windows}, key, list)
        if key != "relevant_windows" and windows and not isinstance(windows[0], list):
            windows = [windows]  # As TVR's ts is.
        return window_rows(windows, f"each of {key} to be [start, end]", 2)
    pair = [x for x in TIMES if x in names]
    if all(row[x] is None for x in pair):
        return None
    (starts, ends), what = (row[x] for x in pair), " and ".join(names[x] for x in pair)
    several = isinstance(starts, list) and isinstance(ends, list) and len(starts) == len(ends)
    spans = zip(starts, ends, strict=True) if several else [(starts, ends)]
    return window_rows([[seconds(x, {"."}) if isinstance(x, str) else x for x in span] for span in spans], what, 2)


def _refuse_other_answer(row: dict[str, Any]) -> None:
    """In TVGBench the window is the answer, and start and end say which part of the file is the video."""
    if isinstance(answer := row.get("answer"), str) and _WINDOW_AS_TEXT.fullmatch(answer):
        raise InputError(
            f"its window could be its start and end, or its answer {answer!r:.40}. Name the right one with {FLAG}, as "
            "in '{relevant_windows: answer}'."
        )


def _ratings(row: dict[str, Any]) -> dict[int, tuple[float, ...]]:
    scores = _optional_list(row, "saliency_scores")
    if not scores or (scores == [[]] and not row.get("relevant_clip_ids")):  # As a query with no moment has.
        return {}
    clips = field(row, "relevant_clip_ids", list)
    ratings = number_rows(scores, "each of saliency_scores to be a list of ratings")
    require(
        len(clips) == len(ratings) and all(type(clip) is int and clip >= 0 for clip in clips),
        "relevant_clip_ids must give one clip index for each of saliency_scores.",
    )
    by_clip = dict(zip(clips, ratings, strict=True))
    same = len(by_clip) == len(clips) or [by_clip[clip] for clip in clips] == ratings
    require(same, "relevant_clip_ids names a clip twice, with different ratings. Keep one.")
    return by_clip


def _optional_list(row: dict[str, Any], key: str) -> list[Any]:
    return [] if row.get(key) is None else field(row, key, list)


def read_document(
    path: Path, need_durations: bool, names: Names, frames: Frames, unread_fields: UnreadFields
) -> list[Annotation]:
    """One JSON document: a list of queries, Ego4D, ActivityNet Captions, Charades-CD, TACoS, or any with `names`.

    Where it has no query ids, one is the video's id and the query's index in it: `v_abc_0`.
    """
    document = read_json(path, hint="If it is JSON Lines, name it .jsonl." * (path.suffix.lower() == ".json"))
    require(isinstance(document, dict | list), f"{path} must hold a JSON object of videos, or a list of queries.")
    rows: Iterable[Row] | None = None
    if isinstance(document, list):
        rows = entries(document) if document and isinstance(document[0], dict) else None
    elif names or is_ego4d(document):
        rows = [("", document)] if names else ego4d_rows(path, document, unread_fields)
    elif document and not any(map(_is_video, document.values())):
        raise InputError(
            f"{path} is an object with the keys {quoted([*document])}, and not of videos with their sentences. {FORMS}"
        )
    if rows is not None:
        return read_objects(path, rows, need_durations, names, frames, unread_fields)
    require_names(path, names, (), "Its entries are no objects, so they have no names.")

    records = []
    seen: Counter[str] = Counter()
    fields: dict[str, dict[str, str]] = {}
    for location, row in (
        _by_video(path, document, frames, unread_fields, fields) if isinstance(document, dict) else entries(document)
    ):
        with located(path, location):
            require(
                isinstance(row, list) and len(row) >= 4 and isinstance(row[0], str) and isinstance(row[3], str),
                f"expected [vid, duration, [start, end], sentence], but got {row!r:.80}.",
            )
            vid, given, window, sentence, *rest = row
            needed = need_durations and not frames.gives_duration(vid)
            duration = duration_of({} if given is None else {"duration": given}, needed)
            spans = [] if window in (None, []) else [numbers(window, "a window to be [start, end]", 2)]
            windows = tuple((start, end) for start, end in spans)
            unread_fields.add(((f"item {number}", x) for number, x in enumerate(rest, start=5)), bool(windows))
            # In ActivityNet all but a video's first sentence start with a space, which would give away their location.
            qid, query = f"{vid}_{seen[vid]}", sentence.strip()
            records.append(Annotation(qid, vid, query, duration, windows, fields=fields.get(vid, {})))
        seen[vid] += 1
    return records


def _is_video(value: Any) -> bool:
    return isinstance(value, dict) and any(plain(x) in ("sentences", *ALIASES["sentences"]) for x in value)


def _by_video(
    path: Path, videos: dict[str, Any], frames: Frames, unread_fields: UnreadFields, fields: dict[str, dict[str, str]]
) -> Iterator[Row]:
    """Its queries as lists. It puts each video's other values into `fields`."""
    for vid, video in videos.items():
        location = f"video {vid}"
        with located(path, location):
            require(isinstance(video, dict), "expected an object with duration, sentences and timestamps.")
            said, fps, count = (find(x, [*video], "keys") or x for x in ("sentences", "fps", "num_frames"))
            timed = "timestamps" if "timestamps" in video else find("relevant_windows", [*video], "keys") or ""
            length = "video_duration" if "video_duration" in video else find("duration", [*video], "keys")
            sentences = field(video, said, list)
            windows = field(video, timed, list) if video.get(timed) else [None] * len(sentences)
            require(len(windows) == len(sentences), f"it has {len(sentences)} sentences but {len(windows)} {timed}.")
        frames.add(vid, video.get(fps), video.get(count))
        others = [x for x in video.items() if x[0] not in (said, fps, count, timed, length)]
        unread_fields.add(others, any(windows))
        fields[vid] = short_values(others)
        for window, sentence in zip(windows, sentences, strict=True):
            yield location, [vid, video.get(length), window, sentence]


def _has_clip_ratings(row: dict[str, Any]) -> bool:
    """As TVSum and YouTube Highlights have. Other files use either key alone for something else."""
    return isinstance(row.get("label"), list) and "domain" in row


def _highlight_annotation(row: dict[str, Any], qid: int | str, vid: str, split: str | None) -> HighlightAnnotation:
    """A rating for every clip, and no window."""
    ratings = number_rows(row["label"], "each clip of label to be a list of ratings")
    annotators, values = {*map(len, ratings)}, {x for clip in ratings for x in clip}
    require(bool(values) and len(annotators) == 1, "label must give each clip one rating per annotator.")
    require(
        values <= {0, 1} if annotators == {1} else 1 <= min(values) <= max(values) <= 5,
        "label must give each clip a single 0 or 1, as YouTube Highlights does, or several ratings from 1 to 5, as "
        f"TVSum does. It gives {len(ratings[0])}, from {min(values):g} to {max(values):g}.",
    )
    duration, covered = duration_of(row, needed=True), len(ratings) * _TVSUM_CLIP_SECONDS
    # TVSum's published "duration" is its count of clips, and a last clip that is not whole has no rating.
    if annotators != {1} and (duration == len(ratings) or 0 < duration - covered < _TVSUM_CLIP_SECONDS):
        duration = covered
    query, domain = field(row, "query", str).strip(), field(row, "domain", str)
    return HighlightAnnotation(qid, vid, query, duration, split=split, clip_ratings=tuple(ratings), domain=domain)
