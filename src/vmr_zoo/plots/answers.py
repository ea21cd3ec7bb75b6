"""One model's answer to one query, and what led to it: DRNet's Figure 3, and DDCNet's Figures 3c and 4."""

from collections.abc import Sequence
from textwrap import fill
from typing import TYPE_CHECKING

import numpy as np

from vmr_zoo.errors import require
from vmr_zoo.explanations import ClipScores, Reconstruction
from vmr_zoo.plots.canvas import BLUE, GREEN, ORANGE, RED, band, legend_below, time_axes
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


def plot_masks(annotation: Annotation, reconstruction: Reconstruction, *, ax: "Axes | None" = None) -> "Figure":
    """Each proposal's Gaussian mask and span, and in brackets the hidden words as guessed under that mask."""
    count, times = len(reconstruction.masks), reconstruction.clip_spans.mean(-1)
    figure, axes = time_axes(annotation, 2.8 + 0.25 * count * (1 + len(reconstruction.words) // 12), ax)
    for rank, (start, end, _) in enumerate(reconstruction.moments):
        words = zip(reconstruction.words, reconstruction.guesses[rank], reconstruction.hidden, strict=True)
        label = f"#{rank + 1}: " + " ".join(f"[{guess}]" if hidden else word for word, guess, hidden in words)
        style = {"linewidth": 1.2, "alpha": 0.7} if rank else {"linewidth": 3}
        (line,) = axes.plot(times, reconstruction.masks[rank], label=fill(label, 90), **style)
        axes.hlines(-0.06 * (rank + 1), start, end, color=line.get_color(), **style)
    axes.set(yticks=[0, 0.5, 1], ylabel="mask")
    legend_below(axes)
    return figure


def plot_attention(annotation: Annotation, reconstruction: Reconstruction, *, ax: "Axes | None" = None) -> "Figure":
    """Which clips the reconstructor attends to for each word: the darker, the more. Hidden words are in brackets."""
    words, spans = reconstruction.words, reconstruction.clip_spans
    figure, axes = time_axes(annotation, 1.8 + 0.28 * len(words), ax, shade=False)
    edges = [*spans[:, 0].tolist(), spans[-1, 1].item()]
    mesh = axes.pcolormesh(edges, range(len(words) + 1), reconstruction.attention, cmap="Blues", vmin=0)
    for start, end in annotation.windows:
        axes.barh(-0.5, end - start, left=start, height=0.5, color=GREEN)
    labels = [f"[{word}]" if hidden else word for word, hidden in zip(words, reconstruction.hidden, strict=True)]
    axes.set_yticks([row - 0.5 for row in range(len(words) + 1)], ["true", *labels], parse_math=False)
    axes.set_ylim(len(words), -1)
    axes.figure.colorbar(mesh, ax=axes, label="attention")
    return figure
