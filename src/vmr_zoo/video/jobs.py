"""Encoding whatever the cache lacks, alone or beside other processes."""

import logging
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from typing import TypeVar

import numpy as np
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from vmr_zoo.errors import InputError, require
from vmr_zoo.video.cache import Digests, Extent, VideoCache, VideoFeatures, VideoFile
from vmr_zoo.video.decoding import Clips, blamed_on, shows_first_track
from vmr_zoo.video.encoder import Encoder

T = TypeVar("T")
_PACE_SECONDS = 3600  # Videos differ much in their cost per byte, so the time left goes by a long stretch.

log = logging.getLogger(__name__)


@dataclass
class Outcome:
    """What became of each file. The first two are in the order in which the files were given."""

    videos: list[VideoFile] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    extents: dict[str, Extent] = field(default_factory=dict)  # By digest.
    encoded: int = 0  # By this process.
    left_out: Counter[str] = field(default_factory=Counter)  # The folders' other files, by suffix.


def encode_missing(paths: Sequence[Path], encoder: Encoder, cache: VideoCache) -> Outcome:
    """On return each file has its features, or a failure that says why not.

    Processes that share a cache share the work: each skips the videos that another has in hand, and comes back to
    them at the end, in case that one was killed.
    """
    return _Job(encoder, cache).run(paths)


def _own_share_first(paths: list[Path]) -> list[Path]:
    """SLURM's tasks start far apart, which spares most double work even where locks do not reach across machines."""

    def number(name: str, default: int) -> int:
        return int(value) if (value := os.environ.get(f"SLURM_{name}", "")).isdecimal() else default

    tasks = number("NTASKS", 1)
    rank = number("ARRAY_TASK_ID", 0) * tasks + number("PROCID", 0)
    count = max(number("ARRAY_TASK_COUNT", 1) * tasks, 1)
    first = rank % count * len(paths) // count
    return paths[first:] + paths[:first]


class _Job:
    def __init__(self, encoder: Encoder, cache: VideoCache) -> None:
        self.encoder, self.cache, self.digests = encoder, cache, Digests()
        self.outcome = Outcome()
        self.settled: dict[Path, VideoFile | str] = {}

    def run(self, paths: Sequence[Path]) -> Outcome:
        if todo := [x for x in paths if not ((video := self.digests.recall(x)) and self._settle(video))]:
            with progress_bars() as bars:
                progress = _Progress(todo, bars)
                for path in [x for x in _own_share_first(todo) if not self._attempt(x, progress, wait=False)]:
                    self._attempt(path, progress, wait=True)
        self.outcome.videos = [x for path in paths if isinstance(x := self.settled[path], VideoFile)]
        self.outcome.failures = [x for path in paths if isinstance(x := self.settled[path], str)]
        return self.outcome

    def _settle(self, video: VideoFile) -> bool:
        """Take the video's fate from the cache, if it is there."""
        if extent := self.cache.extent(video.digest):
            self.outcome.extents[video.digest], self.settled[video.path] = extent, video
        elif failure := self.cache.failure(video):
            self.settled[video.path] = failure
        return video.path in self.settled

    def _settle_unmarked(self, video: VideoFile) -> bool:
        """Features of a file's first track nearly always are the right ones, and its header tells."""
        if not ((extent := self.cache.extent(video.digest, unmarked=True)) and shows_first_track(video.path)):
            return False
        self.cache.mark(video.digest, extent)
        self.outcome.extents[video.digest], self.settled[video.path] = extent, video
        return True

    def _attempt(self, path: Path, progress: "_Progress", wait: bool) -> bool:
        """False if another process has the video in hand."""
        try:
            video = self.digests.identify(path)
            with self.cache.claim(video.digest, wait) as is_ours:
                if not is_ours:
                    return False
                with blamed_on(path):
                    if not (self._settle(video) or self._settle_unmarked(video)):
                        self._encode(video, progress)
                        self._settle(video)
        except InputError as error:
            self.settled[path] = str(error)
        progress.finish(path, has_begun=self.outcome.encoded > 0)
        return True

    def _encode(self, video: VideoFile, progress: "_Progress") -> None:
        changed = f"{video.path} changed while it was read. Try again once it is complete."
        try:
            clips = Clips(video.path, self.cache.clip_seconds)
            features = self.encoder.frames(progress.frames(video.path, clips))
        except InputError as error:
            require(not video.has_changed(), changed)
            if not isinstance(error.__context__, OSError | MemoryError):  # These are the machine's faults, and pass.
                self.cache.write_failure(video, str(error))
            raise
        require(not video.has_changed(), changed)
        self.cache.write(video.digest, VideoFeatures(features.numpy(), round(clips.duration, 3)))
        self.outcome.encoded += 1


class _Progress:
    """A bar over the files' bytes, which are known without opening them, and a line for each file that is encoded."""

    def __init__(self, paths: Sequence[Path], bars: Progress) -> None:
        self.sizes = dict.fromkeys(paths, 0)
        for path in paths:
            with suppress(OSError):
                self.sizes[path] = path.stat().st_size
        self.bars, self.files, self.done = bars, 0, 0
        self.task = bars.add_task("videos", total=sum(self.sizes.values()))

    def frames(self, path: Path, clips: Clips) -> Iterator[np.ndarray]:
        left = self.bars.tasks[0].time_remaining  # A job's log has no bar to show it.
        estimate = "" if left is None else f", about {timedelta(seconds=left)} left"
        log.info(f"Encoding {self.files + 1} of {len(self.sizes)}{estimate}: {path}")
        for number, frame in enumerate(clips):
            share = min(number / (clips.expected or np.inf), 1)
            self.bars.update(self.task, description=path.name, completed=self.done + share * self.sizes[path])
            yield frame

    def finish(self, path: Path, has_begun: bool) -> None:
        """Until encoding has begun, files are only renamed ones, which say nothing of the pace."""
        self.files += 1
        self.done += self.sizes[path]
        (self.bars.update if has_begun else self.bars.reset)(self.task, completed=self.done)


@contextmanager
def progress_bars() -> Iterator[Progress]:
    """On standard error, and gone when done."""
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    console = Console(stderr=True)
    with Progress(
        *columns,
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not console.is_terminal,
        speed_estimate_period=_PACE_SECONDS,
    ) as bars:
        yield bars


def tracked(bars: Progress, items: Iterable[T], name: str, total: int | None) -> Iterator[T]:
    task = bars.add_task(name, total=total)
    try:
        for item in items:
            yield item
            bars.advance(task)
    finally:
        bars.remove_task(task)
