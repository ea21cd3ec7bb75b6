"""TR-DETR. Against QD-DETR: the inputs are aligned and fused, and highlights and moments each refine the other."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vmr_zoo.components.anchor_decoder import AnchorDecoder
from vmr_zoo.components.masking import masked_mean, masked_softmax, zero_padding
from vmr_zoo.components.post_norm import BlockShape, Encoder, xavier
from vmr_zoo.components.query_decoder import SpanSet
from vmr_zoo.components.recurrence import GRU
from vmr_zoo.losses.saliency import SaliencyTargets
from vmr_zoo.models.detr.fusion import ContextQueryFusion
from vmr_zoo.models.detr.inputs import Inputs
from vmr_zoo.models.detr.query_dependent import CrossEncoder, QueryDependentModel, grouped
from vmr_zoo.spans import from_centre_width
from vmr_zoo.types import Batch

_TEMPERATURE = 0.07


class TRNetwork(nn.Module):
    def __init__(self, shape: BlockShape, layers: int, decoder: AnchorDecoder) -> None:
        super().__init__()
        self.fusion = ContextQueryFusion(shape.dim)
        self.cross_encoder, self.encoder = CrossEncoder(shape, layers), xavier(Encoder(shape, layers))
        self.saliency_head, self.decoder = nn.Linear(shape.dim, shape.dim), decoder
        self.moment_reader = GRU(shape.dim)

    def forward(self, x: Inputs) -> tuple[SpanSet, Tensor]:
        mask = x.video_mask
        video = self.cross_encoder(x._replace(video=self.fusion(x)))
        memory = self.encoder(video, mask, x.positions)

        # From highlights to moments: salient clips count for more in a second pass of the encoder.
        weights = masked_softmax(self._saliency(memory), mask)[..., None]
        memory = self.encoder(memory + weights * video, mask, x.positions)
        spans = self.decoder(memory, mask, x.positions)

        # From moments to highlights: clips that are like the best moment count for more.
        likeness = x.video @ self._best_moment(spans, x).mT
        return spans, self._saliency(memory * (1 + likeness))

    def _saliency(self, memory: Tensor) -> Tensor:
        return self.saliency_head(memory).sum(-1) * memory.shape[-1] ** -0.5

    def _best_moment(self, spans: SpanSet, x: Inputs) -> Tensor:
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


class TRDETR(QueryDependentModel):
    """TR-DETR (Sun et al., 2024). Its loss on whether a span is a moment is a focal one, with no `background_weight`.

    Args:
        local_weight: The weight of the loss that aligns the moment's clips with the sentence, before they are fused.
        global_weight: The weight of the loss that contrasts whole videos and sentences across the batch.
    """

    def __init__(
        self,
        video_dim: int,
        text_dim: int = 0,
        hidden_dim: int = 256,
        *,
        local_weight: float = 0.5,
        global_weight: float = 0.3,
        **kwargs: Any,
    ) -> None:
        super().__init__(video_dim, text_dim, hidden_dim, **kwargs)
        self.network = TRNetwork(self.shape, self.hparams["encoder_layers"], self.anchor_decoder())
        self.set_loss.focal = True

    def terms(self, batch: Batch, inputs: Inputs, targets: SaliencyTargets) -> dict[str, Tensor]:
        spans, saliency = self.network(inputs)
        terms = grouped("saliency", self.ranking_terms(saliency, batch.video_mask, targets))
        if batch.windows.numel():
            terms |= {"local": _local_alignment(inputs, targets.foreground), "global": _global_alignment(inputs)}
        return self.set_terms(batch, spans) | terms


def _local_alignment(x: Inputs, foreground: Tensor) -> Tensor:
    sentence = masked_mean(F.normalize(x.text.float(), dim=-1), x.text_mask)
    logits = (F.normalize(x.video.float(), dim=-1) * sentence[:, None]).sum(-1) / _TEMPERATURE
    return (
        F.binary_cross_entropy_with_logits(logits, foreground.float(), x.video_mask, reduction="sum")
        / x.video_mask.sum()
    )


def _global_alignment(x: Inputs) -> Tensor:
    sentences, videos = masked_mean(x.text.float(), x.text_mask), masked_mean(x.video.float(), x.video_mask)
    logits = F.cosine_similarity(sentences[:, None], videos, dim=-1) / _TEMPERATURE
    return -(logits.log_softmax(0) + logits.log_softmax(1)).diagonal().mean() / 2
