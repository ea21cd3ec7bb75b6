"""A model's settings, which are its constructor's arguments with each part's nested in them.

A recipe, a checkpoint, an overlay and the flags are each a layer of changes. `merged` applies one, `completed` writes
out the defaults, and `checked` refuses what the classes do not take. Only that complete, nested form is stored.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from difflib import get_close_matches
from inspect import Parameter, getargvalues, signature
from os import PathLike, fspath
from types import FrameType, NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

import numpy as np

from vmr_zoo.errors import InputError, require
from vmr_zoo.imports import in_zoo
from vmr_zoo.parts import Part, class_path, is_slot, parameters, part_class, takes_any, unpacked

Settings = dict[str, Any]

ShortNames = Mapping[str, str | Callable[[Any, Settings], Settings]]
"""A class's table of flat names, such as `lr`. Each leads to its home, such as `optimizer.lr`, or to a function that
takes its value and the settings so far, and gives the changes that it stands for. They apply in the table's order."""

WIDTHS = ("video_dim", "text_dim")
"""The arguments that come from the data."""

_SIZES = ("dim", "depth")  # With the model's own arguments, these are what a model hands to its parts.


def under(slot: str, *names: str) -> dict[str, str]:
    """Short names that are the same in their home."""
    return {name: f"{slot}.{name}" for name in names}


def flattened(config: Mapping[str, Any], prefix: str = "") -> Settings:
    """`{"model": {"class_path": A, "init_args": {"steps": 1}}}` as `{"model": A, "model.steps": 1}`."""
    flat: Settings = {}
    for key, value in config.items():
        name = flag_name(f"{prefix}.{key}")
        flat |= flattened(value, name) if isinstance(value, Mapping) else {name: value}
    return flat


def flag_name(key: str) -> str:
    return ".".join(x for x in key.split(".") if x not in ("", "class_path", "init_args"))


def within(name: str, prefixes: Collection[str]) -> bool:
    """Whether a flat name is one of these, or lies below one."""
    return any(f"{name}.".startswith(f"{x}.") for x in prefixes)


def differing(theirs: Settings, ours: Settings, free: Collection[str] = ()) -> dict[str, tuple[Any, Any]]:
    """Their value and ours, for each setting of theirs that is not `free`. Parts of one class differ by argument."""
    before, now = flattened(theirs), flattened({name: ours.get(name) for name in theirs})
    names = [name for name in before | now if not within(name, free) and before.get(name) != now.get(name)]
    return {name: (before.get(name), now.get(name)) for name in names if not within(name.rpartition(".")[0], names)}


def differences(theirs: Settings, ours: Settings, free: Collection[str] = ()) -> str:
    """The same for a message, and empty if there are none."""
    return ", ".join(f"{name}={x} (here {here})" for name, (x, here) in differing(theirs, ours, free).items())


def changed(cls: type, settings: Settings, names: Collection[str]) -> list[str]:
    """Those at or below these names that are not at their defaults."""
    owner = next(x for x in cls.__mro__ if settings.keys() <= parameters(x).keys())
    classes = {name: x["class_path"] for name, x in settings.items() if is_part(x)}
    defaults = flattened(completed(owner, merged(owner, {}, classes))) | flattened(completed(owner, {}))
    return [name for name, x in flattened(settings).items() if within(name, names) and x != defaults.get(name, ...)]


def at_home(cls: type, path: str) -> str:
    """A path that starts with a short name, such as `inter_loss.temperature`, with that name's home in its place."""
    name, dot, below = path.partition(".")
    home = None if name in parameters(cls) else _short_names(cls).get(name)
    return home + dot + below if isinstance(home, str) else path


def merged(cls: type, settings: Settings, changes: Settings, short: Settings | None = None) -> Settings:
    """The settings after one layer of changes, whose keys may be dotted paths or short names.

    Args:
        short: The layer's short names, if the caller has told them apart already.
    """
    table = _short_names(cls)
    if short is None:
        short = {name: x for name, x in changes.items() if name in table and name not in parameters(cls)}
        changes = {at_home(cls, name): x for name, x in changes.items() if name not in short}
    for name in short.keys() - table.keys():
        raise _unknown(cls, name)

    explicit, result = flattened(changes), _applied(cls, settings, changes)
    for name, home in ((name, home) for name, home in table.items() if name in short):
        if isinstance(home, str):
            expanded = {home: short[name]}
        else:
            wanted, _ = (x.annotation for x in signature(home).parameters.values())
            expanded = home(_typed(_plain(short[name]), wanted, name), completed(cls, result))
        for path, value in flattened(expanded).items():
            require(
                path not in explicit or _plain(explicit[path]) == _plain(value),
                f"{name}={short[name]} contradicts {path}={_plain(explicit.get(path))}. Give just one of them.",
            )
        changes = changes | expanded
        result = _applied(cls, settings, changes)
    return result


