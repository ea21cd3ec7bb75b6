"""Label files that are one JSON document: ActivityNet Captions, Charades-CD and CNM's lists."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from vmr_zoo.annotations.rows import duration_of, field, located, numbers
from vmr_zoo.errors import require
from vmr_zoo.files import read_json
from vmr_zoo.types import Annotation


def read_document(path: Path, need_durations: bool) -> list[Annotation]:
    """The files have no query ids. A query's is its video's id and its place among that video's: `v_abc_0`."""
    document = read_json(path, hint="If it is JSON Lines, name it .jsonl.")
    require(isinstance(document, dict | list), f"{path} must hold a JSON object of videos, or a list of queries.")

    records = []
    seen: Counter[str] = Counter()
    for place, row in _by_video(path, document) if isinstance(document, dict) else _by_query(document):
        with located(path, place):
            require(
                isinstance(row, list) and len(row) == 4 and isinstance(row[0], str) and isinstance(row[3], str),
                f"expected [vid, duration, [start, end], sentence], but got {row!r:.80}.",
            )
            vid, given, window, sentence = row
            duration = duration_of({} if given is None else {"duration": given}, need_durations)
            spans = [] if window in (None, []) else [numbers(window, "a window to be [start, end]", 2)]
            windows = tuple((start, end) for start, end in spans)
            # In ActivityNet all but a video's first sentence start with a space, which would give away their place.
            records.append(Annotation(f"{vid}_{seen[vid]}", vid, sentence.strip(), duration, windows))
        seen[vid] += 1
    return records


def _by_query(rows: list[Any]) -> Iterator[tuple[str, Any]]:
    return ((f"entry {number}", row) for number, row in enumerate(rows, start=1))


def _by_video(path: Path, videos: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for vid, video in videos.items():
        with located(path, f"video {vid}"):
            require(isinstance(video, dict), "expected an object with duration, sentences and timestamps.")
            duration = video.get("video_duration", video.get("duration"))
            sentences = field(video, "sentences", list)
            windows = field(video, "timestamps", list) if video.get("timestamps") else [None] * len(sentences)
            require(len(windows) == len(sentences), f"it has {len(sentences)} sentences but {len(windows)} timestamps.")
        for window, sentence in zip(windows, sentences, strict=True):
            yield f"video {vid}", [vid, duration, window, sentence]
