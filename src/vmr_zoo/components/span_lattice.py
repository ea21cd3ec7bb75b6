"""The candidate spans of a video of any length: from every clip, one span of each of a few sizes."""

from bisect import bisect_right

import torch
from torch import Tensor

from vmr_zoo import limits
from vmr_zoo.components.masking import running_sums
from vmr_zoo.types import Batch

_GROWTH = 1 / 16  # Each size is this much larger than the one before, and at least one clip.
LONGEST = 16  # Times the usual length. It bounds the sizes, so the spans grow in step with the clips.
_LOG_SPREAD = 0.75  # The standard deviation of the logarithm of a moment's length.
_UNCOVERED = 3  # Fewer clips than these may be missing at the end of a video.
_CUT_OFF = 0.6  # What a moment counts if the video's start or end cuts it.


def _steps() -> list[int]:
    """0, and then the sizes, up to the first that is longer than any video."""
    steps = [0]
    while steps[-1] <= limits.STEPS:
        steps.append(steps[-1] + max(int(steps[-1] * _GROWTH), 1))
    return steps


_STEPS = _steps()
_COPIES: dict[torch.device, Tensor] = {}


def _steps_on(device: torch.device) -> Tensor:
    """They are copied to a device once, since each copy waits for it. A graph holds its own."""
    if torch.compiler.is_compiling():
        return torch.tensor(_STEPS, device=device)
    if device not in _COPIES:
        with torch.inference_mode(False):
            _COPIES[device] = torch.tensor(_STEPS, device=device)
    return _COPIES[device]


class SpanLattice:
    """A sparse 2D temporal map. A value for each span is (batch, sizes, clips), by the span's first clip.

    Args:
        length: How long a moment usually is, in seconds.

    Attributes:
        sizes: (sizes, 1), in clips.
        valid: False for the spans that reach into the padding, or are far too long.
    """

    def __init__(self, batch: Batch, length: float) -> None:
        clips, device = batch.video.shape[1], batch.video.device
        self.clip_spans = batch.clip_spans.clamp(max=batch.duration[:, None, None])
        self.counts = batch.video_mask.sum(1)[:, None, None]
        self._unit = (batch.clip_spans[:, 0, 1] / length)[:, None, None]  # A clip, in usual lengths.
        longest = (LONGEST / self._unit).clamp(min=1)
        steps = _steps_on(device)[: _count(batch, length) + 2, None]
        self.sizes, self._edges = steps[1:-1], (steps[:-1] + steps[1:]) / 2
        self._first = torch.arange(clips, device=device)
        self._stop = self._first + self.sizes
        self.valid = (self._stop <= self.counts) & (self.sizes <= longest)
        self._last = (self._stop - 1).clamp(max=clips - 1)

    @property
    def spans(self) -> Tensor:
        """(batch, sizes, clips, 2), in seconds."""
        starts, ends = self.clip_spans.unbind(-1)
        return torch.stack(torch.broadcast_tensors(starts[:, None], self.at_last(ends)), dim=-1)

    def at_last(self, values: Tensor) -> Tensor:
        """Of (batch, clips) values, that of each span's last clip."""
        return values[:, self._last]

    def sums(self, values: Tensor) -> Tensor:
        """The sum of (batch, clips) values over each span."""
        running = running_sums(values)
        return self.at_last(running[:, 1:]) - running[:, None, :-1]

    def t_scores(self, z: Tensor) -> Tensor:
        """How many standard errors each span's mean lies above the rest's, for (batch, clips) z-scores."""
        return self.sums(z) / (self.sizes * (1 - self.sizes / self.counts)).clamp(min=0.5).sqrt()

    def log_lengths(self) -> Tensor:
        """(batch, sizes, 2): the logarithm of each size, in usual lengths and in normalised coordinates."""
        return torch.cat([self.sizes * self._unit, self.sizes / self.counts], dim=-1).log()

    def log_prior(self) -> Tensor:
        """Each span's log-probability, if lengths are log-normal and a moment is as likely anywhere.

        A span at either end of the video also stands for the longer moments that the end cuts off. Without those,
        the clips in the middle would lie in more spans than the others, which would be a prior on position.
        """
        longer = torch.special.ndtr(-(self._edges * self._unit).log() / _LOG_SPREAD)
        whole = longer[:, :-1] - longer[:, 1:]
        cut = whole + _CUT_OFF * longer[:, 1:] * self._edges.diff(dim=0)
        at_an_end = (self._first == 0) | (self._stop == self.counts)
        return torch.where(at_an_end, cut.clamp(min=1e-12).log(), whole.clamp(min=1e-12).log())

    def flattened(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        """(batch, spans, 2) spans and their (batch, spans) logits, which are -inf for padding."""
        return self.spans.flatten(1, 2), logits.masked_fill(~self.valid, -torch.inf).flatten(1)


def _count(batch: Batch, length: float) -> int:
    """How many sizes to try. More do no harm, so a bound from the labels spares waiting for the device."""
    clips = batch.video.shape[1]
    if torch.compiler.is_compiling():
        return min(clips, len(_STEPS) - 2)
    shortest = min((x.duration for x in batch.annotations), default=length)
    clips_per_second = (clips + _UNCOVERED) / shortest
    return bisect_right(_STEPS, min(clips, max(LONGEST * length * clips_per_second, 1))) - 1
