"""The prediction files of an ensemble, matched query by query with no labels to go by."""

import json
import logging
import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple, Self

from vmr_zoo.annotations.checks import DURATION_TOLERANCE, check_answers, without_flaws
from vmr_zoo.annotations.names import plain, quoted
from vmr_zoo.annotations.prediction_layouts import CORPUS, SALIENCY, TRUTH, WINDOWS
from vmr_zoo.annotations.predictions import NOTES, parse_predictions
from vmr_zoo.annotations.rows import located, positive_duration
from vmr_zoo.annotations.unit_checks import MANY, Times
from vmr_zoo.annotations.units import answers_in_seconds
from vmr_zoo.errors import InputError, require
from vmr_zoo.metrics.matching import by_sentence, has_other_ids, letters, same_video
from vmr_zoo.types import Annotation, Answer

_KEYS = "qid", "vid", "query", WINDOWS, SALIENCY, CORPUS, NOTES, TRUTH, "vmr_zoo_format"
_DURATIONS = "duration", "videoduration"
_OTHER_UNIT = 5  # Models of one split do not end their moments this many times later than each other.

log = logging.getLogger(__name__)


class Member(NamedTuple):
    """A prediction file. Its answers and durations go by their qid as text."""

    path: Path
    unit: str | None
    answers: dict[str, Answer]
    durations: dict[str, float]
    holds: list[str]  # Of its keys for moments, highlight scores and corpus moments.

    @classmethod
    def read(cls, path: Path, unit: str | None) -> Self:
        require(path.is_file(), f"There is no file {path}. Give prediction files, such as a run's predictions.jsonl.")
        answers, windowless, rows = parse_predictions(path)
        require(bool(answers), f"{path} holds no predictions. Leave it out.")
        holds = [] if windowless else [WINDOWS]
        for key, name in {SALIENCY: "saliency", CORPUS: "corpus"}.items():
            if not (without := [x.qid for x in answers if getattr(x, name) is None]):
                holds.append(key)
            elif len(without) < len(answers):
                raise InputError(f"{path} has no {key} for qid {without[0]}. Give them for all queries or none.")
        durations, unread = {}, set()
        for answer, (location, row) in zip(answers, rows, strict=True):
            for value in (x for key, x in row.items() if plain(key) in _DURATIONS and x is not None):
                with located(path, location):
                    durations[str(answer.qid)] = positive_duration(value)
            unread |= _unread(row)
        if unread:
            log.warning(f"The ensemble leaves out {quoted(sorted(unread))} of {path}.")
        return cls(path, unit, {str(x.qid): x for x in answers}, durations, holds)

    def precedence(self) -> tuple[Any, ...]:
        """The file that says most about its queries names them. Neither its place nor its scores decide a tie."""
        queries = sorted((qid, x.vid or "", x.query or "") for qid, x in self.answers.items())
        said = sum(bool(vid) + bool(query) for _, vid, query in queries)
        return -said, -len(self.durations), queries, json.dumps(self.durations, sort_keys=True)


def matched(files: Sequence[Path], units: Sequence[str | None]) -> tuple[dict[str, Annotation], list[Member]]:
    """The queries in the order of their ids, and the files with their answers under those ids, in seconds.

    A query's video or sentence is empty if no file names it.
    """
    first, *others = sorted(map(Member.read, files, units), key=Member.precedence)
    members = [first, *(_under_ids_of(first, x) for x in others)]
    renamed = [x.path for x, y in zip(others, members[1:], strict=True) if x is not y]
    if renamed and (bare := [x.path for x in members if not any(y.vid and y.query for y in x.answers.values())]):
        raise InputError(
            f"{first.path} and {renamed[0]} give their queries different ids, and {bare[0]} could follow either. Add "
            "vid and query to its answers."
        )
    for ours, theirs in combinations(members, 2):
        _check_same_queries(ours, theirs)
    queries = {qid: _query(qid, members) for qid in sorted(first.answers, key=lambda x: (len(x), x))}
    members = [_in_seconds(x, queries) for x in members]
    _check_one_unit(members)
    return queries, members


def _unread(row: dict[str, Any]) -> set[str]:
    """A key that is a file's own name for one of ours has the same value."""
    read = [row[key] for key in _KEYS if key in row]
    others = (key for key in row if key not in _KEYS and plain(key) not in _DURATIONS)
    return {key for key in others if row[key] not in read and [row[key]] not in read}


