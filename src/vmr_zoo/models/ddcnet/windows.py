"""Windows over a video, for the additions that work from clip-sentence similarity."""

import torch
from torch import Tensor

from vmr_zoo.models.coverage import averaging
from vmr_zoo.types import Batch

_STRIDE = 0.05


def sliding_windows(batch: Batch, width: float) -> Tensor:
    """(batch, windows, clips): weights that average the clips of each window. `width` is a share of the video."""
    starts = torch.linspace(0, 1 - width, round((1 - width) / _STRIDE) + 1, device=batch.video.device)
    return averaging(batch, torch.stack([starts, starts + width], dim=-1)[None])
