"""Frames for figures, and search results as pictures."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import av
import numpy as np
from PIL import Image

from vmr_zoo.errors import require
from vmr_zoo.types import Annotation, Moment
from vmr_zoo.video import Hit
from vmr_zoo.video.decoding import frame_at, opened

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_FRAMES = 64


def thumbnail(path: Path, time: float, size: int | None = 320) -> Image.Image:
    """The frame at that time as a player shows it: upright, in SDR, with square pixels. No side is over `size`."""
    return Image.fromarray(frame_at(path, time, size))


def video_duration(path: Path) -> float:
    """In seconds, by the file's header. It is 0 if that does not say."""
    with opened(path) as (file, _):
        return (file.duration or 0) / av.time_base


def filmstrip(video: str | PathLike[str], count: int = 8, duration: float | None = None) -> list[np.ndarray]:
    """For `plot_qualitative`: the RGB frame at the centre of each of `count` equal parts of a video file.

    Args:
        duration: The seconds to cover, from the start. By default the whole file.
    """
    path = Path(video).expanduser()
    require(0 < count <= _MOST_FRAMES, f"A filmstrip has from 1 to {_MOST_FRAMES} frames, not {count}.")
    duration = duration or video_duration(path)
    require(duration > 0, f"{path} does not say how long it is. Give its duration.")
    return [frame_at(path, (part + 0.5) * duration / count, 480) for part in range(count)]


def plot_hits(
    hits: Sequence[Hit],
    *,
    ranks: Sequence[int] | None = None,
    curve: Sequence[tuple[float, float]] = (),
    ax: "Axes | None" = None,
) -> "Figure":
    """One query's moments in one video, on a timeline, each with the frame at its centre.

    `ranks`, `curve` and `ax` are those of `plot_timeline`.
    """
    from vmr_zoo.plots import plot_timeline

    require(len({(x.video, x.query) for x in hits}) == 1, "A picture shows the hits of one query in one video.")
    path = Path(hits[0].video)
    duration = max(video_duration(path), *(x.end for x in hits))
    thumbnails = [frame_at(path, (x.start + x.end) / 2, 640) for x in hits]
    moments = [Moment(x.start, x.end, x.score) for x in hits]
    annotation = Annotation(0, path.name, hits[0].query, duration)
    return plot_timeline(annotation, moments, thumbnails, ranks=ranks, curve=curve, ax=ax)
