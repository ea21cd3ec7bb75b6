"""One query's best moments, over all videos of a library."""

import heapq
import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np

from vmr_zoo import limits
from vmr_zoo.errors import require
from vmr_zoo.types import Moment
from vmr_zoo.video import Hit
from vmr_zoo.video.cache import VideoFeatures, VideoFile
from vmr_zoo.video.search.library import Library
from vmr_zoo.video.search.moments import MomentFinder, prepare
from vmr_zoo.video.search.scores import WEAK, Query


class Reranker(NamedTuple):
    """A trained model that has been given the query."""

    answer: Callable[[VideoFeatures], list[Moment]]
    shortlist: int  # Its videos are those of at least so many moments that were found without it.


@dataclass(frozen=True)
class SearchOptions:
    """The settings of `Searcher.search`."""

    top_k: int = 5
    length: float | None = None
    min_score: float | None = None

    def __post_init__(self) -> None:
        require(self.top_k > 0, f"top_k must be positive, but is {self.top_k}.")
        is_time = self.length is None or 0 < self.length <= limits.SECONDS
        require(is_time, f"length must be positive, and at most {limits.SECONDS:,} seconds, but is {self.length}.")
        require(not math.isnan(self.min_score or 0), "min_score must be a number.")


class Match(NamedTuple):
    """A hit, with what a page shows beside it."""

    hit: Hit
    is_weak: bool
    file: VideoFile
    curve: np.ndarray  # (clips,): the score of each clip of the video.


class _Found(NamedTuple):
    moment: Moment
    is_weak: bool
    digest: str
    curve: np.ndarray


def rank(library: Library, query: Query, options: SearchOptions, reranker: Reranker | None = None) -> list[Match]:
    if reranker:
        found = _refine(library, _scan(library, query, max(options.top_k, reranker.shortlist), None), reranker)
    else:
        found = _scan(library, query, options.top_k, options.length)
    matches = (
        Match(Hit(str(file.path), query.text, *x.moment), x.is_weak, file, x.curve)
        for x in found
        if options.min_score is None or x.moment.score >= options.min_score
        for file in library.files[x.digest]
    )
    return [*islice(matches, options.top_k)]


def _scan(library: Library, query: Query, count: int, length: float | None) -> list[_Found]:
    def finder(digest: str) -> tuple[str, MomentFinder]:
        def read(first: int, stop: int) -> np.ndarray:
            (clips,) = library.read(digest, query, [(first, stop)])
            return clips

        curve, duration = library.curve(digest, query), library.extents[digest].duration
        return digest, MomentFinder(curve, read, duration, library.cache.clip_seconds, query, length)

    shortlist = library.shortlist(query, count, length)
    finders = heapq.nlargest(count, map(finder, shortlist), key=lambda x: x[1].next_score)
    prepare([x for _, x in finders])
    found: list[_Found] = []
    while finders and len(found) < count:
        digest, best = max(finders, key=lambda x: x[1].next_score)
        if not math.isfinite(best.next_score):
            break
        moment = best.take()
        found.append(_Found(moment, moment.score < WEAK, digest, best.curve))
    return found


def _refine(library: Library, candidates: list[_Found], reranker: Reranker) -> list[_Found]:
    """A model's scores are its own, so its moment is weak where the best of its clips is."""
    found, seconds = [], library.cache.clip_seconds
    for digest, curve in {x.digest: x.curve for x in candidates}.items():
        video = VideoFeatures(library.cache.read(digest), library.extents[digest].duration)
        for moment in reranker.answer(video):
            scores = curve[int(moment.start / seconds) : math.ceil(moment.end / seconds)]
            found.append(_Found(moment, bool((scores < WEAK).all()), digest, curve))
    return sorted(found, key=lambda x: -x.moment.score)
