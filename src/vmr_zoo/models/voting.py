"""Choosing moments by a vote among overlapping spans."""

import torch
from torch import Tensor

from vmr_zoo.spans import iou, length

_VOTERS = 300
_NO_HIT, _FULL_HIT = 0.3, 0.8  # Between these IoUs, a span counts as a part of a hit.


def vote(spans: Tensor, logits: Tensor, top_k: int) -> tuple[Tensor, Tensor, Tensor]:
    """The spans that are likeliest to hit the moment, which need not be the likeliest to be it.

    Each of the most probable spans votes with its probability for those that would hit it. The winner is taken, and
    the votes that it satisfied are spent, so no NMS is needed.

    Args:
        spans: (batch, candidates, 2). Empty ones are left out.
        logits: (batch, candidates), of each one's being the moment. -inf marks padding.

    Returns:
        The spans, votes and mask of the `top_k` places, best first.
    """
    logits = logits.masked_fill(length(spans) <= 0, -torch.inf)
    logits, voters = logits.topk(min(_VOTERS, logits.shape[1]))
    spans, chances = spans.take_along_dim(voters[..., None], dim=1), logits.softmax(1)[:, None]
    hits = ((iou(spans[:, :, None], spans[:, None]) - _NO_HIT) / (_FULL_HIT - _NO_HIT)).clamp(0, 1)
    hits = hits.masked_fill(logits.isneginf()[..., None], 0)

    rows, winners, votes = torch.arange(len(spans), device=spans.device), [], []
    for _ in range(top_k):
        most, winner = (hits * chances).sum(-1).max(1)
        winners.append(spans[rows, winner])
        votes.append(most)
        hits = (hits - hits[rows, winner, None]).relu()
    counted = torch.stack(votes, dim=1)
    return torch.stack(winners, dim=1), counted, counted != 0  # NaN passes, to be reported.