def _under_ids_of(first: Member, member: Member) -> Member:
    """As in `evaluate`, another code base's ids give way to the video and the sentence, if those all match."""
    queries = {qid: _query(qid, [first]) for qid in first.answers}
    if has_other_ids(member.answers, queries):
        with suppress(InputError):  # The comparison by id will name a query that differs.
            answers = by_sentence([*member.answers.values()], [*queries.values()], False, member.path, first.path)
            known = defaultdict(list)
            for qid, duration in member.durations.items():
                known[member.answers[qid].query].append((member.answers[qid].vid or "", duration))
            durations = {
                qid: y for qid, x in answers.items() for vid, y in known[x.query] if same_video(vid, x.vid or "")
            }
            return member._replace(answers=answers, durations=durations)
    return member


def _check_same_queries(ours: Member, theirs: Member) -> None:
    remedy = "Give predictions for the same split."
    for has, lacks in ((ours, theirs), (theirs, ours)):
        if lost := [qid for qid in has.answers if qid not in lacks.answers]:
            raise InputError(
                f"{lacks.path} has no answer to {len(lost)} of the queries of {has.path}, such as qid {lost[0]}. "
                + remedy
            )

    def refuse(qid: str, what: str, one: object, other: object, remedy: str = remedy) -> None:
        difference = f"{one!r:.80} in {ours.path}, and {other!r:.80} in {theirs.path}"
        raise InputError(f"For qid {qid}, {what} is {difference}. {remedy}")

    for qid, x in ours.answers.items():
        y, durations = theirs.answers[qid], [member.durations.get(qid, math.nan) for member in (ours, theirs)]
        if x.vid and y.vid and not _is_one_video(x.vid, y.vid):
            refuse(qid, "the video", x.vid, y.vid)
        if x.query and y.query and letters(x.query) != letters(y.query):
            refuse(qid, "the sentence", x.query, y.query, f"{remedy} If one is a paraphrase, remove its key.")
        if abs(durations[0] - durations[1]) > DURATION_TOLERANCE:
            refuse(qid, "the duration", durations[0], durations[1], "Give each video's whole duration, in seconds.")
        if x.saliency and y.saliency:
            one, other = len(x.saliency), len(y.saliency)
            if abs(one - other) > max(2, one / 10, other / 10):  # Features often differ by a clip or two.
                refuse(qid, "the number of clips", one, other, f"Score the same clips, or remove {SALIENCY}.")


def _is_one_video(ours: str, theirs: str) -> bool:
    """A QVHighlights vid is a YouTube id with the times of its part."""
    return same_video(ours, theirs) or ours.startswith(f"{theirs}_") or theirs.startswith(f"{ours}_")


def _query(qid: str, members: Sequence[Member]) -> Annotation:
    answers = [x.answers[qid] for x in members]
    return Annotation(
        next((x.qid for x in answers if isinstance(x.qid, int)), qid),
        next((x.vid for x in answers if x.vid), ""),
        next((x.query for x in answers if x.query), ""),
        next((x.durations[qid] for x in members if qid in x.durations), math.nan),
    )


def _in_seconds(member: Member, queries: dict[str, Annotation]) -> Member:
    """Also with the ensemble's names for the videos of its corpus moments."""
    names = {x.vid: queries[qid].vid for qid, x in member.answers.items()}
    results = []
    for qid, query in queries.items():
        answer = member.answers[qid]
        corpus = answer.corpus and [x._replace(vid=names.get(x.vid, x.vid)) for x in answer.corpus]
        named = replace(query, vid=query.vid or f"qid {qid}")  # The conversion finds a duration by its video.
        results.append((named, answer._replace(corpus=corpus)))
    results = answers_in_seconds(results, member.unit, member.path)
    times = Times(member.path, member.unit, "--prediction_unit")
    for warning in check_answers(results, times, Times(member.path, "seconds")):
        log.warning(warning)
    return member._replace(answers={qid: without_flaws(x) for qid, (_, x) in zip(queries, results, strict=True)})


def _check_one_unit(members: Sequence[Member]) -> None:
    """With no durations, only the other files can show that one is in frames or fractions."""
    ends = [(x, [y.moments[0].end for y in x.answers.values() if y.moments and y.moments[0].end > 0]) for x in members]
    usual = sorted(((median(own), x) for x, own in ends if len(own) >= MANY), key=lambda pair: pair[0])
    for (early, ours), (late, theirs) in combinations(usual, 2):
        require(
            late <= _OTHER_UNIT * early or bool(ours.unit and theirs.unit),
            f"First moments usually end at {early:g} in {ours.path}, and at {late:g} in {theirs.path}, so the two may "
            "be in different units. Name each file's with --prediction_unit.",
        )
