"""Training losses. Each computes in float32, and gives one number for the batch."""

from vmr_zoo.losses.contrastive import (
    InterVideoContrastiveLoss,
    IntraVideoContrastiveLoss,
    VideoSentenceContrastiveLoss,
)
from vmr_zoo.losses.dmi import DMILoss
from vmr_zoo.losses.proposals import IntraVideoRankingLoss
from vmr_zoo.losses.rank_weighted import RankWeightedContrastiveLoss

__all__ = [
    "DMILoss",
    "InterVideoContrastiveLoss",
    "IntraVideoContrastiveLoss",
    "IntraVideoRankingLoss",
    "RankWeightedContrastiveLoss",
    "VideoSentenceContrastiveLoss",
]
