"""Keeping Lightning and jsonargparse brief."""

import logging
import re
import warnings
from argparse import SUPPRESS, Action
from collections.abc import Iterator
from contextlib import contextmanager
from inspect import getdoc
from typing import Any, NoReturn

import yaml
from lightning.pytorch.cli import LightningArgumentParser
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from vmr_zoo.errors import InputError
from vmr_zoo.imports import in_zoo
from vmr_zoo.internals import is_first_process
from vmr_zoo.parts import parameters, part_class
from vmr_zoo.settings import completed

_NOISE = (
    "LightningCLI's args parameter",
    ".*does not have many workers",
    "The number of training batches .* is smaller than the logging interval",  # Steps are counted across epochs.
    "(Checkpoint|Experiment logs) directory .* exists",
    "Be aware that when using `ckpt_path`",
    "It is recommended to use `self.log.*sync_dist",  # Scores are logged once every process holds all answers.
    "Using `DistributedSampler` with the dataloaders",  # The queries that it repeats are counted once.
    ".*LeafSpec.* is deprecated",
)


class BriefParser(LightningArgumentParser):
    """Reports a wrong setting in one line, without the usage text and the dump of every other setting."""

    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        causes = re.findall(
            r"^\s*- (?!Expected a <class 'NoneType'>)(.+(?:\n(?!\s*(?:- |Given value)).+)*)", message, re.M
        )
        cause = " ".join((causes[0] if causes else message).split())
        # A `--data` is tried as a file first, and then as a class.
        if (name := re.match(r"Expected a path but (\S+) ", cause)) and not name[1].endswith(
            (".yaml", ".yml", ".json")
        ):
            reason = " ".join(re.sub(r"^Problem with given class_path \S+", "", causes[-1]).split())
            cause = f"Cannot use the class {name[1]}: {reason}"
        elif cause.endswith("required: root"):
            cause = "Give the folder that holds the data, with --data.root DIR."
        elif "required: data" in cause:
            cause = "Give a recipe, such as --config drnet_small. `vmr-zoo recipes` lists them."
        elif causes and (keys := re.findall(r'Parser key "(?!data")([^"]+)"', message)):
            if cause == "Expected a <class 'list'>":
                cause = "Expected a list in brackets, such as '[a, b]' or '[a]'."
            cause = f"{keys[-1]}: {cause}"
        raise InputError(cause)


class ModelHelp(Action):
    """`--model.help CLASS` prints its docstring, its defaults and its short names."""

    def __init__(self, option_strings: list[str], dest: str, **options: Any) -> None:
        super().__init__(option_strings, SUPPRESS, "?", default=SUPPRESS, metavar="CLASS", **options)

    def __call__(self, parser: Any, namespace: Any, given: Any, option_string: str | None = None) -> None:
        cls = part_class(f"vmr_zoo.{given}" if isinstance(given, str) and "." not in given else given)
        print(*(getdoc(x) for x in cls.__mro__ if (in_zoo(x.__module__) and parameters(x)) or x is cls), sep="\n\n")
        print("\nDefaults:\n" + yaml.safe_dump(completed(cls, {}), sort_keys=False))
        if short := {
            name: x if isinstance(x, str) else "several" for name, x in getattr(cls, "short_names", {}).items()
        }:
            print("Short names, and the settings that they stand for:\n" + yaml.safe_dump(short, sort_keys=False))
        parser.exit()


@contextmanager
def quiet_lightning() -> Iterator[None]:
    """Drop what Lightning says on every run and no user need act on, and pass on its refusals as `InputError`."""
    for name in ("lightning.pytorch.utilities.rank_zero", "lightning.fabric.utilities.seed"):
        logging.getLogger(name).setLevel(logging.WARNING)
    if not is_first_process():
        logging.getLogger("vmr_zoo").setLevel(logging.WARNING)
    with warnings.catch_warnings():
        for message in _NOISE:
            warnings.filterwarnings("ignore", message)
        warnings.filterwarnings("ignore", category=DeprecationWarning, module="lightning")
        try:
            yield
        except MisconfigurationException as error:
            raise InputError(str(error)) from error
