"""What the pictures share: their colours, and a time axis under the query."""

from collections.abc import Iterator
from itertools import cycle
from textwrap import fill
from typing import TYPE_CHECKING, Any, cast

from vmr_zoo.types import Annotation

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Okabe and Ito's colours, which colour-blind readers tell apart. Green is kept for the ground truth.
GREEN, BLUE, ORANGE, RED = "#009e73", "#0072b2", "#e69f00", "#d55e00"
_COLOURS = (BLUE, ORANGE, "#cc79a7", "#56b4e9", RED, "#555555")
_DASHES = ("-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1)))


def method_styles() -> Iterator[dict[str, Any]]:
    """A colour and a line style for each method in turn, so that curves differ in a grey print too."""
    return ({"color": x, "linestyle": y} for x, y in zip(cycle(_COLOURS), cycle(_DASHES), strict=False))


def canvas(ax: "Axes | None", width: float, height: float) -> tuple["Figure", "Axes"]:
    """The given axes with their figure, or else new ones of that size in inches."""
    from matplotlib.figure import Figure

    axes = ax or Figure(figsize=(width, height), dpi=120, layout="constrained").subplots()
    axes.spines[["top", "right"]].set_visible(False)
    return cast(Figure, axes.figure.figure), axes  # The axes' own figure may be a subfigure.


def time_axes(annotation: Annotation, height: float, ax: "Axes | None", shade: bool = True) -> tuple["Figure", "Axes"]:
    figure, axes = canvas(ax, 8, height)
    for number, (start, end) in enumerate(annotation.windows if shade else ()):
        axes.axvspan(start, end, color=GREEN, alpha=0.15, linewidth=0, label=None if number else "true")
    axes.set(xlim=(0, annotation.duration), xlabel="seconds")
    set_title(axes, f'"{annotation.query}" in {annotation.vid}')
    return figure, axes


def set_title(axes: "Axes", text: str) -> None:
    """Wrapped to the width of the axes."""
    characters = max(round(11 * axes.bbox.width / axes.figure.dpi), 20)
    text = text.encode(errors="replace").decode()  # A file's name may hold bytes that are not UTF-8.
    axes.set_title(fill(text, characters), loc="left", parse_math=False)


def band(axes: "Axes", top: float, height: float) -> "Axes":
    """Axes with a y axis of their own, on the same time axis, between two heights of axes that count downwards."""
    inset = axes.inset_axes((0, top, 1, height), transform=axes.get_yaxis_transform(), facecolor="none")
    inset.set_xlim(axes.get_xlim())
    inset.xaxis.set_visible(False)
    inset.spines[:].set_visible(False)
    return inset


def legend(axes: "Axes", *entries: Any, **options: Any) -> None:
    for text in axes.legend(*entries, frameon=False, **options).get_texts():
        text.set_parse_math(False)


def legend_below(axes: "Axes", *entries: Any, **options: Any) -> None:
    """Under the label of the x axis."""
    from matplotlib.transforms import offset_copy

    below = offset_copy(axes.transAxes, axes.figure.figure, y=-30, units="points")
    legend(axes, *entries, loc="upper left", bbox_to_anchor=(0, 0), bbox_transform=below, **options)
