"""Opening a checkpoint or a saved model of any class."""

import logging
import re
from collections.abc import Collection, Iterator, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from vmr_zoo.errors import InputError, require
from vmr_zoo.hub import cached_folder, is_hub_id, split_revision
from vmr_zoo.imports import how_to_trust, in_zoo, is_strict, is_trusted, strictly, trusting
from vmr_zoo.io.checkpoints import SAVED_FILES, StoredModel, read_model
from vmr_zoo.models.base import MomentModel

log = logging.getLogger(__name__)


def load(
    path: str | PathLike[str], *, revision: str | None = None, trust: Sequence[str] = (), strict: bool = False
) -> MomentModel:
    """A model, on the CPU and in evaluation mode. It imports no code outside the zoo, unless you trust that.

    Args:
        path: A checkpoint, a folder from `save_pretrained`, or the id of such a folder on the Hugging Face Hub, as
            the string "owner/name" or "owner/name@revision". Only an id that is not cached reaches the network.
        revision: The commit, tag or branch of an id that has none.
        trust: The modules that define its class or its parts, such as `["my_layers"]`, or their packages. One that
            you have imported already needs no naming.
        strict: Allow the zoo's classes alone, even where others are imported.
    """
    if revision:
        require(is_hub_id(path) and "@" not in str(path), f"A revision goes with a Hub id that has none, not {path}.")
    stored = _read(path, revision)
    with trusting(trust), strictly(strict):
        cls = class_of(stored)
        return stored.migrated(cls).build(cls).eval()


def read_partly(path: str, settings: Collection[str]) -> tuple[type[MomentModel], StoredModel]:
    """The class, the weights, the metadata and these settings of what `load` opens. No part is built."""
    stored = _read(path)
    cls = class_of(stored)
    return cls, stored.only(settings).migrated(cls)


def class_of(stored: StoredModel) -> type[MomentModel]:
    """Among the classes of its name, that of the module which it was saved from, or else one that is trusted."""
    with trusting([stored.module] if is_trusted(stored.module) else []):
        classes = models_named(stored.name)
    if stored.module:  # A class may have moved, but not into the zoo or out of it.
        classes = [x for x in classes if in_zoo(x.__module__) == in_zoo(stored.module)]
    remedy = "Upgrade vmr-zoo." if in_zoo(stored.module) else how_to_trust(stored.module or "MODULE")
    require(bool(classes), f"{stored.source} holds a {stored.name}, which is not in the zoo. {remedy}")
    own, trusted = (
        [x for x in classes if x.__module__ == stored.module],
        [x for x in classes if is_trusted(x.__module__)],
    )
    if len(modules := [x.__module__ for x in own or trusted or classes]) > 1:
        log.warning(
            f"{stored.source} holds a {stored.name}, and {' and '.join(modules)} each have one. "
            f"It opens as that of {modules[0]}."
        )
    return (own or trusted or classes)[0]


def models_named(name: str) -> list[type[MomentModel]]:
    """A user's class comes before the zoo's of that name, which may have been added since theirs was written."""
    named = [x for x in _subclasses(MomentModel) if x.__name__ == name and (in_zoo(x.__module__) or not is_strict())]
    by_module = {x.__module__: x for x in named}  # Where a notebook has defined it again, the last.
    return [by_module[module] for module in sorted(by_module, key=in_zoo)]


def _read(path: str | PathLike[str], revision: str | None = None) -> StoredModel:
    return read_model(_download(str(path), revision) if is_hub_id(path) else Path(path).expanduser())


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
        # The first line holds only the status. The reason, such as a gated repository, comes later.
        reason = " ".join(re.sub(r"\(Request ID: .*?\)", "", str(error)).split())[:600]
        raise InputError(f"{hub_id} is not a path here, and did not download from the Hub: {reason}") from None


def _subclasses(cls: Any) -> Iterator[type[MomentModel]]:
    for subclass in cls.__subclasses__():
        yield subclass
        yield from _subclasses(subclass)
