"""Training losses. Each computes in float32, and gives the mean over the batch of a loss per sample."""

from vmr_zoo.losses.contrastive import InterVideoContrastiveLoss, IntraVideoContrastiveLoss

__all__ = ["InterVideoContrastiveLoss", "IntraVideoContrastiveLoss"]
