"""The blind guess: one span for every query, whatever the video and the sentence."""

from collections.abc import Sequence

import torch

from vmr_zoo.spans import iou
from vmr_zoo.types import Annotation


def fit_fixed_span(records: Sequence[Annotation], steps: int = 40) -> tuple[float, float]:
    """The span, as shares of the video on a grid of `steps`, that reaches IoU 0.5 with the most true windows."""
    truth = torch.tensor([[t / x.duration for t in window] for x in records for window in x.windows])
    grid = torch.combinations(torch.arange(steps + 1)) / steps
    start, end = max(grid, key=lambda span: int((iou(span, truth) >= 0.5).sum())).tolist()
    return start, end