def completed(cls: type, settings: Settings, given: Collection[str] = WIDTHS) -> Settings:
    """With every default written out, so that a later change of a default changes nothing that was stored.

    Args:
        given: The arguments that the class gets from its model, or from the data.
    """
    result, inner = {}, {*given, *_SIZES, *parameters(cls)}
    for name, parameter in parameters(cls).items():
        if name not in settings and (name in given or parameter.default is parameter.empty):
            continue
        value: Any = settings.get(name, parameter.default)
        if is_slot(parameter) and value is not None:
            value = value if name in settings else _merged_part(parameter, None, {"": value})
            path, arguments = unpacked(value)
            if path and not getattr(part_class(path), "completes_itself", False):
                value = {"class_path": path, "init_args": completed(part_class(path), arguments, inner)}
        elif name not in settings and not isinstance(value, int | float | str | None):
            continue
        result[name] = value
    return result | {name: x for name, x in settings.items() if name not in result}


def checked(cls: type, settings: Settings, prefix: str = "") -> Settings:
    """The same as plain values of the annotated types. Anything else is refused, by the name of its flag."""
    result, takes = {}, parameters(cls)
    for name, value in settings.items():
        if name not in takes and not takes_any(cls):
            raise _unknown(cls, name, prefix)
        if name in takes and is_slot(takes[name]) and value is not None:
            path, arguments = unpacked(value)
            if path:  # A plug-in's parts may leave their class to the plug-in.
                value = {"class_path": path, "init_args": checked(part_class(path), arguments, f"{prefix}{name}.")}
        elif name not in takes or value is not takes[name].default:
            value = _typed(_plain(value), takes[name].annotation if name in takes else Any, prefix + name)
            if isinstance(value, int | float) and in_zoo(cls.__module__):
                require(value >= 0, f"{prefix}{name} must not be negative, but is {value}.")
        result[name] = value
    return result


def of_constructor(model: object, frame: FrameType) -> tuple[Settings, Settings]:
    """The complete settings of the constructor that runs in `frame`, and those that would build the model again.

    The two differ for a subclass, which may have arguments of its own, and may fix some of its base's.
    """
    cls, short = frame.f_locals["__class__"], frame.f_locals.get("short_names", {})
    own = {name: x for name, x in _received(frame).items() if name not in short}
    owner = next(x for x in type(model).__mro__ if own.keys() <= parameters(x).keys())
    defaults = {name: x for name, x in own.items() if any(x is parameters(y)[name].default for y in (cls, owner))}
    given = {name: x for name, x in own.items() if name not in defaults}
    defaults |= _default_parts(type(model), given)
    settings = completed(owner, merged(owner, merged(owner, {}, defaults), given, short), given=parameters(owner))
    settings = checked(owner, settings)

    stored, outermost = dict(settings), frame
    while (caller := outermost.f_back) and caller.f_code.co_name == "__init__" and caller.f_locals.get("self") is model:
        outermost, named = caller, signature(caller.f_locals["__class__"].__init__).parameters
        stored |= {
            name: x for name, x in _received(caller).items() if name in named and not is_part(settings.get(name))
        }
    received = {*_received(outermost), *([*own][:3] if getargvalues(outermost).varargs else ())}
    fixed = {name for name in given if name in parameters(type(model)) and name not in received}
    fixed -= {name for name in fixed if given[name] == parameters(type(model))[name].default}
    stored = {name: x for name, x in stored.items() if name not in fixed}  # The subclass would get these twice.
    if any(is_part(settings[name]) for name in fixed):  # A short name that led into such a part must stand for itself.
        stored |= {name: x for name, x in short.items() if name in received}
    return settings, stored


def carried_over(old: type, new: type, settings: Settings) -> Settings:
    """What a model keeps of another's settings, as under `--config qd_detr_small --model CGDETR`."""
    if issubclass(new, old):
        kept = {name: x for name, x in settings.items() if name in parameters(new)}
        usual = flattened(completed(old, {}))
        # Where the settings chose no class for a part, the subclass's default counts.
        unchosen = [name for name, x in kept.items() if is_part(x) and x["class_path"] == usual.get(name)]
        return merged(new, kept, _default_parts(new, unchosen))
    theirs, ours = (flattened(completed(x, {})) for x in (old, new))
    changed = {name: x for name, x in flattened(settings).items() if name in ours and x != theirs.get(name, ...)}
    return merged(new, {}, changed)


def _default_parts(cls: type, names: Collection[str]) -> Settings:
    slots = {name: x for name, x in parameters(cls).items() if name in names and is_slot(x)}
    return {name: x.default for name, x in slots.items() if x.default not in (None, x.empty)}


def _short_names(cls: type) -> ShortNames:
    has_parts = any(map(is_slot, parameters(cls).values()))  # A subclass may take none of its base's.
    return getattr(cls, "short_names", {}) if has_parts else {}


