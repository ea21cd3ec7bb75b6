"""Contrast of clips with sentences and with each other, within a video and across a batch."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vmr_zoo.components.masking import mean_per_sample
from vmr_zoo.errors import require
from vmr_zoo.vectors import cosines, own_cosines

_MARGIN = 1e-4


class _ContrastiveLoss(nn.Module):
    def __init__(self, temperature: float = 0.07) -> None:
        super().__init__()
        require(temperature > 0, f"The temperature must be positive, but is {temperature}.")
        self.temperature = temperature


class IntraVideoContrastiveLoss(_ContrastiveLoss):
    """DRNet's eq. 14: each relevant clip must fit its sentence better than the video's less relevant clips."""

    def forward(self, clips: Tensor, sentences: Tensor, relevance: Tensor, mask: Tensor) -> Tensor:
        """Average the loss over each sample's relevant clips.

        Args:
            clips: (batch, clips, dim).
            sentences: (batch, dim).
            relevance: (batch, clips), 0 outside the moment, and higher for a better clip within it.
            mask: (batch, clips).
        """
        logits = own_cosines(clips, sentences) / self.temperature
        # In order of relevance a clip's negatives are a prefix, so a running sum replaces all pairs.
        ranked, order = relevance.float().masked_fill(~mask, torch.inf).sort(1)
        prefixes = F.pad(logits.gather(1, order).logcumsumexp(1), (1, 0), value=-torch.inf)
        negatives = prefixes.gather(1, torch.searchsorted(ranked, relevance.float().contiguous()))
        return mean_per_sample(F.softplus(negatives - logits), mask & (relevance > 0))


class InterVideoContrastiveLoss(_ContrastiveLoss):
    """DRNet's eq. 15: each clip of a moment must fit its own sentence better than the batch's others."""

    def forward(self, clips: Tensor, sentences: Tensor, foreground: Tensor, mask: Tensor, same_video: Tensor) -> Tensor:
        """Average the loss over each sample's foreground clips.

        Args:
            clips: (batch, clips, dim).
            sentences: (batch, dim).
            foreground: (batch, clips), True within the moment, or a weight in [0, 1].
            mask: (batch, clips).
            same_video: (batch, batch). Another sentence about the same video may be true of the same
                clips, so it is no negative.
        """
        logits = cosines(clips, sentences) / self.temperature
        log_odds = logits.masked_fill(_others(same_video)[:, None], -torch.inf).log_softmax(-1)
        return mean_per_sample(-log_odds.diagonal(dim1=0, dim2=2).T, foreground * mask)


class VideoSentenceContrastiveLoss(_ContrastiveLoss):
    """A sentence must fit some window of its own video better than any of the batch's other videos, and vice versa.

    It needs no timestamps, and is in neither paper. A video's score is a soft maximum over its windows.

    Args:
        temperature: The temperature of the contrast between videos.
        pooling: The temperature of the soft maximum. By default it equals `temperature`.
    """

    def __init__(self, temperature: float = 0.07, pooling: float | None = None) -> None:
        super().__init__(temperature)
        self.pooling = temperature if pooling is None else pooling
        require(self.pooling > 0, f"pooling must be positive, but is {pooling}.")

    def forward(self, clips: Tensor, sentences: Tensor, windows: Tensor, same_video: Tensor) -> Tensor:
        """As `InterVideoContrastiveLoss`. `windows` is (batch, windows, clips): each clip's weight, summing to 1."""
        with torch.autocast(clips.device.type, enabled=False):
            logits = (windows @ cosines(clips, sentences) / self.pooling).logsumexp(1)
        logits = (self.pooling / self.temperature * logits).masked_fill(_others(same_video), -torch.inf)
        return -(logits.log_softmax(0) + logits.log_softmax(1)).diagonal().mean() / 2


def _others(same_video: Tensor) -> Tensor:
    return same_video & ~torch.eye(len(same_video), dtype=torch.bool, device=same_video.device)


class RankWeightedContrastiveLoss(nn.Module):
    """DDCNet's eq. 13: push foregrounds from backgrounds, and pull each toward the most similar of its own kind.

    It takes the arguments of `InterVideoContrastiveLoss`, so either can stand in for the other. A cosine is mapped
    into (0, 1) before its log is taken. An empty foreground or background is in no pair.

    Args:
        positive: Whether to pull (DDCNet's eqs. 11 and 12).
        negative: Whether to push (DDCNet's eq. 10).
        decay: The weight of a sample's pair with its n-th most similar, from 0, is exp(-decay n).
    """

    def __init__(self, positive: bool = True, negative: bool = True, decay: float = 0.25) -> None:
        super().__init__()
        self.positive, self.negative, self.decay = positive, negative, decay

    def forward(self, clips: Tensor, sentences: Tensor, foreground: Tensor, mask: Tensor, same_video: Tensor) -> Tensor:
        """`foreground` may be soft. The sentences are not used, and pairs within one video are not pulled."""
        weights = torch.stack([foreground.float(), 1 - foreground.float()]) * mask
        present = weights.sum(-1) > 0
        with torch.autocast(clips.device.type, enabled=False):
            pooled = F.normalize((weights[:, :, None] @ clips.float()).squeeze(2), dim=-1, eps=_MARGIN)
            alike, opposed = _unit(pooled @ pooled.mT), _unit(pooled[0] @ pooled[1].T)

        pulled = present[:, :, None] & present[:, None] & ~same_video
        rank = alike.masked_fill(~pulled, -1).argsort(dim=-1, descending=True, stable=True).argsort(-1)
        pull = _mean(-(-self.decay * rank).exp() * alike.log(), pulled).sum()
        push = _mean(-(1 - opposed).log(), present[0, :, None] & present[1])
        return self.positive * pull + self.negative * push


def _unit(cosine: Tensor) -> Tensor:
    return ((1 + cosine) / 2).clamp(_MARGIN, 1 - _MARGIN)


def _mean(values: Tensor, pairs: Tensor) -> Tensor:
    return (values * pairs).sum((-2, -1)) / pairs.sum((-2, -1)).clamp(min=1)
