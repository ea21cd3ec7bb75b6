"""How Moment-DETR takes in features, with DETR's sine positions. Its successors and UniVTG do the same."""

import math
from dataclasses import replace
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from vmr_zoo.components.cues import SIMILARITY_CUES, TakesCosine, similarity_cues
from vmr_zoo.components.masking import masked_mean
from vmr_zoo.components.words import own_words
from vmr_zoo.errors import require, require_positive
from vmr_zoo.types import Batch


def sine_embedding(x: Tensor, dim: int) -> Tensor:
    """(...) values in [0, 1] to (..., dim): a sine and a cosine in turn, from one period down to a ten-thousandth."""
    periods = 10_000 ** (torch.arange(0, dim, 2, device=x.device) / dim)
    angles = (2 * math.pi * x.float())[..., None] / periods
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(-2)


class SinePositions(nn.Module):
    """The position of each step's end within its own sample, so that padding does not move it."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        require(dim % 2 == 0, f"Sine positions need an even width, not {dim}.")
        self.dim = dim

    def forward(self, mask: Tensor) -> Tensor:
        """A (batch, time) mask to (batch, time, dim)."""
        return sine_embedding(mask.cumsum(1) / mask.sum(1, keepdim=True), self.dim)


class Projected(NamedTuple):
    video: Tensor  # (batch, clips, dim)
    video_mask: Tensor
    positions: Tensor  # (batch, clips, dim). Words have none.
    text: Tensor  # (batch, words, dim)
    text_mask: Tensor

    def mismatched(self) -> Self:
        """Each video with the next sample's sentence."""
        return self._replace(text=self.text.roll(-1, 0), text_mask=self.text_mask.roll(-1, 0))


class InputProjection(TakesCosine):
    """The `inputs` of a DETR: an MLP for the clips, which also reads their times, and one for the words.

    The arguments that are not listed here mean what they do in `InputEmbedding`.

    Args:
        projection_layers: The depth of each MLP.
        max_words: Words past this many are ignored.
    """

    def __init__(
        self,
        video_dim: int,
        text_dim: int,
        dim: int,
        input_dropout: float = 0.5,
        *,
        projection_layers: int = 2,
        max_words: int | None = None,
        vocabulary_size: int = 8000,
        word_dim: int = 300,
        glove: str | None = None,
        centre_video: bool = False,
        similarity_input: bool = False,
    ) -> None:
        super().__init__()
        require_positive(projection_layers=projection_layers, max_words=max_words)
        self.words = own_words(text_dim, vocabulary_size, word_dim, glove, max_words)
        self.video = _projection(video_dim + 2, dim, projection_layers, input_dropout)
        self.text = _projection(text_dim or word_dim, dim, projection_layers, input_dropout)
        self.positions, self.max_words, self.centre_video = SinePositions(dim), max_words, centre_video
        self.cues = nn.Linear(SIMILARITY_CUES, dim, bias=False) if similarity_input and video_dim == text_dim else None

    def forward(self, batch: Batch) -> Projected:
        video, mask = batch.video, batch.video_mask
        text, text_mask = self.words.read(batch)[:2] if self.words else (batch.text, batch.text_mask)
        text, text_mask = text[:, : self.max_words], text_mask[:, : self.max_words]
        clips = self.video(_with_time(video - masked_mean(video, mask)[:, None] if self.centre_video else video, mask))
        if self.cues:
            shared, sentence = replace(batch, text=text, text_mask=text_mask).shared_space
            clips = clips + self.cues(similarity_cues(shared, mask, sentence) * float(self.related))
        return Projected(batch.gated(clips), mask, self.positions(mask), self.text(text), text_mask)


def _with_time(video: Tensor, mask: Tensor) -> Tensor:
    """Each clip's start and end, in normalised coordinates, join its features as two more columns."""
    ends = mask.cumsum(1)
    return torch.cat([video, torch.stack([ends - 1, ends], dim=-1) / ends[:, -1:, None]], dim=-1)


def _projection(width: int, dim: int, layers: int, dropout: float) -> nn.Sequential:
    """From `width` to `dim`. Each layer norms and drops its input, and a ReLU lies between each two."""
    widths = [width, *[dim] * (layers - 1)]
    blocks = [nn.Sequential(nn.LayerNorm(x), nn.Dropout(dropout), nn.Linear(x, dim)) for x in widths]
    for block in blocks[:-1]:
        block.append(nn.ReLU())
    return nn.Sequential(*blocks)
