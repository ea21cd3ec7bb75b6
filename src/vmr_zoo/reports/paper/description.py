"""Reading and checking the YAML file."""

import math
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple

from vmr_zoo.errors import InputError, check_format_version, require
from vmr_zoo.files import read_mapping

FORMAT_VERSION = 1
_KEY = re.compile(r"[\w:./+-]+", re.ASCII)  # What LaTeX takes in a \label or a \cite as it is.
_KINDS = {
    str: "text, in quotes if it looks like something else",
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    list: "a list",
    dict: "keys with values",
}


class Style(NamedTuple):
    caption: str = ""
    label: str = ""
    decimals: int = 2
    bold: str = "table"
    deviations: bool = True
    wide: bool = False


class DataSet(NamedTuple):
    metrics: list[str]
    annotations: Path | None
    split: str | None
    subset: bool
    min_score: float | None
    label_unit: str | None
    label_names: dict[str, str] | None


class Row(NamedTuple):
    name: str
    group: str
    cite: str
    results: dict[str, list[Path]]  # By data set: a prediction file for each seed, or folders of runs.
    where: dict[str, Any]
    cited: dict[str, dict[str, float]]  # By data set and metric.
    source: str
    prediction_unit: str | None
    prediction_names: dict[str, str] | None
    negatives: dict[str, list[Path]]  # As the results.
    latex: bool  # Whether its name is.


class Description(NamedTuple):
    datasets: dict[str, DataSet]
    rows: list[Row]
    style: Style


@contextmanager
def within(place: object) -> Iterator[None]:
    """Put a place in the file in front of any complaint."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def read_description(path: Path) -> Description:
    """Paths in it are relative to the file's folder."""
    given = read_mapping(path, unique_keys=True)
    with within(path):
        check_format_version(given.get("format_version", FORMAT_VERSION), FORMAT_VERSION, "it")
        _check_keys(given, ["datasets", "rows", *Style._fields, "format_version"])
        datasets, rows = {}, []
        for name, entry in _value(given, "datasets", dict).items():
            with within(f"data set {name}"):
                require(isinstance(name, str), "its name must be text. Put it in quotes.")
                datasets[name] = _dataset(entry, path.parent)
        for number, entry in enumerate(_value(given, "rows", list), start=1):
            with within(f"row {number}"):
                rows.append(_row(entry, datasets, path.parent))
        return Description(datasets, rows, _style(given))


def _style(given: dict[str, Any]) -> Style:
    style = Style(*(_value(given, name, type(x), x) for name, x in Style()._asdict().items()))
    require(0 <= style.decimals <= 4, f"decimals is from 0 to 4, not {style.decimals}.")
    require(style.bold in ("table", "group", "none"), f"bold is table, group or none, not {style.bold!r}.")
    _check_latex_key(style.label, "label")
    require(bool(style.caption) or not style.label, "a label needs a caption, which is what gives a table its number.")
    return style


def _dataset(given: Any, folder: Path) -> DataSet:
    _check_keys(given, DataSet._fields)
    metrics, split = _value(given, "metrics", list), _value(given, "split", str, None)
    require(all(isinstance(x, str) for x in metrics), "metrics must be a list of names, such as [R1@0.5, mAP].")
    require(len({*metrics}) == len(metrics), "metrics has a name twice.")
    require(split in (None, "val", "test"), f"split is val or test, not {split!r}.")
    annotations = _path(_value(given, "annotations", str), folder) if "annotations" in given else None
    subset, min_score = _value(given, "subset", bool, False), _value(given, "min_score", float, None)
    flags = _value(given, "label_unit", str, None), _names(given, "label_names")
    return DataSet(metrics, annotations, split, subset, min_score, *flags)


