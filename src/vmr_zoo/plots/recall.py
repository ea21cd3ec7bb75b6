"""Recall against the IoU threshold."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import torch

from vmr_zoo.errors import require
from vmr_zoo.metrics.pairing import Labels, Predictions, pair_all, with_moments
from vmr_zoo.metrics.scoring import window_groups
from vmr_zoo.plots.canvas import canvas, legend, method_styles

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def plot_recall(
    predictions: Mapping[str, Predictions],
    annotations: Labels,
    *,
    n: int = 1,
    subset: bool = False,
    ax: "Axes | None" = None,
) -> "Figure":
    """A curve for each method: its recall among the first `n` moments, at IoU thresholds from 0.01 to 1.

    Args:
        predictions: For each method's name, a prediction file or whatever else `evaluate` takes.
        annotations: A label file, or its records.
        subset: Score all methods on the queries that all of them answer.
    """
    require(isinstance(predictions, Mapping) and bool(predictions), 'Give the methods by name: {"Ours": FILE}.')
    require(n >= 1, f"n must be at least 1, but is {n}.")
    paired = pair_all([*predictions.values()], annotations, subset)
    figure, axes = canvas(ax, 4.2, 3.2)
    thresholds, lines = torch.arange(1, 101, dtype=torch.float64) / 100, []
    for method, style in zip(paired, method_styles(), strict=False):
        iou = torch.cat([group.best_iou(n) for group in window_groups(with_moments(method))])
        lines += axes.plot(thresholds, 100 * (iou >= thresholds[:, None]).double().mean(1), clip_on=False, **style)
    axes.set(xlim=(0, 1), ylim=(0, 100), xlabel="IoU threshold", ylabel=f"Recall@{n} (%)")
    axes.grid(color="0.92")
    legend(axes, lines, [*predictions])
    return figure
