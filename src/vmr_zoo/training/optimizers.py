"""`--optimizer` and `--lr_scheduler`. LightningCLI's own handling gives a model one optimiser, and DDCNet has two."""

import logging
from functools import partial
from typing import Any

from lightning.pytorch.cli import ReduceLROnPlateau, instantiate_class
from torch.optim import Optimizer

from vmr_zoo.models import MomentModel

log = logging.getLogger(__name__)


def override_optimizers(model: MomentModel, optimizer: Any, scheduler: Any) -> None:
    """A scheduler steps once an epoch. With no `optimizer`, it drives the model's own."""
    if optimizer:
        log.info(f"{optimizer['class_path']} replaces the model's optimiser, with its learning rate and schedule.")
    elif scheduler:
        log.info(f"{scheduler['class_path']} replaces the model's own schedule and warm-up.")
    if optimizer or scheduler:
        model.configure_optimizers = partial(_configure, model, optimizer, scheduler)  # type: ignore[method-assign]


def _configure(model: MomentModel, optimizer: Any, scheduler: Any) -> list[Any]:
    if optimizer:
        optimizers = [instantiate_class(part.parameters(), optimizer) for part in model.optimised_parts()]
    else:
        optimizers = _optimizers_in(type(model).configure_optimizers(model))
        for group in (group for x in optimizers for group in x.param_groups):
            group["lr"] = group.pop("initial_lr", group["lr"])  # Its own schedule has begun to warm up.
    configs: list[dict[str, Any]] = [{"optimizer": x} for x in optimizers]
    for config in configs if scheduler else []:
        config["lr_scheduler"] = {"scheduler": (built := instantiate_class(config["optimizer"], scheduler))}
        if isinstance(built, ReduceLROnPlateau) and model.automatic_optimization:
            config["lr_scheduler"]["monitor"] = built.monitor
    return configs


def _optimizers_in(configured: Any) -> list[Optimizer]:
    """From any of the forms that `configure_optimizers` may give."""
    if isinstance(configured, dict):
        return _optimizers_in(configured.get("optimizer"))
    if isinstance(configured, list | tuple):
        return [optimizer for entry in configured for optimizer in _optimizers_in(entry)]
    return [configured] if isinstance(configured, Optimizer) else []
