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
from vmr_zoo.video.folders import Listing, list_videos
from vmr_zoo.video.jobs import Outcome, encode_missing
from vmr_zoo.video.search.library import Library
from vmr_zoo.video.search.snapshot import Snapshot, Video
from vmr_zoo.video.search.work import release_threads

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


@dataclass
class _Entry:
    """A file of the folder."""

    facts: _Facts
    file: VideoFile | None = None  # Once it can be searched.
    id: str | None = None
    failure: str | None = None
    attempts: int = 0

    def has_changed(self, path: Path) -> bool:
        return not (facts := _facts(path)) or facts.state != self.facts.state


class Progress(NamedTuple):
    indexing: int
    passed_over: list[str]


class Watcher:
    """Keeps a snapshot in step with the folder.

    Args:
        videos: The folder, or one file.
        library: What has been indexed of it.
        on_change: Given the old snapshot and the new, before anyone sees the new one.
    """

    def __init__(
        self, videos: Path, library: Library, encoder: Encoder, on_change: Callable[[Snapshot, Snapshot], None]
    ) -> None:
        self._videos, self.root = videos.expanduser(), root_of(videos)
        self._cache, self._extents, self._digests = library.cache, dict(library.extents), Digests()
        self._encoder, self._on_change = encoder, on_change
        self._lock, self._scanning, self._stopping = Lock(), Lock(), Event()
        self._threads: list[Thread] = []
        self._to_hash: dict[Path, float] = {}  # With the time from which it may be read.
        self._to_encode: dict[Path, _Entry] = {}
        self._unreadable: list[str] = []  # A message for each subfolder that cannot be listed.
        self._has_news, self._scan_cost, self._next_scan = False, 0.0, 0.0

        indexed = {x.path: x for copies in library.files.values() for x in copies}
        found = self._found()
        self._entries = {
            path: _Entry(_Facts(found[path].inode, x.state), x) for path, x in indexed.items() if path in found
        }
        for path in found.keys() - indexed.keys():
            failure = next((x for x in library.failures if str(path) in x), None)
            self._entries[path], self._to_hash[path] = _Entry(found[path], failure=failure), monotonic() + _QUIET
        videos_now, self.progress = self._survey()
        self.snapshot = Snapshot(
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

    def refresh(self) -> Snapshot:
        """For a request that has met a stale path: the snapshot after a scan, if a scan is cheap enough to wait for."""
        if self._scan_cost < _CHEAP_SCAN and self._scanning.acquire(timeout=1):
            try:
                self._scan()
                self._publish()
            finally:
                self._scanning.release()
        return self.snapshot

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
                release_threads()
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
            listing = list_videos([self._videos])
        except InputError:  # The folder is empty, or gone.
            listing = Listing()
        found = {path: facts for path in listing.videos if (facts := _facts(path))}
        if listing.unreadable != self._unreadable:
            self._unreadable, self._has_news = listing.unreadable, True
        self._scan_cost = monotonic() - began
        self._next_scan = monotonic() + max(_LEAST_PAUSE, _PAUSE_PER_COST * self._scan_cost)
        return found

    def _scan(self) -> None:
        found = self._found()
        with self._lock:
            stale = {}
            for path, entry in self._entries.items():
                if (facts := found.get(path)) and facts.state == entry.facts.state:
                    entry.facts = facts  # Some mounts number their files anew.
                else:
                    stale[path] = entry
            for path in stale:
                del self._entries[path]
                self._to_hash.pop(path, None)
                self._to_encode.pop(path, None)
            new = {path: _Entry(facts) for path, facts in found.items() if path not in self._entries}
            _inherit(new, stale)
            self._entries |= new
            self._to_hash |= dict.fromkeys(new, monotonic() + _QUIET)
            if stale or new:
                self._has_news = True

    def _hash(self) -> bool:
        with self._lock:
            now = monotonic()
            due = [(path, self._entries[path]) for path, time in self._to_hash.items() if time <= now]
        for path, entry in due:
            if self._stopping.is_set():
                break
            with self._attempt(path, entry):
                if entry.has_changed(path):  # It still grows, and the next scan will put it in line again.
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
            if entry.has_changed(path):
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
        if entry.has_changed(path):  # What was read is not what is there.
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
                entry.failure, entry.attempts = result, entry.attempts + 1
                if not is_final:  # It may be the machine's fault, and pass.
                    self._to_hash[path] = monotonic() + _FIRST_RETRY * 2 ** (entry.attempts - 1)
            else:
                entry.failure = None

    def _publish(self) -> None:
        with self._lock:
            if not self._has_news:
                return
            self._has_news = False
            videos, progress = self._survey()
        try:
            old = new = self.snapshot
            if videos != [*old.videos.values()]:
                new = Snapshot(videos, self._library(videos, old.library))
                self.ever_listed |= new.library.extents.keys()
            self._on_change(old, new)
        except Exception:
            self._has_news = True
            raise
        self.snapshot, self.progress = new, progress

    def _survey(self) -> tuple[list[Video], Progress]:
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
        return videos, Progress(len(entries) - len(videos) - len(failures), self._unreadable + failures)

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


def _inherit(new: dict[Path, _Entry], stale: dict[Path, _Entry]) -> None:
    """A file that seems to be renamed, or only touched, stays listed while its hash is checked, which may take long."""
    listed = {path: (x, x.file) for path, x in stale.items() if x.file}
    # A rename changes the ctime alone.
    origins = {(x.facts.inode, file.state.size, file.state.mtime_ns): path for path, (x, file) in listed.items()}
    for path, entry in new.items():
        inode, state = entry.facts
        if inode and (origin := origins.pop((inode, state.size, state.mtime_ns), path)) != path:
            old, file = listed.pop(origin)
            entry.file, entry.id = VideoFile(path, file.digest, state), old.id
    for path, (old, file) in listed.items():
        if path in new and not new[path].file and new[path].facts.state.size == file.state.size:
            new[path].file, new[path].id = file, old.id  # With its old state, so a request checks the content.


def _facts(path: Path) -> _Facts | None:
    try:
        facts = path.stat()
    except OSError:
        return None
    return _Facts(facts.st_ino, FileState.of(facts))


def _reason(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"
