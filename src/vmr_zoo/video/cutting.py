"""Cutting a moment out of a video."""

import logging
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from fractions import Fraction
from os import PathLike
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import OutputContainer
from av.filter import Graph
from av.video.reformatter import ColorPrimaries, ColorRange, Colorspace, ColorTrc

from vmr_zoo.errors import require
from vmr_zoo.files import atomic, make_folder
from vmr_zoo.video import Hit
from vmr_zoo.video.colour import ACCURATE
from vmr_zoo.video.decoding import fitted, frames_from, opened, upright
from vmr_zoo.video.tracks import sound_track

_TICK = Fraction(1, 90000)
_SAMPLE_RATE = 48000
_LEAD = 2.0  # Seconds by which a file's sound may lie ahead of its picture.
_PATIENCE = 10.0  # Seconds past the moment's end for which one track is read while the other is awaited.
_SLIP = 0.05  # Seconds by which sound may be off before anyone notices.
_SHORTEST = 1e-3  # Seconds for which a frame is shown.
_PREVIEW_SIDE = 640
_QUICK = {"preset": "superfast", "crf": "26"}

log = logging.getLogger(__name__)


def cut(hit: Hit, path: str | PathLike[str], *, preview: bool = False, check: Callable[[], None] | None = None) -> None:
    """Write the moment, upright and with its sound, to a new mp4 file. Encoding it anew makes the cut exact.

    It holds 8-bit H.264 in BT.709 and stereo AAC, which any browser plays. HDR is tone-mapped.

    Args:
        preview: Make it quickly and small, with square pixels and at most 640 of them a side.
        check: Called for each frame of picture or sound. If it raises an error, the work stops and no file is left.
    """
    path, source = Path(path).expanduser(), Path(hit.video)
    require(not path.exists(), f"{path} exists already.")
    require(hit.end - hit.start >= _SHORTEST, f"The moment from {hit.start:g} to {hit.end:g} s is too short to cut.")
    with opened(source) as (file, video):
        rate, aspect, audible = video.guessed_rate, video.sample_aspect_ratio, sound_track(source, file) is not None
        if file.streams.audio and not audible:
            log.warning(f"The sound of {source} is in a codec that FFmpeg lacks, or is damaged, so the cut is silent.")
    check = check or (lambda: None)
    make_folder(path.parent)
    with atomic(path) as draft, av.open(str(draft.resolve()), "w", "mp4", {"movflags": "faststart"}) as target:
        picture = _Picture(target, rate or Fraction(25), aspect or Fraction(1), hit.start, hit.end, preview)
        sound = _Sound(target, hit.end - hit.start, check) if audible else None
        awaited = {av.VideoFrame, av.AudioFrame} if sound else {av.VideoFrame}
        with closing(frames_from(source, hit.start - _LEAD, sound=True)) as frames:
            for time, frame in frames:
                check()
                if isinstance(frame, av.VideoFrame):
                    picture.add(time, frame)
                elif sound:
                    sound.add(time - hit.start, frame)
                    if picture.stream.codec_context.is_open:  # Nothing can be written before its size is known.
                        sound.write()
                if time >= hit.end:
                    awaited.discard(type(frame))
                if not awaited or time > hit.end + _PATIENCE:
                    break
        picture.finish()
        if sound:
            sound.finish()


class _Sound:
    """The sound stream. Each stretch of one format and with no jump in its clock is converted, and put at its time.

    Silence fills a gap, and an overlap is dropped, so that the sound stays with its picture.
    """

    def __init__(self, target: OutputContainer, seconds: float, check: Callable[[], None]) -> None:
        self.target, self.length, self.check = target, round(seconds * _SAMPLE_RATE), check
        self.stream = target.add_stream("aac", _SAMPLE_RATE, layout="stereo")
        self.packets: list[av.Packet] = []
        self.converter: Graph | None = None
        self.form: tuple[str, str, int] | None = None
        self.due = 0.0  # When the stretch's next frame should start.
        self.position = self.encoded = 0  # Samples: where the converter's next output belongs, and how many are done.

    def add(self, time: float, frame: av.AudioFrame) -> None:
        form = frame.format.name, frame.layout.name, frame.rate
        if form != self.form or abs(time - self.due) > _SLIP:
            self._convert(None)
            self.converter = _converter(frame)
            self.form, self.due, self.position = form, time, round(time * _SAMPLE_RATE)
        self.due += frame.samples / frame.rate
        frame.pts = None  # The times are kept here.
        self._convert(frame)

    def write(self) -> None:
        self.target.mux(self.packets)
        self.packets.clear()

    def finish(self) -> None:
        self._convert(None)
        self.packets += self.stream.encode(None)
        self.write()

    def _convert(self, frame: av.AudioFrame | None) -> None:
        for converted in _filtered(self.converter, frame) if self.converter else ():
            while (gap := min(self.position, self.length) - self.encoded) > 0:
                self._encode(np.zeros((2, min(gap, _SAMPLE_RATE)), np.float32))
            first, last = self.encoded - self.position, min(self.length - self.position, converted.samples)
            if 0 <= first < last:
                self._encode(converted.to_ndarray()[:, first:last])
            self.position += converted.samples

    def _encode(self, samples: np.ndarray) -> None:
        self.check()
        frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples), format="fltp", layout="stereo")
        frame.rate, frame.pts, frame.time_base = _SAMPLE_RATE, self.encoded, Fraction(1, _SAMPLE_RATE)
        self.encoded += frame.samples
        self.packets += self.stream.encode(frame)


def _converter(like: av.AudioFrame) -> Graph:
    """To the cut's format. Of channels that FFmpeg cannot place, such as ambisonic ones, the first stands for all."""
    source = "abuffer", f"sample_rate={like.rate}:sample_fmt={like.format.name}:channel_layout={like.layout.name}"
    wanted = "aformat", f"sample_rates={_SAMPLE_RATE}:sample_fmts=fltp:channel_layouts=stereo"
    try:
        return _chained(source, wanted)
    except av.FFmpegError:
        return _chained(source, ("pan", "mono|c0=c0"), wanted)


def _chained(*filters: tuple[str, str]) -> Graph:
    graph = Graph()
    graph.link_nodes(*(graph.add(*x) for x in filters), graph.add("abuffersink")).configure()
    return graph


def _filtered(graph: Graph, frame: av.AudioFrame | None) -> Iterator[Any]:
    graph.push(frame)
    with suppress(av.BlockingIOError, av.EOFError):  # It wants more, or has been flushed.
        while True:
            yield graph.pull()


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