def _received(frame: FrameType) -> Settings:
    """The arguments of a running constructor, with its `**kwargs` among them."""
    names, _, kwargs, values = getargvalues(frame)
    return {name: values[name] for name in names[1:] if name in values} | (values[kwargs] if kwargs else {})


def is_part(value: object) -> bool:
    """Whether a stored value is one."""
    return isinstance(value, dict) and "class_path" in value


def _applied(cls: type, settings: Settings, changes: Settings) -> Settings:
    below: dict[str, Settings] = defaultdict(dict)
    for key, value in changes.items():
        name, _, rest = key.removeprefix("init_args.").partition(".")
        below[name][rest.removeprefix("init_args.")] = value
    result = dict(settings)
    for name, entries in below.items():
        if (parameter := parameters(cls).get(name)) and is_slot(parameter):
            result[name] = _merged_part(parameter, settings.get(name), entries, is_default=name not in settings)
            continue
        result[name] = entries.pop("", settings.get(name))
        if entries:  # The keys of an argument that is a plain dictionary.
            result[name] = (result[name] if isinstance(result[name], dict) else {}) | entries
    return result


def _merged_part(slot: Parameter, before: Any, entries: Settings, is_default: bool = False) -> Settings | None:
    """The part that is there, with these changes to its class and its arguments.

    Args:
        entries: By their path below the part, where "" is the part itself.
    """
    entries = dict(entries)
    whole = entries.pop("", {})
    path, changes = (None, {}) if whole is None else unpacked(whole)
    if "class_path" in entries:
        path = (chosen := entries.pop("class_path")) and unpacked(chosen)[0]
    changes = changes | unpacked({"init_args": entries.pop("init_args", None)})[1] | entries

    if path is None and slot.annotation not in (Part, "Part"):
        require(not changes, f"{slot.name} is null, so it has no setting {next(iter(changes), '')}.")
        return None
    if path is None or (is_default and not path):
        before = None if slot.default is slot.empty else slot.default
    old, arguments = unpacked(before) if before is not None else ("", {})
    if not (path := path or old):
        return {"init_args": arguments | changes}

    cls = part_class(path)
    if old and part_class(old) is not cls:
        arguments = _kept(slot.name, part_class(old), cls, arguments)
    path = class_path(cls) if in_zoo(cls.__module__) else path
    return {"class_path": path, "init_args": merged(cls, arguments, changes)}


def _kept(slot: str, old: type, new: type, arguments: Settings) -> Settings:
    """What another class keeps of a part's arguments, unless they are defaults: those that a base class gives both.

    A class that itself has a part in that slot, as `NoiseMask` has a `denoiser`, takes the old part there.
    """
    defaults = {name: x.default for name, x in parameters(old).items()}
    chosen = {name: x for name, x in arguments.items() if x != defaults.get(name, ...)}
    if chosen and slot in parameters(new) and slot not in parameters(old):
        return {slot: {"class_path": class_path(old), "init_args": chosen}}
    if slot == "loss" and issubclass(new, old) and (lost := [*chosen.keys() - parameters(new).keys()]):
        raise InputError(
            f"{new.__name__} would lose the recipe's {min(lost)}. Take **kwargs, and pass them to super()."
        )
    shared = {name for base in old.__mro__ if issubclass(new, base) for name in parameters(base)}
    return {name: x for name, x in chosen.items() if name in shared and name in parameters(new)}


def _plain(value: Any) -> Any:
    """What `weights_only` and JSON can both hold."""
    if isinstance(value, Mapping):
        return {name: _plain(x) for name, x in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(_plain, value))
    if isinstance(value, np.generic | PathLike | type):
        return value.item() if isinstance(value, np.generic) else _path_of(value)
    return value


def _path_of(value: PathLike | type) -> str:
    return class_path(value) if isinstance(value, type) else fspath(value)


def _typed(value: Any, annotation: Any, name: str) -> Any:
    """Simple annotations are enforced, and a whole number becomes a float where one is wanted."""
    kinds = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)
    if not all(x in (bool, int, float, str, NoneType) or get_origin(x) is Literal for x in kinds):
        return value
    if type(value) in kinds or any(value in get_args(x) for x in kinds):
        return value
    if type(value) is int and (float in kinds or (bool in kinds and value in (0, 1))):
        return float(value) if float in kinds else bool(value)
    wanted = [str(y) for x in kinds for y in get_args(x) or ["null" if x is NoneType else x.__name__]]
    raise InputError(f"{name} must be {' or '.join(wanted)}, and not {value!r:.60}.")


def _unknown(cls: type, name: str, prefix: str = "") -> InputError:
    takes = [x for x in parameters(cls) if x not in (*WIDTHS, *_SIZES)]
    close = get_close_matches(name, [*takes, *getattr(cls, "short_names", ())], n=1)
    hint = f"Did you mean {close[0]}?" if close else f"It takes {', '.join(takes) or 'none'}."
    return InputError(f"{prefix}{name} is no setting of {cls.__name__}. {hint}")
