"""Cropping long training videos, so that their moments keep their resolution."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import torch

from vmr_zoo.errors import require
from vmr_zoo.types import Annotation, Sample

STRETCH = 1.2
"""A video up to this many times as long as a crop, or as any in training, is read whole. Past it, models soon fail."""

MOST_CLIPS = 1024
"""Those of a crop where the data has no `max_clips`."""

_LONG_MOMENT = 100.0  # Seconds, assumed under weak supervision.


def whole_up_to(usual: float, longest: float) -> float:
    """The seconds that a model reads in one pass, from its training videos'. A few far longer ones taught it little."""
    return STRETCH * min(longest, 2 * usual)


def usual_and_longest(lengths: Sequence[float]) -> tuple[float, float]:
    """The usual length is the 90th percentile."""
    return sorted(lengths)[int(0.9 * len(lengths))], max(lengths)


def crop_sizes(
    records: Sequence[Annotation], clips: Mapping[str, int], max_clips: int | None, supervised: bool = True
) -> dict[str, int]:
    """The clips of a crop, for each long video of a train split.

    They are `max_clips`, unless that could not hold a long window twice. A crop then has more, which are pooled.
    """
    seconds = 2 * (float(np.quantile(_window_lengths(records) or [0], 0.95)) if supervised else _LONG_MOMENT)
    sizes = {x.vid: max(max_clips or MOST_CLIPS, math.ceil(seconds * clips[x.vid] / x.duration)) for x in records}
    return {vid: size for vid, size in sizes.items() if clips[vid] > STRETCH * size}


def check_pooling(records: Sequence[Annotation], clips: Mapping[str, int], max_clips: int | None) -> None:
    """Refuse to pool whole videos so far that most windows could not be hit."""
    pooled = [x for x in records if max_clips and clips[x.vid] > max_clips]
    erased = sum(2 * length < x.duration / (max_clips or 1) for x in pooled for length in _window_lengths([x]))
    require(
        2 * erased <= len(_window_lengths(records)),
        f"Pooled to {max_clips} clips (max_clips), {erased} training windows would be shorter than half a clip. Give "
        "--data.crop true, which trains on crops at the videos' own resolution.",
    )


def _window_lengths(records: Sequence[Annotation]) -> list[float]:
    return [end - start for x in records for start, end in x.windows]


def random_crop(sample: Sample, size: int, max_clips: int | None, seed: int | None) -> Sample:
    """Any that holds one of the sample's windows, or lies within it. Where clips are rated instead, any at all."""
    windows, seconds, last = sample.annotation.windows, sample.clip_seconds, len(sample.all_clips) - size
    generator = None if seed is None else torch.Generator().manual_seed(seed)
    which, where = torch.rand(2, dtype=torch.float64, generator=generator).tolist()
    low, high = 0, last
    if windows:
        start, end = windows[int(which * len(windows))]
        low, high = sorted(min(max(x, 0), last) for x in (math.ceil(end / seconds) - size, int(start / seconds)))
    return sample.cropped(low + int(where * (high - low + 1)), size, max_clips)
