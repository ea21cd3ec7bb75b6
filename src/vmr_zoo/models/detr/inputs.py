"""From a batch's features to embedded clips and words, as in Moment-DETR."""

from dataclasses import replace
from typing import NamedTuple, Self

from torch import Tensor, nn

from vmr_zoo.components.clip_inputs import projection, with_time
from vmr_zoo.components.masking import masked_mean
from vmr_zoo.components.similarity import SIMILARITY_CUES, similarity_cues
from vmr_zoo.components.sine import SinePositions
from vmr_zoo.components.words import WordEmbedding
from vmr_zoo.types import Batch


class Inputs(NamedTuple):
    video: Tensor  # (batch, clips, dim)
    video_mask: Tensor
    positions: Tensor  # (batch, clips, dim). Words have none.
    text: Tensor  # (batch, words, dim)
    text_mask: Tensor

    def mismatched(self) -> Self:
        """Each video with the next sample's sentence."""
        return self._replace(text=self.text.roll(-1, 0), text_mask=self.text_mask.roll(-1, 0))


class InputProjection(nn.Module):
    def __init__(
        self,
        video_dim: int,
        text: int | WordEmbedding,
        dim: int,
        layers: int,
        dropout: float,
        max_words: int | None,
        centre_video: bool,
        similarity: bool,
    ) -> None:
        super().__init__()
        self.words = None if isinstance(text, int) else text
        text_dim = text if isinstance(text, int) else text.dim
        self.video, self.text = (projection(x, dim, layers, dropout) for x in (video_dim + 2, text_dim))
        self.positions, self.max_words = SinePositions(dim), max_words
        self.centre_video = centre_video
        self.cues = nn.Linear(SIMILARITY_CUES, dim, bias=False) if similarity and video_dim == text else None

    def forward(self, batch: Batch) -> Inputs:
        video, mask = batch.video, batch.video_mask
        text, text_mask = self.words.read(batch)[:2] if self.words else (batch.text, batch.text_mask)
        text, text_mask = text[:, : self.max_words], text_mask[:, : self.max_words]
        clips = self.video(with_time(video - masked_mean(video, mask)[:, None] if self.centre_video else video, mask))
        if self.cues:
            shared, sentence = replace(batch, text=text, text_mask=text_mask).shared_space
            clips = clips + self.cues(similarity_cues(shared, mask, sentence))
        return Inputs(clips, mask, self.positions(mask), self.text(text), text_mask)
