"""`vmr-zoo check`: read a recipe's whole data set, and report on it."""

import logging
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from logging.handlers import BufferingHandler
from math import inf

from vmr_zoo.annotations.checks import usable_windows
from vmr_zoo.data import MomentDataModule, leaks
from vmr_zoo.data.audit import Survey
from vmr_zoo.data.mixture import Mixture
from vmr_zoo.data.provenance import TrainingData
from vmr_zoo.data.samples import Needs
from vmr_zoo.data.splits import SPLITS
from vmr_zoo.errors import require
from vmr_zoo.metrics.breakdown import EDGES
from vmr_zoo.metrics.tables import print_columns
from vmr_zoo.models import Similarity
from vmr_zoo.models.shared_space import SharedSpaceModel
from vmr_zoo.parts import parameters
from vmr_zoo.settings import completed, flattened
from vmr_zoo.tokens import tokenize
from vmr_zoo.training.cli import RecipeCLI
from vmr_zoo.types import Annotation, HighlightAnnotation

_SHOWN = 50


def check(cli: RecipeCLI) -> None:
    """For the flags of `fit`. It builds the data alone, and writes nothing."""
    cli.choose_settings()
    cli.build_data()
    data, cls = cli.datamodule, cli.layers.model_class
    reads = "video_dim" in parameters(cls), "text_dim" in parameters(cls), cls.supervised
    data.needs = Needs(*reads, shared_space=issubclass(cls, SharedSpaceModel | Similarity))
    data.needs = data.needs._replace(whole_up_to=0 if cls.needs_checkpoint else inf)
    scored = ("test",) if cli.config.trainer.limit_val_batches == 0 else ("val", "test")
    unseen, settings = scored if cls.needs_checkpoint else (), flattened(completed(cls, cli.settings))
    with _heard() as warnings:
        for member in data.members:
            if member is not data:
                print(f"{member.root}:")
            splits = [x for x in SPLITS if member in data.reading(x)]
            max_words = settings.get("inputs.max_words") or settings.get("max_words") or inf
            _report(Survey(member, unseen, splits), member, max_words)
        if isinstance(data, Mixture):
            _check_together(data, unseen)
    if warnings:
        print(f"Nothing would stop a run, but there are warnings: {len(warnings)}, given above.")
    else:
        print("No problem was found.")


def _check_together(data: Mixture, unseen: Collection[str]) -> None:
    """Refuse what only shows between the data sets: features that disagree, and one's training videos in another."""
    data.setup("fit")
    trained = TrainingData.of(data)
    if "val" in unseen:
        leaks.check_split(trained, data, "val")
    if "test" in unseen:
        leaks.check_test_labels(trained, data)


def _report(survey: Survey, data: MomentDataModule, max_words: float) -> None:
    limits = data.max_clips or inf, max_words
    no_moments = any(x.has_no_moment for records in survey.splits.values() for x in records)
    if counts := {split: _counts(x, survey.clips, *limits, no_moments) for split, x in survey.splits.items()}:
        rows = [name for name in next(iter(counts.values())) if all(name in x for x in counts.values())]
        print_columns(counts, rows, corner="")
    _print_list("Features", survey.features)
    _print_list("Notes", survey.notes)
    _print_list("Missing files", survey.audit.missing)
    _print_list("Problems", survey.problems)
    require(not survey.problems, f"{data.root} has problems: {len(survey.problems)}, listed above.")


@contextmanager
def _heard() -> Iterator[list[logging.LogRecord]]:
    """The warnings that are logged meanwhile."""
    log, handler = logging.getLogger("vmr_zoo"), BufferingHandler(sys.maxsize)
    handler.setLevel(logging.WARNING)
    log.addHandler(handler)
    try:
        yield handler.buffer
    finally:
        log.removeHandler(handler)


def _counts(
    records: Sequence[Annotation], clips: dict[str, int], max_clips: float, max_words: float, no_moments: bool
) -> dict[str, int]:
    windows = sum(len(x.windows) for x in records if not x.has_no_moment)
    rated = sum(len(x.clip_ratings) for x in records if isinstance(x, HighlightAnnotation))
    usable = [(start, end, x.duration) for x in records for start, end in usable_windows(x)]
    counts = {
        "queries": len(records),
        "videos": len({x.vid for x in records}),
        **({"rated clips": rated} if rated else {}),
        "queries with no window": sum(not x.windows for x in records),
        **({"queries with no moment": sum(x.has_no_moment for x in records)} if no_moments else {}),
        "windows": windows,
        "  past an end (training cuts them)": sum(start < 0 or end > duration for start, end, duration in usable),
        "  empty, reversed or outside (training drops them)": windows - len(usable),
    }
    if max_clips < inf:
        counts[f"videos over {max_clips} clips"] = len({x.vid for x in records if clips.get(x.vid, 0) > max_clips})
    if max_words < inf:
        counts[f"queries over {max_words} words (cut)"] = sum(len(tokenize(x.query)) > max_words for x in records)
    if rated:
        return {name: x for name, x in counts.items() if name.startswith(("queries over", "videos", "rated"))}
    lengths = [end - start for start, end, _ in usable]
    centres = [min(max(50 * (start + end) / duration, 1e-9), 100) for start, end, duration in usable]
    for low, high in pairwise(EDGES["length"]):
        counts[f"windows of {low} to {high} s".replace("to inf s", "s and more")] = sum(
            low < x <= high for x in lengths
        )
    for low, high in pairwise(EDGES["position"]):
        counts[f"windows centred at {low} to {high}%"] = sum(low < x <= high for x in centres)
    return counts


def _print_list(title: str, items: Sequence[str]) -> None:
    if items:
        rest = [f"and {len(items) - _SHOWN:,} more"] if len(items) > _SHOWN else []
        print("\n  ".join([f"{title}:", *items[:_SHOWN], *rest]) + "\n")
