"""DDCNet's two halves. They share no parameter: the proposer reads the word vectors, but the critic owns them."""

from typing import NamedTuple

import torch
from einops import rearrange
from torch import Tensor, nn

from vmr_zoo.components.alignment import Aligned, beside, linear_projection
from vmr_zoo.components.embedding import FeatureProjection, LearnedPositions
from vmr_zoo.components.gaussian import Proposals
from vmr_zoo.components.hiding import hidden_words
from vmr_zoo.components.masking import masked_mean, places
from vmr_zoo.components.reconstructor import MaskConditionedReconstructor
from vmr_zoo.components.words import UNKNOWN, WordEmbedding, Words
from vmr_zoo.explanations import Reconstruction
from vmr_zoo.losses.reconstruction import word_errors
from vmr_zoo.types import Batch, Moment


class Reading(NamedTuple):
    """A batch as the critic sees it."""

    words: Words
    video: Tensor  # (batch, clips, dim)
    prompt: Tensor  # (batch, words, dim): a start token, then all words but the last, some of them hidden
    aligned: Aligned  # The space in which eq. 14 compares clips with the sentence


class Critic(nn.Module):
    """Alpha_1 of eq. 18: the word vectors, the projections that eq. 14 compares, and the reconstructor."""

    def __init__(
        self,
        embedding: WordEmbedding,
        reconstructor: MaskConditionedReconstructor,
        video_dim: int,
        text_dim: int,
        dim: int,
        dropout: float,
        similarity: bool,
        width: int,
    ) -> None:
        super().__init__()
        self.embedding, self.reconstructor = embedding, reconstructor
        self.similarity = similarity and video_dim == text_dim
        self.video = linear_projection(video_dim, width, dropout)
        self.words = linear_projection(embedding.dim, width, 0)
        self.features = linear_projection(text_dim, width, dropout / 2) if text_dim else None
        self.resize = nn.Identity() if width == dim else nn.Linear(width, dim)
        self.start, self.hidden = nn.Parameter(0.5 * torch.randn(dim)), nn.Parameter(0.5 * torch.randn(dim))
        self.video_positions, self.word_positions = LearnedPositions(dim), LearnedPositions(dim)

    def forward(self, batch: Batch) -> Reading:
        words = self.embedding(batch.sentences)
        clips, text = self.video(batch.video), self.words(words.vectors)
        video = self.resize(clips) + self.video_positions(batch.relative(batch.clip_spans).mean(-1))

        shown = torch.where(hidden_words(words, at_random=self.training)[..., None], self.hidden, self.resize(text))
        prompt = torch.cat([self.start.expand(len(batch), 1, -1), shown[:, :-1]], dim=1)
        # Not relative to the sentence's length, which would hint at the words to come.
        prompt = prompt + self.word_positions(torch.arange(prompt.shape[1], device=prompt.device) / 31)

        aligned = Aligned(clips, masked_mean(text, words.mask))
        if self.features is not None:
            given = Aligned(batch.video, masked_mean(batch.text, batch.text_mask))
            aligned = Aligned(clips, aligned.sentence + self.features(given.sentence))
            if self.similarity:
                aligned = beside(aligned, given)
        return Reading(words, video, prompt, aligned)

    def errors(self, batch: Batch, reading: Reading, masks: Tensor) -> Tensor:
        """Eq. 7 under each of (batch, n, clips) masks, as (batch, n). Unknown words are not asked for."""
        count, words = masks.shape[1], reading.words
        video, video_mask, prompt, ids = (
            x.repeat_interleave(count, dim=0) for x in (reading.video, batch.video_mask, reading.prompt, words.ids)
        )
        logits = self.reconstructor(video, video_mask, masks.flatten(0, 1), prompt)
        return rearrange(word_errors(logits, ids, ids != UNKNOWN), "(b n) -> b n", n=count)

    def explain(self, batch: Batch, reading: Reading, masks: Tensor, moments: list[Moment]) -> Reconstruction:
        """For a batch of one, with its (proposals, clips) masks."""
        video, prompt = (x.expand(len(masks), -1, -1) for x in (reading.video, reading.prompt))
        vocabulary, mask = list(self.embedding.vocabulary), batch.video_mask
        logits = self.reconstructor(video, mask, masks, prompt)[..., UNKNOWN + 1 :][..., : len(vocabulary)]
        return Reconstruction(
            moments,
            batch.clip_spans[0].cpu(),
            masks.cpu(),
            words=reading.words.tokens[0],
            hidden=hidden_words(reading.words, at_random=False)[0].tolist(),
            guesses=[[vocabulary[index] for index in row] for row in logits.argmax(-1).tolist()],
            attention=self.reconstructor.attention(reading.video, mask, mask.float(), reading.prompt)[0].cpu(),
        )


class Proposer(nn.Module):
    """Alpha_2 of eq. 19: the mask generator, and the projections of its input."""

    def __init__(
        self, generator: nn.Module, video_dim: int, word_dim: int, text_dim: int, dim: int, dropout: float, cues: int
    ) -> None:
        super().__init__()
        self.generator = generator
        self.video = FeatureProjection(video_dim, dim, dropout, cue_dim=2 + cues)
        self.words = FeatureProjection(word_dim, dim, dropout)
        self.features = FeatureProjection(text_dim, dim, dropout) if text_dim else None
        self.video_positions, self.word_positions = LearnedPositions(dim), LearnedPositions(dim)

    def forward(self, batch: Batch, words: Words, cues: Tensor | None) -> Proposals:
        """`cues` is (batch, clips, cues): further values for each clip."""
        spans = batch.relative(batch.clip_spans)
        times = spans.mean(-1)
        video = self.video(batch.video, spans if cues is None else torch.cat([spans, cues], dim=-1))
        # Detached, or the critic could steer the masks through its word vectors.
        text, text_mask = self.words(words.vectors.detach()) + self.word_positions(places(words.mask)), words.mask
        if self.features is not None:
            text = torch.cat([text, self.features(batch.text)], dim=1)
            text_mask = torch.cat([text_mask, batch.text_mask], dim=1)
        return self.generator(video + self.video_positions(times), batch.video_mask, text, text_mask, times)
