"""Losses on where the moment is. Spans are in normalised coordinates."""

import torch
import torch.nn.functional as F
from torch import Tensor

from vmr_zoo.components.masking import mean_per_sample
from vmr_zoo.spans import generalized_iou, iou


def boundary_losses(spans: Tensor, targets: Tensor, foreground: Tensor) -> tuple[Tensor, Tensor]:
    """The smooth L1 and gIoU terms of DRNet's eq. 12, for (batch, clips, 2) spans, over the foreground clips."""
    l1 = F.smooth_l1_loss(spans, targets, reduction="none").sum(-1)
    return mean_per_sample(l1, foreground), mean_per_sample(1 - generalized_iou(spans, targets), foreground)


def foreground_loss(logits: Tensor, foreground: Tensor, mask: Tensor, background_weight: float) -> Tensor:
    """The binary cross-entropy of DRNet's eq. 13, for (batch, clips) logits, with background clips weighted down."""
    entropy = F.binary_cross_entropy_with_logits(logits.float(), foreground.float(), reduction="none")
    return mean_per_sample(torch.where(foreground, entropy, background_weight * entropy), mask)


def temporal_map_loss(spans: Tensor, logits: Tensor, windows: Tensor, window_mask: Tensor) -> Tensor:
    """Cross-entropy over (batch, n, 2) spans, to a label that halves with each 0.035 of IoU lost to a window.

    A logit of -inf marks padding. A query's windows count equally.
    """
    padding = logits.isneginf()
    with torch.no_grad(), torch.autocast(logits.device.type, enabled=False):
        ious = iou(windows[:, :, None], spans[:, None])
        labels = torch.where(padding, -torch.inf, 0)[:, None].add(ious, alpha=20).softmax(-1)
        mean_label = (window_mask / window_mask.sum(1, keepdim=True).clamp(min=1))[:, None] @ labels
    return -(mean_label.squeeze(1) * logits.log_softmax(-1).masked_fill(padding, 0)).sum(-1).mean()
