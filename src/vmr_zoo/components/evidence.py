"""Clip scores summed or averaged over spans. All spans are in normalised coordinates."""

import torch
from torch import Tensor

from vmr_zoo.components.similarity import z_scores
from vmr_zoo.components.temporal_map import span_ends, span_sums
from vmr_zoo.spans import intersection, length
from vmr_zoo.types import Batch


def coverage(batch: Batch, relative_spans: Tensor) -> Tensor:
    """(batch, n, clips): the length that each of (batch, n, 2) spans has in common with each clip."""
    return intersection(relative_spans[:, :, None], batch.relative(batch.clip_spans)[:, None])


def averaging(batch: Batch, relative_spans: Tensor) -> Tensor:
    """The same, scaled to sum to 1 over each span."""
    weights = coverage(batch, relative_spans)
    return weights / weights.sum(-1, keepdim=True).clamp(min=1e-6)


def sliding_windows(batch: Batch, width: float, stride: float = 0.05) -> Tensor:
    """(batch, windows, clips): the `averaging` of spans of one width along each video."""
    starts = torch.linspace(0, 1 - width, round((1 - width) / stride) + 1, device=batch.video.device)
    return averaging(batch, torch.stack([starts, starts + width], dim=-1)[None])


def span_means(batch: Batch, relative_spans: Tensor, values: Tensor) -> Tensor:
    """(batch, n): the mean of (batch, clips) values over each span."""
    return (averaging(batch, relative_spans) * values[:, None]).sum(-1)


def evidence(batch: Batch, relative_spans: Tensor, cosine: Tensor, level: float) -> Tensor:
    """(batch, n): how far the clips' similarity stands above `level`, summed over each span.

    Args:
        cosine: (batch, clips).
        level: In standard deviations above the video's mean.
    """
    excess = z_scores(cosine[..., None], batch.video_mask).mT - level
    return (coverage(batch, relative_spans) * excess).sum(-1)


def map_evidence(batch: Batch, cosine: Tensor) -> Tensor:
    """The same at level 0 for every span of a `TemporalMap`, which has too many to weigh each against each clip."""
    weighted = length(batch.relative(batch.clip_spans)) * z_scores(cosine[..., None], batch.video_mask).squeeze(-1)
    return span_sums(weighted, *span_ends(cosine.shape[1], cosine.device))
