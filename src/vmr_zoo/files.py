"""Reading and writing text files."""

import json
import os
import re
import stat
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from io import TextIOWrapper
from itertools import accumulate
from pathlib import Path
from typing import Any, TextIO
from uuid import uuid4

import yaml

from vmr_zoo import limits
from vmr_zoo.errors import InputError, require

# Not .lrv and .lrf, which are action cameras' small copies, nor .360 and .264, in which a clip's times may end.
VIDEO_SUFFIXES = (
    ".3g2 .3gp .3gp2 .3gpp .asf .avi .divx .dv .dvr-ms .f4v .flv .insv .m2p .m2t .m2ts .m2v .m4v .mkv .mod .mov .mp4 "
    ".mpe .mpeg .mpg .mts .mxf .ogm .ogv .qt .rm .rmvb .tod .ts .vob .vro .webm .wmv .wtv"
)


@contextmanager
def reading(path: Path) -> Iterator[TextIO]:
    """Open a Unicode file: UTF-8, or the UTF-16 that Excel and PowerShell write."""
    try:
        with path.open("rb") as raw, TextIOWrapper(raw, json.detect_encoding(raw.peek(4))) as file:
            yield file
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8, which Excel calls CSV UTF-8.") from None


def lines(path: Path) -> Iterator[str]:
    with reading(path) as file:
        for number, line in enumerate(iter(lambda: file.readline(limits.LINE_CHARACTERS + 1), ""), start=1):
            if len(line) > limits.LINE_CHARACTERS:
                raise InputError(f"{path}, line {number}: past the limit of {limits.LINE_CHARACTERS:,} characters.")
            yield line


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, stripped, and numbered from 1."""
    for number, line in enumerate(lines(path), start=1):
        if line := line.strip():
            yield number, line


def parse_json(text: str) -> Any:
    """Raises `InputError` for a repeated key, and otherwise `ValueError`, also for nesting past the limit."""
    if text.count("[") + text.count("{") > limits.NESTING:
        brackets = re.sub(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"?|[^][{}"]+', "", text)
        if any(depth > limits.NESTING for depth in accumulate(1 if x in "[{" else -1 for x in brackets)):
            raise ValueError(f"nested past the limit of {limits.NESTING} levels")
    return json.loads(text, object_pairs_hook=_without_repeats)


def read_text(path: Path, hint: str = "") -> str:
    with reading(path) as file:
        size = os.fstat(file.fileno()).st_size
        require(size <= limits.DOCUMENT_BYTES, f"{path} is past the limit of {limits.DOCUMENT_BYTES:,} bytes. {hint}")
        return file.read()


def read_json(path: Path, hint: str = "") -> Any:
    text = read_text(path, hint)
    try:
        return parse_json(text)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON ({error}). {hint}".strip()) from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(mapping := dict(pairs)) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise InputError(f"the key {key!r:.60} comes twice, and one would be lost. Keep one.")
    return mapping


def read_mapping(path: Path, unique_keys: bool = False) -> dict[str, Any]:
    """A YAML or JSON file of settings. YAML would take JSON's 1e-05 for text, and split its emoji in two."""
    mapping = read_json(path) if path.suffix.lower() == ".json" else _read_yaml(path, unique_keys)
    require(isinstance(mapping, dict), f"{path} must hold settings, each a name with its value.")
    return mapping


class _UniqueKeyLoader(yaml.SafeLoader):
    """PyYAML keeps the last of two equal keys in silence."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in seen:
                raise yaml.YAMLError(
                    f"the key {key.value!r:.60} comes a second time on line {key.start_mark.line + 1}."
                )
            seen.add(key.value)
        return super().construct_mapping(node, deep)


def _read_yaml(path: Path, unique_keys: bool) -> Any:
    with reading(path) as file:
        try:
            return yaml.load(file, _UniqueKeyLoader if unique_keys else yaml.SafeLoader)
        except (yaml.YAMLError, RecursionError) as error:
            raise InputError(f"Cannot read {path}: {' '.join(str(error).split())}") from None


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Give a path to write to, which becomes `path` only if the block completes.

    A file that is replaced keeps its mode and, where the system allows, its owner, its group and its access list.
    """
    draft = path.with_name(f".{uuid4().hex}{path.suffix}")
    try:
        if path.is_file():
            draft.touch(0o600)  # Nobody else may open it before it has the old file's permissions.
        yield draft
        with suppress(FileNotFoundError):
            _copy_permissions(path, draft)
        draft.replace(path)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        with suppress(OSError):
            draft.unlink()


def _copy_permissions(source: Path, target: Path) -> None:
    old = source.stat()
    if not stat.S_ISREG(old.st_mode) or os.name == "nt":  # On Windows a file takes those of its folder.
        return
    mode = old.st_mode & 0o777
    with suppress(OSError):
        os.chown(target, -1, old.st_gid)
    if target.stat().st_gid != old.st_gid:
        mode &= 0o707 | (mode & 0o007) << 3  # Another group gets no more than everyone had.
    with suppress(OSError, AttributeError):  # Only Linux has these calls.
        os.setxattr(target, "system.posix_acl_access", os.getxattr(source, "system.posix_acl_access"))
    with suppress(OSError):  # FAT and some network mounts have one mode for all files.
        target.chmod(mode)
    with suppress(OSError):
        os.chown(target, old.st_uid, -1)


def make_new_folder(path: Path) -> None:
    """Refuse one that holds anything but the drafts of a writer that was killed. Those are removed."""
    drafts = [x for x in path.glob(".*") if re.fullmatch(r"\.[0-9a-f]{32}", x.stem) and x.is_file()]
    require(not path.is_file() and {*path.glob("*")} <= {*drafts}, f"{path} is not empty. Name a new folder.")
    make_folder(path)
    for draft in drafts:
        with suppress(OSError):
            draft.unlink()


def short_names(paths: Sequence[Path]) -> list[str]:
    """Each file's name without its suffix, or its whole path where another has that name too."""
    counts = Counter(x.stem for x in paths)
    return [x.stem if counts[x.stem] == 1 else x.as_posix() for x in paths]


def inert(cell: str) -> str:
    """Text for a CSV file. A spreadsheet would run a cell that starts like a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def printable(text: str) -> str:
    """With escapes for line ends and control characters, which a terminal would obey."""
    return text if text.isprintable() else "".join(x if x.isprintable() else ascii(x)[1:-1] for x in text)


def make_folder(path: Path) -> Path:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot create the folder {path}: {error.strerror}.") from None
    return path
