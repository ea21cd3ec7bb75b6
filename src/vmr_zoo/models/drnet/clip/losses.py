"""DRNetCLIP's loss."""

import torch
from torch import Tensor, nn

from vmr_zoo.components.masking import mean_per_sample, sample_means
from vmr_zoo.losses.localisation import foreground_loss, temporal_map_loss
from vmr_zoo.losses.targets import clip_targets, padded_windows
from vmr_zoo.models.drnet.clip.network import DRNetCLIPOutput
from vmr_zoo.types import Batch

_INTRA_SHARPNESS, _INTER_SHARPNESS = 10, 20


class DRNetCLIPLoss(nn.Module):
    """The `loss` of DRNetCLIP: three terms for the network's corrections, and two contrasts for the adapter.

    Args:
        inter_weight: Of the adapter's contrast between videos. Every other term has the weight 1.
    """

    def __init__(self, inter_weight: float = 0.5) -> None:
        super().__init__()
        self.inter_weight = inter_weight

    def forward(self, output: DRNetCLIPOutput, batch: Batch) -> dict[str, Tensor]:
        """The weighted terms by name."""
        assert output.unseen is not None
        mask, foreground, corrected = batch.video_mask, clip_targets(batch).foreground, output.corrected
        with torch.autocast(mask.device.type, enabled=False):
            pairs = output.adapted.clips, output.sentences
            intra, inter = adaptation_losses(*pairs, foreground, mask, batch.same_video, learns=~output.unseen)
        return {
            "span": temporal_map_loss(*output.lattice.flattened(corrected.logits), *padded_windows(batch)),
            "foreground": foreground_loss(corrected.foreground_logits, foreground, mask, 1),
            "denoiser": foreground_loss(corrected.denoiser_logits, foreground, mask, 0.15),
            "intra": intra,
            "inter": self.inter_weight * inter,
        }


def adaptation_losses(
    clips: Tensor, sentences: Tensor, foreground: Tensor, mask: Tensor, same_video: Tensor, learns: Tensor
) -> tuple[Tensor, Tensor]:
    """A sentence must pick its moment among its video's clips, and among the moments of the batch's other videos.

    Args:
        clips: (batch, clips, dim) unit vectors.
        sentences: (adapters, batch, dim) unit vectors.
        foreground: (batch, clips).
        mask: (batch, clips).
        same_video: (batch, batch). Another sentence about the same video is no negative.
        learns: (adapters, batch), False where an adapter must learn nothing from a sample, not even as a negative.
    """
    weights = foreground / foreground.sum(1, keepdim=True).clamp(min=1)
    counted = learns & foreground.any(1)

    # In units of each video's own variation, or a still video would teach nothing.
    varying = clips - (mask / mask.sum(1, keepdim=True))[:, None] @ clips
    spread = sample_means(varying.square().sum(-1), mask).sqrt().clamp(min=1e-3)[:, None]
    logits = _INTRA_SHARPNESS * torch.einsum("abd,btd->abt", sentences, varying) / spread
    intra = -(logits.masked_fill(~mask, -torch.inf).log_softmax(-1).masked_fill(~mask, 0) * weights).sum(-1)

    logits = _INTER_SHARPNESS * sentences @ torch.einsum("bt,btd->db", weights, clips)
    rivals = ~same_video & learns[:, None] & learns[..., None]
    logits = logits.masked_fill(~(rivals | torch.eye(len(clips), dtype=torch.bool, device=clips.device)), -torch.inf)
    inter = -(logits.log_softmax(1) + logits.log_softmax(2)).diagonal(dim1=1, dim2=2) / 2
    return mean_per_sample(intra, counted), mean_per_sample(inter, counted)
