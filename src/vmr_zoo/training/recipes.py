"""A recipe as Python objects."""

import json
import warnings
from collections.abc import Mapping, Sequence
from os import PathLike, fspath
from typing import Any, cast

from lightning import Trainer

from vmr_zoo.data.mixture import Data
from vmr_zoo.errors import require
from vmr_zoo.imports import resolve, trusting
from vmr_zoo.models import MomentModel
from vmr_zoo.parts import class_path, construct, parameters
from vmr_zoo.settings import WIDTHS, at_home, checked, merged, within
from vmr_zoo.training.cli import RecipeCLI
from vmr_zoo.training.layers import Layers
from vmr_zoo.training.optimizers import override_optimizers


def create_model(
    recipe: str | PathLike[str] | Sequence[str | PathLike[str]], video_dim: int = 0, text_dim: int = 0, **settings: Any
) -> MomentModel:
    """A recipe's model alone, untrained, for a plain `Trainer`.

    The recipe's `data` and `trainer` sections do not apply, so give the batch size, the epochs and any clipping of the
    gradients yourself. `from_recipe` takes those too.

    Args:
        recipe: Its name or its path, or a list of a recipe and its overlays.
        video_dim: The width of a clip's features, such as `data.video_dim`.
        text_dim: The width of a word's features. With 0 the model embeds the words itself.
        settings: Changes to the recipe's, as the model's constructor takes them, such as `lr=1e-3` or `layer=MyLayer`.
    """
    layers = Layers([f"--config={x}" for x in ([recipe] if isinstance(recipe, str | PathLike) else recipe)])
    cls = layers.model_class
    widths = {name: x for name, x in zip(WIDTHS, (video_dim, text_dim), strict=True) if name in parameters(cls)}
    optimizer, scheduler = (layers.section(name) for name in ("optimizer", "lr_scheduler"))
    with trusting(named=settings), layers.trust():
        model = construct(cls, checked(cls, merged(cls, layers.model_settings(), settings)) | widths)
        for section in filter(None, (optimizer, scheduler)):
            resolve(section["class_path"])
    require(
        not (optimizer and any(within(at_home(cls, name), ["optimizer"]) for name in settings)),
        "The config's `optimizer` section replaces the model's optimiser, so give its settings there.",
    )
    override_optimizers(model, optimizer, scheduler)
    return model


def from_recipe(
    *configs: str | PathLike[str],
    root: str | PathLike[str] | Sequence[Any] | None = None,
    settings: Mapping[str, Any] | None = None,
) -> tuple[MomentModel, Data, Trainer]:
    """The model, DataModule and Trainer that `lightning fit` would run. The trainer writes to a new run folder.

    Args:
        configs: A recipe, and then any overlays, each by its name or its path.
        root: The data folder, or a list of several.
        settings: Settings to change, by the names of their flags, such as `{"model.lr": 1e-3, "trainer.max_epochs":
            2}`.
    """
    flags = [f"--config={config}" for config in configs]
    for name, value in {**({} if root is None else {"data.root": root}), **(settings or {})}.items():
        plain = class_path(value) if isinstance(value, type) else value
        flags.append(f"--{name}={plain if isinstance(plain, str | PathLike) else json.dumps(plain, default=_plain)}")
    require("ckpt_path" not in (settings or {}), "To resume, give the ckpt_path to `trainer.fit`.")
    cli = RecipeCLI("fit", flags).prepare()
    # The run's own config is there already.
    warnings.filterwarnings("ignore", rf"(Checkpoint|Experiment logs) directory .*\b{cli.run.folder.name} exists")
    return cli.model, cli.datamodule, cli.trainer


def _plain(value: object) -> str:
    if isinstance(value, PathLike):
        return fspath(value)
    require(isinstance(value, type), f"A run's config cannot hold {value!r:.60}. Give part(CLASS, **arguments).")
    return class_path(cast(type, value))
