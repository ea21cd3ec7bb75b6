"""Several models' answers to one query, as one. Neither the models' order nor the scale of their scores counts."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch

from vmr_zoo.postprocessing.ranking import Candidates, Voting
from vmr_zoo.spans import iou
from vmr_zoo.types import CorpusMoment, Moment

# At a half or less, a model's first moment outvotes all its others together. So where all agree, it stays the first.
_DECAY = 0.5
_TOP_K = 10
_INSTANT = 1e-4  # The seconds that an empty span is given, so that it can vote for itself.


def voted(rankings: Sequence[Sequence[Moment]]) -> list[Moment]:
    """As `voted_in_corpus`, within one video."""
    return [Moment(*x[1:]) for x in voted_in_corpus([[CorpusMoment("", *x) for x in own] for own in rankings])]


def voted_in_corpus(rankings: Sequence[Sequence[CorpusMoment]]) -> list[CorpusMoment]:
    """The winners of `Voting` among each model's moments, of which each has half the votes of the one listed before.

    The first one's score is the models' agreement: the mean, over them, of its best IoU with a moment of theirs, halved
    for each place that this lies below their first. The others' scores are less, in proportion to their votes.
    """
    places = defaultdict(list)
    for ranking in rankings:
        for place, moment in enumerate(ranking):
            places[moment[:3]].append(place)
    if not places:
        return []
    moments = sorted(places)  # Ties then fall alike in any order of the models.
    spans = _on_one_timeline(moments)
    logits = torch.from_numpy(np.array([np.logaddexp.reduce(np.sort(places[x]) * math.log(_DECAY)) for x in moments]))
    top_k = min(len(moments), max(_TOP_K, *map(len, rankings)))
    ranked = Voting(exactness=1).rank(Candidates(spans[None], logits[None], logits[None].exp()), top_k)
    winners, votes = ranked.spans[ranked.mask], ranked.scores[ranked.mask].tolist()

    overlap = dict(zip(moments, iou(winners[0], spans).tolist(), strict=True))
    support = [max((overlap[x[:3]] * _DECAY**n for n, x in enumerate(own)), default=0) for own in rankings]
    agreement = math.fsum(support) / len(rankings)
    moment_at = dict(zip(map(tuple, spans.tolist()), moments, strict=True))
    return [
        CorpusMoment(*moment_at[tuple(span)], float(f"{agreement * count / votes[0]:.6g}"))
        for span, count in zip(winners.tolist(), votes, strict=True)
    ]


def mean_saliency(curves: Sequence[Sequence[float]]) -> list[float]:
    """Each clip's mean z-score within its video, over the curves that reach it."""
    table = np.full((len(curves), max(map(len, curves))), np.nan)
    for row, curve in zip(table, map(np.array, curves), strict=True):
        row[: len(curve)] = (curve - curve.mean()) / curve.std() if len(curve) and np.ptp(curve) else 0
    return (np.nanmean(np.sort(table, axis=0), axis=0).round(6) + 0.0).tolist()  # The sum turns -0.0 into 0.0.


def _on_one_timeline(moments: Sequence[tuple[str, float, float]]) -> torch.Tensor:
    """(moments, 2) spans, with one video after another."""
    stride = max(end for _, _, end in moments) - min(start for _, start, _ in moments) + 1
    offsets = {vid: n * stride for n, vid in enumerate(dict.fromkeys(vid for vid, _, _ in moments))}
    spans = [(offsets[vid] + start, offsets[vid] + max(end, start + _INSTANT)) for vid, start, end in moments]
    return torch.tensor(spans, dtype=torch.float64)
