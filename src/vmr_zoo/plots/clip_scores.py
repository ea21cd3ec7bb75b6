"""DRNet's Figure 3."""

from typing import TYPE_CHECKING

from vmr_zoo.explanations import ClipScores
from vmr_zoo.plots.canvas import BLUE, ORANGE, RED, legend_below, time_axes
from vmr_zoo.types import Annotation

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def plot_clip_scores(annotation: Annotation, scores: ClipScores, *, ax: "Axes | None" = None) -> "Figure":
    """Each clip's score in the denoiser and in the decoder, with the threshold and the clips that it masks."""
    figure, axes = time_axes(annotation, 3.4, ax)
    for number, (start, end) in enumerate(scores.clip_spans[~scores.kept].tolist()):
        axes.axvspan(start, end, color="black", alpha=0.12, linewidth=0, label=None if number else "masked")
    times = scores.clip_spans.mean(-1)
    axes.plot(times, scores.denoiser, ".-", color=BLUE, label="denoiser")
    axes.plot(times, scores.decoder, ".-", color=ORANGE, label="decoder")
    axes.axhline(scores.threshold, color=RED, linestyle="--", linewidth=1, label="threshold")
    for start, end, _ in scores.moments[:1]:
        axes.hlines(1.06, start, end, color="black", linewidth=4, label="answer")
    axes.set(ylim=(-0.03, 1.12), ylabel="score")
    legend_below(axes, ncols=6, columnspacing=1.2)
    return figure
