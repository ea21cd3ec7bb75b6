"""Opening a checkpoint or a saved model of any class."""

from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import Any

from vmr_zoo.components.words import WordEmbedding
from vmr_zoo.errors import InputError
from vmr_zoo.hub import is_hub_id
from vmr_zoo.models.base import MomentModel
from vmr_zoo.models.checkpoint import Stamp, read_checkpoint
from vmr_zoo.models.saved import FILES, SavedModel


def load(path: str | PathLike[str]) -> MomentModel:
    """A model, on the CPU and in evaluation mode. One of your own is found too, once its class has been imported.

    Args:
        path: A checkpoint, a folder from `save_pretrained`, or the id of such a folder on the Hugging Face Hub, as
            the string "owner/name". Only an id reaches the network.
    """
    path = _download(str(path)) if is_hub_id(path) else Path(path).expanduser()
    if path.is_dir():
        return _from_folder(path).eval()
    stamp, _ = read_checkpoint(path)
    return _class_of(stamp, path).load_from_checkpoint(path, map_location="cpu", weights_only=True).eval()


def _from_folder(folder: Path) -> MomentModel:
    saved = SavedModel.read(folder)
    cls, weights = _class_of(saved.stamp, folder), dict(saved.weights)
    for name, words in saved.vocabularies.items():
        weights[f"{name}._extra_state"] = WordEmbedding.as_state(words)
    try:
        model = cls(**saved.settings)
        model.load_state_dict(weights)
    except (TypeError, RuntimeError) as error:
        raise InputError(
            f"The settings in {folder} do not fit its weights: {' '.join(str(error).split()):.300}"
        ) from None
    model.stamp = saved.stamp
    return model


def _download(repository: str) -> Path:
    try:
        from huggingface_hub import snapshot_download
    except ImportError:
        raise InputError(f"There is no {repository} here, and the Hub needs `pip install huggingface_hub`.") from None
    try:
        return Path(snapshot_download(repository, allow_patterns=list(FILES)))
    except Exception as error:  # Its errors, and those of its HTTP client, share no other base.
        reason = str(error).strip().partition("\n")[0]
        raise InputError(f"{repository} is not a path here, and did not download from the Hub: {reason}") from None


def _class_of(stamp: Stamp, path: Path) -> type[MomentModel]:
    """A user's class comes before the zoo's of that name, which may have been added since theirs was saved."""
    for cls in sorted(_subclasses(MomentModel), key=lambda cls: cls.__module__.startswith("vmr_zoo.")):
        if cls.__name__ == stamp.model:
            return cls
    raise InputError(f"{path} holds a {stamp.model}, which is not in the zoo. Import that class first.")


def _subclasses(cls: Any) -> Iterator[type[MomentModel]]:
    for subclass in cls.__subclasses__():
        yield subclass
        yield from _subclasses(subclass)
