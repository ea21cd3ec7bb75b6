"""DRNet's loss: eq. 16 of the paper, whose equation numbers these are."""

import torch
from torch import Tensor, nn

from vmr_zoo.losses import InterVideoContrastiveLoss, IntraVideoContrastiveLoss
from vmr_zoo.losses.localisation import boundary_losses, foreground_loss
from vmr_zoo.losses.targets import clip_targets, padded_windows
from vmr_zoo.models.drnet.network import DRNetOutput
from vmr_zoo.parts import Part, build_loss
from vmr_zoo.spans import generalized_iou, to_centre_width
from vmr_zoo.types import Batch
from vmr_zoo.vectors import own_cosines


class DRNetLoss(nn.Module):
    """The `loss` of DRNet, with the paper's weights for QVHighlights. To add a term, extend `forward`.

    Args:
        text_weight: Of the loss on the reconstructed sentence (lambda_t, eq. 10).
        global_l1_weight: Of the L1 loss on the global tokens' spans (eq. 11).
        global_iou_weight: Of the IoU loss on the global tokens' spans (eq. 11).
        boundary_l1_weight: Of the L1 loss on each clip's span (eq. 12).
        boundary_iou_weight: Of the IoU loss on each clip's span (eq. 12).
        foreground_weight: Of the loss on whether a clip lies in the moment (lambda_c, eq. 13).
        background_weight: Of a background clip in eq. 13. A foreground clip has the weight 1.
        intra_weight: Of the contrastive loss within a video (eq. 14).
        inter_weight: Of the contrastive loss between videos (eq. 15).
        mask_weight: Of a cross-entropy between the denoiser's scores and the moment. Not in the paper.
        mask_background_weight: Of a background clip in that cross-entropy. The lower, the more clips the mask keeps.
        noise_weight: Of `noise_loss`.
        intra_loss: Eq. 14.
        inter_loss: Eq. 15.
        noise_loss: A further loss on the denoiser's scores and the moment, such as `vmr_zoo.losses.DMILoss`.
    """

    def __init__(
        self,
        *,
        text_weight: float = 2.0,
        global_l1_weight: float = 5.0,
        global_iou_weight: float = 1.0,
        boundary_l1_weight: float = 10.0,
        boundary_iou_weight: float = 1.0,
        foreground_weight: float = 10.0,
        background_weight: float = 0.1,
        intra_weight: float = 2.0,
        inter_weight: float = 2.0,
        mask_weight: float = 10.0,
        mask_background_weight: float = 0.1,
        noise_weight: float = 1.0,
        intra_loss: Part = IntraVideoContrastiveLoss,
        inter_loss: Part = InterVideoContrastiveLoss,
        noise_loss: Part | None = None,
    ) -> None:
        super().__init__()
        self.text_weight = text_weight
        self.global_l1_weight, self.global_iou_weight = global_l1_weight, global_iou_weight
        self.boundary_l1_weight, self.boundary_iou_weight = boundary_l1_weight, boundary_iou_weight
        self.foreground_weight, self.background_weight = foreground_weight, background_weight
        self.intra_weight, self.inter_weight = intra_weight, inter_weight
        self.mask_weight, self.mask_background_weight = mask_weight, mask_background_weight
        self.intra_loss, self.inter_loss = build_loss(intra_loss, 4), build_loss(inter_loss, 5)
        self.noise_weight, self.noise_loss = noise_weight, build_loss(noise_loss, 3) if noise_loss else None

    def forward(self, output: DRNetOutput, batch: Batch) -> dict[str, Tensor]:
        """The weighted terms by name."""
        mask, (foreground, true_spans, relevance) = batch.video_mask, clip_targets(batch)
        clips, sentence, head = output.clips, output.sentence, output.head

        l1, iou = boundary_losses(head.relative_spans, true_spans, foreground & batch.window_mask.any(1, keepdim=True))
        entropy = foreground_loss(head.foreground_logits, foreground, mask, self.background_weight)
        terms = {
            "boundary_l1": self.boundary_l1_weight * l1,  # Eq. 12
            "boundary_iou": self.boundary_iou_weight * iou,
            "foreground": self.foreground_weight * entropy,  # Eq. 13
            "intra": self.intra_weight * self.intra_loss(clips, sentence, relevance, mask),  # Eq. 14
            "inter": self.inter_weight * self.inter_loss(clips, sentence, foreground, mask, batch.same_video),  # Eq. 15
        }
        if output.rebuilt_sentence is not None:  # Eq. 10
            terms["text"] = self.text_weight * consistency_loss(output.rebuilt_sentence, sentence)
        if output.relative_global_spans is not None:  # Eq. 11
            windows, window_mask = padded_windows(batch)
            l1, iou = global_losses(output.relative_global_spans, batch.relative(windows), window_mask)
            terms |= {"global_l1": self.global_l1_weight * l1, "global_iou": self.global_iou_weight * iou}
        if output.denoised is not None:  # The paper's mask has no loss of its own, and then keeps every clip.
            logits = output.denoised.logits
            terms["mask"] = self.mask_weight * foreground_loss(logits, foreground, mask, self.mask_background_weight)
            if self.noise_loss:
                terms["noise"] = self.noise_weight * self.noise_loss(logits.sigmoid(), mask, foreground)
        return terms


def consistency_loss(rebuilt: Tensor, sentence: Tensor) -> Tensor:
    """Eq. 10, for (batch, dim) embeddings. `sentence` gets no gradient: collapsing it would meet the loss."""
    return (1 - own_cosines(rebuilt[:, None], sentence.detach())).mean()


def global_losses(spans: Tensor, windows: Tensor, window_mask: Tensor) -> tuple[Tensor, Tensor]:
    """The L1 and gIoU terms of eq. 11, from each of (batch, tokens, 2) spans to its nearest window.

    A sample with no window counts as 0.
    """
    distance = (to_centre_width(spans)[:, :, None] - to_centre_width(windows)[:, None]).abs().sum(-1)
    l1, nearest = distance.masked_fill(~window_mask[:, None], torch.inf).min(2)
    overlap = generalized_iou(spans, windows.take_along_dim(nearest[..., None], dim=1))
    has_window = window_mask.any(1, keepdim=True)
    return l1.where(has_window, 0).mean(), (1 - overlap).where(has_window, 0).mean()
