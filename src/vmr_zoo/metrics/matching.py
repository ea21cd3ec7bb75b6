"""Matching answers to labels where their ids are another code base's own: by video and sentence, or by ground truth."""

import logging
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import cycle
from typing import TypeVar
from unicodedata import normalize

from vmr_zoo.errors import InputError
from vmr_zoo.types import Annotation, Answer

T = TypeVar("T", Answer, Annotation)
_Claim = tuple[list[Answer], list[Annotation]]  # Some answers, and the labels that they could be for.

log = logging.getLogger(__name__)


def letters(sentence: str) -> str:
    """What is left of a sentence without case, spaces and punctuation."""
    return re.sub(r"\W", "", normalize("NFKC", sentence).casefold())


def same_video(ours: str, theirs: str) -> bool:
    """Whether two names differ in no more than a file's suffix, leading folders and ActivityNet's "v_"."""
    return all(x == y for x, y in zip(_parts(ours)[::-1], _parts(theirs)[::-1], strict=False))


def has_other_ids(answers: Mapping[str, Answer], labels: Mapping[str, Annotation]) -> bool:
    """Whether the videos and sentences say more than the ids do, which may be equal to the labels' by chance."""
    if not any(x.vid and x.query for x in answers.values()):
        return False
    if answers.keys().isdisjoint(labels):
        return True
    mismatched = {qid: x for qid, x in answers.items() if qid not in labels or not _is_same_query(x, labels[qid])}
    known = {*map(_key, labels.values())} if mismatched else set()
    # An answer beyond the labels may repeat the sentence of one that has its own answer already.
    unanswered = {_key(x) for qid, x in labels.items() if qid not in answers or qid in mismatched}
    misplaced = sum(_key(x) in unanswered for x in mismatched.values())
    # A paraphrase or a shuffled sentence keeps its id and its video, and a few of those equal another label by chance.
    reworded = sum(
        _key(x) not in known and qid in labels and _key(x)[0] == _key(labels[qid])[0] for qid, x in mismatched.items()
    )
    return misplaced > reworded


def under_ids_of(
    labels: Mapping[str, Annotation], answers: dict[str, Answer], subset: bool, source: object, annotations: object
) -> dict[str, Answer]:
    """The answers by their labels' ids. Those with no sure label are refused, or with `subset` left out."""
    given, records = [*answers.values()], [*labels.values()]
    if has_other_ids(answers, labels):
        return by_sentence(given, records, subset, source, annotations)
    if given and all(x.reading.truth and not (x.vid and x.query) for x in given):
        fitting = [qid in labels and not has_other_truth(x, labels[qid]) for qid, x in answers.items()]
        claims = [] if all(fitting) else _by_truth(given, records)
        if answers.keys().isdisjoint(labels) or sum(len(x) for x, own in claims if own) > sum(fitting):
            return _matched(claims, records, subset, source, annotations, "ground truth")
    return answers


def has_other_truth(answer: Answer, label: Annotation) -> bool:
    """Whether the answer's file has windows for it that the label lacks. Some tools keep them in float16."""
    return _distance(answer, label) > 0.06 + max((end for _, end in answer.reading.truth), default=0) / 1000


def _distance(answer: Answer, label: Annotation) -> float:
    """In seconds. One release of a benchmark may clip its windows to the video, where another does not."""
    length = (answer.reading.duration or math.inf) if math.isnan(label.duration) else label.duration
    gaps = (
        min((max(abs(a - c), abs(min(b, length) - min(d, length))) for c, d in label.windows), default=0)
        for a, b in answer.reading.truth
    )
    return max(gaps, default=0)


def by_sentence(
    answers: Sequence[Answer], labels: Sequence[Annotation], subset: bool, source: object, annotations: object
) -> dict[str, Answer]:
    """`under_ids_of`, by video and sentence."""
    labelled = _grouped(labels)
    claims = [x for key, group in _grouped(answers).items() for x in _claims(group, labelled.get(key, []))]
    return _matched(claims, labels, subset, source, annotations, "video and sentence")


def _by_truth(answers: Sequence[Answer], labels: Sequence[Annotation]) -> list[_Claim]:
    """For a file that names neither video nor sentence, as Time-R1's. Labels with the same windows score the same."""
    is_timed = all(x.duration > 0 for x in labels) and all(x.reading.duration for x in answers)

    def key(windows: Iterable[tuple[float, float]], duration: float | None) -> tuple[float, ...]:
        length = duration if duration and is_timed else math.inf
        return *(round(min(time, length), 2) for x in windows for time in x), round(length, 1)

    claims: dict[tuple[float, ...], _Claim] = defaultdict(lambda: ([], []))
    for answer in sorted(answers, key=_place):
        claims[key(answer.reading.truth, answer.reading.duration)][0].append(answer)
    for label in labels:
        claims[key(label.windows, label.duration)][1].append(label)
    return [
        ([answer], own[number : number + 1]) for group, own in claims.values() for number, answer in enumerate(group)
    ]


