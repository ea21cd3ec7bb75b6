"""What a post-processor takes, and what all of them do before they rank."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from vmr_zoo.errors import require
from vmr_zoo.spans import length, snap
from vmr_zoo.types import Prediction


class Candidates(NamedTuple):
    """The spans that a network proposes, in any order."""

    spans: Tensor  # (batch, candidates, 2), in seconds
    logits: Tensor  # (batch, candidates), which order them. -inf marks padding.
    scores: Tensor  # (batch, candidates), the same confidence as a moment reports it


class PostProcessor(nn.Module):
    """Clips candidates to their video, rounds them and drops the empty ones. A subclass gives `rank`.

    Args:
        top_k: Moments per query. None ranks every candidate.
        round_to: Round the spans' ends to multiples of this many seconds, before they are ranked.
    """

    def __init__(self, top_k: int | None = 10, round_to: float | None = None) -> None:
        super().__init__()
        require(top_k is None or top_k > 0, f"top_k must be positive, but is {top_k}.")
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
