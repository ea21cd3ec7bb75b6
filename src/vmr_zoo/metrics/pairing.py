"""Pairing each labelled query with its answer."""

import logging
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from vmr_zoo.annotations.checks import check_answers, check_labels, check_one_kind
from vmr_zoo.annotations.labels import parse_labels
from vmr_zoo.annotations.predictions import parse_predictions
from vmr_zoo.annotations.unit_checks import MANY, Times
from vmr_zoo.annotations.units import answers_in_seconds, is_relative, labels_in_seconds
from vmr_zoo.errors import InputError, require
from vmr_zoo.metrics.matching import has_other_truth, letters, same_video, under_ids_of
from vmr_zoo.types import Annotation, Answer, HighlightAnnotation

Predictions = str | PathLike[str] | Iterable[Answer] | Iterable[Iterable[Answer]]
Labels = str | PathLike[str] | Iterable[Annotation]
T = TypeVar("T", Answer, Annotation)

_BY_POSITION = "A label file with no qids is numbered by place, so it must be whole and in its order."

log = logging.getLogger(__name__)


class LabelFlags(NamedTuple):
    """What the user has said of a label file."""

    unit: str | None = None
    names: Mapping[str, str] | None = None


class PredictionFlags(NamedTuple):
    """What the user has said of one model's predictions."""

    unit: str | None = None
    names: Mapping[str, str] | None = None
    title: object = "The list of answers"  # What messages call them, if they are no file.


class Paired(NamedTuple):
    """One model's predictions, beside their labels."""

    results: list[tuple[Annotation, Answer]]
    windowless: bool  # They are a file with no pred_relevant_windows.
    source: object  # What messages call them.


def with_moments(paired: Paired) -> list[tuple[Annotation, Answer]]:
    results, windowless, source = paired
    held = "highlight scores alone, and no moments" if results[0][1].corpus is None else "no pred_relevant_windows"
    require(not windowless, f"{source} holds {held}.")
    require(all(label.windows for label, _ in results), "The labels rate clips, and have no windows.")
    return [result for result in results if not result[0].has_no_moment]


def read_answers(predictions: Predictions, names: Mapping[str, str] | None = None) -> list[Answer]:
    """For queries that need no labels."""
    if not isinstance(predictions, str | PathLike):
        return [*_by_qid(predictions, Answer).values()]
    answers, windowless, _ = parse_predictions(Path(predictions), names)
    require(bool(answers) and not windowless, f"{predictions} holds no pred_relevant_windows.")
    return answers


def pair_all(
    methods: Sequence[Predictions],
    annotations: Labels | None,
    subset: bool,
    label_flags: LabelFlags,
    flags: Sequence[PredictionFlags],
    need_durations: bool = False,
) -> list[Paired]:
    """For each model, each labelled query with its answer, in seconds.

    They are matched by qid, or by what else names the query where the ids are another code base's. With `subset`, all
    models keep the same queries: those that all of them answer.

    Args:
        annotations: None for the first model's own copy of the ground truth.
        flags: One for each model.
    """
    said: set[str] = set()

    def warn(warnings: Iterable[str]) -> None:
        for warning in (x for x in warnings if x not in said):
            said.add(warning)
            log.warning(warning)

    files = [_read(*x) for x in zip(methods, flags, strict=True)]
    source: object = annotations
    if isinstance(annotations, str | PathLike):
        # Charades-STA's durations are in another file, which is read only where they are needed.
        stated = {x.reading.unit for answers, _, _ in files for x in answers.values()}
        are_relative = any(map(is_relative, {*stated, *(x.unit for x in flags)}))
        need_durations |= are_relative and any(Path(annotations).parent.glob("Charades_v1_*.csv"))
        records, warnings = parse_labels(Path(annotations), need_durations, *label_flags)
        warn(warnings)
    else:
        source = "the list of labels"
        if annotations is None:
            annotations, source = _own_labels(files[0][0].values(), files[0][2].source), files[0][2].source
        records = [*_by_qid(annotations, Annotation).values()]
        require(not label_flags.names, "label_names are those of a label file, and none is given.")
        check_one_kind(records, source)
        records = labels_in_seconds(records, label_flags.unit, source)
    labels, times = _by_qid(records, Annotation), Times(source, label_flags.unit)
    paired = [_pair(*file, labels, times, subset, warn) for file in files]
    return _on_common_queries(paired) if subset else paired


