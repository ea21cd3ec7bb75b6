"""Every metric of `evaluate` for each query, from which a report takes its means and its intervals."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import pandas as pd
import torch
from torch import Tensor

from vmr_zoo.metrics.corpus import corpus_scores
from vmr_zoo.metrics.highlights import Rated, rated_videos, video_scores
from vmr_zoo.metrics.moments import BUCKETS
from vmr_zoo.metrics.rejection import AUROC, REJECTION_ACCURACY, confidences, outranked, rejected
from vmr_zoo.metrics.scoring import after_rejection, binned, highlight_scores, moment_scores, window_groups
from vmr_zoo.types import Annotation, Answer

Results = Sequence[tuple[Annotation, Answer]]
Part = tuple[Results, dict[str, Tensor]]  # Some queries, and the metrics that count just those.


def per_query(
    results: Results, windowless: bool = False, by: Iterable[str] = (), min_score: float | None = None
) -> pd.DataFrame:
    """In percent, by video and qid, and NaN where a metric does not count a query. A column's mean is `evaluate`'s.

    Args:
        by: "length" or "position", to add those bins, with names such as `mAP-0-5s`.
    """
    rated = rated_videos(results)
    parts = [
        pd.DataFrame({name: 100 * x.numpy() for name, x in scores.items()}, _index(counted))
        for counted, scores in (_by_domain(rated) if rated else _parts(results, windowless, by, min_score))
    ]
    return pd.concat([pd.DataFrame(index=_index(results)), *parts], axis=1).sort_index()


def _index(results: Results) -> pd.MultiIndex:
    columns = [x.vid for x, _ in results], [str(x.qid) for x, _ in results]
    return pd.MultiIndex.from_arrays([pd.Index(x, dtype=str) for x in columns], names=["vid", "qid"])


def _parts(results: Results, windowless: bool, by: Iterable[str], min_score: float | None) -> Iterator[Part]:
    present = [x for x in results if not x[0].has_no_moment]
    absent = [] if windowless else [x for x in results if x[0].has_no_moment]
    if present and not windowless:
        kept = after_rejection(present, min_score)
        groups = window_groups(kept)
        bins = {f"-{bucket}" if bucket else "": [x.within(bucket) for x in groups] for bucket in (None, *BUCKETS)}
        bins |= {f"-{name}": within for kind in by for name, within in binned(kept, kind).items()}
        for suffix, within in bins.items():
            counted = [kept[index] for index in sorted(torch.cat([x.indices for x in within]).tolist())]
            yield counted, {name + suffix: x for name, x in moment_scores(within).items()}
    if present:
        yield [(x, y) for x, y in present if x.ratings and y.saliency is not None], highlight_scores(present)
        yield present, corpus_scores(present)
    if absent:
        negatives = confidences([answer.moments for _, answer in absent])
        yield absent, {REJECTION_ACCURACY: rejected(negatives, min_score).double()}
        if present:
            yield present, {AUROC: outranked(confidences([answer.moments for _, answer in present]), negatives)}


def _by_domain(results: Rated) -> Iterator[Part]:
    """The overall score is a mean over domains, so a video weighs the more, the smaller its domain is."""
    ((name, scores),) = video_scores(results).items()
    sizes = Counter(label.domain for label, _ in results)
    yield results, {name: scores * scores.new_tensor([len(results) / len(sizes) / sizes[x.domain] for x, _ in results])}
    for domain in sorted(sizes):
        indices = [index for index, (label, _) in enumerate(results) if label.domain == domain]
        yield [results[index] for index in indices], {f"{name}-{domain}": scores[indices]}
