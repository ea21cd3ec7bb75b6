"""The flags that say how to read a file: its unit of time, and its names for things."""

from argparse import ArgumentParser, ArgumentTypeError
from contextlib import suppress

import yaml

_UNITS = "seconds, milliseconds, minutes, mm.ss, days, percent, fractions, or frames as in 25fps or 32frames"
_EACH = "; one for all files, or one for each"


def add_label_flags(parser: ArgumentParser) -> None:
    parser.add_argument("--label_unit", metavar="UNIT", help=f"of the labels' times: {_UNITS}")
    example = "the label file's own names, as in '{vid: clip, query: question}'"
    parser.add_argument("--label_names", type=_names, metavar="NAMES", help=example)


def add_file_flags(parser: ArgumentParser, several_files: bool) -> None:
    add_label_flags(parser)
    add_prediction_unit(parser, several_files)


def add_prediction_unit(parser: ArgumentParser, several_files: bool) -> None:
    whose = "of the predicted moments" + _EACH * several_files
    parser.add_argument("--prediction_unit", nargs="+" if several_files else None, metavar="UNIT", help=whose)


def add_prediction_names(parser: ArgumentParser, several_files: bool) -> None:
    whose = "a prediction file's own keys, as in '{pred_relevant_windows: reply}'" + _EACH * several_files
    parser.add_argument(
        "--prediction_names", type=_names, nargs="+" if several_files else None, metavar="NAMES", help=whose
    )


def _names(text: str) -> dict[str, str]:
    with suppress(yaml.YAMLError):
        names = yaml.load(text, yaml.BaseLoader)  # It keeps a name such as 1 or `on` as text.
        if isinstance(names, dict) and all(x and isinstance(x, str) for x in names.values()):
            return names
    raise ArgumentTypeError(f"write it as '{{ours: theirs, ...}}', with a space after each colon, and not as {text!r}")
