"""Losses on a video's proposals, which need no timestamps."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class IntraVideoRankingLoss(nn.Module):
    """DDCNet's eq. 9: a proposal must explain the sentence better than the rest of the video, and than all of it.

    Args:
        easy_margin: The margin by which a proposal must beat the rest of the video (lambda_1).
        hard_margin: The margin by which a proposal must beat the whole video (lambda_2).
    """

    def __init__(self, easy_margin: float = 0.1, hard_margin: float = 0.15) -> None:
        super().__init__()
        self.easy_margin, self.hard_margin = easy_margin, hard_margin

    def forward(self, positive: Tensor, easy: Tensor, hard: Tensor) -> Tensor:
        """Each is (batch,): the error of reconstructing the sentence under that mask."""
        positive = positive.float()
        return (F.relu(positive + self.easy_margin - easy) + F.relu(positive + self.hard_margin - hard)).mean()


def diversity_loss(masks: Tensor, allowance: float = 0.0) -> Tensor:
    """DDCNet's eq. 3, for (batch, proposals, clips) masks: each one's squared cosines with the others, minus b."""
    with torch.autocast(masks.device.type, enabled=False):
        masks = F.normalize(masks.float(), dim=-1)
        overlaps = masks @ masks.mT - torch.eye(masks.shape[1], device=masks.device)
    return F.relu(overlaps.square().sum(-1) - allowance).mean()
