"""Cutting a moment out of a video."""

from fractions import Fraction
from os import PathLike
from pathlib import Path

import av
from av.container import OutputContainer

from vmr_zoo.errors import require
from vmr_zoo.files import atomic
from vmr_zoo.video.decoding import opened, start_time, upright
from vmr_zoo.video.search import Hit

_TICK = Fraction(1, 90000)
_SAMPLE_RATE = 48000
_INTERLEAVING = 2.0  # Seconds by which a file's sound may lie ahead of its picture, or behind.


def cut(hit: Hit, path: str | PathLike[str]) -> None:
    """Write the moment, upright and with its sound, to a new mp4 file. Encoding it anew makes the cut exact."""
    path = Path(path)
    require(not path.exists(), f"{path} exists already.")
    with (
        atomic(path) as draft,
        opened(Path(hit.video)) as (source, video),
        av.open(str(draft.resolve()), "w", "mp4") as target,
    ):
        start, end = (start_time(source) + x for x in (hit.start, hit.end))
        picture = _Picture(target, video, start, end)
        sound = target.add_stream("aac", _SAMPLE_RATE) if source.streams.audio else None
        waiting: list[av.AudioFrame] = []  # Nothing can be written before the picture's size is known.

        source.seek(int(max(start - _INTERLEAVING, start_time(source)) * av.time_base))
        for frame in source.decode(video, *source.streams.audio[:1]):
            time = getattr(frame, "time", None) or 0.0
            if time > end + _INTERLEAVING:
                break
            if isinstance(frame, av.VideoFrame):
                picture.add(frame)
            elif isinstance(frame, av.AudioFrame) and start <= time < end:
                frame.pts = None
                waiting.append(frame)
        picture.finish()
        if sound:
            for audio in [*waiting, None]:
                target.mux(sound.encode(audio))


class _Picture:
    """The video stream. A frame is written once the next one tells whether it is on screen within the moment."""

    def __init__(self, target: OutputContainer, source: av.VideoStream, start: float, end: float) -> None:
        self.target, self.start, self.end = target, start, end
        self.stream = target.add_stream("libx264", source.guessed_rate or 25, options={"bf": "0"})
        self.stream.codec_context.time_base = _TICK
        self.shown: av.VideoFrame | None = None
        self.lengths: dict[int, int] = {}

    def add(self, frame: av.VideoFrame) -> None:
        self._write(until=frame.time)
        self.shown = frame

    def finish(self) -> None:
        self._write(until=self.end)
        self._encode(None)

    def _write(self, until: float) -> None:
        if self.shown is None:
            return
        start, end = max(self.shown.time, self.start), min(until, self.end)
        if end - start < 1e-3:
            return
        image = upright(self.shown)
        if not self.stream.codec_context.is_open:
            self.stream.height, self.stream.width = (size - size % 2 for size in image.shape[:2])  # H.264 wants even.
        frame, pts = av.VideoFrame.from_ndarray(image, format="rgb24"), round((start - self.start) / _TICK)
        frame.pts, frame.time_base, self.lengths[pts] = pts, _TICK, round((end - start) / _TICK)
        self._encode(frame)

    def _encode(self, frame: av.VideoFrame | None) -> None:
        for packet in self.stream.encode(frame):
            packet.duration = self.lengths.pop(packet.pts or 0)  # The frame rate may vary.
            self.target.mux(packet)
