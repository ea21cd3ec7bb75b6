"""From ground-truth windows, or from ratings alone, to a label for each clip."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from vmr_zoo.components.masking import sample_means
from vmr_zoo.types import Batch


class ClipTargets(NamedTuple):
    foreground: Tensor  # (batch, clips), True within a moment
    spans: Tensor  # (batch, clips, 2), that moment in normalised coordinates
    relevance: Tensor  # (batch, clips), 0 outside the moments; within, 1 plus the clip's highlight rating


def padded_windows(batch: Batch) -> tuple[Tensor, Tensor]:
    """The windows and their mask, with a masked one where there is none.

    A span loss is then 0, and still reaches its head's weights, as DDP demands.
    """
    missing = int(batch.windows.shape[1] == 0)
    return F.pad(batch.windows, (0, 0, 0, missing)), F.pad(batch.window_mask, (0, missing))


def clip_targets(batch: Batch) -> ClipTargets:
    """Label the clips whose centre lies in a window. A window too short to hold one gets the nearest clip.

    In a sample with no window, the relevance is the rating, the foreground is the clips that are rated above 0 and no
    lower than their video's mean, and the spans mean nothing.

    Returns:
        The (batch, clips) boolean `foreground`, each clip's moment in normalised coordinates as (batch, clips, 2)
        `spans`, and the (batch, clips) `relevance`, which is 0 outside the moments and 1 plus the rating within.
    """
    windows, window_mask = padded_windows(batch)
    centres = batch.clip_spans.mean(-1)[..., None]
    starts, ends = windows[:, None].unbind(-1)
    distance = (centres - (starts + ends) / 2).abs().masked_fill(~batch.video_mask[..., None], torch.inf)

    inside = ((starts <= centres) & (centres <= ends)).scatter(1, distance.argmin(1, keepdim=True), True)
    inside &= batch.video_mask[..., None] & window_mask[:, None]
    nearest = distance.masked_fill(~inside, torch.inf).argmin(2, keepdim=True)

    has_window = window_mask.any(1, keepdim=True)
    foreground = torch.where(has_window, inside.any(2), _highlights(batch))
    spans = batch.relative(windows.take_along_dim(nearest, dim=1))
    return ClipTargets(foreground, spans, torch.where(has_window, foreground * (1 + batch.ratings), batch.ratings))


def _highlights(batch: Batch) -> Tensor:
    mean = sample_means(batch.ratings, batch.video_mask)[:, None]
    return (batch.ratings > 0) & (batch.ratings >= mean - 1e-4)  # The sum's rounding depends on the padding.
