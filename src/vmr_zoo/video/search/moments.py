"""The moments of one video, found as `SimilarityPlus` finds them.

It is made of the same components, without the LightningModule, whose import would add seconds to each command.
"""

import math

import numpy as np
import torch
from torch import Tensor

from vmr_zoo.components.alignment import Aligned
from vmr_zoo.components.span_lattice import LONGEST, SpanLattice
from vmr_zoo.components.zero_shot import EXACTNESS, USUAL_LENGTH, Variation, span_logits
from vmr_zoo.postprocessing import Candidates, Voting
from vmr_zoo.spans import intersection
from vmr_zoo.types import Batch, Moment
from vmr_zoo.vectors import unit
from vmr_zoo.video.search.scores import Query

_PEAK_CLIPS = 4
_WHOLE = 6  # A video of up to so many usual lengths is read whole.
_MARGIN = 0.4  # In usual lengths, on either side of a longer one's peak. With more, a whole scene wins over its action.
_PLATEAU = 0.9  # A peak reaches as far as it keeps this much of its height over the video's median.


def peak_clips(length: float | None, clip_seconds: float) -> int:
    """How many clips in a row make a peak, if moments last about so many seconds."""
    return min(math.ceil(_in_clips(length, clip_seconds) / 2), _PEAK_CLIPS)


def peaks(curve: np.ndarray, size: int) -> np.ndarray:
    """The mean score of so many clips from each clip on, or of all if there are fewer."""
    size = min(size, len(curve))
    return np.convolve(curve, np.full(size, 1 / size), "valid")


def _in_clips(length: float | None, clip_seconds: float) -> float:
    return max((length or USUAL_LENGTH) / clip_seconds, 1)


class MomentFinder:
    """Gives a video's moments one by one, best first, and none overlaps another.

    A moment is sought around a peak, the best few clips that are still free, and takes their mean score. So its score
    is known before it is sought, and a library is ranked at the cost of one search for each hit.

    Args:
        clips: (clips, width) features.
        length: How long a moment usually is, in seconds.

    Attributes:
        curve: (clips,), the score of each clip.
        next_score: That of the moment which `take` would give, or -inf if none is left.
    """

    def __init__(
        self, clips: Tensor, duration: float, clip_seconds: float, query: Query, length: float | None = None
    ) -> None:
        self.curve = query.scores(clips)
        self._clips, self._duration, self._clip_seconds, self._query = clips, duration, clip_seconds, query
        # From here on, times are in clips.
        self._length = _in_clips(length, clip_seconds)
        self._size = min(peak_clips(length, clip_seconds), len(self.curve))
        self._peaks = peaks(self.curve, self._size)
        self._is_free = np.ones(len(self._peaks), bool)
        self._taken: list[tuple[int, int]] = []
        self.next_score = float(self._peaks.max())

    def take(self) -> Moment:
        peak = int(np.where(self._is_free, self._peaks, -np.inf).argmax())
        first, stop = self._vote(peak, *self._chunk(peak))
        self._taken.append((first, stop))
        self._is_free[max(first - self._size + 1, 0) : stop] = False
        self.next_score = float(self._peaks.max(where=self._is_free, initial=-np.inf))
        start, end = (round(float(x * self._clip_seconds), 4) for x in (first, stop))
        return Moment(start, min(end, self._duration), float(self._peaks[peak]))

    def _chunk(self, peak: int) -> tuple[int, int]:
        if len(self.curve) <= _WHOLE * self._length:
            return 0, len(self.curve)
        level = _PLATEAU * self._peaks[peak] + (1 - _PLATEAU) * np.median(self._peaks)
        lows = np.flatnonzero(self._peaks < level)
        reach, margin = LONGEST * self._length, _MARGIN * self._length
        first = max(lows.max(where=lows < peak, initial=-1) + 1, peak - reach)
        stop = min(lows.min(where=lows > peak, initial=len(self._peaks)), peak + reach) + self._size - 1
        return max(math.floor(first - margin), 0), min(math.ceil(stop + margin), len(self.curve))

    @torch.inference_mode()
    def _vote(self, peak: int, first: int, stop: int) -> tuple[int, int]:
        clips, sentence = unit(self._clips[first:stop]), unit(torch.from_numpy(self._query.direction))
        edges = torch.arange(len(clips) + 1.0)
        batch = Batch.of_one(clips, sentence[None], duration=edges[-1], clip_spans=edges.unfold(0, 2, 1))
        lattice, varying = SpanLattice(batch, self._length), Variation(batch.video, batch.video_mask)
        found = varying.relevance(Aligned(*batch.shared_space).products)
        spans, logits = lattice.flattened(span_logits(lattice, found, varying.boundaries()))
        spans = spans + first
        for span in self._taken:
            logits = logits.masked_fill(intersection(spans, torch.tensor(span)) > 0, -torch.inf)
        if self._taken or stop - first < len(self.curve):  # A short video's first moment may lie anywhere.
            logits = logits.masked_fill(intersection(spans, torch.tensor([peak, peak + self._size])) <= 0, -torch.inf)
        winner = Voting(exactness=EXACTNESS).rank(Candidates(spans, logits, logits), 1).spans[0, 0]
        return int(winner[0]), int(winner[1])
