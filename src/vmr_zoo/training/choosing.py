"""Which checkpoint `validate`, `test` and `predict` score, when no flag names one."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jsonargparse import Namespace

from vmr_zoo.data.checks import is_training_data
from vmr_zoo.data.mixture import Data
from vmr_zoo.errors import InputError
from vmr_zoo.io.checkpoints import read_model
from vmr_zoo.training import runs
from vmr_zoo.training.layers import Layers

SELECTORS = ("seed_everything", "data.fold", "data.train_labels", "data.min_score", "data.transforms", "data.weights")
"""They change no test score, so a user who gives one to `test` means the run that was trained with it."""

log = logging.getLogger(__name__)


def default_checkpoint(config: Namespace, layers: Layers, build_data: Callable[[], Data]) -> str | None:
    """That of the run whose config was given, or the one that a config names, or else the recipe's newest."""
    wanted = {
        name: config.get(name.replace("data.", "data.init_args.")) for name in SELECTORS if layers.is_chosen(name)
    }
    if domain := config.data.get("init_args.domain"):  # Each has a model of its own, whoever named it.
        wanted["data.domain"] = domain
    for file in (x.config for x in layers.layers if x.config):
        if path := beside_config(Path(file), wanted):
            return str(path)
    if config.ckpt_path or not layers.model_class.needs_checkpoint:
        return config.ckpt_path
    data = config.data.class_path, config.data.get("init_args.root")
    return str(newest_checkpoint(Path(config.trainer.default_root_dir), config.recipe, data, wanted, build_data))


def beside_config(config: Path, wanted: dict[str, Any]) -> Path | None:
    """The `best.ckpt` of the run whose config this is, if that run has the wanted settings."""
    path = config.with_name(runs.BEST)
    return path if config.name == runs.CONFIG and path.is_file() and _has(runs.settings(path.parent), wanted) else None


def newest_checkpoint(
    root: Path,
    recipe: str | None,
    data: tuple[str, Any],
    wanted: dict[str, Any],
    build_data: Callable[[], Data],
) -> Path:
    """The `best.ckpt` of the recipe's newest finished run, on this DataModule and root. A fold's comes last.

    With none on this root, the data may have moved here from a root that is gone.
    """
    settings = {x: runs.settings(x) for x in runs.under(root) if (x / runs.CONFIG).is_file()}
    fits = [x for x in settings if (x / runs.BEST).is_file() or runs.record(x).get("command") == "fit"]
    fits = [x for x in sorted(fits, key=runs.number, reverse=True) if _has(settings[x], {"recipe": recipe, **wanted})]
    own = [x for x in fits if (settings[x].get("data"), settings[x].get("data.root")) == data]
    if not own and (
        lost := [x for x in fits if settings[x].get("data") == data[0] and _has_lost_its_data(settings[x])]
    ):
        here = build_data()
        own = [x for x in lost if _was_trained_on(x / runs.BEST, here)]
    unfinished, chosen = [], None
    for run in sorted(own, key=lambda x: settings[x].get("data.fold") is not None):
        if not runs.record(run).get("finished"):
            unfinished.append(run)
        elif (run / runs.BEST).is_file():
            chosen = run
            break
        else:
            log.warning(f"Passed over {run}, which wrote no {runs.BEST}: it never validated, or saved nothing.")

    if unfinished:
        log.warning(f"Passed over, as unfinished: {', '.join(map(str, unfinished))}")
    if not chosen:
        which = "".join(f" with {name}={value}" for name, value in wanted.items())
        resumable = next((x / runs.LAST for x in unfinished if (x / runs.LAST).is_file()), None)
        remedy = f"Finish one with `fit --ckpt_path {resumable}`" if resumable else "Run `fit` first"
        other = next((x for x in fits if x not in own and (x / runs.BEST).is_file()), None)
        hint = other and (
            f" {other / runs.BEST} was trained on other data: {settings[other].get('data')} at "
            f"{settings[other].get('data.root')}."
        )
        raise InputError(
            f"No finished run of this recipe{which} on this data under {root} has a {runs.BEST}. {remedy}, or give "
            f"--ckpt_path.{hint or ''}"
        )
    return chosen / runs.BEST


def _has_lost_its_data(settings: dict[str, Any]) -> bool:
    root = settings.get("data.root") or ""
    return isinstance(root, str) and not Path(root).exists()


def _was_trained_on(checkpoint: Path, data: Data) -> bool:
    trained = read_model(checkpoint).metadata.trained_on if checkpoint.is_file() else None
    return bool(trained and all(is_training_data(trained, x) for x in data.members))


def _has(settings: dict[str, Any], wanted: dict[str, Any]) -> bool:
    return all(settings.get(name) == value for name, value in wanted.items())
