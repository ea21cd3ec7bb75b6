"""The commands for predictions: `evaluate` scores one file, `report` compares many, and `ensemble` joins them."""

import json
from argparse import Namespace
from pathlib import Path
from typing import Any

from vmr_zoo.cli.file_flags import add_file_flags, add_prediction_names, add_prediction_unit
from vmr_zoo.errors import require
from vmr_zoo.imports import add_trust_option, trusting

_FLAGS = "label_unit", "prediction_unit", "label_names", "prediction_names"
_OF_A_LIST = "annotations", "split", "metrics", "by", "against", "subset", "min_score", "negatives", "cost", *_FLAGS
_BY = "break the scores down by the true moments' length or position, or by a field of the labels"
_MIN_SCORE = "an answer whose pred_exist_score, or else whose first moment, scores less is a rejection"


def add_evaluate_command(commands: Any) -> None:
    evaluate = commands.add_parser("evaluate", help="score a prediction file from any model")
    evaluate.add_argument("predictions", type=Path, help="JSON Lines, or one JSON document")
    labels = "the split's labels; default: the copy that a video LLM's file keeps"
    evaluate.add_argument("--annotations", type=Path, metavar="FILE", help=labels)
    output = evaluate.add_mutually_exclusive_group()
    output.add_argument("--json", action="store_true", help="print every score, as one flat JSON object")
    output.add_argument(
        "--readings", action="store_true", help="print what each answer is read as, in CSV, and no score"
    )
    evaluate.add_argument("--by", metavar="FIELD", help=_BY)
    evaluate.add_argument("--subset", action="store_true", help="score just the queries that both files have")
    evaluate.add_argument("--negatives", type=Path, metavar="FILE", help="predictions for queries that have no moment")
    evaluate.add_argument("--min_score", type=float, help=_MIN_SCORE)
    add_file_flags(evaluate, several_files=False)
    add_prediction_names(evaluate, several_files=False)
    evaluate.set_defaults(run=_evaluate)


def _evaluate(options: Namespace) -> None:
    from vmr_zoo.annotations import read_predictions
    from vmr_zoo.metrics.scoring import evaluate
    from vmr_zoo.metrics.tables import print_all_scores
    from vmr_zoo.reports.readings import readings_csv

    if options.readings:
        print(readings_csv(read_predictions(options.predictions, options.prediction_names)), end="")
    elif options.by:
        _evaluate_by(options.by, options)
    else:
        given = {name: getattr(options, name) for name in ("annotations", "subset", "negatives", "min_score", *_FLAGS)}
        (_print_json if options.json else print_all_scores)(evaluate(options.predictions, **given))


def _evaluate_by(by: str, options: Namespace) -> None:
    from vmr_zoo.metrics.breakdown import EDGES, breakdown, by_field, within_field
    from vmr_zoo.metrics.pairing import LabelFlags, PredictionFlags, pair_all, with_moments
    from vmr_zoo.metrics.scoring import all_scores, negatives_of
    from vmr_zoo.metrics.tables import print_by_value, print_columns

    negatives, min_score, names = options.negatives, options.min_score, options.prediction_names
    require(
        by not in EDGES or (negatives is None and min_score is None), f"--by {by} takes no --negatives or --min_score."
    )
    flags = LabelFlags(options.label_unit, options.label_names), [PredictionFlags(options.prediction_unit, names)]
    (paired,) = pair_all([options.predictions], options.annotations, options.subset, *flags, by == "position")
    if by in EDGES:
        parts = breakdown(with_moments(paired), by)
    else:
        absent = negatives_of(paired, negatives, min_score, names)
        parts = {
            value: {"queries": len(own), **all_scores(paired._replace(results=own), absent, min_score)}
            for value, own in by_field(paired.results, by).items()
        }
    if options.json:
        flat = ((name, part, x) for part, scores in parts.items() for name, x in scores.items())
        _print_json({f"{name}-{part}" if by in EDGES else within_field(name, by, part): x for name, part, x in flat})
    elif by in EDGES:
        print_columns(parts, ["queries", "R1@0.3", "R1@0.5", "R1@0.7", "R5@0.5", "mIoU", "mAP"])
    else:
        print_by_value(by, parts)


def _print_json(scores: dict[str, float | None]) -> None:
    print(json.dumps({name: value and round(value, 2) for name, value in scores.items()}))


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
    report.add_argument("--by", metavar="FIELD", help=_BY)
    report.add_argument("--against", type=int, metavar="ROW", help="the row to compare with; default: 1")
    report.add_argument("--subset", action="store_true", help="score just the queries that all rows answer")
    report.add_argument("--min_score", type=float, help=_MIN_SCORE)
    negatives = "for each row, its predictions for queries that have no moment: a file, or a folder of runs"
    report.add_argument("--negatives", type=Path, nargs="+", metavar="PATH", help=negatives)
    cost = "add the parameters, the minutes of training, and the FLOPs, latency and peak memory of a query"
    report.add_argument("--cost", action="store_true", help=cost)
    add_file_flags(report, several_files=True)
    add_prediction_names(report, several_files=True)
    report.add_argument("--format", choices=["terminal", "markdown", "csv", "latex"], default="terminal")
    add_trust_option(report)
    report.set_defaults(run=_report)


def _report(options: Namespace) -> None:
    with trusting(options.trust):  # For the costs, which are measured on the models.
        _print_report(options)


def _print_report(options: Namespace) -> None:
    given = {name: x for name in _OF_A_LIST if (x := getattr(options, name)) is not None and x is not False}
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
