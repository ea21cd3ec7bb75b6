"""The flags that name a file's unit of time."""

from argparse import ArgumentParser

_UNITS = "seconds, milliseconds, minutes, mm.ss, days, percent, fractions, or frames as in 25fps"


def add_label_unit(parser: ArgumentParser) -> None:
    parser.add_argument("--label_unit", metavar="UNIT", help=f"of the labels' times: {_UNITS}")


def add_units(parser: ArgumentParser, several_files: bool) -> None:
    add_label_unit(parser)
    add_prediction_unit(parser, several_files)


def add_prediction_unit(parser: ArgumentParser, several_files: bool) -> None:
    whose = "of the predicted moments" + "; one for all files, or one for each" * several_files
    parser.add_argument("--prediction_unit", nargs="+" if several_files else None, metavar="UNIT", help=whose)
