"""True and predicted spans on one time axis."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from vmr_zoo.plots.canvas import BLUE, GREEN, time_axes
from vmr_zoo.types import Annotation, Moment

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def plot_timeline(annotation: Annotation, moments: Sequence[Moment]) -> "Figure":
    """The true windows above the moments, which are best first."""
    figure, axes = time_axes(annotation, 1.5 + 0.35 * len(moments))
    for start, end in annotation.windows:
        axes.barh(0, end - start, left=start, height=0.6, color=GREEN)
    for rank, (start, end, _) in enumerate(moments, start=1):
        axes.barh(rank, end - start, left=start, height=0.6, color=BLUE, alpha=1 if rank == 1 else 0.45)

    labels = [f"#{rank}, score {moment.score:.2f}" for rank, moment in enumerate(moments, start=1)]
    axes.set_yticks(range(len(moments) + 1), ["true", *labels])
    axes.set_ylim(len(moments) + 0.6, -0.6)
    return figure
