"""Answering from a grid of spans, in place of the generator's few."""

import torch
from torch import Tensor

from vmr_zoo.models.evidence import evidence
from vmr_zoo.models.voting import vote
from vmr_zoo.types import Batch

_STEPS = 40
_OVERHANG = 0.3  # The share of a span that may lie outside the video.
_SHARPNESS = 30  # From a span's evidence to its logit.


def vote_on_grid(
    batch: Batch, fit: Tensor, level: float, max_width: float, top_k: int
) -> tuple[Tensor, Tensor, Tensor]:
    """`vote` among shares of the video, each as likely as its `evidence` in the clips' (batch, clips) `fit`."""
    spans = overhanging_grid(max_width).to(fit.device)[None]
    return vote(spans.expand(len(batch), -1, -1), _SHARPNESS * evidence(batch, spans, fit, level), top_k)


def overhanging_grid(max_width: float) -> Tensor:
    """(spans, 2): those up to `max_width` whose ends are fortieths of the video.

    A moment may begin before its video, or go on after it. So spans may reach past either end, and are cut there.
    """
    widths = torch.arange(1, max(1, int(max_width * _STEPS + 1e-6)) + 1)
    starts, widths = torch.cartesian_prod(torch.arange(-_STEPS, _STEPS), widths).unbind(-1)
    near = torch.maximum(-starts, starts + widths - _STEPS) <= _OVERHANG * widths
    return (torch.stack([starts, starts + widths], dim=-1)[near] / _STEPS).clamp(0, 1)
