"""Hugging Face Hub ids: telling one from a path, and finding its files on this machine."""

import re
from os import PathLike
from pathlib import Path

# The encoders that the zoo itself asks for. They are no mistyped paths, even beside a folder named as their owner.
_OWN_IDS = ("google/siglip2-base-patch16-224", "openai/clip-vit-base-patch32")


def is_hub_id(name: str | PathLike[str]) -> bool:
    """`owner/name` or `owner/name@revision`, unless that could be a mistyped path, which must not reach the network."""
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*(@\w[\w./-]*)?", name):
        return False
    local = Path(name if split_revision(name)[0] in _OWN_IDS else name.partition("/")[0])
    return not local.exists() and Path(name).suffix != ".ckpt"


def split_revision(hub_id: str) -> tuple[str, str | None]:
    """The repository, and the commit, tag or branch if the id has one."""
    repository, _, revision = hub_id.partition("@")
    return repository, revision or None


def cached_folder(hub_id: str, *files: str) -> Path | None:
    """The repository's folder in Hugging Face's cache, if that has these files. Nothing reaches the network."""
    from huggingface_hub import try_to_load_from_cache

    repository, revision = split_revision(hub_id)
    found = [try_to_load_from_cache(repository, name, revision=revision) for name in files]
    return Path(str(found[0])).parent if all(isinstance(x, str) for x in found) else None
