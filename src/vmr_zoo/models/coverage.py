"""Spans as weights over clips."""

from torch import Tensor

from vmr_zoo.spans import intersection
from vmr_zoo.types import Batch


def coverage(batch: Batch, relative_spans: Tensor) -> Tensor:
    """(batch, n, clips): the share of the video that each of (batch, n, 2) spans has in common with each clip."""
    return intersection(relative_spans[:, :, None], batch.relative(batch.clip_spans)[:, None])


def averaging(batch: Batch, relative_spans: Tensor) -> Tensor:
    """The same, scaled to sum to 1 over each span."""
    weights = coverage(batch, relative_spans)
    return weights / weights.sum(-1, keepdim=True).clamp(min=1e-6)


def span_means(batch: Batch, relative_spans: Tensor, values: Tensor) -> Tensor:
    """(batch, n): the mean of (batch, clips) values over each span."""
    return (averaging(batch, relative_spans) * values[:, None]).sum(-1)
