"""The torchmetrics class through which a model scores a whole validation or test pass."""

import warnings
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, zip_longest
from typing import NamedTuple

import torch
from torch import Tensor, distributed
from torchmetrics import Metric

from vmr_zoo.errors import require
from vmr_zoo.losses.targets import clip_targets
from vmr_zoo.metrics.highlights import HighlightMAP, HitAtOne
from vmr_zoo.metrics.rejection import PresenceAUROC, RejectionAccuracy
from vmr_zoo.metrics.scoring import HEADLINE, by_dataset, means, score
from vmr_zoo.metrics.sets import SET_METRICS, SetIoU, SetPrecision, set_scores
from vmr_zoo.postprocessing.answers import answers
from vmr_zoo.spans import iou
from vmr_zoo.types import Annotation, Answer, Batch, Prediction

Results = list[tuple[Annotation, Answer]]


class _Query(NamedTuple):
    annotation: Annotation
    answer: Answer
    ratios: dict[str, list[float]]  # A numerator and a denominator. A pass reports the ratio of their sums.
    centres: list[float]  # Of a generator's proposals, in normalised coordinates. None come from a video in chunks.


class Evaluator(Metric):
    """Collects a pass's answers, and scores them as `evaluate` does. Every model holds one as `model.evaluator`.

    It keeps each query once, however many processes share the pass, where torchmetrics' own synchronisation would also
    count the queries that a distributed sampler repeats.

    Attributes:
        reported: The names of the standard scores that `compute` gives, where they apply.
        split: What a warning calls the queries, such as "val".
        datasets: Those whose queries' ids begin with `NAME/`. Each also gets its own scores, such as `NAME/mAP`.
    """

    is_differentiable = False
    full_state_update = False

    def __init__(self) -> None:
        super().__init__(sync_on_compute=False, compute_with_cache=False)
        self.reported: Sequence[str] = HEADLINE
        self.split = "scored"
        self.datasets: Sequence[str] = ()
        self._added: dict[str, Metric] = {}
        self._queries: list[_Query] = []

    def add(self, name: str, metric: Metric) -> None:
        """Also log this metric after each pass, as `val/NAME` or `test/NAME`.

        Its `update(preds, target)` gets a list of tensors each, with an entry for each labelled query: its (moments, 3)
        starts, ends and scores, best first, and its (windows, 2) ground truth. The zoo's highlight metrics get saliency
        scores and ratings instead.
        """
        require(isinstance(metric, Metric), f"{name} must be a torchmetrics Metric, such as RecallAtIoU(1, 0.9).")
        require(name not in (*HEADLINE, *self._added), f"The evaluator has a score called {name} already.")
        metric.distributed_available_fn = _never  # It sees the queries of all processes, so it must not sync.
        self._added[name] = metric

    def update(self, batch: Batch, prediction: Prediction, loss: Tensor | None = None) -> None:
        """Take in a batch's answers, and its loss if that is to be reported."""
        ratios = _diagnostics(batch, prediction)
        centres: list[list[float]] = [[]] * len(batch)
        if loss is not None:
            ratios["loss"] = loss.expand(len(batch)), torch.ones_like(batch.duration)
        if prediction.proposals is not None:
            centres = batch.relative(prediction.proposals).mean(-1).tolist()
        columns = {name: torch.stack([x.float() for x in pair], dim=1).tolist() for name, pair in ratios.items()}
        for index, result in enumerate(zip(batch.annotations, answers(batch, prediction), strict=True)):
            self._queries.append(_Query(*result, {name: x[index] for name, x in columns.items()}, centres[index]))

    def gather(self, processes: int) -> None:
        """Give every process all queries, in the split's order. All processes must call it."""
        if processes == 1:
            return
        shards: list[list[_Query]] = [[] for _ in range(processes)]
        with torch.inference_mode(False):  # Gloo cannot write to inference tensors.
            distributed.all_gather_object(shards, self._queries)
        # A distributed sampler deals the queries out in turn, and repeats the first ones to fill the last round.
        queries: dict[int | str, _Query] = {}
        for query in filter(None, chain.from_iterable(zip_longest(*shards))):
            queries.setdefault(query.annotation.qid, query)
        self._queries = list(queries.values())

    def compute(self) -> dict[str, float]:
        """The scores by name, in percent."""
        values, results = self._ratios(), self.results
        if (centres := torch.tensor([x.centres for x in self._queries if x.centres])).numel():
            values["centre-spread"] = 100 * centres.std(0, correction=0).mean().item()
        if not (labelled := [result for result in results if result[0].is_labelled]):
            return values
        if len(labelled) < len(results):
            count = f"{len(results) - len(labelled)} of {len(results)}"
            warnings.warn(f"{count} {self.split} queries have no window. The scores are the others'.", stacklevel=1)
        for prefix, own in by_dataset(labelled, self.datasets).items():
            values |= {prefix + name: x for name, x in self._scores(own).items()}
        return values

    def _scores(self, labelled: Results) -> dict[str, float]:
        scores = score(labelled) | (means(set_scores(labelled)) if {*SET_METRICS} & {*self.reported} else {})
        values = {name: value for name in self.reported if (value := scores.get(name)) is not None}
        return values | {name: _computed(metric, labelled) for name, metric in self._added.items()}

    def reset(self) -> None:
        """Forget the last pass."""
        super().reset()
        self._queries = []

    @property
    def results(self) -> Results:
        """Each query of the pass, with its answer."""
        return [(x.annotation, x.answer) for x in self._queries]

    def latest(self, count: int) -> list[Answer]:
        """The answers that came last."""
        return [x.answer for x in self._queries[-count:]]

    def _ratios(self) -> dict[str, float]:
        pairs = defaultdict(list)
        for query in self._queries:
            for name, pair in query.ratios.items():
                pairs[name].append(pair)
        sums = {name: [sum(column) for column in zip(*rows, strict=True)] for name, rows in pairs.items()}
        return {name: part / whole for name, (part, whole) in sums.items() if whole}


