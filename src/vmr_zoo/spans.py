"""Interval algebra. A span is `[start, end]` along the last axis, and pairs of arguments broadcast."""

import torch
from torch import Tensor

__all__ = ["from_centre_width", "generalized_iou", "iou", "nms", "snap", "to_centre_width"]


def length(spans: Tensor) -> Tensor:
    return spans[..., 1] - spans[..., 0]


def intersection(a: Tensor, b: Tensor) -> Tensor:
    # Two arguments that broadcast are far smaller than their result, and kernels are quickest on contiguous ones.
    starts, ends = ((a[..., end].contiguous(), b[..., end].contiguous()) for end in (0, 1))
    return torch.minimum(*ends).sub_(torch.maximum(*starts)).clamp_(min=0)


def union(a: Tensor, b: Tensor) -> Tensor:
    return length(a) + length(b) - intersection(a, b)


def hull(a: Tensor, b: Tensor) -> Tensor:
    """The length of the shortest span that holds both."""
    return torch.maximum(a[..., 1], b[..., 1]) - torch.minimum(a[..., 0], b[..., 0])


def share(part: Tensor, whole: Tensor) -> Tensor:
    """`part / whole` with no epsilon to shift an exact 0.5, and a finite gradient where both are 0."""
    return part / torch.where(whole > 0, whole, 1)


def iou(a: Tensor, b: Tensor) -> Tensor:
    """Intersection over union, in [0, 1]. It is 0 for two empty spans."""
    shared = intersection(a, b)
    return share(shared, (length(a) + length(b)).sub_(shared))


def generalized_iou(a: Tensor, b: Tensor) -> Tensor:
    """IoU minus the fraction of the shortest enclosing span that neither span covers. It lies in [-1, 1]."""
    extent = hull(a, b)
    return iou(a, b) - share(extent - union(a, b), extent)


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
    rows = torch.arange(len(spans), device=spans.device)
    picks, found = [], []
    for _ in range(top_k):
        best = scores.masked_fill(~mask, -torch.inf).argmax(1)
        picks.append(best)
        found.append(mask.any(1))
        mask = mask & (iou(spans, spans[rows, best, None]) <= threshold)
        mask[rows, best] = False
    return torch.stack(picks, dim=1), torch.stack(found, dim=1)
