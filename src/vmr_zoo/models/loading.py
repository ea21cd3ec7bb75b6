"""Opening a checkpoint of any model."""

import logging
from collections.abc import Iterator, Mapping
from os import PathLike
from pathlib import Path

from torch import Size, Tensor

from vmr_zoo.data import MomentDataModule
from vmr_zoo.errors import InputError
from vmr_zoo.models.base import MomentModel
from vmr_zoo.models.checkpoint import read_checkpoint

log = logging.getLogger(__name__)


def load(path: str | PathLike[str]) -> MomentModel:
    """The model that a checkpoint holds, on the CPU and in evaluation mode.

    A model of your own is found too, once its class has been imported.
    """
    stamp, _ = read_checkpoint(path)
    for cls in _subclasses(MomentModel):
        if cls.__name__ == stamp.model:
            return cls.load_from_checkpoint(Path(path), map_location="cpu", weights_only=True).eval()
    raise InputError(f"{path} holds a {stamp.model}, which is not in the zoo. Import that class first.")


def check_fit(path: str | PathLike[str], model: MomentModel, data: MomentDataModule) -> None:
    """Refuse a checkpoint whose weights do not fit `model`, and warn if it saw data prepared another way."""
    stamp, checkpoint = read_checkpoint(path)
    saved = checkpoint["hyper_parameters"]
    if _shapes(checkpoint["state_dict"]) != _shapes(model.state_dict()):
        changes = [f"{k}={v} (here {model.hparams.get(k)})" for k, v in saved.items() if model.hparams.get(k) != v]
        raise InputError(
            f"The weights in {path} do not fit this model. They were trained with {', '.join(changes)}. "
            "Use the features and sizes of that run."
        )
    if stamp.preprocessing != data.preprocessing:
        log.warning(f"{path} was trained with {stamp.preprocessing}, but this data has {data.preprocessing}.")


def _shapes(state: Mapping[str, Tensor]) -> dict[str, Size]:
    return {name: weight.shape for name, weight in state.items()}


def _subclasses(cls: type) -> Iterator[type[MomentModel]]:
    for subclass in cls.__subclasses__():
        yield subclass
        yield from _subclasses(subclass)
