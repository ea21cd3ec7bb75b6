"""Opening a checkpoint or a saved model of any class."""

import logging
from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import Any

from vmr_zoo.errors import InputError, require
from vmr_zoo.hub import cached_folder, is_hub_id, split_revision
from vmr_zoo.imports import SAVED_FILES, in_zoo, is_strict, strictly
from vmr_zoo.io.checkpoints import read_model
from vmr_zoo.models.base import MomentModel

log = logging.getLogger(__name__)


def load(path: str | PathLike[str], *, revision: str | None = None, strict: bool = False) -> MomentModel:
    """A model, on the CPU and in evaluation mode. One of your own is found too, once its class has been imported.

    Args:
        path: A checkpoint, a folder from `save_pretrained`, or the id of such a folder on the Hugging Face Hub, as
            the string "owner/name" or "owner/name@revision". Only an id that is not cached reaches the network.
        revision: The commit, tag or branch of an id that has none.
        strict: Allow the zoo's classes alone. Use it for other people's models: without it, a model may name
            as its part any module that you could import, outside the standard library and the folders of models.
    """
    if revision:
        require(is_hub_id(path) and "@" not in str(path), f"A revision goes with a Hub id that has none, not {path}.")
    path = _download(str(path), revision) if is_hub_id(path) else Path(path).expanduser()
    stored = read_model(path)
    with strictly(strict):
        cls = _class_of(stored.name, path)
        return stored.migrated(cls).build(cls).eval()


def models_named(name: str) -> list[type[MomentModel]]:
    """A user's class comes before the zoo's of that name, which may have been added since theirs was written."""
    named = [x for x in _subclasses(MomentModel) if x.__name__ == name and (in_zoo(x.__module__) or not is_strict())]
    by_module = {x.__module__: x for x in named}  # Where a notebook has defined it again, the last.
    return [by_module[module] for module in sorted(by_module, key=in_zoo)]


def _download(hub_id: str, revision: str | None) -> Path:
    repository, own_revision = split_revision(hub_id)
    try:
        from huggingface_hub import snapshot_download
    except ImportError:
        raise InputError(f"There is no {repository} here, and the Hub needs `pip install huggingface_hub`.") from None
    if folder := cached_folder(f"{hub_id}@{revision}" if revision else hub_id, *SAVED_FILES):
        return folder
    try:
        return Path(snapshot_download(repository, revision=revision or own_revision, allow_patterns=list(SAVED_FILES)))
    except Exception as error:  # Its errors, and those of its HTTP client, share no other base.
        reason = str(error).strip().partition("\n")[0]
        raise InputError(f"{hub_id} is not a path here, and did not download from the Hub: {reason}") from None


def _class_of(name: str, path: Path) -> type[MomentModel]:
    if classes := models_named(name):
        if len(modules := [x.__module__ for x in classes]) > 1:
            log.warning(
                f"{path} holds a {name}, and {' and '.join(modules)} each have one. It opens as that of {modules[0]}."
            )
        return classes[0]
    remedy = "Strict mode allows no other." if is_strict() else "Import that class first."
    raise InputError(f"{path} holds a {name}, which is not in the zoo. {remedy}")


def _subclasses(cls: Any) -> Iterator[type[MomentModel]]:
    for subclass in cls.__subclasses__():
        yield subclass
        yield from _subclasses(subclass)
