"""A setting that is a list, such as of callbacks or transforms, as a row's label shows it."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from vmr_zoo.settings import flattened, is_part


def shown(value: Any, rivals: Sequence[Any] = ()) -> str:
    """Such as `[Crop(share=0.5), Speed]`. A part has those arguments in which it differs from its like in a rival.

    Args:
        rivals: The same setting's values in the other rows.
    """
    if isinstance(value, dict):
        return "{" + ", ".join(f"{name}: {shown(x)}" for name, x in value.items()) + "}"
    if not isinstance(value, list):
        return str(value)
    lists = [_parts(x) for x in (value, *rivals) if isinstance(x, list)]
    own = iter(lists[0])
    return "[" + ", ".join(_part(next(own), lists) if is_part(x) else shown(x) for x in value) + "]"


def _parts(values: list[Any]) -> dict[tuple[str, int], dict[str, Any]]:
    """Each part's arguments, by its class and its number among those of that class."""
    parts, seen = {}, Counter[str]()
    for part in filter(is_part, values):
        seen[path := part["class_path"]] += 1
        parts[path, seen[path]] = flattened((part.get("init_args") or {}) | (part.get("dict_kwargs") or {}))
    return parts


def _part(key: tuple[str, int], lists: Sequence[dict[tuple[str, int], dict[str, Any]]]) -> str:
    """That of the first list. Its class keeps its module where another has the same name."""
    path, name = key[0], key[0].rpartition(".")[2]
    has_namesake = any(other != path and other.endswith(f".{name}") for parts in lists for other, _ in parts)
    own, *others = (parts[key] for parts in lists if key in parts)
    arguments = [
        f"{argument}={shown(x, [other.get(argument) for other in others])}"
        for argument, x in own.items()
        if any(other.get(argument) != x for other in others)
    ]
    return (path if has_namesake else name) + (f"({', '.join(arguments)})" if arguments else "")
