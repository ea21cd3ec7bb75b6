"""The average that all losses share."""

import torch
from torch import Tensor


def sample_means(values: Tensor, weights: Tensor) -> Tensor:
    """(batch,) means of (batch, n) values, under a mask or weights. With no weight at all, a mean is 0."""
    return (torch.where(weights > 0, values, 0) * weights).sum(1) / weights.sum(1).clamp(min=1e-6)


def mean_per_sample(values: Tensor, weights: Tensor) -> Tensor:
    """Average within each sample, then over samples."""
    return sample_means(values, weights).mean()
