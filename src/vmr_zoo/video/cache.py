"""The cache that `index`, `search`, `serve` and `extract` share.

It knows a video file by its content, without reading it each time, and keeps the features under that digest.
"""

import hashlib
import logging
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from filelock import FileLock, Timeout
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file, save

from vmr_zoo.errors import InputError
from vmr_zoo.files import atomic, make_folder

_DIGESTS_VERSION = 1

_FEATURES_VERSION = 2
_FAILURES_VERSION = 2  # Raise it when more files can be read.
_PLAYED = {"track": "played"}  # Features without this mark are of their file's first track.
_PATH = "\0"  # Stands for the file in a stored message, since its name may change.


log = logging.getLogger(__name__)


class FileState(NamedTuple):
    """What the file system changes when a file is written to. A program can set back the mtime, but not the ctime."""

    size: int
    mtime_ns: int
    ctime_ns: int

    @classmethod
    def of(cls, facts: os.stat_result) -> "FileState":
        return cls(facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns)


class VideoFile(NamedTuple):
    path: Path
    digest: str  # Of all its bytes.
    state: FileState

    def has_changed(self) -> bool:
        try:
            return FileState.of(self.path.stat()) != self.state
        except OSError:
            return True


def cache_folder() -> Path:
    shared = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    return Path(os.environ.get("VMR_ZOO_CACHE") or shared / "vmr-zoo").expanduser()


def short_hash(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:32]


class Digests:
    """Remembers each file's digest under its path, and under its inode.

    The path outlasts a remount, at which some file systems number their files anew. The inode outlasts a folder's
    rename. Each memo is a file of its own, so processes on several machines need no lock.
    """

    def __init__(self) -> None:
        self.folder = cache_folder() / f"digests-{_DIGESTS_VERSION}"

    def recall(self, path: Path) -> VideoFile | None:
        """The file, if it has been read before and has not changed."""
        with suppress(OSError):
            facts = path.stat()
            for memo in self._memos(path, facts):
                with suppress(OSError, UnicodeError):
                    if re.fullmatch("[0-9a-f]{32}", digest := memo.read_text()):
                        return VideoFile(path, digest, FileState.of(facts))
        return None

    def identify(self, path: Path) -> VideoFile:
        if known := self.recall(path):
            return known
        try:
            with path.open("rb") as file:
                facts = os.fstat(file.fileno())
                digest = hashlib.file_digest(file, "sha256").hexdigest()[:32]
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from None
        with suppress(InputError):  # `VideoCache` reports a folder that cannot be written to.
            for memo in self._memos(path, facts):
                make_folder(memo.parent)
                with atomic(memo) as draft:
                    draft.write_text(digest)
        return VideoFile(path, digest, FileState.of(facts))

    def _memos(self, path: Path, facts: os.stat_result) -> Iterator[Path]:
        for name in filter(None, (str(path.absolute()), facts.st_ino)):
            key = short_hash((name, *FileState.of(facts)))
            yield self.folder / f"{key[:2]}/{key}"


class VideoFeatures(NamedTuple):
    features: np.ndarray  # (clips, width)
    duration: float


class Extent(NamedTuple):
    clips: int
    duration: float


