"""True and predicted spans on one time axis."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from vmr_zoo.errors import require
from vmr_zoo.plots.canvas import BLUE, GREEN, band, time_axes
from vmr_zoo.types import Annotation, Moment

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_CURVE_INCHES = 1.0


def plot_timeline(
    annotation: Annotation,
    moments: Sequence[Moment],
    thumbnails: Sequence[np.ndarray] = (),
    *,
    ranks: Sequence[int] | None = None,
    curve: Sequence[tuple[float, float]] = (),
    ax: "Axes | None" = None,
) -> "Figure":
    """Any ground-truth windows above one model's moments.

    Args:
        moments: Best first.
        thumbnails: An RGB image for each moment.
        ranks: Each moment's rank, if they are not 1, 2, 3 and so on, as when other videos had moments too.
        curve: A (time, score) pair for each clip, drawn under the moments.
    """
    ranks = range(1, len(moments) + 1) if ranks is None else ranks
    require(len(ranks) == len(moments), f"Got {len(ranks)} ranks for {len(moments)} moments.")
    row_inches, curve_inches = 0.9 if len(thumbnails) else 0.35, _CURVE_INCHES if len(curve) else 0
    figure, axes = time_axes(annotation, 1.5 + row_inches * len(moments) + curve_inches, ax)
    for start, end in annotation.windows:
        axes.barh(0, end - start, left=start, height=0.6, color=GREEN)
    for row, (start, end, _) in enumerate(moments, start=1):
        style = {"color": BLUE, "edgecolor": BLUE, "alpha": 1 if row == 1 else 0.45}  # An edge, for seconds in hours.
        axes.barh(row, end - start, left=start, height=0.6, **style)  # type: ignore[arg-type]
    for row, image in enumerate(thumbnails, start=1):
        inset = axes.inset_axes((1.02, row - 0.47, 0.26, 0.94), transform=axes.get_yaxis_transform(), anchor="W")
        inset.imshow(image)
        inset.set_axis_off()

    labels = ["true", *(f"#{rank}, score {moment.score:.2f}" for rank, moment in zip(ranks, moments, strict=True))]
    first, last, curve_rows = 0 if annotation.windows else 1, len(moments) + 0.6, curve_inches / row_inches
    axes.set_yticks(range(first, len(labels)), labels[first:])
    axes.set_ylim(last + curve_rows, first - 0.6)
    if len(curve):
        scores = band(axes, last, curve_rows)
        scores.plot(*np.transpose(curve), color=BLUE, marker="." if len(curve) < 100 else "")
        scores.set_ylabel("clip score")
    return figure