def _read(method: Predictions, flags: PredictionFlags) -> tuple[dict[str, Answer], bool, Times]:
    if not isinstance(method, str | PathLike):
        require(not flags.names, "prediction_names are those of a prediction file, and none is given.")
        return _by_qid(method, Answer), False, Times(flags.title, flags.unit, "--prediction_unit")
    answers, windowless, _ = parse_predictions(Path(method), flags.names)
    return _by_qid(answers, Answer), windowless, Times(method, flags.unit, "--prediction_unit")


def _own_labels(answers: Collection[Answer], source: object) -> list[Annotation]:
    require(
        bool(answers) and all(x.reading.truth for x in answers),
        f"{source} has no copy of the ground truth. Give the labels as --annotations.",
    )
    return [
        Annotation(x.qid, x.vid or str(x.qid), x.query or "", x.reading.duration or math.nan, x.reading.truth)
        for x in answers
    ]


def flags_of_each(
    count: int,
    units: Sequence[str | None] | str | None,
    names: Sequence[Mapping[str, str]] | Mapping[str, str] | None = None,
) -> list[PredictionFlags]:
    """Each flag has one value for all of so many prediction files, or one for each."""

    def each(flag: str, values: Any) -> list[Any]:
        given = [values] if values is None or isinstance(values, str | Mapping) else [*values]
        require(len(given) in (1, count), f"Give --prediction_{flag} one value, or one for each of the {count} files.")
        return given * count if len(given) == 1 else given

    return [*map(PredictionFlags, each("unit", units), each("names", names))]


def _on_common_queries(paired: list[Paired]) -> list[Paired]:
    common = set.intersection(*({label.qid for label, _ in x.results} for x in paired))
    require(bool(common), "There is no query that all of the predictions answer.")
    if any(len(x.results) > len(common) for x in paired):
        log.warning(f"All are scored on the {len(common)} queries that all of them answer.")
    return [x._replace(results=[result for result in x.results if result[0].qid in common]) for x in paired]


def _pair(
    answers: dict[str, Answer],
    windowless: bool,
    answer_times: Times,
    labels: dict[str, Annotation],
    label_times: Times,
    subset: bool,
    warn: Callable[[Iterable[str]], None],
) -> Paired:
    predictions, annotations, given = answer_times.source, label_times.source, len(answers)
    answers = under_ids_of(labels, answers, subset, predictions, annotations)
    labels = _of_answered_domains(labels, answers)
    if subset:
        total = len(labels)
        labels = {qid: label for qid, label in labels.items() if qid in answers and label.is_labelled}
        answers = {qid: answers[qid] for qid in labels}
        require(bool(labels), f"{predictions} answers no query that has windows in {annotations}.")
        warn([f"Scoring a subset: {len(labels)} of the {total} queries, and of the {given} answers in {predictions}."])

    def refuse(qids: list[str], problem: str, remedy: str) -> None:
        if qids:
            raise InputError(f"{problem} for {len(qids)} of the queries, such as qid {qids[0]}. {remedy}")

    same_split = "Give the predictions and the labels of one whole split, or score a part with --subset."
    unlabelled = [qid for qid, label in labels.items() if not label.is_labelled]
    refuse(unlabelled, f"{annotations} has no relevant_windows", "Score against a labelled split.")
    further = [qid for qid in answers if qid not in labels]
    # Bare ids may be those of a larger split, which hold the labels' by chance.
    if not all(qid in answers and answers[qid].vid for qid in labels):
        refuse(further, f"{annotations} has no labels", same_split)
    elif further:
        warn([f"{len(further)} answers in {predictions} have no label, such as qid {further[0]}. They are left out."])
        answers = {qid: answers[qid] for qid in labels}
    refuse([qid for qid in labels if qid not in answers], f"{predictions} has no line", same_split)
    silent = [qid for qid, answer in answers.items() if answer.saliency is None]
    if len(silent) < len(answers):
        refuse(silent, f"{predictions} has no pred_saliency_scores", "Give them for all queries or none.")
    if len(single := [qid for qid, answer in answers.items() if answer.corpus is None]) < len(answers):
        refuse(single, f"{predictions} has no pred_corpus_moments", "Give them for all queries or none.")
    results = [(label, answers[qid]) for qid, label in labels.items()]
    elsewhere = [str(x.qid) for x, y in results if y.vid and not _may_be_one_video(x.vid, y.vid)]
    refuse(elsewhere, f"{predictions} names another video than {annotations}", _BY_POSITION)
    if windowless and single:
        require(
            any(label.ratings or isinstance(label, HighlightAnnotation) for label in labels.values()),
            f"{predictions} holds highlight scores alone, but {annotations} has no saliency_scores. Give rated labels.",
        )
    _check_corpus(results, predictions)
    results = answers_in_seconds(results, answer_times.unit, annotations)
    warnings = check_labels([*labels.values()], label_times, refuse_ratings=not silent)
    warnings += check_answers(results, answer_times, label_times, moments_expected=not windowless)
    if not label_times.unit and (relabelled := [x.qid for x, y in results if has_other_truth(y, x)]):
        warnings.append(
            f"{predictions} has another ground truth than {annotations} for {len(relabelled)} queries, such as qid "
            f"{relabelled[0]}. The scores are for the latter, so they may differ from those of the file's own tool."
        )
    warn(warnings + _reworded(results, predictions) + _unscored(results, predictions))
    return Paired(results, windowless, predictions)