class VideoCache:
    """One encoder's features at one clip length: a float16 file for each video, which is whole or absent.

    What cannot be written is kept in memory, after one warning.
    """

    def __init__(self, fingerprint: str, clip_seconds: float) -> None:
        self.fingerprint, self.clip_seconds = fingerprint, float(clip_seconds)
        self.folder = cache_folder() / f"features-{_FEATURES_VERSION}" / f"{fingerprint}-{self.clip_seconds}s"
        self._unsaved: dict[str, VideoFeatures] = {}
        self._warned = False

    def extent(self, digest: str, unmarked: bool = False) -> Extent | None:
        """None if the features are missing or damaged.

        Args:
            unmarked: Also take those that do not say that they are of the track which a player shows.
        """
        if made := self._unsaved.get(digest):
            return Extent(len(made.features), made.duration)
        try:
            with safe_open(self._path(digest), "np") as file:
                metadata = file.metadata()
                extent = Extent(file.get_slice("features").get_shape()[0], float(metadata["duration"]))
                return extent if unmarked or _PLAYED.items() <= metadata.items() else None
        except (OSError, SafetensorError):
            return None

    def read(self, digest: str) -> np.ndarray:
        """(clips, width) in float32."""
        if made := self._unsaved.get(digest):
            return made.features.astype(np.float32)
        with self._needed(), safe_open(self._path(digest), "pt") as file:
            return file.get_tensor("features").float().numpy()  # NumPy converts far more slowly.

    def parts(self, digest: str, width: int, parts: Iterable[tuple[int, int]]) -> Iterator[np.ndarray]:
        """(clips, width) in float16, from each first clip to each stop.

        safetensors would map the file, which takes twice as long as reading it.
        """
        if made := self._unsaved.get(digest):
            yield from (made.features[first:stop] for first, stop in parts)
            return
        with self._needed(), self._path(digest).open("rb") as file:
            start = 8 + int.from_bytes(file.read(8), "little")  # The header begins with its own length.
            for first, stop in parts:
                clips = np.empty((stop - first, width), np.float16)
                file.seek(start + first * clips.strides[0])
                if file.readinto(clips.data) < clips.nbytes:
                    raise OSError("truncated")
                yield clips

    def write(self, digest: str, made: VideoFeatures) -> None:
        made = VideoFeatures(np.ascontiguousarray(made.features, np.float16), made.duration)
        if not self._save_features(digest, made):
            self._unsaved[digest] = made

    def mark(self, digest: str, extent: Extent) -> None:
        """Note that unmarked features are of the right track."""
        self._save_features(digest, VideoFeatures(load_file(self._path(digest))["features"], extent.duration))

    def failure(self, video: VideoFile) -> str | None:
        """Why this content could not be decoded, if that has been tried."""
        try:
            return self._failure_path(video).read_text("utf-8", "replace").replace(_PATH, str(video.path))
        except OSError:
            return None

    def write_failure(self, video: VideoFile, message: str) -> None:
        self.save(self._failure_path(video), message.replace(str(video.path), _PATH).encode(errors="replace"))

    @contextmanager
    def claim(self, name: str, wait: bool) -> Iterator[bool]:
        """Whether this process may do the named job. The system frees a killed process's claims."""
        with ExitStack() as held:
            is_ours = True
            with suppress(OSError):  # With no lock, work may be done twice, and that does no harm.
                try:
                    held.enter_context(FileLock(self.folder / "locks" / name[:2] / name, timeout=-1 if wait else 0))
                except Timeout:
                    is_ours = False
            yield is_ours

    def save(self, path: Path, content: bytes) -> bool:
        """Write any file of the cache, and tell whether that worked."""
        try:
            make_folder(path.parent)
            with atomic(path) as draft:
                draft.write_bytes(content)
        except InputError as error:
            if not self._warned:
                log.warning(f"Nothing is cached ({error}) Set VMR_ZOO_CACHE to a folder that you can write to.")
            self._warned = True
            return False
        return True

    @contextmanager
    def _needed(self) -> Iterator[None]:
        try:
            yield
        except (OSError, SafetensorError):
            raise InputError(f"The cache in {self.folder} has lost features. Run the command again.") from None

    def _save_features(self, digest: str, made: VideoFeatures) -> bool:
        metadata = {"duration": str(made.duration)} | _PLAYED
        return self.save(self._path(digest), save({"features": made.features}, metadata))

    def _path(self, digest: str) -> Path:
        return self.folder / f"{digest[:2]}/{digest}.safetensors"

    def _failure_path(self, video: VideoFile) -> Path:
        # Another FFmpeg gets its own try.
        return self._path(video.digest).with_suffix(f".failed-{_FAILURES_VERSION}-{av.__version__}")
