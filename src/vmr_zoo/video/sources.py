"""Which videos are copies of each other, or clips of one source. A model that has seen one knows the others."""

import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from vmr_zoo.files import VIDEO_SUFFIXES

_TIME = r"\d+(?:\.\d+)?|\d\d\.\d\d\.\d\d\.\d{3}"  # Seconds, or LosslessCut's clock.
_TIMED = re.compile(rf"(.+?)[_ -]({_TIME})[_-]({_TIME})")
_NUMBERED = re.compile(r"(.*?[^/])[_ .-]+(?:part|clip|chunk|scene|seg|segment)[_ -]?\d+(?:[_ -].*)?", re.IGNORECASE)
_SLACK = 1.5  # Seconds by which a clip may differ from the length in its name, and a copy from its original.

# With SigLIP 2, the changes of re-encoded Charades videos had a cosine of 0.33 to 0.91 with their originals'.
# With CLIP, those of different Charades videos of one length had at most 0.23.
_SAME_CHANGES, _SAME_CLIP = 0.3, 0.8
_SKETCH_ROWS, _SKETCH_ERROR, _BLOCK = 8, 0.1, 1024


class Video(NamedTuple):
    digest: str
    duration: float
    features: Callable[[], np.ndarray]  # (clips, width)


class Kinship(NamedTuple):
    """For each vid, the first vid of its group."""

    copies: dict[str, str]  # The same file, or the same film encoded anew.
    sources: dict[str, str]  # Those too, and clips whose names give one source.


def kinship(videos: Mapping[str, Video]) -> Kinship:
    copies = [*_sharing({vid: x.digest for vid, x in videos.items()}), *_reencoded(videos)]
    names = source_names({vid: x.duration for vid, x in videos.items()})
    return Kinship(_groups(videos, copies), _groups(videos, [*copies, *_sharing(names)]))


def source_names(durations: Mapping[str, float]) -> dict[str, str]:
    """SOURCE for `SOURCE_60.0_210.0` or `SOURCE_part2`, and for any other vid its own name."""
    stems = {
        vid: re.sub(rf"(?i)({VIDEO_SUFFIXES.replace(' ', '|').replace('.', '[.]')})$", "", vid) for vid in durations
    }
    numbered = {vid: match[1] for vid, stem in stems.items() if (match := _NUMBERED.fullmatch(stem))}
    if len(numbered) == len(stems) and len({*numbered.values()}) == 1:  # As with video_clip_1 to video_clip_900.
        numbered = {}
    return {vid: _timed_source(stem, durations[vid]) or numbered.get(vid, stem) for vid, stem in stems.items()}


def _timed_source(stem: str, duration: float) -> str | None:
    """Two numbers may be a date, or a subject and a take. They are times if they fit the video's length."""
    if not (match := _TIMED.fullmatch(stem)):
        return None
    source, start, end = match.groups()
    spare = _seconds(end) - _seconds(start) - duration
    return source if abs(spare) <= _SLACK or (spare > 0 and "." in start and "." in end) else None  # A last clip.


def _seconds(time: str) -> float:
    if time.count(".") < 2:
        return float(time)
    hours, minutes, seconds = time.split(".", 2)
    return 3600 * int(hours) + 60 * int(minutes) + float(seconds)


def _reencoded(videos: Mapping[str, Video]) -> Iterator[tuple[str, str]]:
    """Pairs that look alike, and also change alike from clip to clip, which two takes of one scene do not."""
    vids = sorted({x.digest: vid for vid, x in videos.items()}.values(), key=lambda vid: videos[vid].duration)
    durations = np.array([videos[vid].duration for vid in vids])
    sketches = np.stack([_sketch(videos[vid].features()) for vid in vids])
    for first in range(0, len(vids), _BLOCK):
        last = np.searchsorted(durations, durations[first : first + _BLOCK].max() + _SLACK, "right")
        cosines = np.triu(sketches[first : first + _BLOCK] @ sketches[first:last].T, 1)
        for a, b in first + np.argwhere(cosines >= _SAME_CHANGES - _SKETCH_ERROR):
            if durations[b] - durations[a] <= _SLACK and _is_copy(*(videos[vids[x]].features() for x in (a, b))):
                yield vids[a], vids[b]


def _sketch(features: np.ndarray) -> np.ndarray:
    """The changes, folded with random signs into a few rows. That keeps their cosines, at any length of video."""
    changes, rows = np.diff(_unit(features), axis=0), np.zeros((_SKETCH_ROWS, features.shape[1]), np.float32)
    signs = np.sign(np.random.default_rng(0).random((len(changes), 1)) - 0.5)
    np.add.at(rows, np.arange(len(changes)) % _SKETCH_ROWS, signs * changes)
    return _unit(rows.ravel())


def _is_copy(first: np.ndarray, second: np.ndarray) -> bool:
    first, second = _unit(first[: len(second)]), _unit(second[: len(first)])
    ours, theirs = (_unit(np.diff(x, axis=0).ravel()) for x in (first, second))
    return bool(ours @ theirs >= _SAME_CHANGES and np.quantile((first * second).sum(1), 0.05) >= _SAME_CLIP)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-6)


def _sharing(keys: Mapping[str, Hashable]) -> Iterator[tuple[str, str]]:
    last = {key: vid for vid, key in keys.items()}
    return ((vid, last[key]) for vid, key in keys.items())


def _groups(vids: Iterable[str], links: Iterable[tuple[str, str]]) -> dict[str, str]:
    groups = {vid: {vid} for vid in vids}
    for link in links:
        smaller, larger = sorted((groups[vid] for vid in link), key=len)
        if smaller is not larger:
            larger |= smaller
            groups |= dict.fromkeys(smaller, larger)
    firsts = {id(x): min(x) for x in {id(x): x for x in groups.values()}.values()}
    return {vid: firsts[id(x)] for vid, x in groups.items()}
