"""Giving each row the metrics that a table asks for, from its predictions where a run has not stored them."""

import logging
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from os import PathLike
from pathlib import Path

import pandas as pd

from vmr_zoo.annotations.labels import parse_labels
from vmr_zoo.annotations.predictions import read_predictions
from vmr_zoo.errors import InputError, require
from vmr_zoo.metrics.pairing import Labels, Predictions, pair_all
from vmr_zoo.metrics.per_query import per_query
from vmr_zoo.metrics.scoring import EDGES, HEADLINE, bin_names, check_min_score
from vmr_zoo.reports.groups import PART, Group
from vmr_zoo.training import runs
from vmr_zoo.types import Annotation

log = logging.getLogger(__name__)


def default_split(roots: Sequence[Path], annotations: Labels | None, label_unit: str | None = None) -> str:
    """That whose labels these are, by the runs' records. Otherwise test, or val if no run was tested."""
    found = {x: [path.parent for root in roots for path in root.rglob(runs.scores_file(x))] for x in ("test", "val")}
    if annotations is not None and all(found.values()):
        from vmr_zoo.data.provenance import labels_hash  # It imports Lightning, which files alone do not need.

        given = labels_hash(_records(annotations, label_unit))
        for split, folders in found.items():
            if any(runs.record(run).get("annotations", {}).get(split) == given for run in folders):
                return split
    return "test" if found["test"] else "val"


def rescored(
    groups: Sequence[Group],
    metrics: Sequence[str],
    split: str,
    annotations: Labels | None,
    subset: bool = False,
    min_score: float | None = None,
    label_unit: str | None = None,
    units: Mapping[Path, str | None] | None = None,
) -> list[Group]:
    """With `annotations`, every row is scored against those. Without, each run is scored against its own labels.

    `units` has each prediction file's, if the user has named it. A run's predictions are seconds.
    """
    if any("/" in x for x in metrics):
        whole = [x.rpartition("/")[2] for x in metrics]
        groups = rescored(groups, whole, split, annotations, subset, min_score, label_unit, units)
        return [x._replace(seeds=[_with_datasets(table, metrics) for table in x.seeds]) for x in groups]
    by = [kind for kind in EDGES if any(x.endswith(tuple(bin_names(kind))) for x in metrics)]
    if annotations is not None:
        return _against(annotations, groups, split, subset, by, min_score, label_unit, units or {})
    for file in (file for group in groups for file in group.files):
        raise InputError(f"{file} is a prediction file, so it needs labels. Give them as annotations.")
    need = "subset, min_score and label_unit need the labels. Give them as annotations."
    require(not subset and min_score is None and label_unit is None, need)
    return [x if all(name in y for y in x.seeds for name in metrics) else _against_own(x, split, by) for x in groups]


def _with_datasets(table: pd.DataFrame, metrics: Sequence[str]) -> pd.DataFrame:
    """A metric such as `NAME/mAP` counts the queries of one data set of a mixture, whose ids begin with `NAME/`."""
    for dataset, _, name in (x.rpartition("/") for x in metrics):
        is_own = table.index.get_level_values("vid").str.startswith(f"{dataset}/")
        if dataset and name in table and is_own.any():
            table = table.assign(**{f"{dataset}/{name}": table[name].where(is_own)})
    return table


def check_metrics(metrics: Sequence[str], groups: Sequence[Group]) -> None:
    """A metric that some rows lack leaves their cells empty. One that all lack is a mistake."""
    known = [*dict.fromkeys(name for group in groups for x in group.seeds for name in x)]
    for name in (x for x in metrics if x not in known):
        close = get_close_matches(name.lower(), spellings := {x.lower(): x for x in known}, n=1)
        guess = f" Did you mean {spellings[close[0]]}?" if close else ""
        headline = [x for x in known if x in HEADLINE] or known
        others = ", and the others that `evaluate --json` lists" if len(headline) < len(known) else ""
        raise InputError(f"No row has the metric {name}.{guess} Choose among {', '.join(headline)}{others}.")


def _against(
    annotations: Labels,
    groups: Sequence[Group],
    split: str,
    subset: bool,
    by: list[str],
    min_score: float | None,
    label_unit: str | None,
    units: Mapping[Path, str | None],
) -> list[Group]:
    inputs = [[[x] for x in group.files] or _kept(group, runs.predictions_file(split)) for group in groups]
    for group in (group for group, x in zip(groups, inputs, strict=True) if not x):
        raise InputError(
            f"{group.label} kept no predictions to score against these labels. Run `validate` on its checkpoints, or "
            "leave out the annotations."
        )
    seeds = [files for row in inputs for files in row]
    methods: list[Predictions] = [x[0] if len(x) == 1 else [*map(read_predictions, x)] for x in seeds]
    tables = []
    names = [x[0] for x in seeds]
    each = [units.get(x, "seconds") for x in names]
    paired = pair_all(methods, annotations, subset, names, "position" in by, label_unit, each)
    for results, windowless, source in paired:
        check_min_score(min_score, (answer for _, answer in results), source)
        tables.append(per_query(results, windowless, by, min_score))
    if subset and paired and len(paired[0].results) < sum(x.is_labelled for x in _records(annotations, label_unit)):
        groups = [x._replace(notes=[*x.notes, PART]) for x in groups]
    return [x._replace(seeds=[tables.pop(0) for _ in row]) for x, row in zip(groups, inputs, strict=True)]


def _records(annotations: Labels, unit: str | None) -> list[Annotation]:
    if isinstance(annotations, str | PathLike):
        return parse_labels(Path(annotations), False, unit).records
    return [*annotations]


def _against_own(group: Group, split: str, by: list[str]) -> Group:
    predictions, labels = (_kept(group, name) for name in (runs.predictions_file(split), runs.labels_file(split)))
    if not (predictions and labels):
        remedy = "Give its labels as annotations" if predictions else "Run `validate` on its checkpoints"
        log.warning(f"{group.label} is of an earlier version, which stored the usual metrics alone. {remedy} for more.")
        return group

    def scores(answers: Path, records: Path) -> pd.DataFrame:
        by_qid = {x.qid: x for x in read_predictions(answers)}
        labelled = parse_labels(records, need_durations=False).records
        require(all(x.qid in by_qid for x in labelled), f"{answers} lacks some of the queries in {records}.")
        return per_query([(x, by_qid[x.qid]) for x in labelled], by=by)

    tables = [pd.concat(map(scores, *files)).sort_index() for files in zip(predictions, labels, strict=True)]
    return group._replace(
        seeds=[x.assign(**dict(stored.items())) for x, stored in zip(tables, group.seeds, strict=True)]
    )


def _kept(group: Group, name: str) -> list[list[Path]]:
    """For each seed, that file of each of its folds. Nothing, unless all have it."""
    files = [[run / name for run in folds] for folds in group.runs]
    return files if all(x.is_file() for folds in files for x in folds) else []
