"""A recipe as Python objects."""

import json
import warnings
from collections.abc import Mapping
from os import PathLike
from typing import Any

from lightning import Trainer

from vmr_zoo.data import MomentDataModule
from vmr_zoo.errors import require
from vmr_zoo.models import MomentModel
from vmr_zoo.training.cli import RecipeCLI


def from_recipe(
    *configs: str | PathLike[str], root: str | PathLike[str] | None = None, settings: Mapping[str, Any] | None = None
) -> tuple[MomentModel, MomentDataModule, Trainer]:
    """The model, DataModule and Trainer that `lightning fit` would run. The trainer writes to a new run folder.

    Args:
        configs: A recipe, and then any overlays, each by its name or its path.
        root: The data folder.
        settings: Settings to change, by the names of their flags, such as `{"model.lr": 1e-3, "trainer.max_epochs":
            2}`.
    """
    flags = [f"--config={config}" for config in configs]
    for name, value in {**({} if root is None else {"data.root": root}), **(settings or {})}.items():
        flags.append(f"--{name}={value if isinstance(value, str | PathLike) else json.dumps(value)}")
    require("ckpt_path" not in (settings or {}), "To resume, give the ckpt_path to `trainer.fit`.")
    cli = RecipeCLI("fit", flags)
    # The run's own config is there already.
    warnings.filterwarnings("ignore", rf"(Checkpoint|Experiment logs) directory .*\b{cli.run.folder.name} exists")
    return cli.model, cli.datamodule, cli.trainer
