"""Parts: the layers, heads, losses and optimisers that a model takes by class, and stores as plain values."""

import sys
from collections.abc import Mapping
from functools import cache
from inspect import Parameter, signature
from typing import Any

from torch import nn, optim

from vmr_zoo.errors import InputError, require
from vmr_zoo.imports import in_zoo, is_strict, resolve

__all__ = ["Part", "build", "part"]

Part = type | str | dict[str, Any]
"""A class, a class path, or `{"class_path": ..., "init_args": {...}}`. Arguments alone keep the default class."""

# Classes that were given as parts and that no import finds, such as those defined within a function.
_UNIMPORTABLE: dict[str, type] = {}
# Strict mode allows these beside the zoo's own.
_OPTIMIZERS = {
    f"{module}.{name}": x
    for name, x in vars(optim).items()
    if isinstance(x, type) and issubclass(x, optim.Optimizer)
    for module in (optim.__name__, x.__module__)
}


def part(cls: type, /, **init_args: Any) -> dict[str, Any]:
    """A class with its arguments, as in `layer=part(CIO, state_dim=8)`."""
    return {"class_path": class_path(cls), "init_args": init_args}


def build(given: Part, kind: Any = nn.Module, shared: Mapping[str, Any] | None = None, /, **sizes: Any) -> Any:
    """Build a part, from its own arguments and those of the model's that its class takes.

    Args:
        given: The part.
        kind: The class that it must derive from.
        shared: Settings of the model that the part's own arguments may override, such as `dropout`.
        sizes: Settings that are the model's alone, such as `dim`.
    """
    path, own = unpacked(given)
    require(bool(path), f"The part with {own!r} needs its class_path. Name its class, or an overlay that does.")
    cls = part_class(path)
    require(issubclass(cls, kind), f"This part must be a {kind.__name__}, which {path} is not.")
    for name in own.keys() & sizes.keys():
        raise InputError(f"The model sets the {name} of {path}, so leave it out of the part's arguments.")
    offered = {**(shared or {}), **sizes}
    for name in (name for name, x in parameters(cls).items() if x.default is x.empty and name not in offered | own):
        names = ", ".join(offered) or "nothing"
        raise InputError(f"Cannot build {cls.__name__} without its {name}. The model offers {names}.")
    return construct(cls, accepted(cls, offered) | own)


def build_loss(given: Part, arguments: int) -> nn.Module:
    """Build a loss that will be called with so many arguments."""
    loss = build(given)
    try:
        signature(loss.forward).bind(*range(arguments))
    except TypeError:
        name = type(loss).__name__
        raise InputError(f"{name} cannot serve as this loss, which takes {arguments} arguments.") from None
    return loss


def accepted(cls: type, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Those that the constructor takes."""
    takes = {*parameters(cls), *getattr(cls, "short_names", ())}
    return {name: x for name, x in arguments.items() if name in takes or takes_any(cls)}


def construct(cls: type, arguments: dict[str, Any]) -> Any:
    try:
        signature(cls).bind(**arguments)
    except TypeError as error:
        raise InputError(f"Cannot build {cls.__name__} from {', '.join(arguments) or 'nothing'}: {error}.") from None
    return cls(**arguments)


def unpacked(given: Part) -> tuple[str, dict[str, Any]]:
    """The class path, which is empty if it was left out, and the arguments, which may stand beside it."""
    if not isinstance(given, type | str | Mapping):
        what = f"a built {type(given).__name__}" if isinstance(given, nn.Module) else f"{given!r:.60}"
        raise InputError(f"A part is a class, a class path or part(CLASS, **arguments), and not {what}.")
    spec: dict[str, Any] = dict(given) if isinstance(given, Mapping) else {"class_path": given}
    path, init_args = spec.pop("class_path", ""), spec.pop("init_args", None) or {}
    require(isinstance(init_args, Mapping), f"The init_args of a part are names with values, not {init_args!r:.60}.")
    return class_path(path) if isinstance(path, type) else path, {**init_args, **spec}


def part_class(given: Part) -> type:
    path = unpacked(given)[0]
    cls = _UNIMPORTABLE[path] if path in _UNIMPORTABLE and not is_strict() else _OPTIMIZERS.get(path) or resolve(path)
    require(isinstance(cls, type), f"{path!r} is not a class.")
    return cls


def is_a(given: Part | None, kind: type) -> bool:
    return given is not None and issubclass(part_class(given), kind)


def class_path(cls: type) -> str:
    """One of the zoo's classes goes by its shortest public name, so that its file is free to move."""
    packages, path = cls.__module__.split("."), f"{cls.__module__}.{cls.__qualname__}"
    for package in (".".join(packages[:depth]) for depth in range(1, len(packages)) if in_zoo(path)):
        if cls.__name__ in getattr(sys.modules[package], "__all__", ()):
            return f"{package}.{cls.__name__}"
    if getattr(sys.modules.get(cls.__module__), cls.__qualname__, None) is cls:
        _UNIMPORTABLE.pop(path, None)
    else:
        _UNIMPORTABLE[path] = cls
    return path


def parameters(cls: type) -> Mapping[str, Parameter]:
    """The named arguments of a constructor, with those that it hands on to its base classes through `**kwargs`."""
    return _signature(cls)[0]


def is_slot(parameter: Parameter) -> bool:
    """Whether the argument is a part. Under `from __future__ import annotations`, an annotation is text."""
    return parameter.annotation in (Part, Part | None, "Part", "Part | None")


def takes_any(cls: type) -> bool:
    """Whether a constructor has `**kwargs` that lead to no named argument."""
    return _signature(cls)[1]


@cache
def _signature(cls: type) -> tuple[Mapping[str, Parameter], bool]:
    named: dict[str, Parameter] = {}
    is_open = False
    for base in (x for x in cls.__mro__ if "__init__" in vars(x)):
        if base.__module__ in ("builtins", "torch.nn.modules.module", "vmr_zoo.models.base"):
            break
        own = [*signature(vars(base)["__init__"]).parameters.values()][1:]
        named = {x.name: x for x in own if x.kind not in (x.VAR_POSITIONAL, x.VAR_KEYWORD)} | named
        if not (is_open := any(x.kind is x.VAR_KEYWORD and x.name != "short_names" for x in own)):
            break
    for name, x in (item for base in cls.__bases__ for item in parameters(base).items()):
        # A subclass that gives a part another default need not annotate it again.
        if is_slot(x) and name in named and isinstance(named[name].default, type | Mapping):
            named[name] = named[name].replace(annotation=x.annotation)
    return named, is_open
