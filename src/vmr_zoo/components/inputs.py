"""From a batch's features to embedded clips and words, as in DRNet."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vmr_zoo.components import cues
from vmr_zoo.components.masking import masked_mean, relative_positions, variation
from vmr_zoo.components.words import own_words
from vmr_zoo.types import Batch


class FeatureProjection(nn.Module):
    """A two-layer feed-forward network from frozen features to `dim`.

    Args:
        feature_dim: The features' width.
        dim: The output's width.
        dropout: Applied to the features.
        cue_dim: The width of the cues: a few values per step, such as its time, that are appended to the
            features and spared the dropout.
    """

    def __init__(self, feature_dim: int, dim: int, dropout: float, cue_dim: int = 0) -> None:
        super().__init__()
        self.features = nn.Sequential(nn.LayerNorm(feature_dim), nn.Dropout(dropout), nn.Linear(feature_dim, dim))
        self.cues = nn.Linear(cue_dim, dim, bias=False) if cue_dim else None
        self.output = nn.Sequential(nn.ReLU(), nn.Linear(dim, dim), nn.LayerNorm(dim))

    def forward(self, features: Tensor, cues: Tensor | None = None) -> Tensor:
        hidden = self.features(features)
        return self.output(hidden if self.cues is None else hidden + self.cues(cues))


class LearnedPositions(nn.Module):
    """Position and modality embeddings (DRNet's eqs. 2 and 3), interpolated so that no length is too long."""

    def __init__(self, dim: int, size: int = 32) -> None:
        super().__init__()
        self.table = nn.Parameter(0.02 * torch.randn(size, dim))
        self.modality = nn.Parameter(0.02 * torch.randn(dim))

    def forward(self, position: Tensor) -> Tensor:
        """(batch, time) positions in [0, 1] to (batch, time, dim)."""
        rows = torch.arange(len(self.table), device=position.device)
        weights = F.relu(1 - (position.clamp(0, 1)[..., None] * rows[-1] - rows).abs())
        return weights @ self.table + self.modality


class Embedded(NamedTuple):
    video: Tensor  # (batch, clips, dim)
    text: Tensor  # (batch, words, dim)
    text_mask: Tensor  # (batch, words)
    clips: Tensor  # (batch, clips, dim), projected, with no position or noise mask
    sentence: Tensor  # (batch, dim), the mean of the projected words: T_s
    raw_sentence: Tensor  # (batch, word_dim), their mean before the projection, or the batch's own vector


class InputEmbedding(cues.TakesCosine):
    """The `inputs` of DRNet, UniVTG and VMS. It projects clips and words, and adds positions (DRNet's eqs. 2 and 3).

    Args:
        video_dim: The width of a clip's features.
        text_dim: The width of a word's features. With 0 it embeds the words itself.
        dim: The width of its output.
        input_dropout: The dropout rate on the features.
        vocabulary_size: The largest number of words in the vocabulary, if there are no text features.
        word_dim: The width of the learned word vectors.
        glove: A GloVe text file from which to initialise them.
        centre_video: Subtract each video's mean clip. Not in the paper.
        similarity_input: Give each clip its cosine with the sentence. It takes effect if `video_dim` equals `text_dim`,
            unless the training data shows that the two share no space. Not in the paper.
        neighbour_input: Tell each clip how much the video changes at its start and its end; with `similarity_input`,
            also how like it is to the clips that fit the sentence best. Not in the paper.

    Attributes:
        word_dim: The width of a word before its projection, whether it is stored or learned.
        shared_space: Whether it has the weights for `similarity_input`.
    """

    def __init__(
        self,
        video_dim: int,
        text_dim: int,
        dim: int,
        input_dropout: float = 0.5,
        *,
        vocabulary_size: int = 8000,
        word_dim: int = 300,
        glove: str | None = None,
        centre_video: bool = False,
        similarity_input: bool = False,
        neighbour_input: bool = False,
    ) -> None:
        super().__init__()
        self.word_dim, self.shared_space = text_dim or word_dim, similarity_input and video_dim == text_dim
        self.centre_video, self.neighbour_input = centre_video, neighbour_input
        cue_dim = 2 + self.shared_space * cues.SIMILARITY_CUES
        cue_dim += neighbour_input * (cues.NEIGHBOUR_CUES + self.shared_space * cues.LIKENESS_CUES)
        self.words = own_words(text_dim, vocabulary_size, word_dim, glove)
        self.video = FeatureProjection(video_dim, dim, input_dropout, cue_dim)
        self.text = FeatureProjection(self.word_dim, dim, input_dropout)
        self.video_positions = LearnedPositions(dim)
        self.text_positions = LearnedPositions(dim)

    def forward(self, batch: Batch) -> Embedded:
        clips, times = batch.video, batch.relative(batch.clip_spans)
        if self.centre_video:
            clips = variation(clips, batch.video_mask)

        text, text_mask = self.words.read(batch)[:2] if self.words else (batch.text, batch.text_mask)
        words, clips = self.text(text), self.video(clips, torch.cat([times, *self._cues(batch)], dim=-1))
        return Embedded(
            video=batch.gated(clips) + self.video_positions(times.mean(-1)),
            text=words + self.text_positions(relative_positions(text_mask)),
            text_mask=text_mask,
            clips=clips,
            sentence=masked_mean(words, text_mask),
            raw_sentence=batch.shared_space[1] if self.shared_space else masked_mean(text, text_mask),
        )

    def _cues(self, batch: Batch) -> list[Tensor]:
        video, mask, found = batch.video, batch.video_mask, []
        if self.shared_space:
            clips, sentence = batch.shared_space
            found.append(cues.similarity_cues(clips, mask, sentence))
        if self.shared_space and self.neighbour_input:
            found.append(cues.likeness_cues(video, mask, fit=found[0][..., 0]))
        if not self.related:
            found = [torch.zeros_like(x) for x in found]
        if self.neighbour_input:
            found.append(cues.neighbour_cues(variation(video, mask)))
        return found
