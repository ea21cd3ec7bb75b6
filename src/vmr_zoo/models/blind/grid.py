"""The spans that a blind guess chooses among, and what each is worth."""

from typing import Literal, get_args

import torch
from torch import Tensor

from vmr_zoo.errors import require
from vmr_zoo.spans import iou

Objective = Literal["R1@0.1", "R1@0.3", "R1@0.5", "R1@0.7", "mIoU"]
MAX_STEPS = 100


def check_grid(objective: Objective, steps: int, top_k: int) -> None:
    require(objective in get_args(Objective), f"Choose an objective among {get_args(Objective)}, not {objective!r}.")
    require(1 <= steps <= MAX_STEPS, f"steps must lie between 1 and {MAX_STEPS}, but is {steps}.")
    require(top_k > 0, f"top_k must be positive, but is {top_k}.")


def span_grid(steps: int) -> Tensor:
    """(spans, 2): every span whose ends are multiples of 1 / `steps` of the video."""
    return torch.triu_indices(steps + 1, steps + 1, offset=1).T / steps


def worth(grid: Tensor, relative_windows: Tensor, objective: Objective) -> Tensor:
    """(queries, spans): what each span would score as the answer to each query, in [0, 1].

    Args:
        relative_windows: (queries, windows, 2). Padding is [0, 0], which overlaps nothing.
    """
    best = iou(grid[:, None], relative_windows[:, None]).amax(2)
    if objective == "mIoU":
        return best
    # Spans and labels often meet exactly on the threshold, where float32 must not decide.
    return (best >= float(objective.removeprefix("R1@")) - 1e-6).float()
