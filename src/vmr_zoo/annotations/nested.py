"""The queries of any JSON, found by the names that the user gives.

A name is a path of keys, as in `events.span`. It passes through lists, and `KEY` stands for each key of an object. The
query's path leads to the objects that are queries, and the other paths are followed from where they part from it.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from vmr_zoo.annotations.names import ALIASES, FLAG, TIMES, Names, find, plain, quoted, require_names, video_names
from vmr_zoo.annotations.rows import Row, located
from vmr_zoo.errors import require

KEY = "KEY"

_OF_A_VIDEO = ("vid", "duration", "split", "fps", "num_frames")
_KNOWN = {x for name, others in ALIASES.items() for x in (plain(name), *others)}

Steps = tuple[str, ...]


class Level(NamedTuple):
    """An object on the way to a query, with the key that led to it and its index in the list under that key."""

    key: str
    position: int | None
    values: dict[str, Any]


def descend(trail: list[Level], steps: Sequence[str]) -> Iterator[list[Level]]:
    """The trail to each object that the steps lead to, from the last one of `trail`."""
    if not steps:
        yield trail
        return
    values = trail[-1].values
    for key in values if steps[0] == KEY else steps[:1]:
        inner = values.get(key)
        for position, item in enumerate(inner) if isinstance(inner, list) else [(None, inner)]:
            if item is not None:
                require(isinstance(item, dict), f"expected objects under {key!r:.60}, but got {item!r:.60}.")
                yield from descend([*trail, Level(key, position, item)], steps[1:])


def place(trail: Sequence[Level]) -> str:
    """As in `clips 2, events 1`, counted from 1."""
    return ", ".join(f"{x.key:.60}" + ("" if x.position is None else f" {x.position + 1}") for x in trail[1:])


def named_rows(path: Path, rows: Iterable[Row], names: Names) -> list[Row]:
    """One flat object for each query, which holds each named value under its whole name."""
    found: list[Row] = []
    present: set[str] = set()
    keys: dict[str, Any] = {}
    lacking = []
    for location, root in rows:
        with located(path, location):
            require(isinstance(root, dict), "expected a JSON object.")
            paths = {ours: (x,) if x in root else tuple(x.split(".")) for ours, x in names.items()}
            way = _way(paths)
            trails = [*descend([Level("", None, root)], way)]
        keys = keys or (trails[0][-1].values if trails else root)
        if way and way[0] != KEY and way[0] not in root:
            lacking.append(f'{path}, {location}: "{way[0]}" is missing. The keys are {quoted([*root])}.')
        for trail in trails:
            where = ", ".join(filter(None, (location, place(trail))))
            with located(path, where):
                values = {x: _value(trail, way, ours, paths[ours]) for ours, x in names.items()}
                present.update(x for x, value in values.items() if value is not None)
                row = _surrounded(trail, way, paths) | values
                found += ((where, x) for x in _one_sentence_each(row, names))
    hint = f"The keys are {quoted([*keys])}. Write an inner key as outer.inner, and {KEY} for keys that vary"
    hint += " on the way to the query."
    require_names(path, names, present, hint)
    require(not lacking, "".join(lacking[:1]))
    if name := names.get("vid"):
        short = video_names(row[name] for _, row in found if isinstance(row[name], str))
        for _, row in found:
            row[name] = short[row[name]] if isinstance(row[name], str) else row[name]
    return found


def _way(paths: dict[str, Steps]) -> Steps:
    """The steps to a query's object. Where the sentence is a key, each of the videos under it makes a query."""
    query, vid = (x if x[-1:] == (KEY,) else x[:-1] for x in (paths.get("query", ()), paths.get("vid", ())))
    return max(query, vid, key=len) if paths.get("query", (KEY,))[-1] == KEY else query


def _value(trail: Sequence[Level], way: Steps, ours: str, steps: Steps) -> Any:
    """A list that stands beside the list of queries has an item for each of them."""
    if steps[-1] == KEY and steps == way[: len(steps)]:
        return trail[len(steps)].key
    shared = max(count for count in range(len(steps)) if steps[:count] == way[:count])
    value, is_windows = _within(trail[shared].values, steps[shared:]), ours == "relevant_windows"
    lists = [(x.position, len(y.values[x.key])) for y, x in pairwise(trail[shared:]) if x.position is not None]
    lists = [(position, count) for position, count in lists if count > 1]
    if not (lists and isinstance(value, list) and len(value) > 1) or (is_windows and not isinstance(value[0], list)):
        return value
    (position, count), *deeper = lists
    require(
        not deeper and len(value) == count, f"{'.'.join(steps)} must have one item for each of the queries beside it."
    )
    own = value[position]
    return [own] if is_windows and own and isinstance(own, list) and not isinstance(own[0], list) else own


def _within(value: Any, steps: Steps) -> Any:
    if not steps:
        return value
    if isinstance(value, list):
        items = [_within(x, steps) for x in value]
        return None if items and all(x is None for x in items) else items
    return _within(value.get(steps[0]), steps[1:]) if isinstance(value, dict) else None


def _surrounded(trail: Sequence[Level], way: Steps, paths: dict[str, Steps]) -> dict[str, Any]:
    """The query's other values, and those of the objects around it, which may describe its video but give no window."""
    used = {*paths.values(), *(way[:depth] for depth in range(len(way) + 1))}

    def unused(depth: int) -> dict[str, Any]:
        return {key: x for key, x in trail[depth].values.items() if (*way[:depth], key) not in used}

    row = unused(len(way))
    for depth in (x for x in reversed(range(len(way))) if way[x] != KEY):
        # Another object there may be a table of all videos, which each query would copy.
        outer = {key: x for key, x in unused(depth).items() if not isinstance(x, dict)}
        if KEY not in way[depth:] and all(x.position is None for x in trail[depth + 1 :]):
            row = outer | row  # It holds this query alone.
            continue
        for field in (x for x in _OF_A_VIDEO if x not in paths):
            if key := find(field, [*outer], "keys"):
                value, own = outer.pop(key), find(field, [*row], "keys")
                require(
                    field != "duration" or row.get(own or "", value) == value,
                    f"it has a duration, and the object around it has another. Name the video's with {FLAG}.",
                )
                row.setdefault(own or key, value)
        row |= {f"outer.{key}" if key in row or plain(key) in _KNOWN else key: x for key, x in outer.items()}
    return row


def _one_sentence_each(row: dict[str, Any], names: Names) -> list[dict[str, Any]]:
    """A list of sentences goes with lists of as many windows, as in ActivityNet Captions."""
    if not isinstance(sentences := row.get(names.get("query", "")), list):
        return [row]
    keys = [key for x in ("query", "qid", *TIMES) if (key := names.get(x) or find(x, [*row], "keys"))]
    lists = {
        key: row[key] for key in keys if row[key] is not None and (len(sentences) > 1 or isinstance(row[key], list))
    }
    for key, values in lists.items():
        fits = isinstance(values, list) and len(values) == len(sentences)
        require(fits, f"it has {len(sentences)} sentences, so {key} must be a list of as many.")
    return [row | dict(zip(lists, values, strict=True)) for values in zip(*lists.values(), strict=True)]
