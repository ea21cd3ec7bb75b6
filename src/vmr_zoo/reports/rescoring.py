"""Giving each row the metrics that a table asks for, from its predictions where a run has not stored them."""

import logging
from collections import Counter
from collections.abc import Sequence
from difflib import get_close_matches
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from vmr_zoo.annotations.checks import flawed
from vmr_zoo.annotations.labels import parse_labels, read_run_labels
from vmr_zoo.annotations.predictions import read_predictions
from vmr_zoo.errors import InputError, require
from vmr_zoo.metrics.breakdown import EDGES, bin_names, breakdowns_in, name_parts, natural, within_field
from vmr_zoo.metrics.pairing import LabelFlags, Labels, Predictions, pair_all
from vmr_zoo.metrics.per_query import per_query
from vmr_zoo.metrics.scoring import HEADLINE, negatives_of
from vmr_zoo.reports.groups import PART, Group, grouped
from vmr_zoo.training import runs
from vmr_zoo.types import Annotation

log = logging.getLogger(__name__)


class Scoring(NamedTuple):
    """How all of a table's rows are scored. With no annotations, each run is scored against its own labels."""

    annotations: Labels | None
    subset: bool
    min_score: float | None
    label_flags: LabelFlags

    def records(self) -> list[Annotation]:
        if isinstance(self.annotations, str | PathLike):
            return parse_labels(Path(self.annotations), False, *self.label_flags).records
        return [*(self.annotations or ())]


def default_split(roots: Sequence[Path], scoring: Scoring) -> str:
    """That whose labels these are, by the runs' records. Otherwise test, or val if no run was tested."""
    found = {x: [path.parent for root in roots for path in root.rglob(runs.scores_file(x))] for x in ("test", "val")}
    if scoring.annotations is not None and all(found.values()):
        from vmr_zoo.data.provenance import labels_hash  # It imports Lightning, which files alone do not need.

        given = labels_hash(scoring.records())
        for split, folders in found.items():
            if any(runs.record(run).get("annotations", {}).get(split) == given for run in folders):
                return split
    return "test" if found["test"] else "val"


def rescored(
    groups: Sequence[Group], metrics: Sequence[str], split: str, scoring: Scoring, by: str | None = None
) -> list[Group]:
    """The rows with those metrics. `by` adds all those of a breakdown, whose names only the labels can tell."""
    whole = [x.removeprefix(_dataset(x)) for x in metrics]
    kinds = [*dict.fromkeys([*breakdowns_in(whole), *filter(None, [by])])]
    if scoring.annotations is not None:
        groups = _against(groups, split, scoring, kinds)
    else:
        for file in (file for group in groups for file in group.files):
            raise InputError(f"{file} is a prediction file, so it needs labels. Give them as annotations.")
        require(
            scoring == (None, False, None, LabelFlags()) and not any(x.negatives for x in groups),
            "subset, min_score, negatives, label_unit and label_names need the labels. Give them as annotations.",
        )
        groups = [
            x if not by and all(name in y for y in x.seeds for name in whole) else _against_own(x, split, kinds)
            for x in groups
        ]
    return [with_datasets(x, metrics) for x in groups]


def _dataset(metric: str) -> str:
    """A metric such as `NAME/mAP` counts the queries of one data set of a mixture, whose ids begin with `NAME/`."""
    return "".join(name_parts(metric)[0].rpartition("/")[:2])


def with_datasets(group: Group, metrics: Sequence[str]) -> Group:
    """With those of the metrics that name a data set."""

    def extended(table: pd.DataFrame) -> pd.DataFrame:
        for metric in filter(_dataset, metrics):
            name = metric.removeprefix(_dataset(metric))
            is_own = table.index.get_level_values("vid").str.startswith(_dataset(metric))
            if name in table and is_own.any():
                table = table.assign(**{metric: table[name].where(is_own)})
        return table

    return group._replace(seeds=[*map(extended, group.seeds)])


def broken_down(metrics: Sequence[str], by: str, groups: Sequence[Group]) -> list[str]:
    """Each metric, followed by its parts."""
    names = {name for group in groups for table in group.seeds for name in table}
    if by in EDGES:
        parts = (x for name in metrics for x in (name, *(f"{name}-{y}" for y in bin_names(by))))
        return [x for x in parts if x.removeprefix(_dataset(x)) in names or x in metrics]
    values = sorted({value for _, field, value in map(name_parts, names) if field == by}, key=natural)
    return [x for name in metrics for x in (name, *(within_field(name, by, value) for value in values))]


