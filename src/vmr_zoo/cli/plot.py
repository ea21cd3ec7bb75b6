"""`vmr-zoo plot`: a paper's figures, from any model's prediction files."""

import logging
import math
from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vmr_zoo.cli.file_flags import add_file_flags
from vmr_zoo.errors import require

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from vmr_zoo.types import Annotation

_FORMATS = (".pdf", ".png", ".svg")

log = logging.getLogger(__name__)


def add_plot_command(commands: Any) -> None:
    plot = commands.add_parser("plot", help="draw a paper's figure from prediction files")
    figures = plot.add_subparsers(required=True, metavar="FIGURE")

    query = figures.add_parser("query", help="one query: a filmstrip, the ground truth and each method's answer")
    _add_shared_options(query, "query.pdf")
    query.add_argument("--qid", required=True, help="the query's id in the label file")
    query.add_argument(
        "--videos", type=Path, metavar="PATH", help="its video, or a folder that has it, for a filmstrip"
    )
    query.add_argument("--frames", type=int, default=8, metavar="N", help="in the filmstrip; default: %(default)s")
    query.add_argument("--top_k", type=int, default=1, metavar="N", help="moments per method; default: %(default)s")
    query.set_defaults(run=_query)

    recall = figures.add_parser("recall", help="recall against the IoU threshold, with a curve for each method")
    _add_shared_options(recall, "recall.pdf")
    recall.add_argument("--top_k", type=int, default=1, metavar="N", help="5 draws R5; default: %(default)s")
    recall.set_defaults(run=_recall)


def _add_shared_options(parser: ArgumentParser, out: str) -> None:
    parser.add_argument("predictions", type=Path, nargs="+", metavar="FILE", help="a prediction file for each method")
    parser.add_argument("--annotations", type=Path, required=True, metavar="FILE", help="the split's labels")
    parser.add_argument("--names", nargs="+", metavar="NAME", help="of the methods; default: those of the files")
    parser.add_argument("--subset", action="store_true", help="take just the queries that all files have")
    add_file_flags(parser, several_files=True)
    parser.add_argument("--out", type=Path, default=Path(out), metavar="FILE", help="PDF, PNG or SVG; default: " + out)


def _methods(options: Namespace) -> dict[str, Path]:
    from vmr_zoo.files import short_names

    require(options.out.suffix.lower() in _FORMATS, f"--out must end in {', '.join(_FORMATS)}, not {options.out}.")
    names, files = options.names or short_names(options.predictions), options.predictions
    require(
        len(set(names)) == len(names) == len(files), f"Give --names a different name for each of {len(files)} files."
    )
    return dict(zip(names, files, strict=True))


def _query(options: Namespace) -> None:
    methods = _methods(options)
    from vmr_zoo.metrics.pairing import LabelFlags, flags_of_each, pair_all
    from vmr_zoo.plots import plot_qualitative

    flags = LabelFlags(options.label_unit, options.label_names), flags_of_each(len(methods), options.prediction_unit)
    answers, pairs = {}, pair_all([*methods.values()], options.annotations, options.subset, *flags)
    for name, paired in zip(methods, pairs, strict=True):
        found, example = [x for x in paired.results if str(x[0].qid) == options.qid], paired.results[0][0].qid
        require(bool(found), f"No query that all files answer has the qid {options.qid}. One has {example}.")
        annotation, answers[name] = found[0]
    frames: list[Any] = []
    if options.videos:
        annotation, frames = _filmed(annotation, options.videos.expanduser(), options.frames)
    _save(plot_qualitative(annotation, answers, frames, top_k=options.top_k), options.out)


def _filmed(annotation: "Annotation", videos: Path, count: int) -> tuple["Annotation", list[Any]]:
    """The record, with the file's duration if it had none, and its filmstrip."""
    from vmr_zoo.annotations.checks import check_durations
    from vmr_zoo.video.naming import attach
    from vmr_zoo.video.pictures import filmstrip, video_duration

    path = videos
    if not videos.is_file():
        found = attach([annotation], videos)
        require(bool(found.paths), " ".join(found.absent.values()))
        (path,) = found.paths.values()
    if duration := video_duration(path):
        for warning in check_durations([annotation], {annotation.vid: duration}, "the labels"):
            log.warning(warning)
        annotation = replace(annotation, duration=duration) if math.isnan(annotation.duration) else annotation
    return annotation, filmstrip(path, count, annotation.duration)


def _recall(options: Namespace) -> None:
    methods = _methods(options)
    from vmr_zoo.plots import plot_recall

    flags = {name: getattr(options, name) for name in ("subset", "label_unit", "label_names", "prediction_unit")}
    _save(plot_recall(methods, options.annotations, n=options.top_k, **flags), options.out)


def _save(figure: "Figure", path: Path) -> None:
    from matplotlib import rc_context

    from vmr_zoo.files import atomic, make_folder

    make_folder(path.parent)
    with rc_context({"pdf.fonttype": 42}), atomic(path) as draft:  # Many venues refuse the default, Type 3 fonts.
        figure.savefig(draft)
    log.info(f"Wrote the figure to {path}")
