"""Telling a Hugging Face Hub id from a path."""

import re
from os import PathLike
from pathlib import Path


def is_hub_id(name: str | PathLike[str]) -> bool:
    """`owner/name`, unless that could be a mistyped path, which must not be sent to the network."""
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name):
        return False
    return not Path(name).parent.exists() and Path(name).suffix != ".ckpt"
