"""DDCNet's Figures 3c and 4."""

from textwrap import fill
from typing import TYPE_CHECKING

from vmr_zoo.explanations import Reconstruction
from vmr_zoo.plots.canvas import GREEN, legend_below, time_axes
from vmr_zoo.types import Annotation

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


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
