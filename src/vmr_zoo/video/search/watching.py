"""Following a folder while it is served.

It polls, since a network mount reports no changes that another machine makes. Scanning, hashing and encoding each have
a thread, so that none waits for a slower one.
"""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from threading import Event, Lock, Thread
from time import monotonic
from typing import Any, NamedTuple, cast

import numpy as np

from vmr_zoo.errors import InputError
from vmr_zoo.video.cache import Digests, FileState, VideoFile
from vmr_zoo.video.encoder import Encoder
from vmr_zoo.video.folders import video_files
from vmr_zoo.video.jobs import Outcome, encode_missing
from vmr_zoo.video.search.library import Library
from vmr_zoo.video.search.listing import Listing, Video

_TICK = 0.25  # Seconds, as are the next four.
_LEAST_PAUSE = 1.0
_QUIET = 2.0  # For which a file must stay as it is, to count as complete.
_FIRST_RETRY = 10.0
_CHEAP_SCAN = 0.25
_PAUSE_PER_COST = 10

log = logging.getLogger(__name__)


class _Facts(NamedTuple):
    inode: int
    state: FileState

    @property
    def lasting(self) -> tuple[int, int, int]:
        """What a rename leaves as it is."""
        return self.inode, self.state.size, self.state.mtime_ns


@dataclass
class _Entry:
    """A file of the folder."""

    facts: _Facts
    file: VideoFile | None = None  # Once it can be searched.
    id: str | None = None
    failure: str | None = None
    retry: float = _FIRST_RETRY


class Progress(NamedTuple):
    indexing: int
    passed_over: list[str]