def _diagnostics(batch: Batch, prediction: Prediction) -> dict[str, tuple[Tensor, Tensor]]:
    """How much a noise mask keeps, and whether any proposal is right, as (batch,) numerators and denominators."""
    ratios = {}
    if prediction.kept is not None:
        groups = {"clips-kept": batch.video_mask}
        if batch.window_mask.any():
            groups["true-clips-kept"] = clip_targets(batch).foreground
        ratios = {name: (100 * (prediction.kept & x).sum(1), x.sum(1)) for name, x in groups.items()}
    if prediction.proposals is not None:
        hits = (iou(prediction.proposals[:, :, None], batch.windows[:, None]) >= 0.5) & batch.window_mask[:, None]
        counted = hits.new_tensor([bool(x.windows) and not x.has_no_moment for x in batch.annotations])
        ratios["best-of-K@0.5"] = 100 * hits.flatten(1).any(1), counted
    return ratios


def _never() -> bool:
    return False


def _computed(metric: Metric, results: Results) -> float:
    if not isinstance(metric, RejectionAccuracy | PresenceAUROC | SetIoU | SetPrecision):
        results = [(x, answer) for x, answer in results if not x.has_no_moment]
    preds: list[object]
    target: list[object]
    if isinstance(metric, HighlightMAP | HitAtOne):
        rated = [(x, answer) for x, answer in results if x.ratings and answer.saliency is not None]
        preds, target = [answer.saliency for _, answer in rated], [x.rating_table() for x, _ in rated]
    else:
        preds = [torch.tensor(answer.moments, dtype=torch.float64).view(-1, 3) for _, answer in results]
        target = [torch.tensor(x.windows, dtype=torch.float64).view(-1, 2) for x, _ in results]
    metric.reset()
    metric.update(preds, target)
    return float(metric.compute())
