"""A model's predictions as training labels."""

import logging
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from vmr_zoo.annotations.checks import check_labels
from vmr_zoo.annotations.prediction_layouts import WINDOWS, first_object
from vmr_zoo.annotations.predictions import duration_in, parse_predictions
from vmr_zoo.annotations.unit_checks import Times
from vmr_zoo.annotations.units import answers_in_seconds
from vmr_zoo.errors import InputError, require
from vmr_zoo.types import Annotation

log = logging.getLogger(__name__)


def holds_predictions(path: Path) -> bool:
    """By the zoo's own key alone, since `timestamps` may be labels, and with no ground truth beside it."""
    if path.suffix.lower() in (".jsonl", ".json"):
        with suppress(InputError):
            return WINDOWS in (first := first_object(path)) and "relevant_windows" not in first
    return False


def read_pseudo_labels(
    path: Path, min_score: float | None, labels: Callable[[], Sequence[Annotation]]
) -> list[Annotation]:
    """Each query with its first moment as its window, if that has at least `min_score`.

    Args:
        labels: Gives the records that supply a video, a sentence or a duration which the file leaves out.
    """
    file = parse_predictions(path)
    by_qid = cache(lambda: {str(x.qid): x for x in labels()})
    durations = cache(lambda: {x.vid: x.duration for x in labels()})
    results = []
    for answer, (_, row) in zip(file.answers, file.rows, strict=True):
        vid, query, duration = answer.vid, answer.query, duration_in(row)
        if vid is None or query is None:
            if (known := by_qid().get(str(answer.qid))) is None or vid not in (None, known.vid):
                raise InputError(f"{path} has no vid or no query for qid {answer.qid}, nor has the train split's file.")
            vid, query = known.vid, query or known.query
        duration = durations().get(vid, math.nan) if math.isnan(duration) else duration
        results.append((Annotation(answer.qid, vid, query, duration), answer))
    scored = [
        (score if answer.exist_score is None else answer.exist_score, replace(record, windows=((start, end),)))
        for record, answer in answers_in_seconds(results, None, path)
        for start, end, score in answer.moments[:1]
        if start <= end and any((start, end))
    ]
    require(bool(scored), f"{path} has no moment to train on.")
    kept = [record for score, record in scored if min_score is None or score >= min_score]
    low, first, median, third, high = np.quantile([score for score, _ in scored], np.linspace(0, 1, 5))
    spread = f"Scores run from {low:.3g} to {high:.3g}, with quartiles {first:.3g}, {median:.3g} and {third:.3g}."
    require(bool(kept), f"No moment of {path} has a score of {min_score}. {spread} Lower --data.min_score.")
    log.info(f"Pseudo-labels: {len(kept)} of the {len(file.answers)} queries of {path}. {spread}")
    return kept


def check_seconds(records: Sequence[Annotation], path: Path) -> list[str]:
    """`check_labels`. The unit of a data set's own labels does not apply to a model's predictions."""
    try:
        return check_labels(records, Times(path, flag="--prediction_unit"))
    except InputError as error:
        raise InputError(
            f"{error} Pseudo-labels must be in seconds: `vmr-zoo ensemble FILE FILE --out NEW` takes that flag."
        ) from None
