"""Interval algebra. A span is `[start, end]` along the last axis, and pairs of arguments broadcast."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

__all__ = ["from_centre_width", "generalized_iou", "iou", "nms", "snap", "to_centre_width"]


def length(spans: Tensor) -> Tensor:
    return spans[..., 1] - spans[..., 0]


def intersection(a: Tensor, b: Tensor) -> Tensor:
    return _shared(*_ends(a), *_ends(b))


def _ends(spans: Tensor) -> list[Tensor]:
    """Two arguments that broadcast are far smaller than their result, and kernels are quickest on contiguous ones."""
    return [x.contiguous() for x in spans.unbind(-1)]


def _shared(start: Tensor, end: Tensor, other_start: Tensor, other_end: Tensor) -> Tensor:
    return torch.minimum(end, other_end).sub_(torch.maximum(start, other_start)).clamp_(min=0)


def _measured(spans: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Starts, ends and lengths. An empty span shares nothing, so it can have a length of 1, which avoids 0 / 0."""
    start, end = _ends(spans)
    return start, end, torch.where(end > start, end - start, 1)


def _iou(a: Sequence[Tensor], b: Sequence[Tensor]) -> Tensor:
    shared = _shared(*a[:2], *b[:2])
    return shared / (a[2] + b[2]).sub_(shared)


def hull(a: Tensor, b: Tensor) -> Tensor:
    """The length of the shortest span that holds both."""
    return torch.maximum(a[..., 1], b[..., 1]) - torch.minimum(a[..., 0], b[..., 0])


def share(part: Tensor, whole: Tensor) -> Tensor:
    """`part / whole` with no epsilon to shift an exact 0.5, and a finite gradient where both are 0."""
    return part / torch.where(whole > 0, whole, 1)


def iou(a: Tensor, b: Tensor) -> Tensor:
    """Intersection over union, in [0, 1]. It is 0 for two empty spans."""
    return _iou(_measured(a), _measured(b))


def generalized_iou(a: Tensor, b: Tensor) -> Tensor:
    """IoU minus the fraction of the shortest enclosing span that neither span covers. It lies in [-1, 1]."""
    (start, end), (other_start, other_end) = a.unbind(-1), b.unbind(-1)
    shared = _shared(start, end, other_start, other_end)
    extent = torch.maximum(end, other_end) - torch.minimum(start, other_start)
    union = (end - start) + (other_end - other_start) - shared
    return share(shared, union) - share(extent - union, extent)


def to_centre_width(spans: Tensor) -> Tensor:
    """Turn `[start, end]` along the last axis into `[centre, width]`, so that `[2, 8]` becomes `[5, 6]`."""
    return torch.stack([spans.mean(-1), length(spans)], dim=-1)


def from_centre_width(centre_width: Tensor) -> Tensor:
    """Turn `[centre, width]` along the last axis into `[start, end]`. This is the inverse of `to_centre_width`."""
    centre, width = centre_width.unbind(-1)
    return torch.stack([centre - width / 2, centre + width / 2], dim=-1)


def snap(spans: Tensor, step: float) -> Tensor:
    """Round both ends to multiples of `step`. A span that would become empty gets the step around its centre."""
    rounded = (spans / step).round()
    cell = (spans.mean(-1) / step).floor()
    vanished = length(rounded).unsqueeze(-1) <= 0
    return torch.where(vanished, torch.stack([cell, cell + 1], dim=-1), rounded) * step


def select(spans: Tensor, indices: Tensor) -> Tensor:
    """(batch, k, 2) of (batch, n, 2) spans. `take_along_dim` would tie a traced graph to one n."""
    return spans.gather(1, indices[..., None].expand(-1, -1, 2))


def nms(spans: Tensor, scores: Tensor, mask: Tensor, threshold: float, top_k: int) -> tuple[Tensor, ...]:
    """Greedy non-maximum suppression, for a whole batch at once.

    Args:
        spans: (batch, candidates, 2).
        scores: (batch, candidates).
        mask: (batch, candidates), True for real candidates.
        threshold: A span is dropped if its IoU with a better span that is kept is above this.
        top_k: How many spans to keep.

    Returns:
        The spans, scores and mask of the `top_k` places, best first.
    """
    kept, found = nms_indices(spans, scores, mask, threshold, top_k)
    return select(spans, kept), scores.gather(1, kept), found


def nms_indices(spans: Tensor, scores: Tensor, mask: Tensor, threshold: float, top_k: int) -> tuple[Tensor, Tensor]:
    """(batch, top_k) each: the candidates that `nms` keeps, and its mask."""
    if threshold >= 1:  # Nothing is suppressed.
        mask = F.pad(mask, (0, top_k))  # There may be fewer candidates than places.
        ranked = torch.where(mask, F.pad(scores, (0, top_k)), -torch.inf).sort(dim=1, descending=True, stable=True)
        real = mask.gather(1, order := ranked.indices[:, :top_k])
        return order * real, real
    measured, found = _measured(spans), []
    picks: list[Tensor] = []
    for _ in range(top_k):
        if picks:
            overlaps = _iou(measured, [x.gather(1, picks[-1]) for x in measured])
            mask = (mask & (overlaps <= threshold)).scatter(1, picks[-1], False)
        picks.append(torch.where(mask, scores, -torch.inf).argmax(1, keepdim=True))
        found.append(mask.any(1))
    return torch.cat(picks, dim=1), torch.stack(found, dim=1)
