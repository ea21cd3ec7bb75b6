"""True and predicted spans on one time axis."""

from collections.abc import Sequence
from pathlib import Path
from textwrap import fill

from vmr_zoo.files import atomic
from vmr_zoo.types import Annotation, Moment


def save_timeline(path: Path, annotation: Annotation, moments: Sequence[Moment]) -> None:
    """Draw the true windows above the moments, which are best first."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 1.5 + 0.35 * len(moments)), dpi=120, layout="constrained")
    axes = figure.subplots()
    for start, end in annotation.windows:
        axes.barh(0, end - start, left=start, height=0.6, color="#009e73")
        axes.axvspan(start, end, color="#009e73", alpha=0.12, linewidth=0)
    for rank, (start, end, _) in enumerate(moments, start=1):
        axes.barh(rank, end - start, left=start, height=0.6, color="#0072b2", alpha=1 if rank == 1 else 0.45)

    labels = [f"#{rank}, score {moment.score:.2f}" for rank, moment in enumerate(moments, start=1)]
    axes.set_yticks(range(len(moments) + 1), ["true", *labels])
    axes.set(xlim=(0, annotation.duration), ylim=(len(moments) + 0.6, -0.6), xlabel="seconds")
    axes.set_title(fill(f'"{annotation.query}" in {annotation.vid}', 80), loc="left", parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    with atomic(path) as draft:
        figure.savefig(draft)
