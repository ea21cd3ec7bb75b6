"""The half of DDCNet that judges a mask, by filling in hidden words from the clips under it."""

from typing import NamedTuple, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vmr_zoo.components.alignment import Aligned, Aligner
from vmr_zoo.components.embedding import LearnedPositions
from vmr_zoo.components.hiding import hidden_words
from vmr_zoo.components.linear import Linear
from vmr_zoo.components.masking import masked_mean
from vmr_zoo.components.pointwise import is_eager_cpu
from vmr_zoo.components.reconstructor import MaskConditionedReconstructor
from vmr_zoo.components.words import UNKNOWN, WordEmbedding, Words
from vmr_zoo.explanations import Reconstruction
from vmr_zoo.losses.reconstruction import word_errors
from vmr_zoo.losses.reduction import sample_means
from vmr_zoo.types import Batch, Moment


class EncodedInputs(NamedTuple):
    words: Words
    video: Tensor  # (batch, clips, dim)
    prompt: Tensor  # (batch, words, dim): a start token, then all words but the last, some of them hidden
    aligned: Aligned  # The space in which DDCNet's eq. 14 compares clips with the sentence


class Reconstructor(nn.Module):
    """Alpha_1 of DDCNet's eq. 18: the word vectors, the projections of both modalities, and the Transformer."""

    def __init__(
        self, embedding: WordEmbedding, transformer: MaskConditionedReconstructor, aligner: Aligner, dim: int
    ) -> None:
        super().__init__()
        self.embedding, self.transformer, self.aligner = embedding, transformer, aligner
        self.resize = nn.Identity() if aligner.dim == dim else Linear(aligner.dim, dim)
        self.start, self.hidden = nn.Parameter(0.5 * torch.randn(dim)), nn.Parameter(0.5 * torch.randn(dim))
        self.video_positions, self.word_positions = LearnedPositions(dim), LearnedPositions(dim)

    def forward(self, batch: Batch) -> EncodedInputs:
        words = self.embedding.read(batch)
        clips, text = self.aligner.video(batch.video), self.aligner.words(words.vectors)
        video = self.resize(clips) + self.video_positions(batch.relative(batch.clip_spans).mean(-1))

        shown = torch.where(hidden_words(words, at_random=self.training)[..., None], self.hidden, self.resize(text))
        prompt = torch.cat([self.start.expand(len(batch), 1, -1), shown[:, :-1]], dim=1)
        # Not relative to the sentence's length, which would hint at the words to come.
        prompt = prompt + self.word_positions(torch.arange(prompt.shape[1], device=prompt.device) / 31)

        spaces = self.aligner.complete(clips, masked_mean(text, words.mask), Aligned(*batch.shared_space))
        return EncodedInputs(words, video, prompt, spaces.joined())

    def errors(self, batch: Batch, encoded: EncodedInputs, masks: Tensor) -> Tensor:
        """DDCNet's eq. 7 under each of (batch, n, clips) masks, as (batch, n). Unknown words are not asked for."""
        states = self.transformer.states(encoded.video, batch.video_mask, masks, encoded.prompt).flatten(0, 1)
        ids = encoded.words.ids.repeat_interleave(masks.shape[1], dim=0)
        asked = ids != UNKNOWN
        if not is_eager_cpu(states):
            return word_errors(self.transformer.output(states), ids, asked).view(masks.shape[:2])
        # About half the steps are padding or unknown words. Leaving them out would make a GPU wait for their count.
        errors = F.cross_entropy(self.transformer.output(states[asked]).float(), ids[asked], reduction="none")
        return sample_means(errors.new_zeros(ids.shape).masked_scatter(asked, errors), asked).view(masks.shape[:2])

    def explain(self, batch: Batch, encoded: EncodedInputs, masks: Tensor, moments: list[Moment]) -> Reconstruction:
        """For a batch of one, with its (proposals, clips) masks."""
        video, mask, prompt = encoded.video, batch.video_mask, encoded.prompt
        vocabulary = list(self.embedding.vocabulary)
        logits = self.transformer(video, mask, masks[None], prompt)[0, ..., UNKNOWN + 1 :][..., : len(vocabulary)]
        return Reconstruction(
            moments,
            batch.clip_spans[0].cpu(),
            masks.cpu(),
            words=cast(list[list[str]], encoded.words.tokens)[0],
            hidden=hidden_words(encoded.words, at_random=False)[0].tolist(),
            guesses=[[vocabulary[index] for index in row] for row in logits.argmax(-1).tolist()],
            attention=self.transformer.attention(video, mask, mask.float()[None], prompt)[0].cpu(),
        )
