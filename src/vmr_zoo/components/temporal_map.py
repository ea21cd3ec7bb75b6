"""The 2D temporal map: a head that scores every span of clips, where `BoundaryHead` guesses one span from each clip."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vmr_zoo.components.heads import ConvHead
from vmr_zoo.errors import InputError

MAX_CLIPS = 1024
"""The spans grow with the square of the clips, to half a million here."""

_RANK = 16  # Of the term that matches a first clip with a last one.


class TemporalMap(NamedTuple):
    relative_spans: Tensor  # (batch, spans, 2), in normalised coordinates
    logits: Tensor  # (batch, spans), -inf where a span reaches into the padding


class TemporalMapHead(nn.Module):
    """A span's logit adds terms for its first clip, its last, the two as a pair, its inside and its length."""

    def __init__(self, dim: int, width: int) -> None:
        super().__init__()
        self.clips = ConvHead(dim, width, outputs=4 + 2 * _RANK)
        self.length = nn.Sequential(nn.Linear(2, width), nn.ReLU(), nn.Linear(width, 1))

    def forward(self, video: Tensor, mask: Tensor, relative_clip_spans: Tensor) -> TemporalMap:
        """From (batch, clips, dim), whose padding comes last, and the (batch, clips, 2) times of the clips."""
        clips, device = video.shape[1], video.device
        if clips > MAX_CLIPS:  # Not `require`: to write the number down would tie a compiled graph to it.
            raise InputError(f"The 2D map takes up to {MAX_CLIPS} clips, not {clips}. Set the data's max_clips.")
        first, last = span_ends(clips, device)
        edges, inside, opening, closing = self.clips(video, mask).split([2, 2, _RANK, _RANK], dim=-1)

        with torch.autocast(device.type, enabled=False):
            total, mean = (span_sums(x, first, last) for x in inside.unbind(-1))
            fractions = torch.arange(1, clips + 1, device=device) / mask.sum(1, keepdim=True)
            lengths = self.length(torch.stack([fractions, fractions.log()], dim=-1)).squeeze(-1)
            pairs = torch.baddbmm(edges[..., :1] + edges[..., 1:].mT, opening, closing.mT, alpha=_RANK**-0.5)
            logits = _at(pairs.flatten(1), first * clips + last) + _at(lengths, last - first)
            logits = logits + total / 5 + mean * (2 / (last - first + 1))

        starts, ends = relative_clip_spans.unbind(-1)
        spans = torch.stack([_at(starts, first), _at(ends, last)], dim=-1)
        return TemporalMap(spans, logits.masked_fill(_at(~mask, last), -torch.inf))


def span_ends(clips: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """(spans,) each: the first and the last clip of every span, in the order of a `TemporalMap`."""
    if not torch.compiler.is_compiling():
        first, last = torch.triu_indices(clips, clips, device=device)
        return first, last
    # `triu_indices` would tie a traced graph to one length.
    spans, rows = torch.arange(clips * (clips + 1) // 2, device=device), torch.arange(clips, device=device)
    row_starts = (clips - rows).cumsum(0) - (clips - rows)
    first = torch.zeros_like(spans).scatter(0, row_starts, 1).cumsum(0) - 1
    return first, spans - row_starts[first] + first


def span_sums(values: Tensor, first: Tensor, last: Tensor) -> Tensor:
    """From (batch, clips) to (batch, spans)."""
    sums = F.pad(values.cumsum(1), (1, 0))
    return _at(sums, last + 1) - _at(sums, first)


def _at(values: Tensor, columns: Tensor) -> Tensor:
    """`values[:, columns]`, by an operator that is several times as fast in both passes."""
    return values.gather(1, columns.expand(values.shape[0], -1))
