"""Spans as weights over clips, for the additions that work from clip-sentence similarity."""

import torch
from torch import Tensor

from vmr_zoo.components.similarity import z_scores
from vmr_zoo.spans import intersection
from vmr_zoo.types import Batch

_WINDOW_WIDTH, _WINDOWS = 0.3, 15


def coverage(batch: Batch, relative_spans: Tensor) -> Tensor:
    """(batch, n, clips): the share of the video that each of (batch, n, 2) spans has in common with each clip."""
    return intersection(relative_spans[:, :, None], batch.relative(batch.clip_spans)[:, None])


def sliding_windows(batch: Batch) -> Tensor:
    """(batch, windows, clips): weights that average the clips of each window."""
    starts = torch.linspace(0, 1 - _WINDOW_WIDTH, _WINDOWS, device=batch.video.device)
    return _averaging(batch, torch.stack([starts, starts + _WINDOW_WIDTH], dim=-1)[None])


def mean_similarity(batch: Batch, relative_spans: Tensor, cosine: Tensor) -> Tensor:
    """(batch, n): the mean of (batch, clips) cosines over each span."""
    return (_averaging(batch, relative_spans) * cosine[:, None]).sum(-1)


def _averaging(batch: Batch, relative_spans: Tensor) -> Tensor:
    weights = coverage(batch, relative_spans)
    return weights / weights.sum(-1, keepdim=True).clamp(min=1e-6)


def evidence(batch: Batch, relative_spans: Tensor, cosine: Tensor, level: float) -> Tensor:
    """(batch, n): how far the clips' similarity stands above `level`, summed over each span.

    Args:
        cosine: (batch, clips).
        level: In standard deviations above the video's mean.
    """
    excess = z_scores(cosine[..., None], batch.video_mask).mT - level
    return (coverage(batch, relative_spans) * excess).sum(-1)
