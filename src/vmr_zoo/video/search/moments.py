"""The moments of one video, found as `SimilarityPlus` finds them.

It is made of the same components, without the LightningModule, whose import would add seconds to each command.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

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
_BATCH_CLIPS = 512


class _Chunk(NamedTuple):
    """Where a moment is sought. Spans are in the video's clips."""

    clips: Tensor
    first: int
    touched: tuple[int, int]  # The moment overlaps this,
    taken: list[tuple[int, int]]  # and none of these.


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
        curve: (clips,), the score of each clip.
        read: Gives the (clips, width) features from a first clip to a stop.
        length: How long a moment usually is, in seconds.

    Attributes:
        next_score: That of the moment which `take` would give, or -inf if none is left.
    """

    def __init__(
        self,
        curve: np.ndarray,
        read: Callable[[int, int], np.ndarray],
        duration: float,
        clip_seconds: float,
        query: Query,
        length: float | None = None,
    ) -> None:
        self.curve = curve
        self._read, self._duration, self._clip_seconds, self._query = read, duration, clip_seconds, query
        # From here on, times are in clips.
        self._length = _in_clips(length, clip_seconds)
        self._size = min(peak_clips(length, clip_seconds), len(self.curve))
        self._peaks = peaks(self.curve, self._size)
        self._is_free = np.ones(len(self._peaks), bool)
        self._taken: list[tuple[int, int]] = []
        self._span: tuple[int, int] | None = None  # The next moment, once it has been sought.
        self.next_score = float(self._peaks.max())

    def take(self) -> Moment:
        (first, stop), score = self._span or _vote([self._chunk()], self._query, self._length)[0], self.next_score
        self._span = None
        self._taken.append((first, stop))
        self._is_free[max(first - self._size + 1, 0) : stop] = False
        self.next_score = float(self._peaks.max(where=self._is_free, initial=-np.inf))
        start, end = (round(float(x * self._clip_seconds), 4) for x in (first, stop))
        return Moment(start, min(end, self._duration), score)

    def _chunk(self) -> _Chunk:
        peak = int(np.where(self._is_free, self._peaks, -np.inf).argmax())
        first, stop = self._around(peak)
        is_anywhere = not self._taken and stop - first == len(self.curve)  # As a short video's first moment may be.
        touched = (first, stop) if is_anywhere else (peak, peak + self._size)
        return _Chunk(torch.from_numpy(self._read(first, stop)), first, touched, self._taken)

    def _around(self, peak: int) -> tuple[int, int]:
        if len(self.curve) <= _WHOLE * self._length:
            return 0, len(self.curve)
        level = _PLATEAU * self._peaks[peak] + (1 - _PLATEAU) * np.median(self._peaks)
        lows = np.flatnonzero(self._peaks < level)
        reach, margin = LONGEST * self._length, _MARGIN * self._length
        first = max(lows.max(where=lows < peak, initial=-1) + 1, peak - reach)
        stop = min(lows.min(where=lows > peak, initial=len(self._peaks)), peak + reach) + self._size - 1
        return max(math.floor(first - margin), 0), min(math.ceil(stop + margin), len(self.curve))


def prepare(finders: Sequence[MomentFinder]) -> None:
    """Seek the next moments of one query's finders together. That takes a third of the time of one after another."""
    chunks = [x._chunk() for x in finders]
    size = max(_BATCH_CLIPS // max((len(x.clips) for x in chunks), default=1), 1)
    for first in range(0, len(finders), size):
        spans = _vote(chunks[first : first + size], finders[0]._query, finders[0]._length)
        for finder, span in zip(finders[first:], spans, strict=False):
            finder._span = span


@torch.inference_mode()
def _vote(chunks: Sequence[_Chunk], query: Query, length: float) -> list[tuple[int, int]]:
    """The winning span of each, in its video's clips."""
    clips, counts = unit(pad_sequence([x.clips for x in chunks], True)), torch.tensor([len(x.clips) for x in chunks])
    edges, sentence = torch.arange(clips.shape[1] + 1.0), unit(torch.from_numpy(query.direction))
    batch = replace(
        Batch.of_one(clips[0], sentence[None], edges[-1], edges),
        video=clips,
        video_mask=edges[:-1] < counts[:, None],
        duration=counts.float(),
        clip_spans=edges.unfold(0, 2, 1).expand(len(chunks), -1, -1),
    )
    lattice, varying = SpanLattice(batch, length), Variation(batch.video, batch.video_mask)
    found = varying.relevance(clips @ sentence)
    spans, logits = lattice.flattened(span_logits(lattice, found, varying.boundaries()))
    spans = spans + torch.tensor([x.first for x in chunks])[:, None, None]
    logits.masked_fill_(intersection(spans, torch.tensor([x.touched for x in chunks])[:, None]) <= 0, -torch.inf)
    for chunk, its_spans, its_logits in zip(chunks, spans, logits, strict=True):
        for span in chunk.taken:
            its_logits.masked_fill_(intersection(its_spans, torch.tensor(span)) > 0, -torch.inf)
    winners = Voting(exactness=EXACTNESS).rank(Candidates(spans, logits, logits), 1).spans[:, 0]
    return [(first, stop) for first, stop in winners.long().tolist()]
