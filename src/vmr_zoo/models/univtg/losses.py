"""UniVTG's loss, which VMS keeps (Lin et al., 2023, section 4.2). DRNet's eqs. 12 to 15 are the same terms."""

from torch import Tensor, nn

from vmr_zoo.losses import InterVideoContrastiveLoss, IntraVideoContrastiveLoss
from vmr_zoo.losses.localisation import boundary_losses, foreground_loss
from vmr_zoo.losses.targets import clip_targets
from vmr_zoo.models.univtg.network import UniVTGOutput
from vmr_zoo.parts import Part, build_loss
from vmr_zoo.types import Batch


class UniVTGLoss(nn.Module):
    """The `loss` of UniVTG and VMS. Its arguments mean what they do in `DRNetLoss`."""

    def __init__(
        self,
        *,
        boundary_l1_weight: float = 10.0,
        boundary_iou_weight: float = 1.0,
        foreground_weight: float = 10.0,
        background_weight: float = 0.1,
        intra_weight: float = 2.0,
        inter_weight: float = 2.0,
        intra_loss: Part = IntraVideoContrastiveLoss,
        inter_loss: Part = InterVideoContrastiveLoss,
    ) -> None:
        super().__init__()
        self.boundary_l1_weight, self.boundary_iou_weight = boundary_l1_weight, boundary_iou_weight
        self.foreground_weight, self.background_weight = foreground_weight, background_weight
        self.intra_weight, self.inter_weight = intra_weight, inter_weight
        self.intra_loss, self.inter_loss = build_loss(intra_loss, 4), build_loss(inter_loss, 5)

    def forward(self, output: UniVTGOutput, batch: Batch) -> dict[str, Tensor]:
        """The weighted terms by name."""
        mask, (foreground, true_spans, relevance) = batch.video_mask, clip_targets(batch)
        clips, sentence, _, logits, spans = output
        l1, iou = boundary_losses(spans, true_spans, foreground & batch.window_mask.any(1, keepdim=True))
        return {
            "foreground": self.foreground_weight * foreground_loss(logits, foreground, mask, self.background_weight),
            "boundary_l1": self.boundary_l1_weight * l1,
            "boundary_iou": self.boundary_iou_weight * iou,
            "intra": self.intra_weight * self.intra_loss(clips, sentence, relevance, mask),
            "inter": self.inter_weight * self.inter_loss(clips, sentence, foreground, mask, batch.same_video),
        }
