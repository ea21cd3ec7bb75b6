"""The recipes, overlays and sweeps that ship with the package."""

import os
import re
from collections import deque
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from pathlib import Path

from vmr_zoo.errors import InputError

_INSTALLED = Path(__file__).with_name("recipes")
FOLDER = _INSTALLED if _INSTALLED.is_dir() else Path(__file__).parents[2] / "recipes"  # The second is a clone's.


def packaged() -> dict[str, Path]:
    """By name, folder after folder."""
    return {path.stem: path for path in sorted(FOLDER.rglob("*.yaml"), key=lambda x: (x.parent, x.name))}


def find_config(name: str | os.PathLike[str]) -> Path:
    """The file at that path, or else the packaged one of that name, or of that path in the repository."""
    path, files = Path(name).expanduser(), packaged()
    if os.path.exists(path) and not path.is_dir():  # noqa: PTH110  Unlike Path's, it takes a name that is too long.
        return path
    if (found := files.get(path.stem)) and path in (Path(path.stem), "recipes" / found.relative_to(FOLDER)):
        return found
    close = get_close_matches(path.stem, files, n=1)
    hint = f"Did you mean {close[0]}? " if close else ""
    raise InputError(f"There is no file {name}, and no packaged recipe. {hint}`vmr-zoo recipes` lists them.")


def command_options(arguments: Sequence[str]) -> Iterator[tuple[str, str | None]]:
    """Each option's name and value, from `--name value` or `--name=value`. A stray word has an empty name.

    A `--config` gets the path of a file that exists, unless its value is the settings themselves.
    """
    waiting = deque(arguments)
    while waiting:
        if not re.match(r"--?[a-z]", word := waiting.popleft()):
            yield "", word
            continue
        name, joined, given = word.partition("=")
        value = given if joined else waiting.popleft() if waiting and not re.match(r"--|-[ch]$", waiting[0]) else None
        if name == "-c" or (len(name) > 4 and "--config".startswith(name)):
            name, value = "--config", value if value is None or is_inline(value) else str(find_config(value))
        yield name, value


def is_inline(config: str) -> bool:
    return config.lstrip().startswith("{") or ": " in config
