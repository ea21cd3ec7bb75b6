"""Run folders: `version_0`, `version_1` and so on under one root."""

import re
from itertools import count
from pathlib import Path
from typing import Any

from vmr_zoo.errors import InputError, check_format_version
from vmr_zoo.files import read_mapping
from vmr_zoo.imports import resolve

CONFIG = "config.yaml"
BEST, LAST = "best.ckpt", "last.ckpt"
RECORD, RECORD_VERSION = "run.json", 1


def query_scores(split: str) -> str:
    return f"{split}_queries.csv"


def predictions(split: str) -> str:
    return "predictions.jsonl" if split == "test" else f"{split}_predictions.jsonl"


def labels(split: str) -> str:
    return f"{split}_labels.jsonl"


def new_run(root: Path) -> Path:
    """Create the next folder. Runs that start at the same moment get different ones."""
    for version in count(max(map(number, under(root)), default=-1) + 1):
        run = root / f"version_{version}"
        try:
            run.mkdir(parents=True)
        except OSError as error:
            if not run.exists():
                raise InputError(f"Cannot create the run folder {run}: {error.strerror}.") from None
        else:
            break
    return run


def finished(root: Path, command: str) -> list[Path]:
    """The runs of this command that came to their end."""
    return [run for run in under(root) if record(run).items() >= {"command": command, "finished": True}.items()]


def record(run: Path) -> dict[str, Any]:
    """The run's `run.json`, or nothing if it was killed before it had one."""
    if not (run / RECORD).is_file():
        return {}
    facts = read_mapping(run / RECORD)
    check_format_version(facts.get("format_version"), RECORD_VERSION, run / RECORD)
    return facts


def training_hashes(training: dict[str, Any]) -> dict[str, str | None]:
    """Of what a `fit` learnt from. Version 0.1.0 recorded that of the labels alone."""
    return {
        "train_labels": training["annotations"]["train"],
        "train_features": training.get("features", {}).get("train"),
        "code": training.get("code", {}).get("source"),
    }


def settings(run: Path) -> dict[str, Any]:
    """The run's config, by the names of its flags."""
    return flattened(read_mapping(run / CONFIG))


def flattened(config: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """`{"model": {"class_path": A, "init_args": {"lr": 1}}}` as `{"model": A, "model.lr": 1}`."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        name = prefix if key in ("class_path", "init_args") else f"{prefix}.{key}".lstrip(".")
        flat |= flattened(value, name) if isinstance(value, dict) else {name: value}
    return flat


def zoo_defaults(class_path: str) -> dict[str, Any]:
    """The default arguments of one of the zoo's classes, and nothing for any other.

    A checkpoint or a config that lacks an argument is older than it, and its default is how things then were.
    """
    if not class_path.startswith("vmr_zoo."):
        return {}
    from vmr_zoo.models.io.arguments import constructor_parameters

    arguments = constructor_parameters(resolve(class_path))
    return {name: x.default for name, x in arguments.items() if x.default is not x.empty}


def number(run: Path) -> int:
    return int(run.name.removeprefix("version_"))


def is_run(path: Path) -> bool:
    return bool(re.fullmatch(r"version_\d+", path.name))


def under(root: Path) -> list[Path]:
    return [*filter(is_run, root.glob("version_*"))]
