"""Importing a class whose path may come from somebody else's model."""

import logging
import re
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from vmr_zoo.errors import InputError, require

SAVED_FILES = "config.json", "model.safetensors"
"""Those of a saved model's folder."""

_NAMELESS_BINDING = r"import\s*\*|__getattr__|globals\(|setattr\(|sys\.modules"
_strict = ContextVar("strict", default=False)

log = logging.getLogger(__name__)


@contextmanager
def strictly(wanted: bool) -> Iterator[None]:
    """If `wanted`, allow the zoo's classes alone, also in any model that a part opens meanwhile."""
    token = _strict.set(wanted or is_strict())
    try:
        yield
    finally:
        _strict.reset(token)


def is_strict() -> bool:
    return _strict.get()


def in_zoo(module: str) -> bool:
    return module.partition(".")[0] == "vmr_zoo"


def resolve(path: str) -> Any:
    """What `module.Class` or `module:Class` names. Each module on the way is checked before it is imported."""
    names = str(path).replace(":", ".", 1).split(".")
    if len(names) < 2 or not all(name.isidentifier() for name in names):
        raise InputError(f"Cannot import {path!r}. Give the class's full path, such as vmr_zoo.components.CIO.")
    _check_strict(names[0], path)
    try:
        found: Any = _imported(names[0], names[1], path)
        for name, following in zip(names[1:], [*names[2:], ""], strict=True):
            is_package = isinstance(found, ModuleType) and hasattr(found, "__path__")
            module = f"{found.__name__}.{name}" if is_package and following else None
            if module and (module in sys.modules or find_spec(module)):
                found = _imported(module, following, path)
            else:
                found = getattr(found, name)
            # The zoo's modules also hold all that they import.
            _check_strict(found.__name__ if isinstance(found, ModuleType) else getattr(found, "__module__", ""), path)
    except (ImportError, AttributeError) as error:
        remedy = "Give the class's full path, and put its file's folder on PYTHONPATH."
        if names[0] == "__main__":
            remedy = (
                "It was defined in a script or a notebook. Define or import it in Python before you load the model."
            )
        raise InputError(f"Cannot import {path!r}: {error}. {remedy}") from None
    return found


def _check_strict(module: str, path: str) -> None:
    require(
        in_zoo(module) or not is_strict(),
        f"{path!r} is not one of the zoo's classes, so strict mode refuses it. If you trust it, leave strict mode off.",
    )


def _imported(module: str, wanted: str, path: str) -> ModuleType:
    """Its parent is imported already, so finding it runs no code."""
    refusal = f"Refused to import {module} for {path!r}"
    standard = f"{refusal}: the standard library holds no part of a model."
    package = module.partition(".")[0]
    require(package not in sys.stdlib_module_names, standard)
    require(not module.endswith(".__main__"), f"{refusal}: it is a program.")
    if module not in sys.modules and not in_zoo(module) and (spec := find_spec(module)) and spec.origin:
        file = Path(spec.origin).absolute()
        require(spec.has_location and not file.is_relative_to(Path(sysconfig.get_path("stdlib"), package)), standard)
        if folder := next(filter(_holds_a_model, [*file.parents, *file.resolve().parents]), None):
            raise InputError(
                f"{refusal}: {file} came with the model in {folder}, and such code never runs. "
                "If you have read it and trust it, copy it to another folder on PYTHONPATH."
            )
        if file.suffix == ".py" and spec.submodule_search_locations is None and file.is_file():
            could_hold = re.search(rf"\b{wanted}\b|{_NAMELESS_BINDING}", file.read_text("utf-8", "replace"))
            require(bool(could_hold), f"{refusal}: {file} has no {wanted}.")
        log.warning(f"Importing {module} from {file}, which is outside the zoo, for {path}.")
    return import_module(module)


def _holds_a_model(folder: Path) -> bool:
    """A saved model, or a repository in Hugging Face's cache."""
    is_saved = all((folder / name).is_file() for name in SAVED_FILES)
    return is_saved or (folder.name.startswith("models--") and (folder / "snapshots").is_dir())
