"""The checkpoint format: Lightning's, with metadata of our own."""

from dataclasses import asdict, replace
from io import BytesIO
from os import PathLike
from pathlib import Path
from pickle import UnpicklingError
from typing import IO, Any, NamedTuple, Self

import torch

from vmr_zoo.data.provenance import TrainingData
from vmr_zoo.data.samples import Preprocessing
from vmr_zoo.errors import InputError, check_format_version, require
from vmr_zoo.internals import CLASS_PATH

FORMAT_VERSION = 2
_KEY = "vmr_zoo"
_CONVERT = "If it is another code base's, first run `vmr-zoo convert`."


class Metadata(NamedTuple):
    """What a checkpoint says about itself beyond its weights and constructor arguments."""

    model: str  # The class's name, without a module, so that code may move.
    preprocessing: Preprocessing
    longest_video: float | None  # In seconds, among the training videos.
    trained_on: TrainingData | None = None

    def write(self, checkpoint: dict[str, Any]) -> None:
        checkpoint[_KEY] = {
            "format_version": FORMAT_VERSION,
            "model": self.model,
            "preprocessing": asdict(self.preprocessing),
            "longest_video": self.longest_video,
            "trained_on": self.trained_on and self.trained_on.plain(),
        }

    @classmethod
    def read(cls, checkpoint: Any, source: object = "This checkpoint") -> Self:
        require(isinstance(checkpoint, dict) and _KEY in checkpoint, f"{source} was not saved by vmr-zoo. {_CONVERT}")
        stored = checkpoint[_KEY]
        try:
            check_format_version(stored["format_version"], FORMAT_VERSION, source)
            preprocessing = Preprocessing(**stored["preprocessing"])
            if preprocessing.stream_dims:  # JSON has no tuples.
                preprocessing = replace(preprocessing, stream_dims=tuple(preprocessing.stream_dims))
            trained_on = TrainingData.from_plain(stored["trained_on"]) if stored.get("trained_on") else None
            return cls(stored["model"], preprocessing, stored.get("longest_video"), trained_on)
        except (KeyError, TypeError) as error:
            raise InputError(f"The metadata of {source} is damaged, or is of a later vmr-zoo: {error}") from None


class StoredModel(NamedTuple):
    """What a checkpoint and a saved model both hold."""

    metadata: Metadata
    settings: dict[str, Any]  # The constructor's arguments.
    weights: dict[str, Any]
    checkpoint: dict[str, Any]  # All of it, and empty for a saved model.


def read_checkpoint(path: str | PathLike[str]) -> StoredModel:
    """Only tensors and plain values are ever unpickled."""
    require(Path(path).is_file(), f"There is no checkpoint file at {path}.")
    try:
        checkpoint = torch.load(Path(path), map_location="cpu", weights_only=True, mmap=True)
    except (OSError, RuntimeError, EOFError, UnpicklingError):
        raise InputError(
            f"Cannot read {path}: it is truncated, not a checkpoint, or holds more than tensors and plain values. "
            + _CONVERT
        ) from None
    metadata = Metadata.read(checkpoint, path)
    return StoredModel(metadata, checkpoint.get("hyper_parameters", {}), checkpoint["state_dict"], checkpoint)


def open_for_lightning(path: Path, stored: StoredModel) -> IO[bytes]:
    """The checkpoint, without the class path that Lightning would hand to a constructor that takes `**kwargs`."""
    if CLASS_PATH not in stored.settings:
        return path.open("rb")
    settings = {name: x for name, x in stored.settings.items() if name != CLASS_PATH}
    torch.save(stored.checkpoint | {"hyper_parameters": settings}, buffer := BytesIO())
    buffer.seek(0)
    return buffer
