"""Run folders: `version_0`, `version_1` and so on under one root."""

import re
from itertools import count
from pathlib import Path

import yaml
from lightning.pytorch.utilities import rank_zero_only

from vmr_zoo.errors import InputError

CONFIG = "config.yaml"
BEST = "best.ckpt"


def is_first_process() -> bool:
    """Of a run's processes, only this one writes. Unlike a trainer, the environment tells it from the start."""
    return rank_zero_only.rank == 0  # type: ignore[attr-defined]


def new_run(root: Path) -> Path:
    """Create the next folder. Runs that start at the same moment get different ones."""
    for version in count(max(map(number, _runs(root)), default=-1) + 1):
        run = root / f"version_{version}"
        try:
            run.mkdir(parents=True)
        except OSError as error:
            if not run.exists():
                raise InputError(f"Cannot create the run folder {run}: {error.strerror}.") from None
        else:
            break
    return run


def newest_checkpoint(root: Path, recipe: str | None, data_root: str | None) -> Path:
    """The recipe's newest `best.ckpt` among those trained on `data_root`, or failing that on any data."""
    found = []
    for run in _runs(root):
        if (run / BEST).is_file() and (run / CONFIG).is_file():
            config = yaml.safe_load((run / CONFIG).read_text(encoding="utf-8"))
            if config.get("recipe") == recipe:
                same_data = config["data"]["init_args"].get("root") == data_root
                found.append((same_data, number(run), run / BEST))
    if not found:
        raise InputError(f"No run of this recipe under {root} has a {BEST}. Run `fit` first, or give --ckpt_path.")
    return max(found)[-1]


def number(run: Path) -> int:
    return int(run.name.removeprefix("version_"))


def _runs(root: Path) -> list[Path]:
    return [path for path in root.glob("version_*") if re.fullmatch(r"version_\d+", path.name)]
