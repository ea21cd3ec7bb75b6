"""Every metric of `evaluate` for each query, from which a report takes its means and its intervals."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import pandas as pd
import torch
from torch import Tensor

from vmr_zoo.metrics.breakdown import EDGES, binned, by_field, within_field
from vmr_zoo.metrics.corpus import corpus_scores
from vmr_zoo.metrics.highlights import Rated, rated_videos, video_scores
from vmr_zoo.metrics.moments import BUCKETS
from vmr_zoo.metrics.rejection import AUROC, REJECTION_ACCURACY, rejections
from vmr_zoo.metrics.scoring import after_rejection, highlight_scores, moment_scores, presence, window_groups
from vmr_zoo.metrics.sets import set_scores
from vmr_zoo.types import Annotation, Answer

Results = Sequence[tuple[Annotation, Answer]]
Part = tuple[Results, dict[str, Tensor]]  # Some queries, and the metrics that count just those.


def per_query(
    results: Results,
    windowless: bool = False,
    by: Sequence[str] = (),
    min_score: float | None = None,
    negatives: Results = (),
) -> pd.DataFrame:
    """In percent, by video and qid, and NaN where a metric does not count a query. A column's mean is `evaluate`'s.

    Args:
        by: "length" or "position", to add those bins, with names such as `mAP-0-5s`. Any other is a field of the
            labels, and adds names such as `mAP:query_modality=audio`.
        negatives: Further queries with no moment. They count with every value of a field.
    """
    bins, rated, whole = [x for x in by if x in EDGES], rated_videos(results), [*results, *negatives]
    found = [*(_by_domain(rated) if rated else _parts(whole, windowless, bins, min_score))]
    if not (rated or windowless):
        found.append((results, set_scores(results, min_score)))
    parts = [pd.DataFrame({name: 100 * x.numpy() for name, x in scores.items()}, _index(own)) for own, scores in found]
    for field in (x for x in by if x not in EDGES):
        for value, own in by_field(results, field).items():
            table = per_query(own, windowless, bins, min_score, negatives)
            parts.append(table.set_axis([within_field(x, field, value) for x in table], axis=1))
    return pd.concat([pd.DataFrame(index=_index(whole)), *parts], axis=1).sort_index()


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
        answers = [answer for _, answer in absent]
        yield absent, {REJECTION_ACCURACY: rejections(answers, min_score)}
        if present:
            yield present, {AUROC: presence(present, answers)}


def _by_domain(results: Rated) -> Iterator[Part]:
    """The overall score is a mean over domains, so a video weighs the more, the smaller its domain is."""
    ((name, scores),) = video_scores(results).items()
    sizes = Counter(label.domain for label, _ in results)
    yield results, {name: scores * scores.new_tensor([len(results) / len(sizes) / sizes[x.domain] for x, _ in results])}
    for domain in sorted(sizes):
        indices = [index for index, (label, _) in enumerate(results) if label.domain == domain]
        yield [results[index] for index in indices], {f"{name}-{domain}": scores[indices]}
