"""DDCNet's network: the inputs and the reconstructor (alpha_1 of eq. 18), and the proposer (alpha_2 of eq. 19)."""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor, nn

from vmr_zoo.components import Proposals, WordEmbedding
from vmr_zoo.components.alignment import Aligned, Aligner
from vmr_zoo.components.cues import SIMILARITY_CUES, similarity_cues
from vmr_zoo.components.inputs import FeatureProjection, LearnedPositions
from vmr_zoo.components.masking import full_mask, masked_mean, relative_positions
from vmr_zoo.components.words import Words
from vmr_zoo.errors import require, require_positive
from vmr_zoo.types import Batch


class Encoded(NamedTuple):
    words: Words
    clips: Tensor  # (batch, clips, alignment_dim) and
    text: Tensor  # (batch, words, alignment_dim): each modality's projection
    aligned: Aligned  # The space in which eq. 14 compares clips with the sentence
    features: Tensor  # (batch, tokens, text_dim) and
    feature_mask: Tensor  # (batch, tokens): the stored text features, unless they are withheld


class DDCNetInputs(nn.Module):
    """The `inputs` of DDCNet: word vectors, and a projection of each modality into the space of eq. 14.

    The arguments before `vocabulary_size` come from the model.

    Args:
        vocabulary_size: The largest number of words in the vocabulary.
        word_dim: The width of the learned word vectors.
        glove: A GloVe text file from which to initialise them.
        max_words: Words past this many are ignored.
        words_only_rate: The fraction of training queries whose text features are withheld, so that the model also
            answers a bare string.
        alignment_dim: The width of that space. By default the model's.
        similarity_input: Average its cosine with that of the features themselves. It takes effect as in
            `InputEmbedding`. Not in the paper.
        channel_dropout: The clips' dropout takes the same channels from all clips of a video. Not in the paper.
        nonlinear: A residual layer follows the clips' projection. Not in the paper.
    """

    def __init__(
        self,
        video_dim: int,
        text_dim: int,
        dim: int,
        input_dropout: float = 0.1,
        *,
        vocabulary_size: int = 8000,
        word_dim: int = 300,
        glove: str | None = None,
        max_words: int = 20,
        words_only_rate: float = 0.1,
        alignment_dim: int | None = None,
        similarity_input: bool = False,
        channel_dropout: bool = False,
        nonlinear: bool = False,
    ) -> None:
        super().__init__()
        require_positive(alignment_dim=alignment_dim)
        require(words_only_rate <= 1, f"words_only_rate is a fraction of the queries, but is {words_only_rate}.")
        self.text_dim, self.words_only_rate = text_dim, words_only_rate
        self.embedding = WordEmbedding(vocabulary_size, word_dim, glove, max_words)
        shared_space = similarity_input and video_dim == text_dim
        self.aligner = Aligner(
            video_dim, text_dim, alignment_dim or dim, input_dropout, shared_space, word_dim, channel_dropout, nonlinear
        )

    def forward(self, batch: Batch) -> Encoded:
        if self.text_dim and not batch.text.numel():
            blank = batch.text.new_zeros(len(batch), 1, self.text_dim)
            batch = replace(batch, text=blank, text_mask=~full_mask(blank), sentence_vector=None)
        elif self.text_dim and self.training:
            given = torch.rand_like(batch.duration)[:, None] >= self.words_only_rate
            vector = None if batch.sentence_vector is None else batch.sentence_vector * given
            batch = replace(batch, text_mask=batch.text_mask & given, sentence_vector=vector)
        words = self.embedding.read(batch)
        clips, text = self.aligner.video(batch.video), self.aligner.words(words.vectors)
        aligned = self.aligner.complete(clips, masked_mean(text, words.mask), Aligned(*batch.shared_space))
        return Encoded(words, clips, text, aligned, batch.text, batch.text_mask)


class Proposer(nn.Module):
    """The mask generator, and the projections of its input.

    With `guided`, it also reads each clip's similarity to the sentence.
    """

    def __init__(
        self, generator: nn.Module, video_dim: int, word_dim: int, text_dim: int, dim: int, dropout: float, guided: bool
    ) -> None:
        super().__init__()
        self.generator, self.guided = generator, guided
        self.video = FeatureProjection(video_dim, dim, dropout, cue_dim=2 + guided * SIMILARITY_CUES)
        self.words = FeatureProjection(word_dim, dim, dropout)
        self.features = FeatureProjection(text_dim, dim, dropout) if text_dim else None
        self.video_positions, self.word_positions = LearnedPositions(dim), LearnedPositions(dim)

    def forward(self, batch: Batch, encoded: Encoded) -> Proposals:
        """What it reads of `encoded` is detached, or the reconstructor could steer the masks through it."""
        cues, words = batch.relative(batch.clip_spans), encoded.words
        times = cues.mean(-1)
        if self.guided:
            clips, sentence = encoded.aligned.clips.detach().float(), encoded.aligned.sentence.detach().float()
            cues = torch.cat([cues, similarity_cues(clips, batch.video_mask, sentence)], dim=-1)
        video = self.video(batch.video, cues)
        text, text_mask = (
            self.words(words.vectors.detach()) + self.word_positions(relative_positions(words.mask)),
            words.mask,
        )
        if self.features is not None:
            text = torch.cat([text, self.features(encoded.features)], dim=1)
            text_mask = torch.cat([text_mask, encoded.feature_mask], dim=1)
        return self.generator(video + self.video_positions(times), batch.video_mask, text, text_mask, times)


class DDCNetNetwork(nn.Module):
    """Encodes a batch, and proposes spans. The proposer shares no parameter with the rest."""

    def __init__(self, inputs: nn.Module, reconstructor: nn.Module | None, proposer: Proposer | None) -> None:
        super().__init__()
        self.inputs, self.reconstructor, self.proposer = inputs, reconstructor, proposer

    def forward(self, batch: Batch) -> tuple[Encoded, Proposals | None]:
        encoded = self.inputs(batch)
        return encoded, self.proposer(batch, encoded) if self.proposer else None
