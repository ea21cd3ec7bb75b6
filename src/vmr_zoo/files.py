"""Reading and writing text files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO
from uuid import uuid4

import yaml

from vmr_zoo.errors import InputError, require


@contextmanager
def reading(path: Path) -> Iterator[TextIO]:
    """Open a UTF-8 file, with or without a byte-order mark."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            yield file
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    """The lines of a UTF-8 file that are not blank, stripped, and numbered from 1."""
    with reading(path) as file:
        for number, line in enumerate(file, start=1):
            if line := line.strip():
                yield number, line


def read_mapping(path: Path) -> dict[str, Any]:
    """A YAML or JSON file of settings."""
    with reading(path) as file:
        try:
            mapping = yaml.safe_load(file)
        except yaml.YAMLError as error:
            raise InputError(f"Cannot read {path}: {' '.join(str(error).split())}") from None
    require(isinstance(mapping, dict), f"{path} must hold settings, each a name with its value.")
    return mapping


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Give a path to write to, which becomes `path` only if the block completes."""
    draft = path.with_name(f".{uuid4().hex}{path.suffix}")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