class Watcher:
    """Keeps a listing in step with the folder.

    Args:
        videos: The folder, or one file.
        library: What has been indexed of it.
        on_change: Given the old listing and the new, before anyone sees the new one, and whether files still wait.
    """

    def __init__(
        self, videos: Path, library: Library, encoder: Encoder, on_change: Callable[[Listing, Listing, bool], None]
    ) -> None:
        self._videos, self.root = videos.expanduser(), root_of(videos)
        self._cache, self._extents, self._digests = library.cache, dict(library.extents), Digests()
        self._encoder, self._on_change = encoder, on_change
        self._lock, self._scanning, self._stopping = Lock(), Lock(), Event()
        self._threads: list[Thread] = []
        self._to_hash: dict[Path, float] = {}  # With the time from which it may be read.
        self._to_encode: dict[Path, _Entry] = {}
        self._has_news, self._scan_cost, self._next_scan = False, 0.0, 0.0

        indexed = {x.path: x for copies in library.files.values() for x in copies}
        found = self._found()
        self._entries = {
            path: _Entry(_Facts(found[path].inode, x.state), x) for path, x in indexed.items() if path in found
        }
        for path in found.keys() - indexed.keys():
            failure = next((x for x in library.failures if str(path) in x), None)
            self._entries[path], self._to_hash[path] = _Entry(found[path], failure=failure), monotonic() + _QUIET
        videos_now, self.progress = self._snapshot()
        self.listing = Listing(
            videos_now, library if len(videos_now) == len(indexed) else self._library(videos_now, library)
        )
        self.ever_listed = {*library.extents}

    def start(self) -> None:
        self._threads = [
            Thread(target=self._repeat, args=[x], daemon=True) for x in (self._poll, self._hash, self._encode)
        ]
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        """An encoding ends at its next frame. A read from a mount that hangs is not waited for."""
        self._stopping.set()
        deadline = monotonic() + 3
        for thread in self._threads:
            thread.join(max(deadline - monotonic(), 0))

    def refresh(self) -> Listing:
        """For a request that has met a stale path: the listing after a scan, if a scan is cheap enough to wait for."""
        if self._scan_cost < _CHEAP_SCAN and self._scanning.acquire(timeout=1):
            try:
                self._scan()
                self._publish()
            finally:
                self._scanning.release()
        return self.listing

    def is_intact(self, file: VideoFile) -> bool:
        """Whether the path still has this content. A chmod or a touch changes only its state."""
        with suppress(OSError, InputError):
            state = FileState.of(file.path.stat())
            return state == file.state or (
                state.size == file.state.size and self._digests.identify(file.path).digest == file.digest
            )
        return False

    def _repeat(self, step: Callable[[], bool]) -> None:
        """`step` tells whether it had anything to do."""
        last = None
        while not self._stopping.is_set():
            try:
                if step():
                    continue
            except _Abandoned:
                continue
            except Exception as error:  # The folder may come back, or the disk get room.
                if last != (last := repr(error)):
                    log.warning(f"Cannot follow the changes in {self._videos} for now: {_reason(error)}")
                self._stopping.wait(_LEAST_PAUSE)
            self._stopping.wait(_TICK)

    def _poll(self) -> bool:
        with self._scanning:
            if monotonic() >= self._next_scan:
                self._scan()
            began = monotonic()
            self._publish()
        self._stopping.wait(monotonic() - began)  # While many files arrive, a large library is not listed without end.
        return False

    def _found(self) -> dict[Path, _Facts]:
        began = monotonic()
        try:
            paths = video_files(self._videos)
        except InputError:  # The folder is empty, or gone.
            paths = []
        found = {path: facts for path in paths if (facts := _facts(path))}
        self._scan_cost = monotonic() - began
        self._next_scan = monotonic() + max(_LEAST_PAUSE, _PAUSE_PER_COST * self._scan_cost)
        return found

    def _scan(self) -> None:
        found = self._found()
        with self._lock:
            stale = {path: x for path, x in self._entries.items() if found.get(path) != x.facts}
            moved = {x.facts.lasting: x for path, x in stale.items() if x.file and x.facts.inode}
            for path in stale:
                del self._entries[path]
                self._to_hash.pop(path, None)
                self._to_encode.pop(path, None)
            new = {path: facts for path, facts in found.items() if path not in self._entries}
            for path, facts in new.items():
                # A file that seems the same stays listed while its hash is checked, which may take long.
                entry, old = _Entry(facts), stale.get(path)
                if (same := moved.pop(facts.lasting, None)) and same.file and same is not old:
                    entry.file, entry.id = VideoFile(path, same.file.digest, facts.state), same.id
                elif old and old.facts.lasting[:2] == facts.lasting[:2]:
                    entry.file, entry.id = old.file, old.id
                self._entries[path], self._to_hash[path] = entry, monotonic() + _QUIET
            self._has_news |= bool(stale or new)

    def _hash(self) -> bool:
        with self._lock:
            now = monotonic()
            due = [(path, self._entries[path]) for path, time in self._to_hash.items() if time <= now]
        for path, entry in due:
            if self._stopping.is_set():
                break
            with self._attempt(path, entry):
                if _facts(path) != entry.facts:  # It still grows, and the next scan will put it in line again.
                    self._postpone(path, entry)
                    continue
                file = self._digests.identify(path)
                if file.digest in self._extents:
                    self._settle(path, entry, file)
                elif extent := self._cache.extent(file.digest):
                    self._extents[file.digest] = extent
                    self._settle(path, entry, file)
                elif failure := self._cache.failure(file):
                    self._settle(path, entry, failure, is_final=True)
                else:
                    self._settle(path, entry, None)
        return bool(due)

    def _encode(self) -> bool:
        with self._lock:
            if not (job := next(iter(self._to_encode.items()), None)):
                return False
        path, entry = job

        def is_wanted() -> bool:
            return not self._stopping.is_set() and self._entries.get(path) is entry

        with self._attempt(path, entry):
            if _facts(path) != entry.facts:
                self._postpone(path, entry)
                return True
            outcome = encode_missing([path], cast(Encoder, _Interruptible(self._encoder, is_wanted)), self._cache)
            self._extents.update(outcome.extents)
            self._settle(path, entry, outcome.videos[0] if outcome.videos else outcome.failures[0])
        return True

    @contextmanager
    def _attempt(self, path: Path, entry: _Entry) -> Iterator[None]:
        """Whatever one file does, the others go on."""
        try:
            yield
        except Exception as error:
            self._settle(
                path, entry, str(error) if isinstance(error, InputError) else f"Cannot read {path}: {_reason(error)}"
            )

    def _postpone(self, path: Path, entry: _Entry) -> None:
        with self._lock:
            if self._entries.get(path) is entry:
                self._to_encode.pop(path, None)
                self._to_hash[path] = monotonic() + _QUIET

    def _settle(self, path: Path, entry: _Entry, result: VideoFile | str | None, is_final: bool = False) -> None:
        """`result` is the file with its features, or why it has none, or None if it is still to be encoded."""
        if _facts(path) != entry.facts:  # What was read is not what is there.
            self._postpone(path, entry)
            return
        with self._lock:
            if self._entries.get(path) is not entry:
                return
            self._to_hash.pop(path, None)
            self._to_encode.pop(path, None)
            file = result if isinstance(result, VideoFile) else None
            if not (file and entry.file and file.digest == entry.file.digest):
                entry.id = None
            entry.file, self._has_news = file, True
            if result is None:
                self._to_encode[path] = entry
            elif isinstance(result, str):
                if result != entry.failure:
                    log.warning(f"Passed over: {result}")
                entry.failure, entry.retry = result, 2 * entry.retry
                if not is_final:  # It may be the machine's fault, and pass.
                    self._to_hash[path] = monotonic() + entry.retry
            else:
                entry.failure = None

    def _publish(self) -> None:
        with self._lock:
            if not self._has_news:
                return
            self._has_news = False
            videos, progress = self._snapshot()
        try:
            old = new = self.listing
            if videos != [*old.videos.values()]:
                new = Listing(videos, self._library(videos, old.library))
                self.ever_listed |= new.library.extents.keys()
            self._on_change(old, new, progress.indexing > 0)
        except Exception:
            self._has_news = True
            raise
        self.listing, self.progress = new, progress

    def _snapshot(self) -> tuple[list[Video], Progress]:
        entries = sorted(self._entries.items(), key=lambda x: x[0].parts)
        taken, videos, depth = {x.id for _, x in entries}, [], len(self.root.parts)
        for path, entry in entries:
            if file := entry.file:
                # An id needs no name, so it outlasts a rename and a restart.
                ids = (f"{file.digest}-{n}" if n else file.digest for n in count())
                entry.id = entry.id or next(x for x in ids if x not in taken)
                taken.add(entry.id)
                videos.append(Video(entry.id, "/".join(path.parts[depth:]), file, self._extents[file.digest].duration))
        failures = [x.failure for _, x in entries if x.failure]
        return videos, Progress(len(entries) - len(videos) - len(failures), failures)

    def _library(self, videos: list[Video], earlier: Library) -> Library:
        outcome = Outcome(videos=[x.file for x in videos], extents={x.digest: self._extents[x.digest] for x in videos})
        return Library(outcome, self._cache, self._videos.resolve(), earlier)


class _Abandoned(BaseException):
    """It is no `Exception`, which would be taken for the video's fault."""


class _Interruptible:
    """An encoder that gives up at the next frame once its video has changed, or the server stops."""

    def __init__(self, encoder: Encoder, is_wanted: Callable[[], bool]) -> None:
        self._encoder, self._is_wanted = encoder, is_wanted

    def __getattr__(self, name: str) -> Any:
        return getattr(self._encoder, name)

    def frames(self, images: Iterable[np.ndarray]) -> Any:
        return self._encoder.frames(map(self._checked, images))

    def _checked(self, image: np.ndarray) -> np.ndarray:
        if not self._is_wanted():
            raise _Abandoned
        return image


def root_of(videos: Path) -> Path:
    videos = videos.expanduser()
    return videos if videos.is_dir() else videos.parent


def _facts(path: Path) -> _Facts | None:
    try:
        facts = path.stat()
    except OSError:
        return None
    return _Facts(facts.st_ino, FileState.of(facts))


def _reason(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"
