"""Reading a video from start to end, around any damage."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import av
from av.container import InputContainer

from vmr_zoo.errors import require

REMUX = "Mend it with `ffmpeg -i FILE new.mp4`."

_SLACK = 1.0  # Seconds by which a whole file's clock may step back, or end before its header says.
_MOST_DAMAGED, _MOST_MISSING = 0.5, 0.2  # Fractions of the video, past which it is refused.
_STRAYS = 8  # When more frames in a row lie in the past, their timestamps are no accident.
_LOOKAHEAD = 8  # Packets.
_RETRIES = 100
_FRAMING = 1024  # More bytes than Matroska puts between two packets.


class Shown(NamedTuple):
    start: float
    end: float
    frame: av.VideoFrame


def open_container(path: Path) -> InputContainer:
    # With a full path and no other protocol, neither a name such as "a:b.mp4" nor a playlist is taken for a URL.
    return av.open(str(path.resolve()), options={"protocol_whitelist": "file"}, metadata_errors="ignore")


def start_time(file: InputContainer) -> float:
    return (file.start_time or 0) / av.time_base


def packets(file: InputContainer, streams: list[Any]) -> Iterator[av.Packet | None]:
    """With None wherever the container cannot be read. The last packets are empty, and flush the decoders."""
    failures = 0
    while failures < _RETRIES:
        try:
            for packet in file.demux(streams):
                failures = 0
                if packet.size:
                    yield packet
            break
        except IndexError:  # At the end, PyAV trips over any stream that began in mid-file.
            break
        except av.FFmpegError:
            failures += 1
            yield None
    for stream in streams:
        packet = av.Packet()
        packet.stream, packet.time_base = stream, stream.time_base
        yield packet


class FrameReader:
    """Iterates over a stream's frames, each at its own time, and then refuses a file of which too much is lost.

    Args:
        clip_of: The clip that a frame which starts at a given time could stand for. Of a clip's frames, all but the
            last may be left out.

    Attributes:
        duration: In seconds. It is known once the iteration has ended.
        damage: By then, a sentence about what could not be read, if anything.
    """

    def __init__(
        self, path: Path, file: InputContainer, stream: av.VideoStream, clip_of: Callable[[float], int]
    ) -> None:
        self.path, self.file, self.stream, self.clip_of = path, file, stream, clip_of
        self.duration = 0.0
        self.damage: str | None = None
        self._origin, self._frame_seconds = start_time(file), 1 / float(stream.guessed_rate or 25)
        self._unit = stream.time_base or Fraction(0)
        self._reached = self._pictured = self._holes = 0.0  # Seconds: of all packets, of the video's, and of neither.
        self._packets = self._faults = self._suspect_until = 0
        self._first_fault = math.inf

    def __iter__(self) -> Iterator[Shown]:
        for shown in self._in_order(self._frames()):
            self.duration = max(self.duration, shown.end)
            yield shown
        require(self.duration > 0, f"{self.path} has no frames. It may be truncated or damaged.")
        self._judge()

    def _seconds(self, ticks: int) -> float:
        return ticks * self._unit.numerator / self._unit.denominator

    def _fault(self, time: float) -> None:
        self._faults, self._first_fault = self._faults + 1, min(self._first_fault, max(time, 0))

    def _video_packets(self) -> Iterator[av.Packet]:
        """On the way, it notes how far the file reaches, and where the container has lost packets."""
        is_matroska, position, byte = "matroska" in self.file.format.name, 0, math.inf
        for packet in packets(self.file, list(self.file.streams)):
            if packet is None or packet.is_corrupt:
                self._fault(self._pictured)
                self._suspect_until = self._packets + _LOOKAHEAD
            if packet is None:
                continue
            if is_matroska and packet.pos is not None:  # It passes over damage without a word.
                if packet.pos > byte + _FRAMING:
                    self._suspect_until = self._packets + 1
                position, byte = packet.pos, (byte if packet.pos == position else packet.pos) + packet.size
            self._note_time(packet)
            if packet.stream is self.stream:
                self._packets += 1
                yield packet

    def _note_time(self, packet: av.Packet) -> None:
        """A pause in the picture is a hole if it follows damage. Elsewhere the frame rate may just vary."""
        # The sound may outlast the picture. A timecode's one packet spans any file.
        if packet.pts is None or not (unit := packet.time_base) or packet.stream.type == "data":
            return
        end = (packet.pts + (packet.duration or 0)) * float(unit) - self._origin
        self._reached = max(self._reached, end)
        if packet.stream is self.stream:
            pause = self._seconds(packet.pts) - self._origin - self._pictured
            if self._packets < self._suspect_until and pause > self._frame_seconds:
                self._fault(self._pictured)
                self._holes += pause
            self._pictured = max(self._pictured, end)

    def _thinned(self) -> Iterator[av.Packet]:
        """Tells the decoder to skip a frame that no other refers to, if a later one will stand for its clip."""
        codec, source = self.stream.codec_context, self._video_packets()
        # Only progressive H.264 marks such frames reliably, and AVI has no true timestamps.
        if codec.name != "h264" or codec.field_order > 1 or self.file.format.name in ("avi", "h264"):
            yield from source
            return
        ahead: deque[tuple[av.Packet, int | None]] = deque()
        while True:
            while len(ahead) < _LOOKAHEAD and (packet := next(source, None)) is not None:
                shows = packet.pts is not None and not packet.is_discard
                ahead.append((packet, self.clip_of(self._seconds(packet.pts or 0) - self._origin) if shows else None))
            if not ahead:
                return
            packet, clip = ahead.popleft()
            needless = clip is not None and any(n == clip and (x.pts or 0) > (packet.pts or 0) for x, n in ahead)
            codec.skip_frame = "NONREF" if needless else "DEFAULT"
            yield packet

    def _frames(self) -> Iterator[Shown]:
        end = 0.0
        for packet in self._thinned():
            try:
                frames = self.stream.decode(packet)
            except av.FFmpegError:
                self._fault(end)
                continue
            for frame in frames:
                start = end if frame.pts is None else self._seconds(frame.pts) - self._origin
                end = start + (self._seconds(frame.duration or 0) or self._frame_seconds)
                if frame.is_corrupt:  # The decoder has patched it up, which serves better than an older frame.
                    self._fault(start)
                yield Shown(start, end, frame)

    def _in_order(self, frames: Iterator[Shown]) -> Iterator[Shown]:
        """Without frames whose timestamp is damaged. One far ahead is believed once the next frame bears it out."""
        clock, strays, leap = 0.0, 0, None
        for shown in frames:
            if leap and shown.start > leap.start - _SLACK:
                clock = leap.start
                yield leap
            elif leap:
                self._fault(clock)
            leap = None
            if shown.start > clock + _SLACK:
                leap = shown
            elif shown.start > clock - _SLACK:
                clock, strays = shown.start, 0
                yield shown
            else:
                self._fault(clock)
                strays += 1
                if strays > _STRAYS:
                    break
        require(
            not strays, f"The clock of {self.path} jumps back at {clock:.1f} s, as where files were joined. {REMUX}"
        )
        if leap:
            yield leap

    def _judge(self) -> None:
        promised = (self.file.duration or 0) / av.time_base
        promised = min(promised, self._seconds(self.stream.duration or 0) or promised)
        reached, remedy = max(self._reached, self.duration), "Copy or download it again."
        if self._faults:
            self.duration = max(self.duration, min(self._pictured, promised))
            lost = self._faults / self._packets + self._holes / self.duration
            require(lost <= _MOST_DAMAGED, f"{self.path} is too damaged: over half of it does not decode. {remedy}")
            self.damage = f"{self.path} is damaged, first at {self._first_fault:.1f} s, and was read around that."
        # Some headers, such as Matroska's, give the last timestamp rather than a length.
        if reached <= promised - _SLACK and abs(self._origin + reached - promised) >= _SLACK:
            require(
                self.file.format.name != "avi",  # It counts its frames, so all after a lost one come early.
                f"{self.path} lacks {promised - reached:.1f} s, and an AVI file does not tell where. {remedy}",
            )
            self.damage = f"{self.path} is truncated: it ends at {reached:.1f} s, before its header says. {remedy}"
            require(reached >= promised * (1 - _MOST_MISSING), self.damage)