def check_metrics(metrics: Sequence[str], groups: Sequence[Group]) -> None:
    """A metric that some rows lack leaves their cells empty. One that all lack is a mistake."""
    known = [*dict.fromkeys(name for group in groups for x in group.seeds for name in x)]
    for name in (x for x in metrics if x not in known):
        close = get_close_matches(name.lower(), spellings := {x.lower(): x for x in known}, n=1)
        guess = f" Did you mean {spellings[close[0]]}?" if close else ""
        headline = [x for x in known if x in HEADLINE] or known
        others = ", and the others that `evaluate --json` lists" if len(headline) < len(known) else ""
        raise InputError(f"No row has the metric {name}.{guess} Choose among {', '.join(headline)}{others}.")


def _against(groups: Sequence[Group], split: str, scoring: Scoring, by: list[str]) -> list[Group]:
    annotations, subset, min_score, label_flags = scoring
    inputs = [_predictions(group, split) for group in groups]
    seeds = [(group, files) for group, row in zip(groups, inputs, strict=True) for files in row]
    flags = [group.flags._replace(title=files[0]) for group, files in seeds]
    paired = pair_all([_joined(x) for _, x in seeds], annotations, subset, label_flags, flags, "position" in by)
    is_part = subset and paired and len(paired[0].results) < sum(x.is_labelled for x in scoring.records())
    scored, counts, each = [], {}, iter(paired)
    for group, row in zip(groups, inputs, strict=True):
        tables, results = [], []
        for negatives in _negatives(group, len(row), split):
            absent = negatives_of(own := next(each), negatives, min_score, group.flags.names)
            tables.append(per_query(own.results, own.windowless, by, min_score, absent))
            results += [*own.results, *absent]
            counts[len(absent)] = group.label
        flaws = " and ".join(f"{len(answers):,} {name}" for name, answers in flawed(results).items())
        notes = [*group.notes, *[PART] * bool(is_part), *[f"{flaws} of {len(results):,} answers"] * bool(flaws)]
        scored.append(group._replace(seeds=tables, notes=notes))
    listed = " and ".join(f"{label} has {count}" for count, label in counts.items())
    require(len(counts) < 2, f"All rows must answer the same negatives, but {listed}.")
    return scored


def _predictions(group: Group, split: str) -> list[list[Path]]:
    """For each seed, a file, or one for each fold."""
    files = [[x] for x in group.files] or _kept(group, runs.predictions_file(split))
    require(
        bool(files),
        f"{group.label} kept no predictions to score against these labels. Run `validate` on its checkpoints, or leave "
        "out the annotations.",
    )
    return files


def _joined(folds: Sequence[Path]) -> Predictions:
    return folds[0] if len(folds) == 1 else [*map(read_predictions, folds)]


def _negatives(group: Group, seeds: int, split: str) -> Sequence[Predictions | None]:
    """For each of its seeds."""
    if not group.negatives:
        return [None] * seeds
    named = ", ".join(map(str, group.negatives))
    if not group.negatives[0].is_dir():
        require(len(group.negatives) == seeds, f"{group.label} has {seeds} seeds, so {named} cannot be its negatives.")
        return group.negatives
    found = grouped(group.negatives, split)
    require(
        len(found) == 1 and Counter(found[0].seed_values) == Counter(group.seed_values),
        f"As negatives, {named} must hold one run on the {split} split for each seed of {group.label}, and no others.",
    )
    by_seed = dict(zip(found[0].seed_values, _predictions(found[0], split), strict=True))
    return [_joined(by_seed[seed]) for seed in group.seed_values]


def _against_own(group: Group, split: str, by: list[str]) -> Group:
    predictions, labels = (_kept(group, name) for name in (runs.predictions_file(split), runs.labels_file(split)))
    if not (predictions and labels):
        remedy = "Give its labels as annotations" if predictions else "Run `validate` on its checkpoints"
        log.warning(f"{group.label} is of an earlier version, which stored the usual metrics alone. {remedy} for more.")
        return group

    def scores(answers: Path, records: Path) -> pd.DataFrame:
        by_qid = {x.qid: x for x in read_predictions(answers)}
        labelled = read_run_labels(records)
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
