"""Dividing a split's scores: by the true moments' length or position, or by a field of the labels."""

import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import pairwise
from math import inf

import torch

from vmr_zoo import limits, spans
from vmr_zoo.annotations.names import quoted
from vmr_zoo.annotations.unit_checks import Results
from vmr_zoo.errors import require
from vmr_zoo.files import printable
from vmr_zoo.metrics.moments import Windows
from vmr_zoo.metrics.scoring import Scores, means, moment_scores, window_groups
from vmr_zoo.types import Annotation, Answer, HighlightAnnotation

EDGES = {"length": (0, 5, 10, 30, 60, inf), "position": (0, 20, 40, 60, 80, 100)}
"""The edges of the bins of `breakdown`."""


def breakdown(results: Results, by: str) -> dict[str, Scores]:
    """For each bin, the count of its `queries` and their scores. As in the official buckets, only its windows count.

    A bin includes its upper edge. Lengths are in seconds, and a position is a window's centre, in percent of its video.
    """
    return {
        name: {"queries": sum(len(x.indices) for x in within), **means(moment_scores(within))}
        for name, within in binned(results, by).items()
    }


def bin_names(by: str) -> list[str]:
    unit = "s" if by == "length" else "%"
    return [f"{low}{unit}+" if high == inf else f"{low}-{high}{unit}" for low, high in pairwise(EDGES[by])]


def binned(results: Results, by: str) -> dict[str, list[Windows]]:
    """For each bin, its ground-truth windows with their queries' moments."""
    names, groups = bin_names(by), window_groups(results)
    durations = torch.tensor([label.duration for label, _ in results], dtype=torch.float64)
    require(by == "length" or not durations.isnan().any(), "Positions need labels that give each video's duration.")
    values = [
        spans.length(x.truth) if by == "length" else 100 * x.truth.mean(-1) / durations[x.indices, None] for x in groups
    ]
    bins = [torch.bucketize(x, torch.tensor(EDGES[by][1:-1], dtype=torch.float64)) for x in values]
    return {
        name: [group.keeping(x == index) for group, x in zip(groups, bins, strict=True)]
        for index, name in enumerate(names)
    }


def by_field(results: Results, field: str) -> dict[str, list[tuple[Annotation, Answer]]]:
    """The results for each value of a field of the labels, in natural order. A missing value is `none`."""
    groups, known = defaultdict(list), dict.fromkeys(EDGES)
    for result in results:
        known |= (fields := _fields(result[0]))
        groups[printable(fields.get(field) or "none")].append(result)
    require(field in known, f"The labels have no field {field!r:.60}. Break scores down by {quoted([*known])}.")
    require(
        len(groups) <= limits.FIELD_VALUES,
        f"{field} has {len(groups):,} values, past the limit of {limits.FIELD_VALUES} for a breakdown.",
    )
    return {value: groups[value] for value in sorted(groups, key=natural)}


def natural(text: str) -> list[str]:
    """A key that sorts `day 9` before `day 10`."""
    return [x.zfill(20) if x.isdecimal() else x for x in re.split(r"(\d+)", text)]


def _fields(label: Annotation) -> dict[str, str]:
    domain = label.domain if isinstance(label, HighlightAnnotation) else None
    own = {"vid": label.vid, "query": label.query, "split": label.split, "domain": domain}
    return label.fields | {name: x for name, x in own.items() if x}


def within_field(metric: str, field: str, value: str) -> str:
    """The name of a metric over the queries with that value."""
    return f"{metric}:{field}={value}"


def name_parts(name: str) -> tuple[str, str, str]:
    """The metric, the field and the value in such a name. The last two are empty in any other."""
    metric, _, condition = name.partition(":")
    field, _, value = condition.partition("=")
    return metric, field, value


def title(name: str) -> str:
    """For a column's head, as in `mAP (audio)`."""
    metric, field, value = name_parts(name)
    return f"{metric} ({value})" if field else name


def breakdowns_in(metrics: Iterable[str]) -> list[str]:
    """Those that these metrics need."""
    parts = [*map(name_parts, metrics)]
    bins = [by for by in EDGES if any(metric.endswith(tuple(bin_names(by))) for metric, _, _ in parts)]
    return [*dict.fromkeys([*bins, *(field for _, field, _ in parts if field)])]
