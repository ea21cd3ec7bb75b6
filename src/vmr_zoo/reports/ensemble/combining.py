"""Combining the files' answers, and writing the result."""

import json
import logging
import math
import os
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from vmr_zoo.annotations.prediction_layouts import CORPUS, SALIENCY, WINDOWS
from vmr_zoo.annotations.predictions import NOTES
from vmr_zoo.errors import require
from vmr_zoo.files import atomic, make_folder
from vmr_zoo.metrics.pairing import PredictionFlags, flags_of_each
from vmr_zoo.postprocessing.ensemble import mean_saliency, voted, voted_in_corpus
from vmr_zoo.reports.ensemble.members import Member, matched
from vmr_zoo.reports.groups import Group
from vmr_zoo.types import Annotation, Answer, Reading

log = logging.getLogger(__name__)


def ensemble(
    files: Sequence[str | PathLike[str]],
    out: str | PathLike[str] | None = None,
    *,
    prediction_unit: Sequence[str] | str | None = None,
) -> list[Answer]:
    """One answer to each query from several prediction files, as `vmr-zoo ensemble` gives it.

    Moments vote by their place in their file's list, so the files' scores need share no scale. The first moment's score
    is the files' agreement, which is 1 where all put just that span first. Highlight scores are mean z-scores.

    Args:
        files: Any that `evaluate` reads, for the same queries. One that is given twice counts twice.
        out: A new file to write the answers to.
        prediction_unit: That of the moments, as in `evaluate`: one for all files, or one for each.
    """
    paths = [Path(x).expanduser() for x in ([files] if isinstance(files, str | PathLike) else files)]
    require(len(paths) > 1, "An ensemble needs two prediction files or more.")
    target = None if out is None else Path(out).expanduser()
    _check_new(target)
    queries, members = matched(paths, [x.unit for x in flags_of_each(len(paths), prediction_unit)])
    holding = {key: [x for x in members if key in x.holds] for key in (WINDOWS, SALIENCY, CORPUS)}
    _warn(members, holding)
    answers = [_answer(query, holding) for query in queries.values()]
    if target:
        notes = sorted({*Group.of_files("", [x.resolve() for x in paths], PredictionFlags()).notes})
        make_folder(target.parent)
        with atomic(target) as draft:
            rows = (_row(*x, bool(holding[WINDOWS]), notes) for x in zip(queries.values(), answers, strict=True))
            draft.write_text("".join(json.dumps(x, allow_nan=False) + "\n" for x in rows), encoding="utf-8")
            _check_new(target)  # Seconds have passed.
    return answers


def _check_new(target: Path | None) -> None:
    require(not (target and os.path.lexists(target)), f"{target} exists already. Name a new file with --out.")


def _answer(query: Annotation, holding: dict[str, list[Member]]) -> Answer:
    given = {key: [x.answers[str(query.qid)] for x in members] for key, members in holding.items()}
    moments = voted([x.moments for x in given[WINDOWS]])
    truth = next((x.reading.truth for x in given[WINDOWS] if x.reading.truth), ())
    return Answer(
        query.qid,
        moments,
        mean_saliency([x.saliency or [] for x in given[SALIENCY]]) if given[SALIENCY] else None,
        query.vid or None,
        query.query or None,
        voted_in_corpus([x.corpus or [] for x in given[CORPUS]]) if given[CORPUS] else None,
        reading=Reading(is_unreadable=not moments and any(x.is_unreadable for x in given[WINDOWS]), truth=truth),
    )


def _row(query: Annotation, answer: Answer, has_windows: bool, notes: list[str]) -> dict[str, Any]:
    """Unlike `write_predictions`, it leaves out what no file has."""
    row = {
        "qid": answer.qid,
        "query": answer.query,
        "vid": answer.vid,
        "duration": None if math.isnan(query.duration) else query.duration,
        WINDOWS: answer.moments if has_windows else None,
        SALIENCY: answer.saliency,
        CORPUS: answer.corpus,
        "target": answer.reading.truth or None,  # It may be all that tells which query this is.
        NOTES: notes or None,
        "vmr_zoo_format": 1,
    }
    return {key: x for key, x in row.items() if x is not None} | ({WINDOWS: None} if answer.is_unreadable else {})


def _warn(members: Sequence[Member], holding: dict[str, list[Member]]) -> None:
    for key, own in holding.items():
        if 0 < len(own) < len(members):
            log.warning(f"The ensemble's {key} come from {', '.join(str(x.path) for x in own)} alone.")
    for member in holding[WINDOWS]:
        if blank := [qid for qid, x in member.answers.items() if not x.moments]:
            log.warning(
                f"In {member.path}, {len(blank)} answers have no moment, such as qid {blank[0]}. Each lowers the score "
                "of the other files' moments."
            )
