"""The DETR family's losses on a saliency score per clip."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vmr_zoo.components.masking import sample_means
from vmr_zoo.errors import require
from vmr_zoo.losses.targets import clip_targets
from vmr_zoo.types import Batch


class SaliencyTargets(NamedTuple):
    levels: Tensor  # (batch, clips): 0 for an irrelevant clip, and up to 12 for a highlight
    foreground: Tensor  # (batch, clips), True within a moment
    better: Tensor  # (batch, 2) and
    worse: Tensor  # (batch, 2): two pairs of clips, of which the first should score higher


def saliency_targets(batch: Batch) -> SaliencyTargets:
    """A clip's level is its rating on a scale up to 12, or where a query has no ratings, 1 within its moments.

    One pair is drawn from within and without the moments. The other is the best and the worst rated clip within
    them, or else is drawn like the first. Where there are ratings alone, the whole video counts as within.
    """
    mask, is_rated = batch.video_mask, (batch.ratings > 0).any(1, keepdim=True)
    foreground, has_window = clip_targets(batch).foreground, batch.window_mask.any(1, keepdim=True)
    # Ratings beside windows are QVHighlights', whose levels are the sum of three annotators' ratings.
    levels = torch.where(is_rated, batch.ratings * torch.where(has_window, 3, 1), foreground)
    inside = torch.where(has_window, foreground, mask)
    outside = mask & ~inside

    def draw(among: Tensor) -> Tensor:
        return (torch.rand(len(mask), 2, mask.shape[1], device=mask.device) + among[:, None]).argmax(-1)

    best = draw(inside & (levels == levels.where(inside, -1).amax(1, keepdim=True)))
    worst = draw(inside & (levels == levels.where(inside, torch.inf).amin(1, keepdim=True)))
    by_rating = ~outside.any(1, keepdim=True) | (is_rated & (torch.arange(2, device=mask.device) == 0))
    better = best.where(by_rating, draw(inside))
    worse = worst.where(is_rated, better).where(by_rating, draw(outside))
    return SaliencyTargets(levels, foreground, better, worse)


class SaliencyMarginLoss(nn.Module):
    """Moment-DETR's eq. 5: in each pair of clips, the better must lead by a margin."""

    def __init__(self, margin: float = 0.2) -> None:
        super().__init__()
        self.margin = margin

    def forward(self, scores: Tensor, better: Tensor, worse: Tensor) -> Tensor:
        """`scores` are (batch, clips), and the others (batch, pairs) indices of clips."""
        scores = scores.float()
        return 2 * F.relu(self.margin + scores.gather(1, worse) - scores.gather(1, better)).mean()


class SaliencyRankLoss(nn.Module):
    """QD-DETR's rank-aware contrastive loss: for each level, the clips that reach it are contrasted with all clips.

    Args:
        levels: The highest level. As in QD-DETR's code, it has no term of its own, but divides the sum.
    """

    def __init__(self, temperature: float = 0.5, levels: int = 12) -> None:
        super().__init__()
        require(temperature > 0, f"The temperature must be positive, but is {temperature}.")
        self.temperature, self.levels = temperature, levels

    def forward(self, scores: Tensor, levels: Tensor, mask: Tensor) -> Tensor:
        """Each is (batch, clips)."""
        log_share = (scores.float() / self.temperature).masked_fill(~mask, -torch.inf).log_softmax(1).where(mask, 0)
        thresholds = torch.arange(1, self.levels, device=scores.device) - 1e-4  # A scaled mean may fall just short.
        reached = (levels[:, None] >= thresholds[:, None]) & mask[:, None]
        means = (log_share[:, None] * reached).sum(-1) / reached.sum(-1).clamp(min=1)
        return -means.sum(1).mean() / self.levels


class NegativePairLoss(nn.Module):
    """QD-DETR's loss on a video that is paired with another's sentence: none of its clips is salient."""

    def forward(self, logits: Tensor, mask: Tensor) -> Tensor:
        """Both are (batch, clips). It sums over the clips, and averages over the samples that have any."""
        sums = F.softplus(logits.float()).where(mask, 0).sum(1)
        return sample_means(sums[None], mask.any(1)[None])[0]
