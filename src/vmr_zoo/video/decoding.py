"""Frames by timestamp. Times count from the start of the file, as a player shows them."""

import logging
import math
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from itertools import chain, repeat
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter

from vmr_zoo.errors import InputError, require
from vmr_zoo.video.colour import check_colours, matrix_of, needs_mapping, rgb
from vmr_zoo.video.reader import FrameReader, open_container, packets, start_time
from vmr_zoo.video.tracks import picture_track, picture_tracks, sound_track

DEFAULT_CLIP_SECONDS = 1.0

_SLIVER = 0.05  # A last clip that is shorter than this fraction of the others is not made.
_MAPPED_SIDE = 960  # Tone mapping costs by the pixel, and an encoder reads far fewer than this.
_GRID = 112  # Frames are compared by the means of so many cells a side, each of 2 x 2 of the default encoder's pixels.
_NOISE = 0.03  # The fraction of a picture's contrast by which a cell must change to count.

log = logging.getLogger(__name__)


def check_clip_seconds(clip_seconds: float) -> None:
    require(0.01 <= clip_seconds < math.inf, f"clip_seconds must be at least 0.01, but is {clip_seconds}.")


@contextmanager
def opened(path: Path) -> Iterator[tuple[InputContainer, av.VideoStream]]:
    """The file and the picture that a player shows. Whatever FFmpeg refuses within the block becomes one message."""
    require(path.is_file(), f"There is no video at {path}.")
    require(path.stat().st_size > 0, f"{path} is empty. Copy or download it again.")
    try:
        with open_container(path) as file:
            stream = picture_track(path, file)
            check_colours(path, stream)
            stream.thread_type = "AUTO"
            yield file, stream
    except av.FFmpegError as error:
        raise InputError(f"Cannot decode {path}: {error.strerror}. It may be truncated, damaged or no video.") from None


