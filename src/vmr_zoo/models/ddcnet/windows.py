"""Windows over a video, for the additions that work from clip-sentence similarity."""

import torch
from torch import Tensor

from vmr_zoo.components.similarity import z_scores
from vmr_zoo.models.coverage import averaging, coverage
from vmr_zoo.types import Batch

_WINDOW_WIDTH, _WINDOWS = 0.3, 15


def sliding_windows(batch: Batch) -> Tensor:
    """(batch, windows, clips): weights that average the clips of each window."""
    starts = torch.linspace(0, 1 - _WINDOW_WIDTH, _WINDOWS, device=batch.video.device)
    return averaging(batch, torch.stack([starts, starts + _WINDOW_WIDTH], dim=-1)[None])


def evidence(batch: Batch, relative_spans: Tensor, cosine: Tensor, level: float) -> Tensor:
    """(batch, n): how far the clips' similarity stands above `level`, summed over each span.

    Args:
        cosine: (batch, clips).
        level: In standard deviations above the video's mean.
    """
    excess = z_scores(cosine[..., None], batch.video_mask).mT - level
    return (coverage(batch, relative_spans) * excess).sum(-1)