def _may_be_one_video(ours: str, theirs: str) -> bool:
    """Under one qid, a name may also be part of the other, as a YouTube id is part of a QVHighlights vid."""
    return ours in theirs or theirs in ours or same_video(ours, theirs)


def has_scores(answers: Iterable[Answer]) -> bool:
    """False if there are moments, and none has a score."""
    return {moment.score for answer in answers for moment in answer.moments} != {0}


def _unscored(results: Sequence[tuple[Annotation, Answer]], source: object) -> list[str]:
    if has_scores(answer for _, answer in results):
        return []
    single = all(len(answer.moments) < 2 for _, answer in results)
    caveat = " With one moment a query, R5 is R1, and mAP is lower than a ranked list would make it." * single
    return [f"The moments in {source} have no scores, so they rank as listed.{caveat}"]


def _of_answered_domains(labels: dict[str, Annotation], answers: dict[str, Answer]) -> dict[str, Annotation]:
    """A highlight benchmark has all its domains in one file, and a model answers one of them."""
    domains = {qid: x.domain for qid, x in labels.items() if isinstance(x, HighlightAnnotation)}
    answered = {domains[qid] for qid in answers if qid in domains}
    return {qid: x for qid, x in labels.items() if not answered or domains[qid] in answered}


def _by_qid(batches: Any, kind: type[T]) -> dict[str, T]:
    """From records, or from lists of them."""
    remedy = 'Give files, or what `trainer.predict` returns and `data.annotations("test")`.'
    require(isinstance(batches, Iterable), f"Cannot score a {type(batches).__name__}. {remedy}")
    records = [x for batch in batches for x in (batch if isinstance(batch, list) else [batch])]
    require(all(isinstance(x, kind) for x in records), f"Expected a list of {kind.__name__}. {remedy}")
    found = {str(x.qid): x for x in records}
    require(len(found) == len(records), f"Some qids come twice among the {kind.__name__} records.")
    return found


def _check_corpus(results: Sequence[tuple[Annotation, Answer]], source: object) -> None:
    listed, labelled = {x.vid for _, answer in results for x in answer.corpus or ()}, {x.vid for x, _ in results}
    if not listed or listed & labelled:
        return
    if len(results) >= MANY or any(same_video(x, y) for x in listed for y in labelled):  # A few may all be misses.
        raise InputError(
            f"In {source}, pred_corpus_moments name videos such as {min(listed)}, and none of the labels', such as "
            f"{min(labelled)}. Name the videos as the labels do."
        )


def _reworded(results: Sequence[tuple[Annotation, Answer]], source: object) -> list[str]:
    reworded = [x.qid for x, y in results if y.query and y.query != x.query and letters(y.query) != letters(x.query)]
    return [
        f"{source} has other sentences for {len(reworded)} queries, such as qid {qid}. {_BY_POSITION}"
        for qid in reworded[:1]
    ]