def _place(answer: Answer) -> tuple[int, str]:
    """Such files number their queries in the labels' order, but write them in shards."""
    digits = (qid := str(answer.qid))[len(qid.rstrip("0123456789")) :]
    return len(digits), digits


def _matched(
    claims: Iterable[_Claim], labels: Sequence[Annotation], subset: bool, source: object, annotations: object, by: str
) -> dict[str, Answer]:
    matched: dict[str, Answer] = {}
    strays: list[Answer] = []
    unsure: list[Answer] = []
    for answers, candidates in claims:
        if not candidates:
            strays += answers
        elif _any_order_will_do(answers, candidates) and not any(str(x.qid) in matched for x in candidates):
            # A file that is keyed by video, sentence and window has one answer for the labels that share all three.
            given = cycle(answers) if len(answers) == 1 and answers[0].reading.truth else answers
            for label, answer in zip(candidates, given, strict=False):
                matched[str(label.qid)] = answer._replace(qid=label.qid, vid=label.vid)
        else:
            unsure += answers
    problems = {
        f"{annotations} has no query with the {by.replace('and', 'and the')} of": strays,
        f"A sentence comes twice in one video, so nothing tells which label of {annotations} belongs to": unsure,
    }
    for problem, lost in ((problem, lost) for problem, lost in problems.items() if lost):
        example = f"{lost[0].query!r:.80} in {lost[0].vid}" if lost[0].query else f"qid {lost[0].qid}"
        message = f"{problem} {len(lost)} answers in {source}, such as {example}."
        if not (subset and matched) and len(matched) < len(labels):
            remedy = "Give them the labels' qids, or leave them out with --subset." if matched or unsure else ""
            raise InputError(f"{message} {remedy or 'Are they of the same split?'}")
        log.warning(f"{message} They are left out.")
    log.info(f"{source} has other ids than the labels, so {len(matched)} answers were matched by {by}.")
    return matched


def _parts(vid: str) -> list[str]:
    """A suffix starts with a letter: the ids of QVHighlights end in a number such as ".0"."""
    *folders, name = re.split(r"[/\\]", normalize("NFC", vid))
    return [*folders, re.sub(r"^v_|\.([a-zA-Z]\w{1,3}|3gp)$", "", name)]


def _key(query: Answer | Annotation) -> tuple[str, str]:
    return _parts(query.vid or "")[-1], letters(query.query or "")


def _is_same_query(answer: Answer, label: Annotation) -> bool:
    return (answer.vid, answer.query) == (label.vid, label.query) or _key(answer) == _key(label)


def _grouped(queries: Sequence[T]) -> dict[tuple[str, str], list[T]]:
    groups = defaultdict(list)
    for query in queries:
        groups[_key(query)].append(query)
    return groups


def _claims(answers: Sequence[Answer], labels: Sequence[Annotation]) -> list[_Claim]:
    """Of one sentence. The file's own copy of the ground truth chooses among its labels, and then its exact wording."""
    claims = defaultdict(list)
    for answer in answers:
        indices = [n for n, x in enumerate(labels) if same_video(x.vid, answer.vid or "")]
        if len(indices) > 1 and (near := [n for n in indices if not has_other_truth(answer, labels[n])]):
            distances = [_distance(answer, labels[n]) for n in near]
            least = min(distances)
            indices = [n for n, x in zip(near, distances, strict=True) if x == least]
        exact = [n for n in indices if labels[n].query.strip() == (answer.query or "").strip()]
        claims[tuple(exact or indices)].append(answer)
    return [(own, [labels[n] for n in indices]) for indices, own in claims.items()]


def _any_order_will_do(answers: Sequence[Answer], labels: Sequence[Annotation]) -> bool:
    """Whether every way to pair them gives the same scores."""
    if len(answers) > len(labels):  # Shards that overlap repeat their lines.
        return bool(answers[0].reading.truth) and all(x.moments == answers[0].moments for x in answers)
    first = labels[0]
    same_labels = all((x.vid, x.windows, x.ratings) == (first.vid, first.windows, first.ratings) for x in labels)
    given = [(x.moments, x.saliency, x.corpus, x.exist_score) for x in answers]
    same_answers = all(x == given[0] for x in given)
    return same_labels or (same_answers and len(answers) == len(labels))
