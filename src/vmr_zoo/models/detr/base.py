"""What the DETR family shares: its settings, its answers, the set loss and the margin loss."""

import math
from abc import abstractmethod
from dataclasses import replace
from typing import Any, ClassVar

from lightning.pytorch.utilities.types import OptimizerLRSchedulerConfig
from torch import Tensor

from vmr_zoo.components.parts import Part, build_part
from vmr_zoo.components.post_norm import BlockShape
from vmr_zoo.components.query_decoder import SpanSet
from vmr_zoo.components.words import WordEmbedding
from vmr_zoo.losses.saliency import SaliencyMarginLoss, SaliencyTargets, saliency_targets
from vmr_zoo.losses.sets import SetLoss
from vmr_zoo.models.core.model import MomentModel
from vmr_zoo.models.core.optimisation import Schedule, adamw
from vmr_zoo.models.detr.inputs import InputProjection, Inputs
from vmr_zoo.postprocessing import NMS, Candidates, PostProcessor
from vmr_zoo.spans import from_centre_width
from vmr_zoo.types import Batch, Prediction


class DETRModel(MomentModel):
    """A subclass gives `network`, which takes `Inputs` to spans and saliency scores, and `terms`."""

    inference_settings = ("nms_threshold", "top_k", "round_to", "postprocessor")
    blocks: ClassVar[dict[str, Any]] = {}  # Where its `BlockShape` differs from DETR's.

    def __init__(
        self,
        video_dim: int,
        text_dim: int = 0,
        hidden_dim: int = 256,
        *,
        encoder_layers: int = 2,
        decoder_layers: int = 2,
        heads: int = 8,
        feedforward_dim: int = 1024,
        queries: int = 10,
        projection_layers: int = 2,
        max_words: int | None = None,
        vocabulary_size: int = 8000,
        word_dim: int = 300,
        glove: str | None = None,
        input_dropout: float = 0.5,
        dropout: float = 0.1,
        centre_video: bool = False,
        similarity_input: bool = False,
        span_l1_weight: float = 10.0,
        span_iou_weight: float = 1.0,
        foreground_weight: float = 4.0,
        background_weight: float = 0.1,
        saliency_weight: float = 1.0,
        margin: float = 0.2,
        matcher: Part | None = None,
        nms_threshold: float = 1.0,
        top_k: int | None = None,
        round_to: float | None = None,
        postprocessor: Part | None = None,
        lr: float = 1e-4,
        weight_decay: float = 1e-4,
        schedule: Schedule = "constant",
        warmup_steps: int = 0,
    ) -> None:
        """The arguments that are not listed here mean what they do in `DRNet`.

        Args:
            feedforward_dim: The hidden width of a feed-forward block.
            queries: The number of the decoder's learned queries, each of which gives one span.
            projection_layers: The depth of the projections from features to `hidden_dim`.
            max_words: Words past this many are ignored.
            span_l1_weight: The weight of the L1 distance between the centres and widths of matched spans.
            span_iou_weight: The weight of the generalised IoU loss between matched spans.
            foreground_weight: The weight of the loss on whether a span is a moment.
            background_weight: The weight of an unmatched span within that loss.
            saliency_weight: The weight of all losses on the highlight scores.
            margin: The margin by which the better clip of a pair must outscore the other.
            matcher: A class to use in place of `vmr_zoo.losses.HungarianMatcher`, or that class with other costs.
            nms_threshold: At 1, as in the originals, no span is suppressed.
            top_k: Moments per query. By default one for each of the decoder's queries.
        """
        super().__init__(video_dim, text_dim)
        self.save_hyperparameters()
        sizes = [name for name in self.hparams if name.endswith(("_layers", "_dim")) and name != "text_dim"]
        self.check_settings(positive=(*sizes, "heads", "queries", "max_words", "vocabulary_size"))

        self.shape = BlockShape(hidden_dim, heads, feedforward_dim, dropout, **self.blocks)
        text = text_dim or WordEmbedding(vocabulary_size, word_dim, glove, max_words)
        self.inputs = InputProjection(
            video_dim, text, hidden_dim, projection_layers, input_dropout, max_words, centre_video, similarity_input
        )
        self.set_loss = SetLoss(background_weight, matcher=build_part(matcher) if matcher else None)
        self.margin_loss = SaliencyMarginLoss(margin)
        usual = NMS(nms_threshold, top_k, round_to)
        self.postprocessor = build_part(postprocessor, PostProcessor) if postprocessor else usual

    def forward(self, batch: Batch) -> Prediction:
        spans, saliency = self.get_submodule("network")(self.inputs(batch))
        logits = spans.logits[-1, ..., 0] - spans.logits[-1, ..., 1]
        candidates = Candidates(batch.in_seconds(from_centre_width(spans.centre_width[-1])), logits, logits.sigmoid())
        return replace(self.postprocessor(candidates, batch.duration), saliency=saliency.float())

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        terms = self.terms(batch, self.inputs(batch), saliency_targets(batch))
        return {name: self.weight_of(name) * term for name, term in terms.items()}

    @abstractmethod
    def terms(self, batch: Batch, inputs: Inputs, targets: SaliencyTargets) -> dict[str, Tensor]:
        """The losses by name, before their weights."""

    def weight_of(self, term: str) -> float:
        """That of a term such as `saliency/rank` is the product of `saliency_weight` and any `rank_weight`."""
        group, *parts = term.split("/")
        return self.hparams[f"{group}_weight"] * math.prod(self.hparams.get(f"{x}_weight", 1) for x in parts)

    def set_terms(self, batch: Batch, spans: SpanSet) -> dict[str, Tensor]:
        """There are none on data that has ratings alone."""
        if not batch.windows.numel():
            return {}
        return self.set_loss(*spans, batch.relative(batch.windows), batch.window_mask)._asdict()

    def configure_optimizers(self) -> OptimizerLRSchedulerConfig:
        return adamw(self, *(self.hparams[name] for name in ("lr", "weight_decay", "schedule", "warmup_steps")))
