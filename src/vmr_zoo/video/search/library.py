"""A set of videos that is ready to be searched."""

import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from vmr_zoo.files import printable
from vmr_zoo.video.cache import VideoCache, VideoFile
from vmr_zoo.video.jobs import Outcome
from vmr_zoo.video.search.index import Index
from vmr_zoo.video.search.scores import Query

_BUDGET = 150_000  # What a query may read, in clips.
_VISIT = 500  # What opening a video costs, in clips.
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

    def shortlist(self, query: Query, least: int) -> Iterator[str]:
        """The digests of the likeliest videos: as many as a query can afford, or `least` if that is more."""
        if not self.index:
            yield from self.files
            return
        spent = 0
        for rank, digest in enumerate(self.index.shortlist(query)):
            if rank >= least and spent > _BUDGET:
                return
            spent += self.extents[digest].clips + _VISIT
            yield digest


def common_folder(paths: list[Path]) -> Path:
    """Paths on several of Windows' drives have none, and then those on the first drive stand for all."""
    resolved = [x.resolve() for x in paths]
    drive = min(x.drive for x in resolved)
    return Path(os.path.commonpath([x for x in resolved if x.drive == drive]))
