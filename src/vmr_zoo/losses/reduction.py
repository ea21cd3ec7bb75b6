"""The average that all losses share."""

import torch
from torch import Tensor


def mean_per_sample(values: Tensor, mask: Tensor) -> Tensor:
    """Average (batch, n) values over each sample's masked-in entries, then over samples. None counts as 0."""
    return (torch.where(mask, values, 0).sum(1) / mask.sum(1).clamp(min=1)).mean()
