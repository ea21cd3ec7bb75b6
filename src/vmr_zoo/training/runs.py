"""Run folders: `version_0`, `version_1` and so on under one root."""

import re
from itertools import count
from pathlib import Path
from typing import Any

from vmr_zoo.errors import InputError, check_format_version
from vmr_zoo.files import read_mapping
from vmr_zoo.io.migrations import RECORD_VERSION, migrate_flags, migrate_record
from vmr_zoo.settings import flattened

CONFIG = "config.yaml"
BEST, LAST = "best.ckpt", "last.ckpt"
RECORD = "run.json"


def scores_file(split: str) -> str:
    return f"{split}_queries.csv"


def predictions_file(split: str) -> str:
    return "predictions.jsonl" if split == "test" else f"{split}_predictions.jsonl"


def labels_file(split: str) -> str:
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
    return migrate_record(facts)


def training_hashes(training: dict[str, Any]) -> dict[str, str | None]:
    """Of what a `fit` learnt from. One that is not known is None."""
    return {
        "train_labels": training["annotations"]["train"],
        "train_features": training["features"]["train"],
        "code": training["code"]["source"],
        **({"transforms_source": x} if (x := training["code"].get("transforms")) else {}),
    }


def settings(run: Path) -> dict[str, Any]:
    """The run's config, by the names of its flags."""
    return migrate_flags(flattened(read_mapping(run / CONFIG)))


def number(run: Path) -> int:
    return int(run.name.removeprefix("version_"))


def is_run(path: Path) -> bool:
    return bool(re.fullmatch(r"version_\d+", path.name))


def under(root: Path) -> list[Path]:
    return [*filter(is_run, root.glob("version_*"))]