@contextmanager
def blamed_on(path: Path | str) -> Iterator[None]:
    """Whatever goes wrong within the block becomes one message that names the video, so that others can go on."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # PyAV, NumPy and torch each have their own ways to refuse an odd frame.
        reason = " ".join(str(error).split()).rstrip(".")
        raise InputError(
            f"Cannot use {path}: {reason or 'no reason was given':.300} ({type(error).__name__})."
        ) from error


def shows_first_track(path: Path) -> bool:
    """Whether features that do not say which track they are of, and so are of the first, are the right ones."""
    with suppress(InputError), blamed_on(path), opened(path) as (file, stream):
        return stream.index == picture_tracks(file)[0].index
    return True  # If this FFmpeg cannot open the file, they are the best to be had.


def fitted(frame: av.VideoFrame, longest: int | None, aspect: Fraction | None = None) -> tuple[int, int]:
    """Its width and height, with pixels of that aspect ratio made square, and with no side over `longest`."""
    width = frame.width * float(aspect or 1)
    scale = min(1, (longest or math.inf) / max(width, frame.height))
    return max(round(width * scale), 1), max(round(frame.height * scale), 1)


def upright(frame: av.VideoFrame, size: tuple[int, int] | None = None, *, quick: bool = False) -> np.ndarray:
    """`rgb`, as it is shown. A phone stores its frames as the sensor lay, with a matrix that turns or mirrors."""
    image = rgb(frame, size, quick=quick)
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return image
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5]  # (x, y) is shown at (a x + c y, b x + d y).
    image, across, down = (image.swapaxes(0, 1), c, b) if abs(b) > abs(a) else (image, a, d)
    return np.ascontiguousarray(image[:: -1 if down < 0 else 1, :: -1 if across < 0 else 1])


class Clips:
    """Iterates over the frame on screen at each clip's centre. It holds one at a time, however long the video.

    While the picture stands still, the clips get one and the same array, so that it need be encoded just once.

    Attributes:
        expected: The number of clips that the header promises, if it does.
        duration: In seconds, to the last frame's end. It is known once the iteration has ended.
        damage: By then, the warning that it logged, if it read around damage. The last good frame fills a gap.
    """

    def __init__(self, path: Path, clip_seconds: float) -> None:
        self.path, self.clip_seconds, self.duration = path, clip_seconds, 0.0
        self.damage: str | None = None
        with opened(path) as (file, _):
            self.expected = self._count(file.duration / av.time_base) if file.duration else None

    def _count(self, duration: float) -> int:
        return max(math.ceil(duration / self.clip_seconds - _SLIVER), 1)

    def _clip_of(self, start: float) -> int:
        """The first clip whose centre is not before that time."""
        return max(math.ceil(start / self.clip_seconds - 0.5), 0)

    def __iter__(self) -> Iterator[np.ndarray]:
        clip, shown, picture = 0, None, _Pictures()
        with opened(self.path) as (file, stream):
            reader = FrameReader(self.path, file, stream, self._clip_of)
            for start, _, frame in reader:
                if shown is not None and (count := self._clip_of(start) - clip) > 0:
                    yield from repeat(picture(shown), count)
                    clip += count
                shown = frame
            self.duration, self.damage = reader.duration, reader.damage
            if self.damage:
                log.warning(self.damage)
            if shown is not None and (count := self._count(self.duration) - clip) > 0:
                yield from repeat(picture(shown), count)


class _Pictures:
    """Turns frames into arrays. A frame that differs from the last array by noise alone gets that array again."""

    def __init__(self) -> None:
        self._shrinker = VideoReformatter()  # Setting one up costs more than using it.
        self._last: tuple[np.ndarray, np.ndarray] | None = None

    def __call__(self, frame: av.VideoFrame) -> np.ndarray:
        matrix = matrix_of(frame)
        small = self._shrinker.reformat(frame, _GRID, _GRID, "yuv444p", matrix, matrix, "AREA", threads=1)
        cells = small.to_ndarray().astype(np.int16)
        if self._last is None or np.abs(cells - self._last[0]).max() > _NOISE * np.ptp(cells[0]):
            size = fitted(frame, _MAPPED_SIDE if needs_mapping(frame) else None)
            self._last = cells, upright(frame, size, quick=True)
        return self._last[1]


def frames_from(
    path: Path, time: float, sound: bool = False
) -> Generator[tuple[float, av.VideoFrame | av.AudioFrame], None, None]:
    """Frames with their times, from the one on screen at `time` or an earlier one."""
    # A format with no index, such as MPEG-TS, may land past that frame. So each try starts further back.
    for lead in (0, 2, 10, 60, math.inf):
        with opened(path) as (file, stream):
            if lead < time:
                try:
                    file.seek(int((start_time(file) + time - lead) / (stream.time_base or 1)), stream=stream)
                except av.FFmpegError:  # Some can only be read from their start.
                    continue
            tracks = [stream, track] if sound and (track := sound_track(path, file)) else [stream]
            frames, head = _timed(file, tracks, is_at_start=lead >= time), []
            for start, frame in frames:
                head.append((start, frame))
                if isinstance(frame, av.VideoFrame):
                    if start > time and lead < time:
                        break
                    yield from chain(head, frames)
                    return
        require(lead < time, f"{path} has no frames. It may be truncated.")


def _timed(file: InputContainer, tracks: list[Any], is_at_start: bool) -> Iterator[tuple[float, Any]]:
    """A frame with no timestamp follows the one before, as where a packet of WMA or AMR holds several.

    After a seek, those before their track's first timestamp cannot be placed, and are left out.
    """
    origin, ends = start_time(file), {x.index: 0.0 for x in tracks if is_at_start}
    for packet in (x for x in packets(file, tracks) if x is not None):
        track: Any = packet.stream
        try:
            frames = track.decode(packet)
        except av.FFmpegError:  # It may be damaged, or a seek may have landed within it.
            continue
        # AVI numbers its frames as they are stored, and FFmpeg does not mend that where these codecs reorder them.
        is_counted = file.format.name == "avi" and track.name in ("h264", "hevc") and track.has_b_frames
        for frame in frames:
            follows = frame.pts is None or (is_counted and track.index in ends)
            start = ends.get(track.index) if follows else float(frame.pts * track.time_base) - origin
            if start is not None:
                ends[track.index] = start + _seconds(frame, track)
                yield start, frame


def _seconds(frame: av.VideoFrame | av.AudioFrame, track: Any) -> float:
    if isinstance(frame, av.AudioFrame):
        return frame.samples / frame.rate
    return float((frame.duration or 0) * track.time_base or 1 / (track.guessed_rate or 25))


def frame_at(path: Path, time: float, longest: int | None = None) -> np.ndarray:
    """The frame on screen at one moment, with square pixels, and with no side over `longest`."""
    with opened(path) as (_, stream):
        aspect = stream.sample_aspect_ratio
    frames = frames_from(path, time)
    shown: Any = next(frames)[1]
    for start, frame in frames:
        if start > time:
            break
        shown = frame
    return upright(shown, fitted(shown, longest, aspect))
