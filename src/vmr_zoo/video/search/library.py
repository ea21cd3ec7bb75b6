"""A set of videos that is ready to be searched."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from vmr_zoo.files import printable
from vmr_zoo.video.cache import VideoCache, VideoFile
from vmr_zoo.video.jobs import Outcome
from vmr_zoo.video.search.index import POOLED_CLIPS, Index
from vmr_zoo.video.search.moments import peak_clips, peaks
from vmr_zoo.video.search.scores import Query

_BUDGET = 150_000  # What a query may read, in clips.
_VISIT = 500  # What opening a video costs, in clips.
_SAMPLED = 16  # With an index, so many videos are sampled for a query, and two more for each hit.
_PLACES_IN_A_VIDEO = 4
_MOST_PLACES = 100  # For each video to sample. Videos that fill so many have moments enough.
_BLOCK = 1024  # Clips that stay in the CPU's cache while they are scored.
_KINDS = 8  # Suffixes that a summary names.


class Library:
    """The videos as they were when `Searcher.index` was called. Copies of one video share their features.

    Args:
        home: The videos' folder.
        earlier: The library before the folder changed. What still holds of its index is shared, and it stays usable.

    Attributes:
        files: By digest.
        extents: By digest.
        index: None if a query can afford to read every video.
    """

    def __init__(self, outcome: Outcome, cache: VideoCache, home: Path, earlier: "Library | None" = None) -> None:
        self.cache, self.extents = cache, outcome.extents
        self.encoded, self.failures, self.left_out = outcome.encoded, outcome.failures, outcome.left_out
        self.files: dict[str, list[VideoFile]] = defaultdict(list)
        for video in outcome.videos:
            self.files[video.digest].append(video)
        self.index: Index | None = None
        if len(self.extents) > 1 and sum(x.clips + _VISIT for x in self.extents.values()) > _BUDGET:
            self.index = Index(self.extents, cache, home, earlier.index if earlier else None)

    def __len__(self) -> int:
        return sum(map(len, self.files.values()))

    @property
    def seconds(self) -> float:
        return sum(self.extents[digest].duration * len(files) for digest, files in self.files.items())

    def summary(self) -> str:
        length = f"{self.seconds / 3600:,.1f} h" if self.seconds >= 3600 else f"{self.seconds / 60:.1f} min"
        work = f"Encoded now: {self.encoded:,}. Passed over: {len(self.failures):,}."
        if self.left_out:
            kinds = [f"{count:,} {printable(suffix) or 'with none'}" for suffix, count in self.left_out.most_common()]
            listed = ", ".join(kinds if len(kinds) <= _KINDS else [*kinds[:_KINDS], "and others"])
            work += f" Files left out by their suffix: {self.left_out.total():,} ({listed})."
        return f"Videos in the index: {len(self):,} ({length}). {work}"

    def read(self, digest: str, query: Query, parts: Iterable[tuple[int, int]]) -> Iterator[np.ndarray]:
        """The features from each first clip to each stop, as far as the video has them."""
        clips = self.extents[digest].clips
        return self.cache.parts(digest, len(query.vector), ((max(a, 0), min(b, clips)) for a, b in parts))

    def curve(self, digest: str, query: Query) -> np.ndarray:
        """(clips,): the score of each clip of a video."""
        blocks = ((x, x + _BLOCK) for x in range(0, self.extents[digest].clips, _BLOCK))
        return np.concatenate([*map(query.scores, self.read(digest, query, blocks))])

    def shortlist(self, query: Query, count: int, length: float | None) -> list[str]:
        """The digests of the videos that may hold the best `count` moments of about that length."""
        if not self.index:
            return [*self.files]
        size = peak_clips(length, self.cache.clip_seconds)
        # A mean hides a shorter peak.
        sampled = min((_SAMPLED + 2 * count) * POOLED_CLIPS**2 // size**2, len(self.files))
        digests: list[str] = []
        excerpts: list[np.ndarray] = []
        for digest, firsts in _spread(self.index.places(query.direction), sampled).items():
            parts = [(x - size + 1, x + POOLED_CLIPS + size - 1) for x in firsts]  # Every peak that overlaps a mean.
            excerpts += self.read(digest, query, parts)
            digests += [digest] * len(parts)
        curves = np.split(query.scores(np.concatenate(excerpts)), np.cumsum([*map(len, excerpts)])[:-1])
        order = np.argsort([-peaks(x, size).max() for x in curves], kind="stable")
        return [*dict.fromkeys(digests[x] for x in order)][:count]


def _spread(places: Iterator[tuple[str, int]], count: int) -> dict[str, list[int]]:
    """The first places, by video. No video gets so many that it crowds out the rest."""
    chosen: dict[str, list[int]] = defaultdict(list)
    for digest, first in islice(places, _MOST_PLACES * count):
        if len(chosen[digest]) < _PLACES_IN_A_VIDEO:
            chosen[digest].append(first)
        if len(chosen) == count:
            break
    return chosen


def common_folder(paths: list[Path]) -> Path:
    """Paths on several of Windows' drives have none, and then those on the first drive stand for all."""
    resolved = [x.resolve() for x in paths]
    drive = min(x.drive for x in resolved)
    return Path(os.path.commonpath([x for x in resolved if x.drive == drive]))
