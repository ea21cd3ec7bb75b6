"""Blind baselines: what a benchmark gives away to a model that never sees the video."""

import logging
from collections.abc import Sequence
from typing import Any, Literal, get_args

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from vmr_zoo.components.masking import masked_mean
from vmr_zoo.components.words import WordEmbedding
from vmr_zoo.data.mixed import SplitDataset
from vmr_zoo.errors import require, require_positive
from vmr_zoo.models.base import MomentModel
from vmr_zoo.models.optimizers import ScheduledAdamW
from vmr_zoo.models.training_free import TrainingFreeModel
from vmr_zoo.parts import Part, build, part
from vmr_zoo.postprocessing import NMS, Candidates, PostProcessor
from vmr_zoo.spans import iou
from vmr_zoo.types import Annotation, Batch, Prediction

__all__ = ["FixedSpan", "QueryOnly"]

Objective = Literal["R1@0.1", "R1@0.3", "R1@0.5", "R1@0.7", "mIoU"]
MAX_STEPS = 100

POSTPROCESSOR = part(NMS, threshold=0.5)
OPTIMIZER = part(ScheduledAdamW, lr=3e-3, weight_decay=0.01, schedule="cosine")
SHORT_NAMES = {"nms_threshold": "postprocessor.threshold", "top_k": "postprocessor.top_k", "lr": "optimizer.lr"}

log = logging.getLogger(__name__)


def check_grid(objective: Objective, steps: int) -> None:
    require(objective in get_args(Objective), f"Choose an objective among {get_args(Objective)}, not {objective!r}.")
    require(1 <= steps <= MAX_STEPS, f"steps must lie between 1 and {MAX_STEPS}, but is {steps}.")


def span_grid(steps: int) -> Tensor:
    """(spans, 2): every span whose ends are multiples of 1 / `steps` of the video."""
    return torch.triu_indices(steps + 1, steps + 1, offset=1).T / steps


def span_scores(grid: Tensor, relative_windows: Tensor, objective: Objective) -> Tensor:
    """(queries, spans): what each span would score as the answer to each query, in [0, 1].

    Args:
        relative_windows: (queries, windows, 2). Padding is [0, 0], which overlaps nothing.
    """
    best = iou(grid[:, None], relative_windows[:, None]).amax(2)
    if objective == "mIoU":
        return best
    # Spans and labels often meet exactly on the threshold, where float32 must not decide.
    return (best >= float(objective.removeprefix("R1@")) - 1e-6).float()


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
        check_grid(objective, steps)
        require_positive(top_k=top_k)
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
        gain = torch.cat([span_scores(grid, x, objective) for x in pad_sequence(windows, batch_first=True).split(1024)])
        taken = torch.zeros(len(grid), dtype=torch.bool)
        for rank in range(len(self.gains)):
            self.gains[rank], best = gain.mean(0).masked_fill(taken, -1).max(0)
            self.relative_spans[rank], taken[best] = grid[best], True
            gain = (gain - gain[:, best, None]).relu()
        start, end = self.relative_spans[0].tolist()
        log.info(f"The best span for {objective} on the training labels is [{start:.3g}, {end:.3g}] of the video.")

    def adapt(self, dataset: SplitDataset) -> None:
        self.relative_spans.zero_()
        self.prepare(dataset.annotations)

    def forward(self, batch: Batch) -> Prediction:
        if not torch.compiler.is_compiling():  # A graph cannot branch on a value.
            require(self.fitted, "The spans are not fitted yet. Call prepare(training_records).")
        scores = self.gains.expand(len(batch), -1)
        return Prediction(batch.in_seconds(self.relative_spans), scores, scores >= 0)

    def on_validation_start(self) -> None:
        if not self.fitted and (data := self.datamodule):
            self.prepare(data.dataset("train").annotations)

    on_test_start = on_predict_start = on_validation_start


class QueryOnly(MomentModel):
    """Guesses where in a video such a sentence tends to lie: "opens" early, "finally" late. It reads no features.

    The mean of learned word vectors goes through an MLP, which estimates the score of each span on a grid.

    Args:
        objective: The score to estimate.
        steps: The spans' ends are multiples of 1 / `steps` of the video.
        hidden_dim: The width of the word vectors and of the MLP.
        vocabulary_size: The largest number of words in the vocabulary.
        dropout: The dropout rate on the sentence's vector.
        postprocessor: It ranks the grid's spans.
        optimizer: `ScheduledAdamW`, or a class of `torch.optim`.
        short_names: `top_k`, `nms_threshold` and `lr`, which are settings of those parts.
    """

    short_names = SHORT_NAMES
    grid: Tensor

    def __init__(
        self,
        objective: Objective = "R1@0.5",
        steps: int = 40,
        *,
        hidden_dim: int = 64,
        vocabulary_size: int = 8000,
        dropout: float = 0.3,
        postprocessor: Part = POSTPROCESSOR,
        optimizer: Part = OPTIMIZER,
        **short_names: Any,
    ) -> None:
        super().__init__()
        settings, self.objective = self.save_settings(), objective
        require_positive(hidden_dim=hidden_dim)
        check_grid(objective, steps)
        self.register_buffer("grid", span_grid(steps), persistent=False)
        self.words = WordEmbedding(vocabulary_size, hidden_dim)
        self.head = nn.Sequential(
            nn.Dropout(dropout), nn.Linear(hidden_dim, hidden_dim), nn.ReLU(), nn.Linear(hidden_dim, len(self.grid))
        )
        self.postprocessor = build(settings.postprocessor, PostProcessor)

    def logits(self, batch: Batch) -> Tensor:
        """(batch, spans)."""
        words = self.words.read(batch)
        return self.head(masked_mean(words.vectors, words.mask)).float()

    def forward(self, batch: Batch) -> Prediction:
        logits = self.logits(batch)
        return self.postprocessor(Candidates(batch.in_seconds(self.grid), logits, logits.sigmoid()), batch.duration)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        targets = span_scores(self.grid, batch.relative(batch.windows), self.objective)
        return {"spans": F.binary_cross_entropy_with_logits(self.logits(batch), targets)}
