"""Finding a class by its path, which may come from somebody else's model.

What the user names is imported. What a stored model names is looked up under `guarded`, which imports nothing outside
the zoo but the modules that the user trusts.
"""

import sys
from argparse import ArgumentParser
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from importlib import import_module
from inspect import getattr_static, ismodule
from pkgutil import resolve_name
from typing import Any

from vmr_zoo.errors import InputError, require

# The zoo imports these itself, so the user has not chosen them, and some of their classes open files or download.
_LIBRARIES = (
    *sys.stdlib_module_names,
    *("torch", "torchvision", "torchaudio", "torchmetrics", "lightning", "transformers", "timm", "mamba_ssm"),
)
# What a model, or a run's config, may name of them all the same.
_STOCK = (
    *("torch.nn.modules", "torch.optim", "lightning.pytorch.cli.ReduceLROnPlateau"),
    *(f"lightning.pytorch.{x}" for x in ("accelerators", "callbacks", "loggers", "plugins", "profilers", "strategies")),
)

_trusted = ContextVar[tuple[str, ...]]("trusted", default=())
_guarded = ContextVar("guarded", default=False)
_strict = ContextVar("strict", default=False)


def trusting(modules: str | Iterable[str] = (), named: Any = ()) -> AbstractContextManager[None]:
    """Import these modules, and let a stored model use them and their submodules.

    Args:
        named: Settings that the user gave. A stored model may use the class paths among them too.
    """
    modules = [modules] if isinstance(modules, str) else [*modules]
    for module in modules:
        require(_is_path(module), f"Trust a module by its name, such as my_layers, and not as {module!r}.")
        try:
            import_module(module)
        except ImportError as error:
            raise InputError(f"Cannot import {module}: {error}. Put its file's folder on PYTHONPATH.") from None
    classes = [x for x in paths_in(named) if not x.rpartition(".")[2].islower()]  # And no file, such as best.ckpt.
    return _setting(_trusted, (*_trusted.get(), *modules, *classes))


def guarded(wanted: bool = True) -> AbstractContextManager[None]:
    """If `wanted`, take each class path for a stored model's."""
    return _setting(_guarded, wanted or _guarded.get())


def strictly(wanted: bool) -> AbstractContextManager[None]:
    """If `wanted`, allow the zoo's classes alone, whatever is imported or trusted."""
    return _setting(_strict, wanted or is_strict())


def is_strict() -> bool:
    return _strict.get()


def is_trusted(path: str) -> bool:
    return not is_strict() and _within(path, _trusted.get())


def in_zoo(module: str) -> bool:
    return _within(module, ["vmr_zoo"])


def how_to_trust(module: str) -> str:
    if is_strict():
        return "Strict mode allows no other. If you trust it, leave strict mode off."
    if module == "__main__":
        return "It was defined in a script or a notebook. Define or import it in Python before you load the model."
    return f"If you trust that code, put it on PYTHONPATH and give --trust {module}, or in Python import it first."


def paths_in(settings: Any) -> list[str]:
    """The texts among these values that have the form of a class path."""
    if isinstance(settings, Mapping | list | tuple):
        return [
            path for x in (settings.values() if isinstance(settings, Mapping) else settings) for path in paths_in(x)
        ]
    path = settings.replace(":", ".", 1) if isinstance(settings, str) else ""
    return [path] if "." in path and _is_path(path) else []


def resolve(path: str) -> Any:
    """What `module.Class` or `module:Class` names."""
    require(bool(paths_in(str(path))), f"Cannot import {path!r}. Give its full path, such as vmr_zoo.components.CIO.")
    (path,) = paths_in(path)
    module = path.rpartition(".")[0]
    try:
        if is_trusted(path) or not (_guarded.get() or is_strict()):
            return resolve_name(path)
        found = _imported(path)
    except (ImportError, AttributeError) as error:
        remedy = "Give the class's full path, and put its file's folder on PYTHONPATH."
        raise InputError(f"Cannot import {path!r}: {error}. {remedy}") from None

    # A module also holds all that it imports, so what counts is where the class was defined.
    home = f"{found.__module__}.{found.__name__}" if isinstance(found, type) else ""
    if is_strict():
        require(in_zoo(home), f"{path!r} is not one of the zoo's classes, so strict mode refuses it. Leave that off.")
    require(
        bool(home) and (_within(home, _STOCK) or not _within(home, _LIBRARIES)),
        f"A stored model names {path}, which is no layer, loss, optimiser or the like. "
        f"If you trust it all the same, give --trust {module}."
        if found
        else f"A stored model names {path}, which is outside the zoo. {how_to_trust(module)}",
    )
    return found


def _imported(path: str) -> Any:
    """None if it is not imported yet. Some libraries import on demand, so only the zoo's `__getattr__` is asked."""
    if in_zoo(path):
        with suppress(ModuleNotFoundError):
            import_module(path.rpartition(".")[0])
    first, *names, last = path.split(".")
    found: Any = sys.modules.get(first)
    for count, name in enumerate(names, start=1):
        found = sys.modules.get(".".join([first, *names[:count]])) or getattr_static(found, name, None)
    return getattr(found, last) if ismodule(found) and in_zoo(found.__name__) else getattr_static(found, last, None)


def _is_path(text: object) -> bool:
    return isinstance(text, str) and all(name.isidentifier() for name in text.split("."))


def _within(path: str, packages: Iterable[str]) -> bool:
    return f"{path}.".startswith(tuple(f"{x}." for x in packages))


@contextmanager
def _setting(variable: ContextVar[Any], value: Any) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def add_trust_option(parser: ArgumentParser, **options: Any) -> None:
    meaning = "a module outside the zoo that a stored model may import; repeat it for several"
    parser.add_argument("--trust", action="append", metavar="MODULE", help=meaning, **{"default": [], **options})
