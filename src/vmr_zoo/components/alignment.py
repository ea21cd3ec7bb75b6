"""A linear space in which clips and sentences are compared, before any network mixes them."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Aligned(NamedTuple):
    """Clips and their sentence, in one space."""

    clips: Tensor  # (batch, clips, width)
    sentence: Tensor  # (batch, width)

    @property
    def cosine(self) -> Tensor:
        """(batch, clips)."""
        return F.cosine_similarity(self.clips.float(), self.sentence.float()[:, None], dim=-1)


class Aligner(nn.Module):
    """One projection for each modality. With `similarity`, the features' own cosine counts as much as theirs."""

    def __init__(self, video_dim: int, text_dim: int, dim: int, dropout: float, similarity: bool) -> None:
        super().__init__()
        self.similarity = similarity
        self.video = linear_projection(video_dim, dim, dropout)
        self.text = linear_projection(text_dim, dim, dropout / 2)

    def forward(self, video: Tensor, sentence: Tensor) -> Aligned:
        """From (batch, clips, video_dim) and (batch, text_dim)."""
        aligned = Aligned(self.video(video), self.text(sentence))
        return beside(aligned, Aligned(video, sentence)) if self.similarity else aligned


def linear_projection(feature_dim: int, dim: int, dropout: float) -> nn.Module:
    return nn.Sequential(nn.LayerNorm(feature_dim), nn.Dropout(dropout), nn.Linear(feature_dim, dim))


def beside(a: Aligned, b: Aligned) -> Aligned:
    """One space, whose cosine is the mean of the two's."""
    halves = ([F.normalize(x.float(), dim=-1) for x in pair] for pair in zip(a, b, strict=True))
    return Aligned(*(torch.cat(pair, dim=-1) for pair in halves))
