"""The served videos at one moment, by id, by name and by content."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple
from unicodedata import normalize

from vmr_zoo.video.cache import VideoFile, short_hash
from vmr_zoo.video.naming import Vids
from vmr_zoo.video.search.library import Library


class Video(NamedTuple):
    id: str  # Its digest, with a number if it is a further copy.
    name: str  # Its path within the folder.
    file: VideoFile
    duration: float

    @property
    def digest(self) -> str:
        return self.file.digest


class Snapshot:
    """It never changes, so a request sees one state of the folder throughout.

    Attributes:
        videos: By name, in that order.
        version: Equal for equal names and contents.
    """

    def __init__(self, videos: Iterable[Video], library: Library) -> None:
        self.library, self.seconds = library, library.seconds
        self.videos = {x.name: x for x in videos}
        self.version = short_hash([(x.name, x.digest) for x in self.videos.values()])
        self.by_path = {x.file.path: x for x in self.videos.values()}
        self._copies: dict[str, list[Video]] = defaultdict(list)
        for video in self.videos.values():
            self._copies[video.digest].append(video)

    def with_id(self, key: str) -> Video | None:
        """A copy stands in for one that has gone, as after a move that copies and then deletes."""
        copies = self._copies.get(key.partition("-")[0], [])
        return next((x for x in copies if x.id == key), next(iter(copies), None))

    def with_digest(self, digest: str, vid: str) -> Video | None:
        """Among copies, the one that the vid names."""
        copies = self._copies.get(digest, [])
        if len(copies) > 1:
            copies = [x for x in copies if x.name in self._vids.places(vid)] or copies
        return next(iter(copies), None)

    def named(self, vid: str) -> Video | None:
        """None too if it could be several."""
        places = self._vids.places(vid)
        return self.videos[places[0]] if len(places) == 1 else None

    def containing(self, text: str) -> list[Video]:
        """Those whose name holds each word, in any case."""
        words = _folded(text).split()
        return [video for name, video in self._folded_names if all(x in name for x in words)]

    @cached_property
    def _vids(self) -> Vids:
        return Vids(self.videos)

    @cached_property
    def _folded_names(self) -> list[tuple[str, Video]]:
        return [(_folded(name), video) for name, video in self.videos.items()]


def _folded(text: str) -> str:
    return normalize("NFC", text.casefold())
