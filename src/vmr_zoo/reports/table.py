"""The report's rows and columns."""

import logging
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from vmr_zoo.errors import require
from vmr_zoo.files import short_names
from vmr_zoo.metrics.pairing import LabelFlags, Labels, PredictionFlags, flags_of_each
from vmr_zoo.reports.cost import costs
from vmr_zoo.reports.groups import Group, grouped, joined_notes, scored_alike
from vmr_zoo.reports.rescoring import Scoring, broken_down, check_metrics, default_split, rescored, with_datasets
from vmr_zoo.reports.statistics import ENOUGH_VIDEOS, domain_means, paired_bootstrap
from vmr_zoo.training import runs

Paths = str | PathLike[str] | Sequence[str | PathLike[str]]

_DEFAULT_METRICS = ("R1@0.5", "R1@0.7", "mAP")

log = logging.getLogger(__name__)


def report(
    roots: Paths,
    split: str | None = None,
    metrics: Sequence[str] | None = None,
    against: int = 1,
    cost: bool = False,
    *,
    annotations: Labels | None = None,
    by: str | None = None,
    subset: bool = False,
    min_score: float | None = None,
    label_unit: str | None = None,
    prediction_unit: Sequence[str] | str | None = None,
    label_names: Mapping[str, str] | None = None,
    prediction_names: Sequence[Mapping[str, str]] | Mapping[str, str] | None = None,
    negatives: Paths | None = None,
) -> pd.DataFrame:
    """The table of `vmr-zoo report`: a row for each prediction file, and for each set of runs that differ in seed.

    Args:
        roots: Prediction files, run folders, or folders that hold runs.
        split: Which split of the runs to report. By default that of `annotations`, or else test, or val if no run was
            tested.
        metrics: The columns, among those that `evaluate` gives. Rows are compared on the first. By default R1@0.5,
            R1@0.7 and mAP, or what the data set reports in their position.
        against: The number of the row to compare with.
        cost: Add the parameters, the minutes of a `fit`, and the FLOPs, latency and peak memory of one query.
        annotations: A label file, or its records. Files need it, and runs are then scored against it too.
        by: "length", "position" or a field of the labels, to follow each metric with its scores in those bins, or for
            each value of that field.
        subset: Score all rows on the queries that all of them answer.
        min_score: As in `evaluate`.
        label_unit: Likewise.
        prediction_unit: Likewise: one for all prediction files, or one for each.
        label_names: As in `evaluate`.
        prediction_names: Likewise: one for all prediction files, or one for each.
        negatives: For each row, its answers to further queries that have no moment: a file, or a folder of runs.

    Returns:
        Rows numbered from 1, with the columns `run`, `seeds`, each metric and its `sd` over seeds, any costs, and
        the `difference` with the `low` and `high` ends of its 95% interval. What is not known is NaN. A `note` says
        why a row's scores are not those of a fair test, that it was trained on pseudo-labels, or how many of its
        answers are unreadable or reversed. Any means over domains come last.
    """
    paths = _paths(roots)
    require(bool(paths), "Give prediction files, or folders of runs.")
    require(split in (None, "val", "test"), f"split is val or test, not {split!r}.")
    metrics = [metrics] if isinstance(metrics, str) else [*dict.fromkeys(metrics or ())]
    if annotations is not None and not isinstance(annotations, str | PathLike):
        annotations = [*annotations]
    scoring = Scoring(annotations, subset, min_score, LabelFlags(label_unit, label_names))
    folders, files = [x for x in paths if x.is_dir()], [x for x in paths if not x.is_dir()]
    run_split = split or default_split(folders, scoring)
    flags = dict(zip(files, flags_of_each(len(files), prediction_unit, prediction_names), strict=True))
    groups = _groups(paths, run_split, flags)
    if absent := _paths(negatives or ()):
        require(len(absent) == len(groups), f"Give --negatives a file or a folder for each of the {len(groups)} rows.")
        groups = [x._replace(negatives=[path]) for x, path in zip(groups, absent, strict=True)]
    groups = rescored(groups, metrics := metrics or ["R1@0.5"] * bool(by), run_split, scoring, by)
    require(1 <= against <= len(groups), f"--against must be a row's number, from 1 to {len(groups)}.")
    check_metrics(metrics := metrics or _default_metrics(groups), groups)

    if by:
        metrics = broken_down(metrics, by, groups)
        groups = [with_datasets(x, metrics) for x in groups]
    groups = [x.with_metrics(metrics) for x in groups]
    rows, compared = [], [[x[metrics[0]].dropna() for x in group.seeds] for group in groups]
    for number, group in enumerate(groups, start=1):
        row: dict[str, Any] = {"run": group.label, **group.summary(), **(costs(group, run_split) if cost else {})}
        other, difference = groups[against - 1], None
        if number != against and (annotations is not None or scored_alike([[group], [other]], run_split)):
            seeds = group.seed_values, other.seed_values
            difference = paired_bootstrap(compared[number - 1], compared[against - 1], seeds)
        rows.append(row | dict(zip(("difference", "low", "high"), difference or [float("nan")] * 3, strict=True)))
        rows[-1]["note"] = joined_notes([group])
    rows += domain_means(groups, metrics)
    table = pd.DataFrame(rows, index=pd.RangeIndex(1, len(rows) + 1, name="row"))
    table.attrs = {"split": run_split if folders else split, "metrics": metrics, "against": against}
    table.attrs["groups"] = len(groups)
    videos = len(compared[against - 1][0].index.unique("vid"))
    if videos < ENOUGH_VIDEOS and table["difference"].notna().any():
        count = "one video, which is" if videos == 1 else f"{videos} videos, which are"
        where = f"The {run_split} split" if folders else "The comparison"
        log.warning(f"{where} has {count} too few to tell a difference from noise.")
    return table


def _paths(given: Paths) -> list[Path]:
    return [Path(x).expanduser() for x in ([given] if isinstance(given, str | PathLike) else given)]


def _groups(paths: Sequence[Path], split: str, flags: Mapping[Path, PredictionFlags]) -> list[Group]:
    """In the order of the paths."""
    for path in paths:
        require(path.exists(), f"There is no {'file' if path.suffix.startswith('.json') else 'folder'} {path}.")
    folders, files = [x for x in paths if x.is_dir()], [*dict.fromkeys(x for x in paths if not x.is_dir())]
    groups = grouped(folders, split) if folders else []
    named = ", ".join(map(str, folders))
    require(bool(groups) or not folders, f"No finished run under {named} has scored the {split} split.")
    for folder in folders:
        if not any(folder.rglob(runs.scores_file(split))):
            log.warning(f"Nothing under {folder} has scored the {split} split. --split chooses between val and test.")

    def position(group: Group) -> int:
        own = [run for folds in group.runs for run in folds]
        return min(
            n for n, x in enumerate(paths) if x in group.files or any(y.is_relative_to(x.resolve()) for y in own)
        )

    of_files = [Group.of_files(name, [file], flags[file]) for name, file in zip(short_names(files), files, strict=True)]
    return sorted([*groups, *of_files], key=position)


def _default_metrics(groups: Sequence[Group]) -> list[str]:
    shared = [name for name in groups[0].seeds[0] if all(name in x for group in groups for x in group.seeds)]
    require(bool(shared), "These rows share no metric. Report each data set's runs apart, or choose with --metrics.")
    return [*_DEFAULT_METRICS] if {*_DEFAULT_METRICS} <= {*shared} else shared
