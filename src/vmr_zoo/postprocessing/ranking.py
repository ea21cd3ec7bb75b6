"""Post-processors, which turn a network's candidate spans into ranked moments."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from vmr_zoo.errors import require, require_positive
from vmr_zoo.spans import iou, length, nms_indices, select, snap
from vmr_zoo.types import Batch, Prediction

_VOTERS = 300
_NO_HIT, _FULL_HIT = 0.3, 0.8  # Between these IoUs, a span counts as a fraction of a hit.


class Candidates(NamedTuple):
    """The spans that a network proposes, in any order."""

    spans: Tensor  # (batch, candidates, 2), in seconds
    logits: Tensor  # (batch, candidates), which order them. -inf marks padding.
    scores: Tensor  # (batch, candidates), the same confidence as a moment reports it


def clip_candidates(batch: Batch, foreground_logits: Tensor, relative_spans: Tensor) -> Candidates:
    """Each clip proposes one of (batch, clips, 2) spans, and its (batch, clips) foreground score ranks it."""
    logits = foreground_logits.masked_fill(~batch.video_mask, -torch.inf)
    return Candidates(batch.in_seconds(relative_spans), logits, logits.sigmoid())


class PostProcessor(nn.Module):
    """Clips candidates to their video, rounds them and drops the empty ones. A subclass gives `rank`.

    Args:
        top_k: Moments per query. None ranks every candidate.
        round_to: Round the spans' ends to multiples of this many seconds, before they are ranked.
    """

    def __init__(self, top_k: int | None = 10, round_to: float | None = None) -> None:
        super().__init__()
        require_positive(top_k=top_k)
        require(round_to is None or round_to >= 0, f"round_to must not be negative, but is {round_to}.")
        self.top_k, self.round_to = top_k, round_to

    def forward(self, candidates: Candidates, duration: Tensor) -> Prediction:
        """`duration` is (batch,), in seconds."""
        end = duration[:, None, None]
        spans = candidates.spans.clamp(min=0).clamp(max=end)
        if self.round_to:
            spans = snap(spans, self.round_to).clamp(max=end)
        # Written so that NaN passes, and is reported rather than dropped.
        logits = candidates.logits.masked_fill(length(spans) <= 0, -torch.inf)
        top_k = self.top_k or spans.shape[1]
        require(isinstance(top_k, int), "Set top_k. An exported graph cannot rank all of a varying number of spans.")
        return self.rank(Candidates(spans, logits, candidates.scores), top_k)

    def rank(self, candidates: Candidates, top_k: int) -> Prediction:
        """The best `top_k` spans, best first, with their scores and mask."""
        raise NotImplementedError


class NMS(PostProcessor):
    """Drops a span if its IoU with a better one is above `threshold`."""

    def __init__(self, threshold: float = 0.7, top_k: int | None = 10, round_to: float | None = None) -> None:
        super().__init__(top_k, round_to)
        self.threshold = threshold

    def rank(self, candidates: Candidates, top_k: int) -> Prediction:
        spans, logits, scores = candidates
        kept, found = nms_indices(spans, logits, ~logits.isneginf(), self.threshold, top_k)
        return Prediction(select(spans, kept), scores.gather(1, kept), found)


class Sorting(NMS):
    """Suppresses nothing, for a network whose few spans are distinct already."""

    def __init__(self, top_k: int | None = None, round_to: float | None = None) -> None:
        super().__init__(1.0, top_k, round_to)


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
        overlap = iou(spans[:, :, None], spans[:, None]).sub_(_NO_HIT)
        if not self.exactness:
            return overlap.div_(_FULL_HIT - _NO_HIT).clamp_(0, 1)
        hits = (overlap.clamp_(min=0) / (_FULL_HIT - _NO_HIT)).clamp_(max=1)
        return hits.lerp_(overlap.div_(1 - _NO_HIT), self.exactness)
