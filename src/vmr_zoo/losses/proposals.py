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


def mask_overlaps(masks: Tensor, clips: Tensor | int) -> Tensor:
    """(batch, n, n): the integral over the video of the product of each two masks, when each has an area of 1.

    A Gaussian mask's overlap with itself is 1 / (2 sqrt(pi) sigma), at any number of clips. So it tells the width.

    Args:
        masks: (batch, n, clips), and 0 on padding.
        clips: The videos' lengths, as one number or (batch, 1, 1).
    """
    with torch.autocast(masks.device.type, enabled=False):
        shares = F.normalize(masks.float(), p=1, dim=-1)
        return shares @ shares.mT * clips


def diversity_loss(overlaps: Tensor, allowance: float = 0.0) -> Tensor:
    """DDCNet's eq. 3, for the masks' (batch, n, n) products: a row's squared distance from the identity's, less b."""
    identity = torch.eye(overlaps.shape[1], device=overlaps.device)
    return F.relu((overlaps - identity).square().sum(-1) - allowance).mean()
