"""Which chunks of a long video a model is asked about, and how its answers become one."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from vmr_zoo.components.masking import running_sums
from vmr_zoo.components.zero_shot import EXACTNESS, best_clips_mean
from vmr_zoo.errors import require_positive
from vmr_zoo.postprocessing.ranking import Candidates, Voting
from vmr_zoo.spans import nms
from vmr_zoo.types import Prediction

_VIEWS = 4  # Chunks that a clip lies in.

# The terms of a moment's logit. Fits are in standard deviations of the video's clips.
_CHUNK_FIT, _MOMENT_FIT, _PER_RANK, _AT_AN_EDGE = 4.0, 1.5, -math.log(2), -3.0


@dataclass(frozen=True)
class Chunking:
    """Reads a long video as overlapping chunks. A moment of up to three quarters of a chunk lies whole in one.

    A model is trained on videos that do show the sentence, so it is as sure of a wrong chunk as of the right one. The
    clips' fit to the sentence therefore shortlists the chunks, and weighs the model's moments in a vote.

    Args:
        seconds: The length of a chunk.
        nms_threshold: A moment is dropped if its IoU with a better one is above this.
        shortlist: The number of chunks that the model is asked about.
    """

    seconds: float
    nms_threshold: float = 0.7
    shortlist: int = 16

    def __post_init__(self) -> None:
        require_positive(seconds=self.seconds, shortlist=self.shortlist)

    def size(self, clip_seconds: float) -> int:
        """The clips in a chunk."""
        return max(round(self.seconds / clip_seconds), 2)

    def shortlisted(self, fit: Tensor, size: int) -> tuple[Tensor, Tensor]:
        """From the (clips,) fit, that of the best chunks and their first clips, best first."""
        firsts = torch.tensor(first_clips(len(fit), size, min(_VIEWS, size)))
        fits = best_clips_mean(fit.unfold(0, size, 1)[firsts], torch.tensor(True))
        best = fits.topk(min(self.shortlist, len(fits)))
        return best.values, firsts[best.indices]

    def merged(self, found: Prediction, bounds: Tensor, chunk_fit: Tensor, fit: Tensor, seconds: float) -> Prediction:
        """One query's moments. The best keeps the score that the model gave it, and the others get less.

        Args:
            found: The model's moments, with a row for each chunk, in the time of the whole video.
            bounds: (chunks, 2): each chunk's first clip, and the one after its last.
            chunk_fit: (chunks,).
            fit: (clips,).
            seconds: The length of a clip.
        """
        if not found.mask.any():
            return Prediction(found.spans[:1], found.scores[:1], found.mask[:1])
        in_clips, count = found.spans / seconds, int(found.mask.sum(1).max())
        may_be_cut = ((in_clips - bounds[:, None]).abs() < 1) & (bounds > 0)[:, None] & (bounds < len(fit))[:, None]
        logits = (
            _CHUNK_FIT * chunk_fit[:, None]
            + _MOMENT_FIT * _span_means(fit, in_clips.nan_to_num())
            + _PER_RANK * torch.arange(found.spans.shape[1])
            + _AT_AN_EDGE * may_be_cut.any(-1)
        )
        spans, logits, scores = (x[found.mask][None] for x in (found.spans, logits, found.scores))
        voted = Voting(exactness=EXACTNESS).rank(Candidates(spans, logits, logits), _VIEWS * max(count, _VIEWS))
        best = scores[0, (spans - voted.spans[:, :1]).abs().sum(-1).argmin()]
        spans, votes, mask = nms(voted.spans, voted.scores, voted.mask, self.nms_threshold, count)
        return Prediction(spans, best - best.abs() * (1 - votes / votes[:, :1]), mask)


def first_clips(clips: int, size: int, views: int = 1) -> list[int]:
    """Of the chunks that cover each clip so many times. The last ends with the video."""
    return [*(x // views for x in range(0, views * (clips - size), size)), clips - size]


def _span_means(values: Tensor, spans: Tensor) -> Tensor:
    """The mean of (clips,) values over the clips that each of (..., 2) spans touches. Spans are in clips."""
    first = (spans[..., 0] + 0.01).floor().long().clamp(0, len(values) - 1)
    stop = (spans[..., 1] - 0.01).ceil().long().clamp(max=len(values)).clamp(min=first + 1)
    sums = running_sums(values[None])[0]
    return (sums[stop] - sums[first]) / (stop - first)
