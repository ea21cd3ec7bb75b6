"""From a batch's features to embedded clips and words."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from vmr_zoo.components import self_similarity
from vmr_zoo.components.embedding import FeatureProjection, LearnedPositions
from vmr_zoo.components.masking import masked_mean, places
from vmr_zoo.components.similarity import SIMILARITY_CUES, similarity_cues
from vmr_zoo.components.words import WordEmbedding
from vmr_zoo.types import Batch


class Embedded(NamedTuple):
    video: Tensor  # (batch, clips, dim)
    text: Tensor  # (batch, words, dim)
    text_mask: Tensor  # (batch, words)
    clips: Tensor  # (batch, clips, dim), projected, with no position or mask
    sentence: Tensor  # (batch, dim), the mean of the projected words: T_s
    given_sentence: Tensor  # (batch, text_dim), their mean before the projection, or the batch's own vector


class InputEmbedding(nn.Module):
    """Project both modalities to `dim`, and add their positions (DRNet's eqs. 2 and 3). It explains the options."""

    def __init__(
        self,
        video_dim: int,
        text_dim: int,
        words: WordEmbedding | None,
        dim: int,
        dropout: float,
        centre_video: bool,
        similarity: bool,
        neighbours: bool = False,
    ) -> None:
        super().__init__()
        self.words = words
        self.centre_video = centre_video
        self.similarity = similarity and video_dim == text_dim
        self.neighbours = neighbours
        cues = self.similarity * SIMILARITY_CUES
        cues += neighbours * (self_similarity.NEIGHBOUR_CUES + self.similarity * self_similarity.LIKENESS_CUES)
        self.video = FeatureProjection(video_dim, dim, dropout, cue_dim=2 + cues)
        self.text = FeatureProjection(words.dim if words else text_dim, dim, dropout)
        self.video_positions = LearnedPositions(dim)
        self.text_positions = LearnedPositions(dim)

    def forward(self, batch: Batch, gate: Tensor | None = None) -> Embedded:
        """`gate` is (batch, clips, 1). A clip whose gate is 0 is left with its position alone."""
        clips, times = batch.video, batch.relative(batch.clip_spans)
        if self.centre_video:
            clips = clips - masked_mean(clips, batch.video_mask)[:, None]

        text, text_mask = self.words.read(batch)[:2] if self.words else (batch.text, batch.text_mask)
        words, clips = self.text(text), self.video(clips, torch.cat([times, *self._cues(batch)], dim=-1))
        return Embedded(
            video=(clips if gate is None else gate * clips) + self.video_positions(times.mean(-1)),
            text=words + self.text_positions(places(text_mask)),
            text_mask=text_mask,
            clips=clips,
            sentence=masked_mean(words, text_mask),
            given_sentence=batch.shared_space[1] if self.similarity else masked_mean(text, text_mask),
        )

    def _cues(self, batch: Batch) -> list[Tensor]:
        video, mask, cues = batch.video, batch.video_mask, []
        if self.similarity:
            clips, sentence = batch.shared_space
            cues.append(similarity_cues(clips, mask, sentence))
        if self.similarity and self.neighbours:
            cues.append(self_similarity.likeness_cues(video, mask, fit=cues[0][..., 0]))
        if self.neighbours:
            cues.append(self_similarity.neighbour_cues(video, mask))
        return cues
