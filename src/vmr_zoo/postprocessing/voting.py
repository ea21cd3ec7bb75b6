"""Choosing moments by a vote among overlapping spans."""

import torch
from torch import Tensor

from vmr_zoo.errors import require
from vmr_zoo.postprocessing.base import Candidates, PostProcessor
from vmr_zoo.spans import select
from vmr_zoo.types import Prediction

_VOTERS = 300
_NO_HIT, _FULL_HIT = 0.3, 0.8  # Between these IoUs, a span counts as a fraction of a hit.
_SHORTEST = 1e-9  # Keeps two empty spans from dividing 0 by 0.


class Voting(PostProcessor):
    """Answers with the spans that are likeliest to hit the moment, which need not be the likeliest to be it.

    Each of the most probable candidates votes with its probability for those that would hit it. The winner is taken,
    and the votes that it satisfied are spent, so no NMS is needed. A moment's score is its votes.

    Args:
        exactness: The part of a vote that goes on growing up to an IoU of 1. At 0, all spans with an IoU of 0.8 or
            more get the same, so even a certain moment may lose to its neighbour.
    """

    def __init__(self, top_k: int | None = 10, round_to: float | None = None, exactness: float = 0.0) -> None:
        super().__init__(top_k, round_to)
        require(0 <= exactness <= 1, f"exactness must lie in [0, 1], but is {exactness}.")
        self.exactness = exactness

    def rank(self, candidates: Candidates, top_k: int) -> Prediction:
        logits, voters = candidates.logits.topk(min(_VOTERS, candidates.logits.shape[1]))
        spans = select(candidates.spans, voters)
        ballots = self._hits(spans.masked_fill(logits.isneginf()[..., None], 0)).mul_(logits.softmax(1)[:, None])

        rows, votes = torch.arange(len(spans), device=spans.device), []
        winners: list[Tensor] = []
        for _ in range(top_k):
            if winners:
                ballots.sub_(ballots[rows, winners[-1], None]).clamp_(min=0)
            most, winner = ballots.sum(-1).max(1)
            winners.append(winner)
            votes.append(most)
        counted = torch.stack(votes, dim=1)
        moments = select(spans, torch.stack(winners, dim=1))
        return Prediction(moments, counted, counted != 0)  # NaN passes, to be reported.

    def _hits(self, spans: Tensor) -> Tensor:
        """(batch, n, n): how much of a hit each of (batch, n, 2) spans is for each other one. An empty span has none.

        This matrix is larger than anything in a small network, so it is built in place. Autograd follows
        `clamp_` through that, but not `relu_`, whose gradient needs its result unchanged.
        """
        starts, ends = spans.mT.contiguous()[..., None].unbind(1)
        lengths = ends - starts
        shared = torch.minimum(ends, ends.mT).sub_(torch.maximum(starts, starts.mT))  # Negative across a gap.
        overlap = shared.div_((lengths + lengths.mT.clamp(min=_SHORTEST)).sub_(shared)).sub_(_NO_HIT)
        if not self.exactness:
            return overlap.div_(_FULL_HIT - _NO_HIT).clamp_(0, 1)
        hits = (overlap.clamp_(min=0) / (_FULL_HIT - _NO_HIT)).clamp_(max=1)
        return hits.lerp_(overlap.div_(1 - _NO_HIT), self.exactness)
