"""A span from the sentence alone."""

import torch.nn.functional as F
from lightning.pytorch.utilities.types import OptimizerLRSchedulerConfig
from torch import Tensor, nn

from vmr_zoo.components.masking import masked_mean
from vmr_zoo.components.parts import Part, build_part
from vmr_zoo.components.words import WordEmbedding
from vmr_zoo.models.blind.grid import Objective, check_grid, span_grid, worth
from vmr_zoo.models.core.model import MomentModel
from vmr_zoo.models.core.optimisation import adamw
from vmr_zoo.postprocessing import NMS, Candidates, PostProcessor
from vmr_zoo.types import Batch, Prediction


class QueryOnly(MomentModel):
    """Guesses where in a video such a sentence tends to lie: "opens" early, "finally" late. It reads no features.

    The mean of learned word vectors goes through an MLP, which estimates the score of each span on a grid.

    Args:
        objective: The score to estimate.
        steps: The spans' ends are multiples of 1 / `steps` of the video.
        top_k: Spans per query.
        nms_threshold: A span is dropped if its IoU with a better one is above this.
        hidden_dim: The width of the word vectors and of the MLP.
        vocabulary_size: The largest number of words in the vocabulary.
        dropout: The dropout rate on the sentence's vector.
        lr: AdamW's first learning rate, which falls along a cosine.
        postprocessor: A `PostProcessor` to use in place of NMS.
    """

    inference_settings = ("top_k", "nms_threshold", "postprocessor")
    grid: Tensor

    def __init__(
        self,
        objective: Objective = "R1@0.5",
        steps: int = 40,
        top_k: int = 10,
        nms_threshold: float = 0.5,
        hidden_dim: int = 64,
        vocabulary_size: int = 8000,
        dropout: float = 0.3,
        lr: float = 3e-3,
        postprocessor: Part | None = None,
    ) -> None:
        super().__init__()
        self.save_hyperparameters()
        self.check_settings(positive=("hidden_dim", "vocabulary_size"))
        check_grid(objective, steps, top_k)
        self.register_buffer("grid", span_grid(steps), persistent=False)
        self.words = WordEmbedding(vocabulary_size, hidden_dim)
        self.head = nn.Sequential(
            nn.Dropout(dropout), nn.Linear(hidden_dim, hidden_dim), nn.ReLU(), nn.Linear(hidden_dim, len(self.grid))
        )
        self.postprocessor = build_part(postprocessor, PostProcessor) if postprocessor else NMS(nms_threshold, top_k)

    def logits(self, batch: Batch) -> Tensor:
        """(batch, spans)."""
        words = self.words.read(batch)
        return self.head(masked_mean(words.vectors, words.mask)).float()

    def forward(self, batch: Batch) -> Prediction:
        logits = self.logits(batch)
        return self.postprocessor(Candidates(batch.in_seconds(self.grid), logits, logits.sigmoid()), batch.duration)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        targets = worth(self.grid, batch.relative(batch.windows), self.hparams["objective"])
        return {"worth": F.binary_cross_entropy_with_logits(self.logits(batch), targets)}

    def configure_optimizers(self) -> OptimizerLRSchedulerConfig:
        return adamw(self, self.hparams["lr"], weight_decay=0.01, schedule="cosine")
