"""The commands for predictions: `evaluate` scores one file, `report` compares many, and `ensemble` joins them."""

import json
from argparse import Namespace
from pathlib import Path
from typing import Any

from vmr_zoo.cli.file_flags import add_file_flags, add_prediction_unit
from vmr_zoo.errors import require
from vmr_zoo.imports import add_trust_option, trusting

_OF_A_LIST = "annotations split metrics by against subset min_score cost label_unit prediction_unit"


def add_evaluate_command(commands: Any) -> None:
    evaluate = commands.add_parser("evaluate", help="score a prediction file from any model")
    evaluate.add_argument("predictions", type=Path, help="JSON Lines, or one JSON document")
    evaluate.add_argument("--annotations", type=Path, required=True, metavar="FILE", help="the split's labels")
    evaluate.add_argument("--json", action="store_true", help="print every score, as one flat JSON object")
    evaluate.add_argument("--by", choices=["length", "position"], help="break the scores down by the true moments'")
    evaluate.add_argument("--subset", action="store_true", help="score just the queries that both files have")
    evaluate.add_argument("--negatives", type=Path, metavar="FILE", help="predictions for queries that have no moment")
    evaluate.add_argument("--min_score", type=float, help="an answer whose first moment scores less is a rejection")
    add_file_flags(evaluate, several_files=False)
    evaluate.set_defaults(run=_evaluate)


def _evaluate(options: Namespace) -> None:
    from vmr_zoo.metrics.pairing import pair_all, with_moments
    from vmr_zoo.metrics.scoring import breakdown, evaluate
    from vmr_zoo.metrics.tables import print_all_scores, print_columns

    files, label_unit, unit = (options.predictions, options.annotations), options.label_unit, options.prediction_unit
    if options.by:
        require(options.negatives is None and options.min_score is None, "--by takes no --negatives or --min_score.")
        (paired,) = pair_all(files[:1], files[1], options.subset, (), options.by == "position", label_unit, unit)
        bins = breakdown(with_moments(paired), options.by)
        scores = {f"{name}-{bin_}": x for bin_, column in bins.items() for name, x in column.items()}
    else:
        scores = evaluate(
            *files, options.subset, options.negatives, options.min_score, label_unit=label_unit, prediction_unit=unit
        )
    if options.json:
        print(json.dumps({name: value and round(value, 2) for name, value in scores.items()}))
    elif options.by:
        print_columns(bins, ["queries", "R1@0.3", "R1@0.5", "R1@0.7", "R5@0.5", "mIoU", "mAP"])
    else:
        print_all_scores(scores)


def add_ensemble_command(commands: Any) -> None:
    ensemble = commands.add_parser("ensemble", help="make one prediction file from several, of any models")
    ensemble.add_argument("files", type=Path, nargs="+", metavar="FILE", help="predictions for the same queries")
    ensemble.add_argument("--out", type=Path, required=True, metavar="FILE", help="a new file, in JSON Lines")
    add_prediction_unit(ensemble, several_files=True)
    ensemble.set_defaults(run=_ensemble)


def _ensemble(options: Namespace) -> None:
    from vmr_zoo.reports.ensemble.combining import ensemble

    ensemble(options.files, options.out, prediction_unit=options.prediction_unit)
    print(options.out)


def add_report_command(commands: Any) -> None:
    report = commands.add_parser("report", help="one table over runs and prediction files, or a paper's table")
    sources = "prediction files, run folders or folders that hold them; or one YAML file that describes a table"
    report.add_argument("runs", type=Path, nargs="+", metavar="PATH", help=sources)
    report.add_argument("--annotations", type=Path, metavar="FILE", help="the labels, which prediction files need")
    report.add_argument("--split", choices=["val", "test"], help="default: test, or val if no run was tested")
    metrics = "any of `evaluate`; the first is compared; default: R1@0.5 R1@0.7 mAP, or the data set's own"
    report.add_argument("--metrics", nargs="+", help=metrics)
    report.add_argument("--by", choices=["length", "position"], help="break the scores down by the true moments'")
    report.add_argument("--against", type=int, metavar="ROW", help="the row to compare with; default: 1")
    report.add_argument("--subset", action="store_true", help="score just the queries that all rows answer")
    report.add_argument("--min_score", type=float, help="an answer whose first moment scores less is a rejection")
    cost = "add the parameters, the minutes of training, and the FLOPs, latency and peak memory of a query"
    report.add_argument("--cost", action="store_true", help=cost)
    add_file_flags(report, several_files=True)
    report.add_argument("--format", choices=["terminal", "markdown", "csv", "latex"], default="terminal")
    add_trust_option(report)
    report.set_defaults(run=_report)


def _report(options: Namespace) -> None:
    with trusting(options.trust):  # For the costs, which are measured on the models.
        _print_report(options)


def _print_report(options: Namespace) -> None:
    given = {name: x for name in _OF_A_LIST.split() if (x := getattr(options, name)) is not None and x is not False}
    if described := [x for x in options.runs if x.suffix.lower() in (".yaml", ".yml") and not x.is_dir()]:
        require(len(options.runs) == 1, f"{described[0]} describes a whole table, so give it alone.")
        flags = ", ".join(f"--{name}" for name in given)
        require(not given, f"{described[0]} describes a whole table, and takes --format alone. Leave out {flags}.")
        print(_paper_table(described[0], options.format), end="")
        return
    from vmr_zoo.reports.formats import FORMATS
    from vmr_zoo.reports.table import report

    print(FORMATS[options.format](report(options.runs, **given)), end="")


def _paper_table(path: Path, format_: str) -> str:
    from vmr_zoo.reports.paper.description import read_description, within

    description = read_description(path)  # A mistyped key should not wait for torch to load.
    from vmr_zoo.reports.paper.formats import FORMATS
    from vmr_zoo.reports.paper.table import figures

    with within(path):
        return FORMATS[format_](figures(description), description)
