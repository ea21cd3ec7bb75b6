"""How strongly clip-sentence similarity speaks for a span: its excess over the video's own level, summed."""

import torch
from torch import Tensor

from vmr_zoo.components.neighbours import kinship_cues
from vmr_zoo.components.similarity import z_scores
from vmr_zoo.components.span_map import stretch_sums
from vmr_zoo.models.coverage import coverage
from vmr_zoo.spans import length
from vmr_zoo.types import Batch


def evidence(batch: Batch, relative_spans: Tensor, cosine: Tensor, level: float) -> Tensor:
    """(batch, n): how far the clips' similarity stands above `level`, summed over each span.

    Args:
        cosine: (batch, clips).
        level: In standard deviations above the video's mean.
    """
    excess = z_scores(cosine[..., None], batch.video_mask).mT - level
    return (coverage(batch, relative_spans) * excess).sum(-1)


def stretch_evidence(batch: Batch, cosine: Tensor) -> Tensor:
    """The same at level 0 for every stretch of a `SpanMap`, which has too many to weigh each against each clip."""
    shares = length(batch.relative(batch.clip_spans))[..., None]
    return stretch_sums(shares * z_scores(cosine[..., None], batch.video_mask)).squeeze(-1)


def with_kinship(batch: Batch, cosine: Tensor) -> Tensor:
    """(batch, clips): the cosine, and in equal part each clip's likeness to the clips where it is highest."""
    likeness = kinship_cues(batch.video, batch.video_mask, cosine)[..., -1]
    return z_scores(torch.stack([cosine, likeness.float()], dim=-1), batch.video_mask).sum(-1)
