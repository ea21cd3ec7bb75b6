"""A linear space in which clips and sentences are compared, before any network mixes them."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from vmr_zoo.components.linear import Linear
from vmr_zoo.components.pointwise import Dropout
from vmr_zoo.vectors import cosines, own_cosines, unit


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


class Spaces(NamedTuple):
    """A learned space, and the features' own if their cosine counts too."""

    learned: Aligned
    given: Aligned | None

    def joined(self) -> Aligned:
        return self.learned if self.given is None else beside(self.learned, self.given)

    def cosines(self, own: bool = False) -> Tensor:
        """(batch, clips, batch): the cosines of `joined()` with every sentence, at under half its cost.

        With `own` they are (batch, clips, 1), for each sample's sentence alone.
        """
        learned = cosines(self.learned.clips, self.learned.sentence[:, None] if own else self.learned.sentence)
        if self.given is None:
            return learned
        clips, sentences = self.given.clips, self.given.sentence[:, None] if own else self.given.sentence
        # A joined vector has length sqrt(2), or 1 where its features are all 0.
        of_clips, of_sentences = ((1 + x.abs().amax(-1, keepdim=True).sign()).rsqrt() for x in (clips, sentences))
        return (learned + cosines(clips, sentences)) * of_clips * of_sentences.mT


class Aligner(nn.Module):
    """A projection for each kind of input that has a width. With `similarity`, the features' own cosine counts too."""

    def __init__(
        self, video_dim: int, text_dim: int, dim: int, dropout: float, similarity: bool, word_dim: int = 0
    ) -> None:
        super().__init__()
        self.dim, self.similarity = dim, similarity
        self.video = _projection(video_dim, dim, dropout)
        self.words = _projection(word_dim, dim, 0) if word_dim else nn.Identity()
        self.text = _projection(text_dim, dim, dropout / 2) if text_dim else None

    def forward(self, video: Tensor, sentence: Tensor) -> Spaces:
        """From (batch, clips, video_dim) and (batch, text_dim)."""
        return self.complete(self.video(video), video.new_zeros(()), Aligned(video, sentence))

    def complete(self, clips: Tensor, mean_word: Tensor, features: Aligned) -> Spaces:
        """The rest of `forward`, for a caller that has projected the clips and the words itself."""
        aligned = Aligned(clips, mean_word + self.text(features.sentence) if self.text else mean_word)
        return Spaces(aligned, features if self.similarity else None)


def _projection(feature_dim: int, dim: int, dropout: float) -> nn.Module:
    return nn.Sequential(nn.LayerNorm(feature_dim), Dropout(dropout), Linear(feature_dim, dim))


def beside(a: Aligned, b: Aligned) -> Aligned:
    """One space, whose cosine is the mean of the two's."""
    return Aligned(*(torch.cat([unit(x), unit(y)], dim=-1) for x, y in zip(a, b, strict=True)))
