"""Operations on masked sequences whose result does not depend on the padding."""

import torch
import torch.nn.functional as F
from torch import Tensor

FLAT = 1e-5
"""Above float32's noise on a cosine, so that a still video has no curve."""


def full_mask(x: Tensor) -> Tensor:
    return torch.ones(x.shape[:2], dtype=torch.bool, device=x.device)


def checked_mask(x: Tensor, mask: Tensor | None) -> Tensor:
    """The mask that a caller gave with `x`; all True if there is none."""
    if x.ndim != 3:
        raise ValueError(f"Expected a (batch, time, channels) sequence, but got shape {tuple(x.shape)}.")
    if mask is None:
        return full_mask(x)
    if mask.dtype != torch.bool or mask.shape != x.shape[:2]:
        raise ValueError(
            f"Expected a boolean mask of shape {tuple(x.shape[:2])}, True where valid, "
            f"but got {mask.dtype} of shape {tuple(mask.shape)}."
        )
    return mask


def zero_padding(x: Tensor, mask: Tensor) -> Tensor:
    return torch.where(mask[..., None], x, 0)


def masked_mean(x: Tensor, mask: Tensor) -> Tensor:
    """(batch, time, channels) to (batch, channels)."""
    return zero_padding(x, mask).sum(1) / mask.sum(1, keepdim=True).clamp(min=1)


def variation(x: Tensor, mask: Tensor) -> Tensor:
    """(batch, steps, channels) minus each sample's mean, and 0 on padding."""
    return zero_padding(x - masked_mean(x, mask)[:, None], mask)


def standardised(x: Tensor, mask: Tensor, slack: float = 0.0) -> tuple[Tensor, Tensor]:
    """(batch, steps) z-scores, which are 0 on padding, and the (batch, 1) standard deviation.

    Args:
        slack: Added to the divisor, so that a curve which hardly varies stays near 0.
    """
    centred = variation(x[..., None], mask)
    spread = masked_mean(centred.square(), mask).add(FLAT**2).sqrt()
    return centred.squeeze(-1) / (spread + slack), spread


def running_sums(values: Tensor) -> Tensor:
    """From (batch, clips) to (batch, clips + 1). A span's sum is the difference of those at its two edges."""
    return F.pad(values.cumsum(1), (1, 0))


def relative_positions(mask: Tensor) -> Tensor:
    """(batch, time): each step's centre, as a fraction of its sample's length."""
    return (mask.cumsum(1) - 0.5) / mask.sum(1, keepdim=True)


def pooling_weights(mask: Tensor, length: int) -> Tensor:
    """(batch, length, time): adaptive average pooling of each sample's valid steps, as a matrix."""
    count, rank = mask.sum(1)[:, None, None], (mask.cumsum(1) - 1)[:, None]
    bins = torch.arange(length, device=mask.device)[:, None]
    overlaps = ((rank + 1) * length > bins * count) & (rank * length < (bins + 1) * count) & mask[:, None]
    return overlaps / overlaps.sum(-1, keepdim=True)


def pool_to_length(x: Tensor, mask: Tensor, length: int) -> Tensor:
    """From (batch, time, channels) to (batch, length, channels), by those weights."""
    return pooling_weights(mask, length).to(x.dtype) @ x


def masked_softmax(logits: Tensor, mask: Tensor) -> Tensor:
    """Over the last axis. The mask broadcasts."""
    return logits.masked_fill(~mask, -torch.inf).softmax(-1)


def sample_means(values: Tensor, weights: Tensor) -> Tensor:
    """(batch,) means of (batch, n) values, under a mask or weights. With no weight at all, a mean is 0."""
    return (torch.where(weights > 0, values, 0) * weights).sum(1) / weights.sum(1).clamp(min=1e-6)


def mean_per_sample(values: Tensor, weights: Tensor) -> Tensor:
    """Average within each sample, then over samples."""
    return sample_means(values, weights).mean()
