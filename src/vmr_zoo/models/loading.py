"""Opening a checkpoint of any model."""

from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import Any

from vmr_zoo.errors import InputError
from vmr_zoo.models.base import MomentModel
from vmr_zoo.models.checkpoint import read_checkpoint


def load(path: str | PathLike[str]) -> MomentModel:
    """The model that a checkpoint holds, on the CPU and in evaluation mode.

    A model of your own is found too, once its class has been imported.
    """
    stamp, _ = read_checkpoint(path)
    for cls in _subclasses(MomentModel):
        if cls.__name__ == stamp.model:
            return cls.load_from_checkpoint(Path(path), map_location="cpu", weights_only=True).eval()
    raise InputError(f"{path} holds a {stamp.model}, which is not in the zoo. Import that class first.")


def _subclasses(cls: Any) -> Iterator[type[MomentModel]]:
    for subclass in cls.__subclasses__():
        yield subclass
        yield from _subclasses(subclass)
