"""Training losses. Each computes in float32, and gives one number for the batch, or one for each of its terms."""

from vmr_zoo.losses.contrastive import (
    InterVideoContrastiveLoss,
    IntraVideoContrastiveLoss,
    RankWeightedContrastiveLoss,
    VideoSentenceContrastiveLoss,
)
from vmr_zoo.losses.dmi import DMILoss
from vmr_zoo.losses.proposals import IntraVideoRankingLoss
from vmr_zoo.losses.saliency import NegativePairLoss, SaliencyMarginLoss, SaliencyRankLoss, saliency_targets
from vmr_zoo.losses.sets import HungarianMatcher, SetLoss
from vmr_zoo.losses.targets import clip_targets

__all__ = [
    "DMILoss",
    "HungarianMatcher",
    "InterVideoContrastiveLoss",
    "IntraVideoContrastiveLoss",
    "IntraVideoRankingLoss",
    "NegativePairLoss",
    "RankWeightedContrastiveLoss",
    "SaliencyMarginLoss",
    "SaliencyRankLoss",
    "SetLoss",
    "VideoSentenceContrastiveLoss",
    "clip_targets",
    "saliency_targets",
]
