"""Argument parsing. Each command imports what it needs when it runs, so that `--help` is instant."""

import errno
import logging
import os
import re
import shutil
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from itertools import groupby, takewhile
from pathlib import Path

from vmr_zoo import __version__
from vmr_zoo.catalogue import command_options, find_config, packaged
from vmr_zoo.cli.loading import loading
from vmr_zoo.cli.models import add_convert_command, add_export_command
from vmr_zoo.cli.plot import add_plot_command
from vmr_zoo.cli.scores import add_ensemble_command, add_evaluate_command, add_report_command
from vmr_zoo.cli.video import add_video_commands
from vmr_zoo.errors import InputError, require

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
        if arguments and arguments[0] in (*_LIGHTNING_COMMANDS, "check"):
            _launch(arguments[0], arguments[1:])
        else:
            parser = _parser()
            options, flags = parser.parse_known_args([_as_file(x) for x in arguments])
            options.flags = flags
            if flags and options.run is not _sweep:
                parser.error(f"unrecognized arguments: {' '.join(flags)}")
            options.run(options)
    except InputError as error:
        # A data-loader worker's error arrives behind the text of its traceback.
        message = str(error).rpartition(f"{InputError.__name__}: ")[-1].strip()
        print(f"error: {message}", file=sys.stderr)
        return 1
    except BrokenPipeError:  # As in `vmr-zoo recipes | head`. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:  # From a library that writes for itself, such as a logger.
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        print(f"error: Cannot write {error.filename or 'a file'}: {error.strerror}.", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    finally:
        log.removeHandler(handler)
    return 0


def _launch(command: str, flags: list[str]) -> None:
    list(command_options(flags))  # A mistyped recipe should not wait for torch to load.
    with loading():
        from vmr_zoo.training.check import check
        from vmr_zoo.training.cli import RecipeCLI

    if command == "check":
        check(RecipeCLI("fit", flags))
    else:
        RecipeCLI(command, flags).prepare().execute()


def _as_file(argument: str) -> str:
    """A file whose name starts with a dash, as many YouTube ids do, is not an option."""
    return f"./{argument}" if argument.startswith("-") and "." in argument and os.path.lexists(argument) else argument


def _parser() -> ArgumentParser:
    parser = ArgumentParser(prog="vmr-zoo", description="Train, score and use video moment retrieval models.")
    parser.add_argument("--version", action="version", version=f"vmr-zoo {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in _LIGHTNING_COMMANDS.items():
        commands.add_parser(name, help=summary)

    commands.add_parser("check", help="read all of a recipe's data and say what is wrong; it takes the flags of fit")

    recipes = commands.add_parser("recipes", help="list the packaged recipes, overlays and sweeps, or copy one out")
    recipes.add_argument("name", nargs="?", help="the one to copy")
    recipes.add_argument("--out", type=Path, default=Path(), metavar="PATH", help="a new file, or a folder; default: .")
    recipes.set_defaults(run=lambda options: _copy_recipe(options) if options.name else _list_recipes())

    demo = commands.add_parser("demo", help="train DRNet on a small synthetic data set, and draw one result")
    demo.add_argument("--out", type=Path, default=Path("runs/demo"), metavar="DIR", help="default: %(default)s")
    demo.set_defaults(run=_demo)

    add_evaluate_command(commands)
    add_ensemble_command(commands)
    add_convert_command(commands)
    add_export_command(commands)
    add_video_commands(commands)

    sweep = commands.add_parser(
        "sweep",
        help="run a W&B sweep file's grid or random search here, with no server",
        epilog="Any other flag, such as --data.root DIR, goes to every run, in place of the file's flags of that name.",
        allow_abbrev=False,
    )
    sweep.add_argument("file", help="a sweep file, or a packaged one's name")
    sweep.add_argument("--out", type=Path, metavar="DIR", help="default: runs/ and the file's name")
    sweep.add_argument("--count", type=int, help="the most trials; by default the file's run_cap")
    sweep.add_argument("--seed", type=int, default=0, help="of a random search")
    sweep.add_argument("--only", nargs="+", default=[], metavar="WORD", help="just the trials with one in a value")
    sweep.add_argument("--test", action="store_true", help="also score each best.ckpt on the test split")
    sweep.set_defaults(run=_sweep)

    add_report_command(commands)
    add_plot_command(commands)

    dashboard = commands.add_parser("dashboard", help="add the zoo's dashboard to a W&B project")
    dashboard.add_argument("entity")
    dashboard.add_argument("project")
    dashboard.set_defaults(run=_dashboard)
    return parser


def _list_recipes() -> None:
    for folder, paths in groupby(packaged().values(), key=lambda path: path.parent):
        print(f"{folder.name}:")
        for path in paths:
            comment = takewhile(lambda line: line.startswith("#"), path.read_text(encoding="utf-8").splitlines())
            summary = " ".join(line.lstrip("# ") for line in comment)
            first_sentence = re.split(r"(?<!eq\.)(?<!eqs\.)(?<=\.) ", summary)[0]
            print(f"  {path.stem:<26} {first_sentence}")


def _copy_recipe(options: Namespace) -> None:
    from vmr_zoo.files import atomic, make_folder

    source = find_config(options.name)
    target = options.out if options.out.suffix and not options.out.is_dir() else options.out / source.name
    require(not target.exists(), f"{target} exists already. Name another file with --out.")
    make_folder(target.parent)
    with atomic(target) as draft:
        shutil.copyfile(source, draft)
    print(target)


def _demo(options: Namespace) -> None:
    with loading():
        from vmr_zoo.training.demo import run_demo

    run_demo(options.out)


def _sweep(options: Namespace) -> None:
    from vmr_zoo.training.sweeps import run_sweep

    file = find_config(options.file)
    out = options.out or Path("runs", file.stem)
    run_sweep(file, options.flags, out, options.count, options.seed, options.only, options.test)


def _dashboard(options: Namespace) -> None:
    from vmr_zoo.training.callbacks.tracking import save_dashboard

    print(save_dashboard(options.entity, options.project))
