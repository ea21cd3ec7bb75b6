"""CPL's losses: reconstruction, the contrast of a proposal with its video's negatives, and the proposals' diversity."""

from typing import TYPE_CHECKING

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vmr_zoo.losses.proposals import mask_overlaps
from vmr_zoo.types import Batch

if TYPE_CHECKING:
    from vmr_zoo.models.cpl.module import CPLOutput

PUBLISHED_STEPS = 50
"""The length of a mask in the authors' settings, for which the diversity's target and weight are given."""


class CPLLoss(nn.Module):
    """The `loss` of CPL, with the authors' settings for Charades-STA. A weight of 0 removes its term.

    Args:
        reconstruction_weight: Of the mean error in guessing the words from the best proposal and from the whole video.
        intra_weight: Of the contrast within a video (alpha_1).
        diversity_weight: Of the loss that keeps the proposals apart, and holds their width (alpha_2).
        whole_margin: By how much the best proposal must beat the whole video.
        side_margin: By how much it must beat the negative on each of its sides.
        diversity_target: A mask's wanted overlap with itself (lambda). The larger it is, the narrower the proposals:
            0.146 is a width of 0.355 of the video. It means the same at any number of frames.
        gamma: The negatives grow from the video's ends to the proposal's, with this power of the training's progress.
            At 0 they touch it from the start.
    """

    def __init__(
        self,
        *,
        reconstruction_weight: float = 1.0,
        intra_weight: float = 1.0,
        diversity_weight: float = 5.0,
        whole_margin: float = 0.1,
        side_margin: float = 0.15,
        diversity_target: float = 0.146,
        gamma: float = 0.5,
    ) -> None:
        super().__init__()
        self.reconstruction_weight, self.intra_weight = reconstruction_weight, intra_weight
        self.whole_margin, self.side_margin, self.gamma = whole_margin, side_margin, gamma
        self.diversity_weight, self.diversity_target = diversity_weight, diversity_target

    def forward(self, output: "CPLOutput", batch: Batch) -> dict[str, Tensor]:
        terms = {}
        if self.reconstruction_weight or self.intra_weight:
            proposal, positive = output.best()
            masks = [torch.ones_like(output.masks[:, :1])]
            if self.intra_weight:
                masks.append(self.side_masks(output, proposal))
            others = output.errors(torch.cat(masks, dim=1))
            whole, sides = others[:, :1], others[:, 1:]
            if self.reconstruction_weight:
                terms["reconstruction"] = self.reconstruction_weight * (positive + whole).mean() / 2
            if self.intra_weight:
                shortfalls = positive - torch.cat([whole - self.whole_margin, sides - self.side_margin], dim=1)
                terms["intra"] = self.intra_weight * F.relu(shortfalls).sum(1).mean()
        if self.diversity_weight:
            terms["diversity"] = self.diversity_weight * self.diversity(output.masks)
        return terms

    def side_masks(self, output: "CPLOutput", proposal: Tensor) -> Tensor:
        """(batch, 2, steps): the negatives before and after a (batch, 1, 2) centre and width."""
        centre, width = proposal.unbind(-1)
        room = torch.cat([centre, 1 - centre], dim=1) - width / 2
        halves = room.clamp(min=0) * output.progress**self.gamma / 2
        centres = torch.stack([halves[:, 0], 1 - halves[:, 1]], dim=1)
        return output.gaussians(centres, halves, spread=2)

    def diversity(self, masks: Tensor) -> Tensor:
        """The squared distance of the masks' overlaps from `diversity_target` times the identity."""
        overlaps = mask_overlaps(masks, masks.shape[-1]) / PUBLISHED_STEPS
        target = self.diversity_target * torch.eye(masks.shape[1], device=masks.device)
        return (overlaps - target).square().sum((1, 2)).mean()
