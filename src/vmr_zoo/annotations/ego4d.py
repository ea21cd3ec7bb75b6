"""Ego4D's natural language queries (NLQ), in which the video of a query is its clip."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from vmr_zoo.annotations.names import UnreadFields
from vmr_zoo.annotations.nested import Level, descend, place
from vmr_zoo.annotations.rows import Row, field, located, numbers
from vmr_zoo.errors import InputError

_WAY = ("videos", "clips", "annotations", "language_queries")
_IN_CLIP, _IN_VIDEO = ("clip_start_sec", "clip_end_sec"), ("video_start_sec", "video_end_sec")


def is_ego4d(document: dict[str, Any]) -> bool:
    videos = document.get("videos")
    with suppress(InputError):
        return isinstance(videos, list) and any(descend([Level("", None, document)], _WAY))
    return False


def ego4d_rows(path: Path, document: dict[str, Any], unread_fields: UnreadFields) -> Iterator[Row]:
    """A qid is the annotation's id and the query's index in it, which counts the entries with no sentence too."""
    with located(path, ""):
        trails = [*descend([Level("", None, document)], _WAY)]
    for trail in trails:
        _, video, clip, annotation, query = (x.values for x in trail)
        if not str(query.get("query") or "").strip():
            unread_fields.left_out["have no sentence"].append(place(trail))
            continue
        with located(path, place(trail)):
            row = {
                "qid": f"{field(annotation, 'annotation_uid', str)}_{trail[-1].position}",
                "vid": field(clip, "clip_uid", str),
                "query": query["query"],
                "duration": _duration(clip),
                "split": video.get("split"),
                "fields": {"template": query.get("template"), "video_uid": video.get("video_uid")},
            }
            if any(query.get(x) is not None for x in (*_IN_CLIP, *_IN_VIDEO)):  # The test split has no times.
                row["start"], row["end"] = (field(query, x, int, float, str) for x in _IN_CLIP)
        yield place(trail), row


def _duration(clip: dict[str, Any]) -> float | None:
    for pair in (_IN_CLIP, _IN_VIDEO):
        if all(clip.get(x) is not None for x in pair):
            start, end = numbers([clip[x] for x in pair], f"the clip's {' and '.join(pair)}")
            return round(end - start, 9)
    return None
