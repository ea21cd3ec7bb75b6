"""The figures of a described table."""

from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from vmr_zoo.errors import InputError, require
from vmr_zoo.metrics.pairing import LabelFlags, PredictionFlags
from vmr_zoo.metrics.scoring import NEGATIVE
from vmr_zoo.reports.cost import COSTS, costs
from vmr_zoo.reports.groups import Group, grouped, joined_notes, scored_alike
from vmr_zoo.reports.paper.description import DataSet, Description, Row, read_description, within
from vmr_zoo.reports.rescoring import Scoring, check_metrics, default_split, rescored
from vmr_zoo.reports.statistics import domain_means


def paper_table(path: str | PathLike[str]) -> pd.DataFrame:
    """The table that a YAML file describes, unrounded, as `vmr-zoo report table.yaml` prints it.

    Returns:
        A row for each of the file's, by `name`, or by `group` and `name` if it has groups. Under each data set's
        name are its metrics, the `sd` of each over seeds, the count of `seeds`, the `source` of cited figures, and
        a `note` on why a row's scores are not those of a fair test.
    """
    description = read_description(path := Path(path).expanduser())
    with within(path):
        return figures(description)


def figures(description: Description) -> pd.DataFrame:
    rows = description.rows
    table = pd.concat({name: _columns(name, x, rows) for name, x in description.datasets.items()}, axis=1)
    index = pd.MultiIndex.from_tuples([(x.group, x.name) for x in rows], names=["group", "name"])
    return table.set_axis(index if any(x.group for x in rows) else index.droplevel("group"))


def _columns(name: str, dataset: DataSet, rows: list[Row]) -> pd.DataFrame:
    folders = [x for row in rows for x in row.results.get(name, ()) if x.is_dir()]
    scoring = Scoring(
        dataset.annotations, dataset.subset, dataset.min_score, LabelFlags(dataset.label_unit, dataset.label_names)
    )
    split = dataset.split or default_split(folders, scoring)
    metrics, priced = [x for x in dataset.metrics if x not in COSTS], [x for x in dataset.metrics if x in COSTS]
    found = []
    for number, row in enumerate(rows, start=1):
        with within(f"row {number}"):
            own = _groups(row, row.results[name], split) if name in row.results else []
            found.append([x._replace(negatives=row.negatives.get(name, ())) for x in own])
    with within(f"data set {name}"):
        groups = [x for own in found for x in own]
        groups = rescored(groups, metrics, split, scoring)
        cited = {metric for row in rows for metric in row.cited.get(name, ())}
        check_metrics([x for x in metrics if x not in cited] if groups else [], groups)
    found = [[groups.pop(0).with_metrics(metrics) for _ in own] for own in found]
    if difference := _difference([own for own in found if own], None if dataset.annotations else split):
        raise InputError(f"The rows of {name} cannot be compared, as they were scored on {difference}")

    cells: list[dict[str, Any]] = []
    for row, own in zip(rows, found, strict=True):
        if own:
            summary = own[0].summary() if len(own) == 1 else next(domain_means(own, metrics), {})
            cells.append(summary | costs(own[0], split, priced) | {"note": joined_notes(own)})
        else:
            cells.append({**row.cited[name], "source": row.source} if name in row.cited else {})
    numbers = [*dataset.metrics, *(f"{x} sd" for x in metrics), "seeds"]
    table = pd.DataFrame([{"note": ""} | x for x in cells], columns=[*numbers, "source", "note"])
    return table.astype(dict.fromkeys(numbers, float))


def _difference(rows: list[list[Group]], own_split: str | None) -> str | None:
    """In what the rows were scored on, which their names may hide. `own_split` is given if each has its own labels."""
    seeds = [seed for own in rows for seed in zip(*(x.seeds for x in own), strict=False)]
    queries = {frozenset(x for scores in seed for x in scores.index if not x[1].startswith(NEGATIVE)) for seed in seeds}
    if len(queries) > 1:
        return "different queries. Give every row the same domains, or the data set annotations and subset: true."
    if own_split and not scored_alike(rows, own_split):
        return "different labels. Give the data set annotations."
    return None


def _groups(row: Row, paths: list[Path], split: str) -> list[Group]:
    """One, or one for each domain of a highlight benchmark."""
    if not paths[0].is_dir():
        require(not row.where, "where chooses among runs, but its results are prediction files.")
        return [Group.of_files(row.name, paths, PredictionFlags(row.prediction_unit, row.prediction_names))]
    groups, named = grouped(paths, split), ", ".join(map(str, paths))
    require(bool(groups), f"no finished run under {named} has scored the {split} split.")
    chosen = [x for x in groups if all(x.has(key, value) for key, value in row.where.items())]
    if len(chosen) == 1 or (len({x.family for x in chosen}) == 1 and len({x.domain for x in chosen}) == len(chosen)):
        return chosen
    problem = f"{len(chosen)} rows of runs under {named} fit it" if chosen else f"no run under {named} fits its where"
    labels = "; ".join(x.label for x in chosen or groups)
    raise InputError(f"{problem}. Choose one by its settings, such as `where: {{model.lr: 0.001}}`, among: {labels}.")
