"""Matching answers to labels by video and sentence, where their ids are another code base's own."""

import logging
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TypeVar
from unicodedata import normalize

from vmr_zoo.errors import InputError
from vmr_zoo.types import Annotation, Answer

T = TypeVar("T", Answer, Annotation)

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


def by_sentence(
    answers: Sequence[Answer], labels: Sequence[Annotation], subset: bool, source: object, annotations: object
) -> dict[str, Answer]:
    """The answers under their labels' ids. Those with no sure label are refused, or with `subset` left out."""
    labelled, matched = _grouped(labels), {}
    strays: list[Answer] = []
    unsure: list[Answer] = []
    for key, group in _grouped(answers).items():
        for indices, claims in _claims(group, labelled.get(key, [])).items():
            candidates = [labelled[key][index] for index in indices]
            if not candidates:
                strays += claims
            elif _any_order_will_do(claims, candidates) and not any(str(x.qid) in matched for x in candidates):
                for label, answer in zip(candidates, claims, strict=False):
                    matched[str(label.qid)] = answer._replace(qid=label.qid, vid=label.vid)
            else:
                unsure += claims
    problems = {
        f"{annotations} has no query with the video and the sentence of": strays,
        f"A sentence comes twice in one video, so nothing tells which label of {annotations} belongs to": unsure,
    }
    for problem, lost in ((problem, lost) for problem, lost in problems.items() if lost):
        message = f"{problem} {len(lost)} answers in {source}, such as {lost[0].query!r:.80} in {lost[0].vid}."
        if not (subset and matched):
            remedy = "Give them the labels' qids, or leave them out with --subset." if matched or unsure else ""
            raise InputError(f"{message} {remedy or 'Are they of the same split?'}")
        log.warning(f"{message} They are left out.")
    log.info(f"{source} has other ids than the labels, so {len(matched)} answers were matched by video and sentence.")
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


def _claims(answers: Sequence[Answer], labels: Sequence[Annotation]) -> dict[tuple[int, ...], list[Answer]]:
    """The answers, by the indices of the labels that each could be for. A sentence as it was typed comes first."""
    claims = defaultdict(list)
    for answer in answers:
        indices = [n for n, x in enumerate(labels) if same_video(x.vid, answer.vid or "")]
        exact = [n for n in indices if labels[n].query.strip() == (answer.query or "").strip()]
        claims[tuple(exact or indices)].append(answer)
    return claims


def _any_order_will_do(answers: Sequence[Answer], labels: Sequence[Annotation]) -> bool:
    """Whether every way to pair them gives the same scores."""
    if len(answers) > len(labels):
        return False
    first = labels[0]
    same_labels = all((x.vid, x.windows, x.ratings) == (first.vid, first.windows, first.ratings) for x in labels)
    given = [(x.moments, x.saliency, x.corpus) for x in answers]
    same_answers = all(x == given[0] for x in given)
    return same_labels or (same_answers and len(answers) == len(labels))
