"""Covering a long video with overlapping windows."""

from collections.abc import Callable

import torch
from torch import Tensor

from vmr_zoo.spans import nms
from vmr_zoo.types import Moment

_NMS_THRESHOLD = 0.7


def in_windows(
    find: Callable[[Tensor, float], list[Moment]], video: Tensor, duration: float, clip_seconds: float, seconds: float
) -> list[Moment]:
    """Ask `find(clips, duration)` about windows of `seconds` that overlap by half, and merge its answers.

    A moment shorter than half a window lies whole in one of them. A longer one may come back in pieces.
    """
    size = max(round(seconds / clip_seconds), 2)
    if len(video) <= size:
        return find(video, duration)
    firsts = [*range(0, len(video) - size, size // 2), len(video) - size]
    found, most = [], 1
    for first in firsts:
        offset = first * clip_seconds
        extent = min(size * clip_seconds, duration - offset)
        moments = find(video[first : first + size], extent) if extent > 0 else []
        most = max(most, len(moments))
        for start, end, score in moments:
            at_edge = (first > 0 and start < clip_seconds) or (first < firsts[-1] and end > extent - clip_seconds)
            # The edge may have cut it, and the next window has it whole.
            found.append((offset + start, offset + end, score, at_edge and end - start < extent / 2 - clip_seconds))

    rows = torch.tensor(found, dtype=torch.float64).reshape(1, -1, 4)
    if not rows.numel():
        return []
    whole = rows[..., 3] == rows[..., 3].min()
    spans, scores, real = nms(rows[..., :2], rows[..., 2], whole, _NMS_THRESHOLD, most)
    return [
        Moment(round(start, 4), min(round(end, 4), duration), score)
        for (start, end), score in zip(spans[real].tolist(), scores[real].tolist(), strict=True)
    ]
