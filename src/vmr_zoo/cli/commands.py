"""Argument parsing. Each command imports what it needs when it runs, so that `--help` is instant."""

import json
import logging
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path

from vmr_zoo import __version__
from vmr_zoo.errors import InputError

_LIGHTNING_COMMANDS = {
    "fit": "train a recipe's model",
    "validate": "score a trained model on the validation split",
    "test": "score it on the test split, and write predictions.jsonl",
    "predict": "write predictions.jsonl for the test split, which needs no labels",
}


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time: a progress bar swaps `sys.stderr`, to keep messages above itself.
        print(record.getMessage(), file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and give its exit status."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    handler = _Messages()
    log = logging.getLogger("vmr_zoo")
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        if arguments and arguments[0] in _LIGHTNING_COMMANDS:
            from vmr_zoo.experiments.recipe import RecipeCLI

            RecipeCLI(arguments)
        else:
            options = _parser().parse_args(arguments)
            options.run(options)
    except InputError as error:
        # A data-loader worker's error arrives behind the text of its traceback.
        message = str(error).rpartition(f"{InputError.__name__}: ")[-1].strip()
        print(f"error: {message}", file=sys.stderr)
        return 1
    finally:
        log.removeHandler(handler)
    return 0


def _parser() -> ArgumentParser:
    parser = ArgumentParser(prog="vmr-zoo", description="Train, score and use video moment retrieval models.")
    parser.add_argument("--version", action="version", version=f"vmr-zoo {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in _LIGHTNING_COMMANDS.items():
        commands.add_parser(name, help=summary)

    demo = commands.add_parser("demo", help="train DRNet on a small synthetic data set, and draw one result")
    demo.add_argument("--out", type=Path, default=Path("runs/demo"), metavar="DIR", help="default: %(default)s")
    demo.set_defaults(run=_demo)

    evaluate = commands.add_parser("evaluate", help="score a prediction file from any model")
    evaluate.add_argument("predictions", type=Path, help="JSON Lines in the QVHighlights submission format")
    evaluate.add_argument("--annotations", type=Path, required=True, metavar="FILE", help="the split's labels")
    evaluate.add_argument("--json", action="store_true", help="print every score, as one flat JSON object")
    evaluate.set_defaults(run=_evaluate)
    return parser


def _demo(options: Namespace) -> None:
    from vmr_zoo.experiments.demo import run_demo

    run_demo(options.out)


def _evaluate(options: Namespace) -> None:
    from vmr_zoo.metrics import evaluate
    from vmr_zoo.metrics.tables import print_all_scores

    scores = evaluate(options.predictions, options.annotations)
    if options.json:
        print(json.dumps({name: value and round(value, 2) for name, value in scores.items()}))
    else:
        print_all_scores(scores)
