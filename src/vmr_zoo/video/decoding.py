"""Frames by timestamp. Times count from the start of the file, as a player shows them."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer

from vmr_zoo.errors import InputError, require

SUFFIXES = {
    ".3gp",
    ".avi",
    ".flv",
    ".m4v",
    ".mkv",
    ".mov",
    ".mp4",
    ".mpeg",
    ".mpg",
    ".mts",
    ".ogv",
    ".ts",
    ".webm",
    ".wmv",
}
_SHORTFALL = 1.0  # Seconds by which a whole file may end before its header says.
_SLIVER = 0.05  # A last clip that is shorter than this share of the others is not made.


def video_files(path: Path) -> list[Path]:
    """The file itself, or the videos in a folder and its subfolders. Hidden files are passed over."""
    require(path.exists(), f"There is no video or folder at {path}.")
    if not path.is_dir():
        return [path]
    found = [x for x in sorted(path.rglob("*")) if x.suffix.lower() in SUFFIXES and x.is_file()]
    found = [x for x in found if not any(part.startswith(".") for part in x.relative_to(path).parts)]
    require(bool(found), f"{path} holds no video. Looked for {' '.join(sorted(SUFFIXES))}.")
    return found


@contextmanager
def opened(path: Path) -> Iterator[tuple[InputContainer, av.VideoStream]]:
    """The file and its video stream. Whatever FFmpeg refuses within the block becomes one message."""
    require(path.is_file(), f"There is no video at {path}.")
    require(path.stat().st_size > 0, f"{path} is empty. Copy or download it again.")
    try:
        # With a full path and no other protocol, neither a name such as "a:b.mp4" nor a playlist is taken for a URL.
        with av.open(str(path.resolve()), options={"protocol_whitelist": "file"}, metadata_errors="ignore") as file:
            streams = [x for x in file.streams.video if not x.disposition & av.stream.Disposition.attached_pic]
            require(bool(streams), f"{path} has no video stream. It may be sound alone.")
            streams[0].thread_type = "AUTO"
            yield file, streams[0]
    except av.FFmpegError as error:
        raise InputError(f"Cannot decode {path}: {error.strerror}. It may be truncated, or not a video.") from None


def start_time(file: InputContainer) -> float:
    return (file.start_time or 0) / av.time_base


def upright(frame: av.VideoFrame) -> np.ndarray:
    """(height, width, 3) RGB. A phone stores its frames as the sensor lay, with a note of the turn."""
    return np.ascontiguousarray(np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90)))


class Clips:
    """Iterates over the frame on screen at each clip's centre. It holds one at a time, however long the video.

    Attributes:
        expected: The number of clips that the header promises, if it does.
        duration: In seconds, to the last frame's end. It is known once the iteration has ended.
    """

    def __init__(self, path: Path, clip_seconds: float) -> None:
        self.path, self.clip_seconds, self.duration = path, clip_seconds, 0.0
        with opened(path) as (file, _):
            self.expected = self._count(file.duration / av.time_base) if file.duration else None

    def _count(self, duration: float) -> int:
        return max(math.ceil(duration / self.clip_seconds - _SLIVER), 1)

    def __iter__(self) -> Iterator[np.ndarray]:
        clip, shown = 0, None
        with opened(self.path) as (file, stream):
            for start, end, frame in self._frames(file, stream):
                while shown is not None and (clip + 0.5) * self.clip_seconds < start:
                    yield upright(shown)
                    clip += 1
                shown, self.duration = frame, max(self.duration, end)
            if shown is None or self.duration <= 0:
                raise InputError(f"{self.path} has no frames. It may be truncated.")
            for _ in range(clip, self._count(self.duration)):
                yield upright(shown)

    def _frames(self, file: InputContainer, stream: av.VideoStream) -> Iterator[tuple[float, float, av.VideoFrame]]:
        """Each frame with its start and end. A file that stops before its header says is refused."""
        origin, usual = start_time(file), 1 / float(stream.guessed_rate or 25)
        end = reached = 0.0
        for packet in file.demux():  # All streams: the sound may outlast the picture.
            if packet.pts is not None and packet.time_base:
                reached = max(reached, float((packet.pts + (packet.duration or 0)) * packet.time_base))
            for frame in stream.decode(packet) if packet.stream is stream else ():
                start = end if frame.pts is None else frame.time - origin
                end = start + (float(frame.duration * frame.time_base) if frame.duration and frame.time_base else usual)
                yield start, end, frame
        # Matroska's header gives the last timestamp, and the others' a length.
        promised = (file.duration or 0) / av.time_base - (origin if "matroska" in file.format.name else 0)
        reached = max(reached - origin, end)
        require(
            reached > promised - _SHORTFALL,
            f"{self.path} is truncated: it ends at {reached:.1f} s of {promised:.1f} s. Copy or download it again.",
        )


def frame_at(path: Path, time: float) -> np.ndarray:
    """The frame on screen at one moment."""
    with opened(path) as (file, stream):
        time, shown = time + start_time(file), None
        file.seek(int(time * av.time_base))
        for frame in file.decode(stream):
            if shown is not None and frame.time > time:
                break
            shown = frame
        if shown is None:
            raise InputError(f"{path} has no frame at {time:.1f} s.")
        return upright(shown)
