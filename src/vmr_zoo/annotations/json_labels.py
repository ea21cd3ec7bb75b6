"""Label files in JSON Lines, and in JSON."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

from vmr_zoo.annotations.checks import check_one_kind
from vmr_zoo.annotations.names import ALIASES, UnreadFields, find, plain, query_fields
from vmr_zoo.annotations.rows import (
    Row,
    duration_of,
    entries,
    field,
    located,
    number_rows,
    numbers,
    parse_rows,
    window_rows,
)
from vmr_zoo.annotations.times import Frames, seconds
from vmr_zoo.errors import require
from vmr_zoo.files import read_json
from vmr_zoo.types import Annotation, HighlightAnnotation

_RATINGS = ("relevant_clip_ids", "saliency_scores")

_TVSUM_CLIP_SECONDS = 2.0


def read_objects(
    path: Path, rows: Iterable[Row], need_durations: bool, frames: Frames, unread_fields: UnreadFields
) -> list[Annotation]:
    """Each query is a JSON object: a line of JSON Lines, or an entry of a list."""

    def annotation(given: dict[str, Any]) -> Annotation:
        names, unread = _keys(tuple(given), tuple(map(type, given.values())))
        row = given | {name: given[key] for name, key in names.items()}
        qid, vid = field(row, "qid", int, str), str(field(row, "vid", str, int))
        frames.add(vid, row.get("fps"), row.get("num_frames"))
        if "start_frame" in names:
            frames.named.add(qid)
        ratings, windows = _ratings(row), _windows(row, names)
        split = row["split"].lower() if isinstance(row.get("split"), str) else None
        if not windows and not ratings and _has_clip_ratings(row):
            return _highlight_annotation(row, qid, vid, split)
        unread_fields.add(((key, given[key]) for key in unread), bool(windows))
        return Annotation(
            qid=qid,
            vid=vid,
            query=field(row, "query", str).strip(),
            duration=duration_of(row, (need_durations or bool(ratings)) and not frames.gives_duration(vid)),
            windows=tuple((start, end) for start, end in windows),
            ratings=ratings,
            split=split,
        )

    records = parse_rows(path, rows, annotation)
    check_one_kind(records, path)
    annotators = {len(ratings): record.qid for record in records for ratings in record.ratings.values()}
    require(
        len(annotators) <= 1 and 0 not in annotators,
        f"{path}: each of saliency_scores must hold one rating per annotator, but "
        + " and ".join(f"qid {qid} has one with {count}" for count, qid in annotators.items()),
    )
    return records


@lru_cache
def _keys(keys: tuple[str, ...], kinds: tuple[type, ...]) -> tuple[dict[str, str], list[str]]:
    """Each field's key, and the other keys. A `timestamp` that is no list is when the row was written."""
    usable = [
        x for x, kind in zip(keys, kinds, strict=True) if kind is list or plain(x) not in ALIASES["relevant_windows"]
    ]
    names = query_fields(usable, "keys")
    return names, [x for x in keys if x not in (*names.values(), *_RATINGS)]


def _windows(row: dict[str, Any], names: dict[str, str]) -> list[tuple[float, ...]]:
    if key := names.get("relevant_windows"):
        windows = _optional_list(row, key)
        if key != "relevant_windows" and windows and not isinstance(windows[0], list):
            windows = [windows]  # As TVR's ts is.
        return window_rows(windows, f"each of {key} to be [start, end]", 2)
    pair = [names[x] for x in ("start", "end", "start_frame", "end_frame") if x in names]
    if all(row[key] is None for key in pair):
        return []
    times = [seconds(row[key], {"."}) if isinstance(row[key], str) else row[key] for key in pair]
    return [numbers(times, " and ".join(pair))]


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


def read_document(path: Path, need_durations: bool, frames: Frames, unread_fields: UnreadFields) -> list[Annotation]:
    """One JSON document: ActivityNet Captions, Charades-CD, TACoS, or a list of queries.

    Only a list of objects has query ids. Elsewhere one is the video's id and the query's index in it: `v_abc_0`.
    """
    document = read_json(path, hint="If it is JSON Lines, name it .jsonl.")
    require(isinstance(document, dict | list), f"{path} must hold a JSON object of videos, or a list of queries.")
    if isinstance(document, list) and document and isinstance(document[0], dict):
        return read_objects(path, entries(document), need_durations, frames, unread_fields)

    records = []
    seen: Counter[str] = Counter()
    for location, row in (
        _by_video(path, document, frames, unread_fields) if isinstance(document, dict) else entries(document)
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
            records.append(Annotation(f"{vid}_{seen[vid]}", vid, sentence.strip(), duration, windows))
        seen[vid] += 1
    return records


def _by_video(path: Path, videos: dict[str, Any], frames: Frames, unread_fields: UnreadFields) -> Iterator[Row]:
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
        unread_fields.add((x for x in video.items() if x[0] not in (said, fps, count, timed, length)), any(windows))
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
