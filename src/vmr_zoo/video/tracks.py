"""Which of a file's tracks a player would show and play: the one marked as the default, or else the first."""

from collections import Counter
from itertools import islice
from pathlib import Path

import av
from av.container import InputContainer
from av.stream import Disposition, Stream

from vmr_zoo.errors import require
from vmr_zoo.video.reader import open_container, packets

_MOVING = 5  # Frames from which a track counts as a film, as in FFmpeg's av_find_best_stream.
_PROBED, _HOPELESS = 100, 10  # Packets: that are read, and that fail. A recording may start within one.
_ASIDE = Disposition.comment | Disposition.hearing_impaired | Disposition.visual_impaired | Disposition.timed_thumbnails


def picture_tracks(file: InputContainer) -> list[av.VideoStream]:
    """All but cover art."""
    return [x for x in file.streams.video if not x.disposition & Disposition.attached_pic]


def picture_track(path: Path, file: InputContainer) -> av.VideoStream:
    """A film comes before a still even if it cannot be decoded, since the still would be searched in silence."""
    tracks = picture_tracks(file)
    require(bool(tracks), f"{path} has no video stream. It may be sound alone.")
    counts = _first_frames(path) if len(tracks) > 1 else Counter()
    track = max(tracks, key=lambda x: (min(x.frames or counts[x.index], _MOVING), bool(x.codec_context), _standing(x)))
    require(track.codec_context is not None, f"{path} is damaged, or in a codec that FFmpeg lacks.")
    return track


def sound_track(path: Path, file: InputContainer) -> av.AudioStream | None:
    """None if there is none that can be decoded. A broadcast may list a track that it never sends, with no rate."""
    tracks = [x for x in file.streams.audio if x.codec_context and x.sample_rate]
    return next((x for x in sorted(tracks, key=_standing, reverse=True) if _decodes(path, x.index)), None)


def _standing(track: Stream) -> tuple[bool, bool]:
    return not track.disposition & _ASIDE, bool(track.disposition & Disposition.default)


def _decodes(path: Path, index: int) -> bool:
    """False if the track's first packets all fail, as encrypted ones do. One that starts late passes."""
    failures = 0
    with open_container(path) as file:
        for packet in islice(packets(file, list(file.streams)), _PROBED):
            if packet is not None and packet.size and packet.stream.index == index:
                try:
                    if packet.decode():
                        return True
                except av.FFmpegError:
                    failures += 1
    return failures < _HOPELESS


def _first_frames(path: Path) -> Counter[int]:
    """How many of the first frames each track has, by its index. Few headers count them."""
    with open_container(path) as file:
        first = islice(packets(file, picture_tracks(file)), _PROBED)
        return Counter(x.stream.index for x in first if x is not None and x.size)
