"""A paper's figures that compare methods: on one query, and by their recall against the IoU threshold."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from vmr_zoo.errors import require
from vmr_zoo.metrics.moments import Windows
from vmr_zoo.metrics.pairing import LabelFlags, Labels, Predictions, flags_of_each, pair_all, with_moments
from vmr_zoo.metrics.scoring import window_groups
from vmr_zoo.plots.canvas import GREEN, band, canvas, legend, legend_below, method_styles, set_title
from vmr_zoo.types import Annotation, Answer, Moment

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# The y axis counts inches from the top, as they are in a figure of this module's own making.
_ROW, _CURVES, _TALLEST_FRAME, _TIME_AXIS = 0.3, 0.9, 1.2, 5.6


def plot_qualitative(
    annotation: Annotation,
    answers: Mapping[str, Answer | Sequence[Moment]],
    frames: Sequence[np.ndarray] = (),
    *,
    top_k: int = 1,
    ax: "Axes | None" = None,
) -> "Figure":
    """The sentence, a filmstrip, the ground truth, a row for each method, and the highlight curves over the ratings.

    A part is left out if there is nothing to draw in it.

    Args:
        annotation: The query's record, from `read_annotations`.
        answers: For each method's name, its answer from `read_predictions`, or its moments from `retrieve()`.
        frames: RGB images at even steps through the video, such as `vmr_zoo.video.filmstrip` gives.
        top_k: How many of each method's moments to draw. All but the first are pale.
    """
    require(top_k > 0, f"top_k must be positive, but is {top_k}.")
    given = {name: x if isinstance(x, Answer) else Answer(annotation.qid, [*x]) for name, x in answers.items()}
    for name, x in given.items():
        require(str(x.qid) == str(annotation.qid), f"{name} answers qid {x.qid}, but the record is {annotation.qid}.")
    windows = () if annotation.has_no_moment else annotation.windows
    moments = {name: x.moments[:top_k] for name, x in given.items() if x.moments or x.saliency is None}
    curves = {name: x.saliency for name, x in given.items() if x.saliency}
    if math.isnan(annotation.duration):
        require(not len(frames), "A filmstrip needs a record that has its video's duration.")
        ends = [span[1] for spans in (windows, *moments.values()) for span in spans]
        annotation = replace(annotation, duration=1.05 * max([1, *ends]))

    strip = min(_TIME_AXIS / len(frames) * np.divide(*np.shape(frames[0])[:2]), _TALLEST_FRAME) if len(frames) else 0
    names = ["Ground truth"] * bool(annotation.windows) + [*moments]
    rows = strip + 0.05 + _ROW * (np.arange(len(names)) + 0.5)
    bottom = strip + 0.1 + _ROW * len(names)
    has_ratings = bool(annotation.ratings) or (annotation.is_labelled and not annotation.windows)
    panel = _CURVES if curves or has_ratings else 0
    figure, axes = canvas(ax, 8, bottom + panel + (1.2 if panel else 0.9))
    axes.set(xlim=(0, annotation.duration), ylim=(bottom + panel, 0), xlabel="seconds")
    axes.set_yticks(rows, names, parse_math=False)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    set_title(axes, f'"{annotation.query}"')

    _draw_filmstrip(axes, frames, strip)
    styles = dict(zip(given, method_styles(), strict=False))
    if annotation.windows:
        note = _times(windows[0]) if len(windows) == 1 else f"{len(windows) or 'no'} windows"
        _draw_row(axes, rows[0], windows, note, GREEN, solid=len(windows))
    for row, (name, found) in zip(rows[bool(annotation.windows) :], moments.items(), strict=True):
        _draw_row(axes, row, found, _note(found, windows), styles[name]["color"], solid=1)
    if panel:
        _draw_highlights(axes, band(axes, bottom, panel), annotation, has_ratings, curves, styles)
    return figure


def _draw_filmstrip(axes: "Axes", frames: Sequence[np.ndarray], height: float) -> None:
    for number, frame in enumerate(frames):
        bounds = (number + 0.01) / len(frames), 0, 0.98 / len(frames), height
        cell = axes.inset_axes(bounds, transform=axes.get_yaxis_transform())
        cell.imshow(frame, interpolation="none")  # A PDF then keeps the frame's own pixels.
        cell.set_axis_off()


def _draw_row(axes: "Axes", row: float, spans: Sequence[Sequence[float]], note: str, colour: str, solid: int) -> None:
    axes.axhspan(row - _ROW / 3, row + _ROW / 3, color="0.94", linewidth=0)
    for number, (start, end, *_) in (x for x in enumerate(spans) if x[1][0] <= x[1][1]):
        style: dict[str, Any] = {"color": colour, "edgecolor": colour, "alpha": 1 if number < solid else 0.3}
        axes.barh(row, end - start, left=start, height=2 * _ROW / 3, linewidth=0.5, **style)
    axes.text(1.015, row, note, transform=axes.get_yaxis_transform(), va="center", fontsize="small")


def _note(moments: Sequence[Moment], windows: Sequence[tuple[float, float]]) -> str:
    if not moments or not windows:
        return _times(moments[0]) if moments else "no moment"
    (group,) = Windows.groups([moments], [windows])
    return f"{_times(moments[0])}, IoU {group.best_iou(1).item():.2f}"


def _times(span: Sequence[float]) -> str:
    return f"{span[0]:.1f}\N{EN DASH}{span[1]:.1f} s"


def _draw_highlights(
    axes: "Axes",
    panel: "Axes",
    annotation: Annotation,
    has_ratings: bool,
    curves: Mapping[str, Sequence[float]],
    styles: Mapping[str, dict[str, Any]],
) -> None:
    """Each model scores on a scale of its own, so every curve is stretched from its lowest value to its highest."""
    _, seconds = annotation.rated_clips
    handles: list[Any] = []
    if has_ratings:
        ratings = np.array([np.mean(x) for x in annotation.rating_table()])
        edges = seconds * np.arange(len(ratings) + 1)
        handles.append(panel.stairs(ratings / (ratings.max(initial=0) or 1), edges, fill=True, color=GREEN, alpha=0.3))
    for name, curve in curves.items():
        scores = np.subtract(curve, min(curve))
        centres = seconds * (np.arange(len(scores)) + 0.5)
        handles += panel.plot(centres, scores / (scores.max() or 1), linewidth=1.3, **styles[name])
    panel.set(ylim=(0, 1.08), yticks=[])
    panel.set_ylabel("Highlight\nscore", rotation=0, ha="right", va="center")
    legend_below(axes, handles, ["Mean rating"] * has_ratings + [*curves], ncols=4, fontsize="small", borderpad=0)


def plot_recall(
    predictions: Mapping[str, Predictions],
    annotations: Labels,
    *,
    n: int = 1,
    subset: bool = False,
    label_unit: str | None = None,
    prediction_unit: Sequence[str] | str | None = None,
    label_names: Mapping[str, str] | None = None,
    ax: "Axes | None" = None,
) -> "Figure":
    """A curve for each method: its recall among the first `n` moments, at IoU thresholds from 0.01 to 1.

    Args:
        predictions: For each method's name, a prediction file or whatever else `evaluate` takes.
        annotations: A label file, or its records.
        subset: Score all methods on the queries that all of them answer.
        label_unit: As in `evaluate`.
        prediction_unit: Likewise: one for all methods, or one for each.
        label_names: Likewise.
    """
    require(isinstance(predictions, Mapping) and bool(predictions), 'Give the methods by name: {"Ours": FILE}.')
    require(n >= 1, f"n must be at least 1, but is {n}.")
    flags = flags_of_each(len(predictions), prediction_unit)
    paired = pair_all([*predictions.values()], annotations, subset, LabelFlags(label_unit, label_names), flags)
    figure, axes = canvas(ax, 4.2, 3.2)
    thresholds, lines = torch.arange(1, 101, dtype=torch.float64) / 100, []
    for method, style in zip(paired, method_styles(), strict=False):
        iou = torch.cat([group.best_iou(n) for group in window_groups(with_moments(method))])
        lines += axes.plot(thresholds, 100 * (iou >= thresholds[:, None]).double().mean(1), clip_on=False, **style)
    axes.set(xlim=(0, 1), ylim=(0, 100), xlabel="IoU threshold", ylabel=f"Recall@{n} (%)")
    axes.grid(color="0.92")
    legend(axes, lines, [*predictions])
    return figure
