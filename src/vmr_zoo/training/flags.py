"""What the user typed, as opposed to what a recipe says."""

import logging
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import yaml

from vmr_zoo.catalogue import packaged, with_config_paths
from vmr_zoo.files import read_mapping
from vmr_zoo.training import runs

log = logging.getLogger(__name__)


class Flags:
    def __init__(self, given: Sequence[str]) -> None:
        self.given = list(given)

    def for_parser(self) -> list[str]:
        """With packaged recipes as paths, and nulls as YAML spells them, where a W&B agent writes None."""
        for name in (flag.rpartition("=")[2] for flag in self.given):
            if name in packaged() and Path(f"{name}.yaml").is_file():
                log.warning(f"{name} is the packaged file. For the one in this folder, give {name}.yaml.")
        return [re.sub(r"^(--[^=]+=)None$", r"\1null", flag) for flag in with_config_paths(self.given)]

    def sets(self, key: str, overlays: Sequence[str] = ()) -> bool:
        """Whether a flag, or one of these config files, sets `key` or something below it."""
        names = [*self._names(), *(name for path in overlays for name in runs.flattened(read_mapping(Path(path))))]
        return any(f"{name}.".startswith(f"{key}.") or _abbreviates(name, key) for name in names)

    def overridden(self) -> Iterator[str]:
        """A warning for each flag that a later config file sets to something else."""
        winners: dict[str, tuple[Path, Any]] = {}
        later = set()
        for name, value in reversed([*_pairs(with_config_paths(self.given))]):
            if name == "config" and os.path.isfile(value):  # noqa: PTH113  It may be the settings themselves.
                settings = runs.flattened(read_mapping(Path(value)))
                winners = {key: (Path(value), x) for key, x in settings.items()} | winners
            elif name in winners and name not in later and str(winners[name][1]).lower() != value.lower():
                file, winner = winners[name]
                yield f"{file} comes after --{name} {value}, and sets it to {winner}. Give flags after the configs."
            later.add(name)

    def _names(self) -> Iterator[str]:
        """`--data '{max_clips: 9}'` and `--data my_data.yaml` set what they hold."""
        for name, value in _pairs(self.given):
            yield name
            if name == "data" and value.endswith((".yaml", ".yml", ".json")):
                yield from runs.flattened(read_mapping(Path(value)), name)
            elif name == "data" and value.lstrip().startswith("{"):
                yield from runs.flattened(yaml.safe_load(value), name)


def _pairs(flags: list[str]) -> Iterator[tuple[str, str]]:
    """Each option's name and value."""
    for flag, following in zip(flags, [*flags[1:], ""], strict=False):
        name, joined, value = re.sub(r"^-c(?==|$)", "--config", flag).partition("=")
        if name.startswith("--"):
            yield name[2:].replace(".init_args", "").rstrip("+"), value if joined else following


def _abbreviates(name: str, key: str) -> bool:
    """The parser takes `--seed` for `--seed_everything`. A model's or a DataModule's settings are spelt out."""
    return key.startswith(name) and "." not in key[len(name) :] and not key.startswith(("model.", "data."))