def _row(given: Any, datasets: dict[str, DataSet], folder: Path) -> Row:
    _check_keys(given, Row._fields)
    name, where = _value(given, "name", str), _value(given, "where", dict, {})
    group, cite, source = (_value(given, key, str, "") for key in ("group", "cite", "source"))
    _check_latex_key(cite, "cite")
    results, negatives = (
        {name: _paths(x, key, folder) for name, x in _by_dataset(given, key, datasets).items()}
        for key in ("results", "negatives")
    )
    require(negatives.keys() <= results.keys(), "negatives need results for the same data set.")
    cited = {key: _figures(x, datasets[key].metrics) for key, x in _by_dataset(given, "cited", datasets).items()}
    require(bool(results or cited), "give it results to score, or cited figures.")
    require(bool(source) or not cited, "cited figures need a source, such as a paper and its table.")
    require(bool(cited) or not source, "source says where cited figures come from, and it has none.")
    for key in results.keys() & cited.keys():
        raise InputError(f"it has both results and cited figures for {key}. Make two rows of it.")
    flags = _value(given, "prediction_unit", str, None), _names(given, "prediction_names")
    return Row(name, group, cite, results, where, cited, source, *flags, negatives, _value(given, "latex", bool, False))


def _names(given: dict[str, Any], key: str) -> dict[str, str] | None:
    names: dict[str, str] | None = _value(given, key, dict, None)
    require(all(isinstance(x, str) for x in (names or {}).values()), f"each of {key} must be {_KINDS[str]}.")
    return names


def _by_dataset(given: dict[str, Any], key: str, datasets: dict[str, DataSet]) -> dict[str, Any]:
    """In a table of one data set, its name may be left out."""
    if (value := given.get(key)) is None:
        return {}
    names_none = not isinstance(value, dict) or (
        key == "cited" and not any(isinstance(x, dict) for x in value.values())
    )
    if names_none and len(datasets) == 1:
        return dict.fromkeys(datasets, value)
    require(not names_none, f"{key} must say which data set each is for, such as `{next(iter(datasets))}: ...`.")
    _check_keys(value, datasets, "data set")
    return value


def _paths(value: Any, key: str, folder: Path) -> list[Path]:
    names = value if isinstance(value, list) else [value]
    require(bool(names) and all(isinstance(x, str) for x in names), f"{key} must be a path, or a list of paths.")
    paths = [_path(x, folder) for x in names]
    require(len({x.resolve() for x in paths}) == len(paths), f"{key} has a path twice.")
    require(len({x.is_dir() for x in paths}) == 1, f"{key} must be prediction files or folders of runs, not both.")
    return paths


def _path(name: str, folder: Path) -> Path:
    path = folder / Path(name).expanduser()
    require(path.exists(), f"there is no {path}. A relative path starts from the YAML file's folder.")
    return path


def _figures(given: Any, metrics: list[str]) -> dict[str, float]:
    _check_keys(given, metrics, "metric")
    figures = {name: _value(given, name, float) for name, x in given.items() if x is not None}
    require(figures.get("parameters", 0) % 1 == 0, "parameters is their whole number, such as 4800000 for 4.8 M.")
    return figures


def _check_keys(given: Any, known: Collection[str], kind: str = "key") -> None:
    require(isinstance(given, dict), f"expected {kind}s with values, among {', '.join(known)}, but got {given!r:.60}.")
    for key in (x for x in given if x not in known):
        guess = "".join(f" Did you mean {x}?" for x in get_close_matches(str(key), known, n=1))
        raise InputError(f"there is no {kind} {key!r:.60} here.{guess} Choose among {', '.join(known)}.")


def _check_latex_key(value: str, key: str) -> None:
    require(not value or bool(_KEY.fullmatch(value)), f"{key} may hold letters, digits and : . / + - _, not {value!r}.")


def _value(given: dict[str, Any], key: str, kind: type, default: Any = ...) -> Any:
    """One with no default is needed, and may not be empty."""
    if (value := given.get(key)) in (None, "", [], {}):
        require(default is not ..., f"{key} is missing.")
        return default
    fits = type(value) in (int, float) and math.isfinite(value) if kind is float else type(value) is kind
    require(fits, f"{key} must be {_KINDS[kind]}, but is {value!r:.60}.")
    return value
