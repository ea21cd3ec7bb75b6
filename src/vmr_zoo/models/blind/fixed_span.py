"""The same spans for every query."""

import logging
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from vmr_zoo.errors import require
from vmr_zoo.models.blind.grid import Objective, check_grid, span_grid, worth
from vmr_zoo.models.core.training_free import TrainingFreeModel
from vmr_zoo.types import Annotation, Batch, Prediction

log = logging.getLogger(__name__)


class FixedSpan(TrainingFreeModel):
    """Answers every query with the normalised span that served the training queries best.

    It reads no features and needs no checkpoint: without one, it is fitted to the training labels on the spot.

    Args:
        objective: The score to fit the first span for. Each further span adds the most to those before it.
        steps: The spans' ends are multiples of 1 / `steps` of the video.
        top_k: Spans per query.
    """

    relative_spans: Tensor
    gains: Tensor

    def __init__(self, objective: Objective = "R1@0.5", steps: int = 40, top_k: int = 10) -> None:
        super().__init__()
        self.save_hyperparameters()
        check_grid(objective, steps, top_k)
        count = min(top_k, len(span_grid(steps)))
        self.register_buffer("relative_spans", torch.zeros(count, 2))
        self.register_buffer("gains", torch.zeros(count))

    @property
    def fitted(self) -> bool:
        return bool(self.relative_spans.any())

    def prepare(self, records: Sequence[Annotation]) -> None:
        """Choose the spans, greedily."""
        if self.fitted:
            return
        windows = [torch.tensor(x.windows) / x.duration for x in records if x.windows]
        require(bool(windows), "No training query has a window to fit a span to.")
        grid, objective = span_grid(self.hparams["steps"]), self.hparams["objective"]
        gain = torch.cat([worth(grid, x, objective) for x in pad_sequence(windows, batch_first=True).split(1024)])
        taken = torch.zeros(len(grid), dtype=torch.bool)
        for rank in range(len(self.gains)):
            self.gains[rank], best = gain.mean(0).masked_fill(taken, -1).max(0)
            self.relative_spans[rank], taken[best] = grid[best], True
            gain = (gain - gain[:, best, None]).relu()
        start, end = self.relative_spans[0].tolist()
        log.info(f"The best span for {objective} on the training labels is [{start:.3g}, {end:.3g}] of the video.")

    def forward(self, batch: Batch) -> Prediction:
        if not torch.compiler.is_compiling():  # A graph cannot branch on a value.
            require(self.fitted, "The spans are not fitted yet. Call prepare(training_records).")
        scores = self.gains.expand(len(batch), -1)
        return Prediction(batch.in_seconds(self.relative_spans), scores, scores >= 0)

    def on_validation_start(self) -> None:
        if not self.fitted and (data := self._data):
            self.prepare(data.dataset("train").annotations)

    on_test_start = on_predict_start = on_validation_start
