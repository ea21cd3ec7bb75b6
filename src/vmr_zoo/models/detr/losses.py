"""The losses of Moment-DETR, QD-DETR and TR-DETR. On data that has ratings alone, only the saliency terms remain."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vmr_zoo.components.masking import masked_mean
from vmr_zoo.components.projection import Projected
from vmr_zoo.losses import HungarianMatcher, NegativePairLoss, SaliencyMarginLoss, SaliencyRankLoss, SetLoss
from vmr_zoo.losses.saliency import SaliencyTargets, saliency_targets
from vmr_zoo.models.detr.base import DETROutput
from vmr_zoo.parts import Part, build
from vmr_zoo.types import Batch
from vmr_zoo.vectors import cosines, unit

_TEMPERATURE = 0.07  # Of TR-DETR's two alignments.


class MomentDETRLoss(nn.Module):
    """The `loss` of Moment-DETR (its eq. 6): the set loss, and a margin loss on the highlight scores.

    Args:
        span_l1_weight: Of the L1 distance between the centres and widths of matched spans.
        span_iou_weight: Of the generalised IoU loss between matched spans.
        foreground_weight: Of the loss on whether a span is a moment.
        background_weight: Of an unmatched span within that loss.
        saliency_weight: Of all losses on the highlight scores.
        margin: By which the better clip of a pair must outscore the other.
        matcher: It assigns each ground-truth window to a span.
    """

    def __init__(
        self,
        *,
        span_l1_weight: float = 10.0,
        span_iou_weight: float = 1.0,
        foreground_weight: float = 4.0,
        background_weight: float = 0.1,
        saliency_weight: float = 1.0,
        margin: float = 0.2,
        matcher: Part = HungarianMatcher,
    ) -> None:
        super().__init__()
        self.span_l1_weight, self.span_iou_weight = span_l1_weight, span_iou_weight
        self.foreground_weight, self.saliency_weight = foreground_weight, saliency_weight
        self.set_loss = SetLoss(background_weight, matcher=build(matcher))
        self.margin_loss, self.rank_loss = SaliencyMarginLoss(margin), SaliencyRankLoss()

    def forward(self, output: DETROutput, batch: Batch) -> dict[str, Tensor]:
        """The weighted terms by name."""
        targets = saliency_targets(batch)
        margin = self.margin_loss(output.saliency, targets.better, targets.worse)
        return self.set_terms(output, batch) | {"saliency/margin": self.saliency_weight * margin}

    def set_terms(self, output: DETROutput, batch: Batch) -> dict[str, Tensor]:
        """The three weighted terms of the set loss."""
        if not batch.windows.numel():
            return {}
        l1, iou, foreground = self.set_loss(*output.spans, batch.relative(batch.windows), batch.window_mask)
        return {
            "span_l1": self.span_l1_weight * l1,
            "span_iou": self.span_iou_weight * iou,
            "foreground": self.foreground_weight * foreground,
        }

    def ranking_terms(
        self, scores: Tensor, mask: Tensor, targets: SaliencyTargets, *negatives: tuple[Tensor, Tensor]
    ) -> dict[str, Tensor]:
        """The margin and rank losses. `negatives` are the scores and mask of clips under another video's sentence."""
        all_scores, all_mask = (torch.cat(parts, dim=1) for parts in zip((scores, mask), *negatives, strict=True))
        levels = torch.cat([targets.levels, *(torch.zeros_like(x) for x, _ in negatives)], dim=1)
        return {
            "margin": self.margin_loss(scores, targets.better, targets.worse),
            "rank": self.rank_loss(all_scores, levels, all_mask),
        }


class QDDETRLoss(MomentDETRLoss):
    """The `loss` of QD-DETR. It also ranks all clips by rating, and lowers their scores under another video's sentence.

    Args:
        negative_weight: Within the saliency losses, of the loss under another video's sentence.
    """

    def __init__(self, *, negative_weight: float = 1.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.negative_weight, self.negative_loss = negative_weight, NegativePairLoss()

    def forward(self, output: DETROutput, batch: Batch) -> dict[str, Tensor]:
        """The weighted terms by name."""
        negatives = output.own, batch.video_mask
        saliency = self.ranking_terms(output.saliency, batch.video_mask, saliency_targets(batch), negatives)
        saliency["negative"] = self.negative_weight * self.negative_loss(*negatives)
        return self.set_terms(output, batch) | grouped("saliency", self.saliency_weight, saliency)


class TRDETRLoss(MomentDETRLoss):
    """The `loss` of TR-DETR. It has no negative pairs, and its loss on whether a span is a moment is a focal one.

    The arguments that are not listed here mean what they do in `MomentDETRLoss`.

    Args:
        local_weight: Of the loss that aligns the moment's clips with the sentence, before they are fused.
        global_weight: Of the loss that contrasts whole videos and sentences across the batch.
    """

    def __init__(
        self,
        *,
        span_l1_weight: float = 10.0,
        span_iou_weight: float = 1.0,
        foreground_weight: float = 4.0,
        saliency_weight: float = 1.0,
        margin: float = 0.2,
        local_weight: float = 0.5,
        global_weight: float = 0.3,
        matcher: Part = HungarianMatcher,
    ) -> None:
        super().__init__(
            span_l1_weight=span_l1_weight,
            span_iou_weight=span_iou_weight,
            foreground_weight=foreground_weight,
            saliency_weight=saliency_weight,
            margin=margin,
            matcher=matcher,
        )
        self.local_weight, self.global_weight, self.set_loss.focal = local_weight, global_weight, True

    def forward(self, output: DETROutput, batch: Batch) -> dict[str, Tensor]:
        """The weighted terms by name."""
        targets = saliency_targets(batch)
        saliency = self.ranking_terms(output.saliency, batch.video_mask, targets)
        terms = self.set_terms(output, batch) | grouped("saliency", self.saliency_weight, saliency)
        if batch.windows.numel():
            terms["local"] = self.local_weight * _local_alignment(output.inputs, targets.foreground)
            terms["global"] = self.global_weight * _global_alignment(output.inputs)
        return terms


def grouped(group: str, weight: float, terms: dict[str, Tensor]) -> dict[str, Tensor]:
    """Terms that share a weight, and are logged under one name."""
    return {f"{group}/{name}": weight * term for name, term in terms.items()}


def _local_alignment(x: Projected, foreground: Tensor) -> Tensor:
    sentence = masked_mean(unit(x.text), x.text_mask)
    logits = (unit(x.video) * sentence[:, None]).sum(-1) / _TEMPERATURE
    return (
        F.binary_cross_entropy_with_logits(logits, foreground.float(), x.video_mask, reduction="sum")
        / x.video_mask.sum()
    )


def _global_alignment(x: Projected) -> Tensor:
    sentences, videos = masked_mean(x.text.float(), x.text_mask), masked_mean(x.video.float(), x.video_mask)
    logits = cosines(sentences, videos) / _TEMPERATURE
    return -(logits.log_softmax(0) + logits.log_softmax(1)).diagonal().mean() / 2
