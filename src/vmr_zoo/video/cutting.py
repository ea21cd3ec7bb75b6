"""Cutting a moment out of a video."""

from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from os import PathLike
from pathlib import Path

import av
from av.container import OutputContainer
from av.video.reformatter import ColorPrimaries, ColorRange, Colorspace, ColorTrc

from vmr_zoo.errors import require
from vmr_zoo.files import atomic, make_folder
from vmr_zoo.video import Hit
from vmr_zoo.video.colour import ACCURATE
from vmr_zoo.video.decoding import fitted, frames_from, opened, upright

_TICK = Fraction(1, 90000)
_SAMPLE_RATE = 48000
_INTERLEAVING = 2.0  # Seconds by which a file's sound may lie ahead of its picture, or behind.
_SLIP = 0.05  # Seconds by which sound may be off before anyone notices.
_SHORTEST = 1e-3  # Seconds for which a frame is shown.
_PREVIEW_SIDE = 640
_QUICK = {"preset": "superfast", "crf": "26"}


def cut(hit: Hit, path: str | PathLike[str], *, preview: bool = False, check: Callable[[], None] | None = None) -> None:
    """Write the moment, upright and with its sound, to a new mp4 file. Encoding it anew makes the cut exact.

    It holds 8-bit H.264 in BT.709 and stereo AAC, which any browser plays. HDR is tone-mapped.

    Args:
        preview: Make it quickly and small, with square pixels and at most 640 of them a side.
        check: Called for each frame. If it raises an error, the work stops and no file is left.
    """
    path, source = Path(path).expanduser(), Path(hit.video)
    require(not path.exists(), f"{path} exists already.")
    require(hit.end - hit.start >= _SHORTEST, f"The moment from {hit.start:g} to {hit.end:g} s is too short to cut.")
    with opened(source) as (file, video):
        rate, aspect, audible = video.guessed_rate, video.sample_aspect_ratio, bool(file.streams.audio)
    make_folder(path.parent)
    with atomic(path) as draft, av.open(str(draft.resolve()), "w", "mp4", {"movflags": "faststart"}) as target:
        picture = _Picture(target, rate or Fraction(25), aspect or Fraction(1), hit.start, hit.end, preview)
        sound = target.add_stream("aac", _SAMPLE_RATE, layout="stereo") if audible else None
        waiting = []  # Nothing can be written before the picture's size is known.
        for time, frame in frames_from(source, hit.start - _INTERLEAVING, sound=True):
            if check:
                check()
            if time > hit.end + _INTERLEAVING:
                break
            if isinstance(frame, av.VideoFrame):
                picture.add(time, frame)
            elif hit.start <= time < hit.end:
                waiting.append((time - hit.start, frame))
        picture.finish()
        if sound:
            for audio in [*_without_gaps(waiting), None]:
                target.mux(sound.encode(audio))


def _without_gaps(frames: Iterable[tuple[float, av.AudioFrame]]) -> Iterator[av.AudioFrame]:
    """With silence wherever the sound starts late or pauses, so that it stays with its picture."""
    samples = 0
    for time, frame in frames:
        gap = round(time * frame.rate) - samples
        for part in [_silence(frame, gap), frame] if gap > _SLIP * frame.rate else [frame]:
            part.pts, part.time_base = samples, Fraction(1, frame.rate)
            samples += part.samples
            yield part


def _silence(like: av.AudioFrame, samples: int) -> av.AudioFrame:
    silence = av.AudioFrame(like.format.name, like.layout.name, samples)
    silence.rate = like.rate
    for plane in silence.planes:
        plane.update(bytes(plane.buffer_size))
    return silence


class _Picture:
    """The video stream. A frame is written once the next one tells whether it is on screen within the moment."""

    def __init__(
        self, target: OutputContainer, rate: Fraction, aspect: Fraction, start: float, end: float, preview: bool
    ) -> None:
        self.target, self.aspect, self.start, self.end = target, aspect, start, end
        self.preview = preview
        self.stream = target.add_stream("libx264", rate, options={"bf": "0"} | (_QUICK if preview else {}))
        codec = self.stream.codec_context
        codec.time_base, codec.color_range = _TICK, ColorRange.MPEG
        codec.colorspace, codec.color_primaries, codec.color_trc = (
            Colorspace.ITU709,
            ColorPrimaries.BT709,
            ColorTrc.BT709,
        )
        self.shown: av.VideoFrame | None = None
        self.reached = start
        self.lengths: dict[int, int] = {}

    def add(self, time: float, frame: av.VideoFrame) -> None:
        self._write(self.shown or frame, until=min(time, self.end))
        self.shown = frame

    def finish(self) -> None:
        if self.shown:
            self._write(self.shown, until=self.end)
        self._encode(None)

    def _write(self, shown: av.VideoFrame, until: float) -> None:
        if until - self.reached < _SHORTEST:
            return
        size = fitted(shown, _PREVIEW_SIDE, self.aspect) if self.preview else None
        image, codec = upright(shown, size), self.stream.codec_context
        if not codec.is_open:
            codec.height, codec.width = (max(side - side % 2, 2) for side in image.shape[:2])  # H.264 wants even.
            aspect = 1 / self.aspect if shown.rotation % 180 else self.aspect
            codec.sample_aspect_ratio = Fraction(1) if self.preview else aspect
        frame = av.VideoFrame.from_ndarray(image, format="rgb24").reformat(
            codec.width,
            codec.height,
            "yuv420p",
            dst_colorspace=Colorspace.ITU709,
            dst_color_range=ColorRange.MPEG,
            interpolation=ACCURATE,
            threads=1,
        )
        pts = round((self.reached - self.start) / _TICK)
        frame.pts, frame.time_base, self.lengths[pts] = pts, _TICK, round((until - self.reached) / _TICK)
        self._encode(frame)
        self.reached = until

    def _encode(self, frame: av.VideoFrame | None) -> None:
        for packet in self.stream.encode(frame):
            packet.duration = self.lengths.pop(packet.pts or 0)  # The frame rate may vary.
            self.target.mux(packet)
