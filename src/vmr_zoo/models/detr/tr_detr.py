"""TR-DETR. Against QD-DETR: the inputs are aligned and fused, and highlights and moments each refine the other."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vmr_zoo.components import AnchorDecoder, BlockShape, SpanSet
from vmr_zoo.components.masking import masked_softmax, zero_padding
from vmr_zoo.components.post_norm import PostNormEncoder, xavier
from vmr_zoo.components.projection import Projected
from vmr_zoo.models.detr.base import SHORT_NAMES, DETRModel, DETROutput
from vmr_zoo.models.detr.gru import GRU
from vmr_zoo.models.detr.losses import TRDETRLoss
from vmr_zoo.models.detr.qd_detr import CrossEncoder
from vmr_zoo.parts import Part
from vmr_zoo.settings import under
from vmr_zoo.spans import from_centre_width


class ContextQueryFusion(nn.Module):
    """Context-query attention (Yu et al., 2018), which mixes the words into the clips."""

    def __init__(self, dim: int, dropout: float = 0.1) -> None:
        super().__init__()
        self.clip_weight, self.word_weight, self.pair_weight, self.pooling = (
            nn.Parameter(nn.init.xavier_uniform_(torch.empty(shape)))
            for shape in ((dim, 1), (dim, 1), (1, 1, dim), (dim, 1))
        )
        self.dropout = nn.Dropout(dropout)
        self.mix, self.with_sentence = nn.Linear(4 * dim, dim), nn.Linear(2 * dim, dim)

    def forward(self, x: Projected) -> Tensor:
        """(batch, clips, dim)."""
        clips, words = self.dropout(x.video), self.dropout(x.text)
        affinity = clips @ self.clip_weight + (words @ self.word_weight).mT + (clips * self.pair_weight) @ words.mT
        over_words = masked_softmax(affinity, x.text_mask[:, None])
        over_clips = masked_softmax(affinity.mT, x.video_mask[:, None])
        from_words, from_clips = over_words @ x.text, over_words @ (over_clips @ x.video)
        mixed = self.mix(torch.cat([x.video, from_words, x.video * from_words, x.video * from_clips], dim=-1))
        sentence = masked_softmax((x.text @ self.pooling).mT, x.text_mask[:, None]) @ x.text
        return F.relu(self.with_sentence(torch.cat([mixed, sentence.expand_as(mixed)], dim=-1)))


class TRNetwork(nn.Module):
    """The `network` of TR-DETR. All its arguments come from the model."""

    def __init__(self, shape: BlockShape, encoder_layers: int, decoder_layers: int, queries: int) -> None:
        super().__init__()
        self.fusion = ContextQueryFusion(shape.dim)
        self.cross_encoder = CrossEncoder(shape, encoder_layers)
        self.encoder = xavier(PostNormEncoder(shape, encoder_layers))
        self.saliency_head = nn.Linear(shape.dim, shape.dim)
        self.decoder = AnchorDecoder(shape, decoder_layers, queries)
        self.moment_reader = GRU(shape.dim)

    def forward(self, x: Projected, for_loss: bool = False) -> DETROutput:
        mask = x.video_mask
        video = self.cross_encoder(x._replace(video=self.fusion(x)))
        memory = self.encoder(video, mask, x.positions)

        # From highlights to moments: salient clips count for more in a second pass of the encoder.
        weights = masked_softmax(self._saliency(memory), mask)[..., None]
        memory = self.encoder(memory + weights * video, mask, x.positions)
        spans = self.decoder(memory, mask, x.positions)

        # From moments to highlights: clips that are like the best moment count for more.
        likeness = x.video @ self._best_moment(spans, x).mT
        return DETROutput(x, memory, spans, self._saliency(memory * (1 + likeness)))

    def _saliency(self, memory: Tensor) -> Tensor:
        return self.saliency_head(memory).sum(-1) * memory.shape[-1] ** -0.5

    def _best_moment(self, spans: SpanSet, x: Projected) -> Tensor:
        """(batch, 1, dim): a GRU's state after the best span's clips, and then zeros up to the video's length."""
        best = spans.logits[-1].softmax(-1)[..., 0].argmax(1, keepdim=True)
        clips = x.video_mask.sum(1, keepdim=True)
        rows = torch.arange(clips.shape[0], device=clips.device)[:, None]
        span = from_centre_width(spans.centre_width[-1][rows, best])
        first, last = (span * clips[..., None]).floor().long().unbind(-1)
        # The original slices with these, so a start before the video counts from its end. Its weights expect that.
        first = torch.where(first < 0, first + clips, first).clamp(min=0)
        steps = first + torch.arange(x.video.shape[1], device=clips.device)
        moment = x.video[rows, steps.clamp(max=clips - 1)]
        states = self.moment_reader(zero_padding(moment, steps <= last.clamp(max=clips - 1)))
        return states[rows, clips - 1]


class TRDETR(DETRModel):
    """TR-DETR (Sun et al., 2024), in which moment retrieval and highlight detection help each other."""

    short_names = SHORT_NAMES | under("loss", "local_weight", "global_weight")
    blocks = {"activation": "prelu"}  # noqa: RUF012

    def __init__(
        self,
        video_dim: int,
        text_dim: int = 0,
        hidden_dim: int = 256,
        *,
        network: Part = TRNetwork,
        loss: Part = TRDETRLoss,
        **kwargs: Any,
    ) -> None:
        super().__init__(video_dim, text_dim, hidden_dim, network=network, loss=loss, **kwargs)
