"""Clips and sentences in one space, and how well the clips of a span fit there. Spans are in normalised coordinates."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from vmr_zoo.components.cues import TakesCosine, z_scores
from vmr_zoo.spans import intersection
from vmr_zoo.types import Batch
from vmr_zoo.vectors import own_cosines, unit


class Aligned(NamedTuple):
    """Clips and their sentence, in one space."""

    clips: Tensor  # (batch, clips, width)
    sentence: Tensor  # (batch, width)

    @property
    def cosine(self) -> Tensor:
        """(batch, clips)."""
        return own_cosines(self.clips, self.sentence)

    @property
    def products(self) -> Tensor:
        """(batch, clips): the dot products, which for unit vectors are the same, and quicker."""
        return (self.clips @ self.sentence[..., None]).squeeze(-1)


class Aligner(TakesCosine):
    """A projection for each kind of input that has a width. With `similarity`, the features' own cosine counts too.

    With `channel_dropout`, the dropout takes the same channels from all clips of a video. With `nonlinear`, the clips
    also pass through a residual layer.
    """

    def __init__(
        self,
        video_dim: int,
        text_dim: int,
        dim: int,
        dropout: float,
        similarity: bool,
        word_dim: int = 0,
        channel_dropout: bool = False,
        nonlinear: bool = False,
    ) -> None:
        super().__init__()
        self.dim, self.similarity = dim, similarity
        self.video = _projection(video_dim, dim, (_ChannelDropout if channel_dropout else nn.Dropout)(dropout))
        if nonlinear:
            self.video.append(_Residual(nn.GELU(), nn.Linear(dim, dim)))
        self.words = _projection(word_dim, dim, nn.Identity()) if word_dim else nn.Identity()
        self.text = _projection(text_dim, dim, nn.Dropout(dropout / 2)) if text_dim else None

    def forward(self, video: Tensor, sentence: Tensor) -> Aligned:
        """From (batch, clips, video_dim) and (batch, text_dim)."""
        return self.complete(self.video(video), video.new_zeros(()), Aligned(video, sentence))

    def complete(self, clips: Tensor, mean_word: Tensor, features: Aligned) -> Aligned:
        """The rest of `forward`, for a caller that has projected the clips and the words itself."""
        learned = Aligned(clips, mean_word + self.text(features.sentence) if self.text else mean_word)
        if not (self.similarity and self.related):
            return learned
        # Side by side at unit length, the two spaces make one whose cosine is the mean of theirs.
        return Aligned(*(torch.cat([unit(x), unit(y)], dim=-1) for x, y in zip(learned, features, strict=True)))


class _ChannelDropout(nn.Dropout):
    """Noise that is drawn anew for each clip cancels in the mean of a window. This does not."""

    def forward(self, clips: Tensor) -> Tensor:
        return clips * super().forward(torch.ones_like(clips[:, :1])) if self.training else clips


class _Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


def _projection(feature_dim: int, dim: int, dropout: nn.Module) -> nn.Sequential:
    return nn.Sequential(nn.LayerNorm(feature_dim), dropout, nn.Linear(feature_dim, dim))


def coverage(batch: Batch, relative_spans: Tensor) -> Tensor:
    """(batch, n, clips): the length that each of (batch, n, 2) spans has in common with each clip."""
    return intersection(relative_spans[:, :, None], batch.relative(batch.clip_spans)[:, None])


def averaging(batch: Batch, relative_spans: Tensor) -> Tensor:
    """The same, scaled to sum to 1 over each span."""
    weights = coverage(batch, relative_spans)
    return weights / weights.sum(-1, keepdim=True).clamp(min=1e-6)


def span_means(batch: Batch, relative_spans: Tensor, values: Tensor) -> Tensor:
    """(batch, n): the mean of (batch, clips) values over each span."""
    return (averaging(batch, relative_spans) * values[:, None]).sum(-1)


def evidence(batch: Batch, relative_spans: Tensor, cosine: Tensor, level: float) -> Tensor:
    """(batch, n): how far the clips' similarity stands above `level`, summed over each span.

    Args:
        cosine: (batch, clips).
        level: In standard deviations above the video's mean.
    """
    excess = z_scores(cosine, batch.video_mask)[:, None] - level
    return (coverage(batch, relative_spans) * excess).sum(-1)
