"""What the DETR family shares: its sizes, its output, and how that becomes moments."""

from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

from torch import Tensor, nn

from vmr_zoo.components import BlockShape, InputProjection, SpanSet
from vmr_zoo.components.projection import Projected
from vmr_zoo.errors import require_positive
from vmr_zoo.models import names
from vmr_zoo.models.base import MomentModel
from vmr_zoo.models.optimizers import ScheduledAdamW
from vmr_zoo.parts import Part, build, is_a, part
from vmr_zoo.postprocessing import NMS, Candidates, PostProcessor, Sorting
from vmr_zoo.settings import Settings, under
from vmr_zoo.spans import from_centre_width
from vmr_zoo.types import Batch, Prediction


def _nms_threshold(threshold: float, settings: Settings) -> Settings:
    if not is_a(settings["postprocessor"], Sorting):
        return {"postprocessor.threshold": threshold}
    nms = {"class_path": NMS, "threshold": threshold, "top_k": settings["postprocessor"]["init_args"].get("top_k")}
    return {} if threshold == 1 else {f"postprocessor.{name}": x for name, x in nms.items()}


OPTIMIZER = part(ScheduledAdamW, lr=1e-4)
SHORT_NAMES: dict[str, Any] = {
    **names.INPUT_NAMES,
    **under("inputs", "projection_layers", "max_words"),
    **under("loss", "span_l1_weight", "span_iou_weight", "foreground_weight", "background_weight"),
    **under("loss", "saliency_weight", "margin", "matcher"),
    **names.POSTPROCESSOR_NAMES,
    "nms_threshold": _nms_threshold,
    **names.OPTIMIZER_NAMES,
}


class DETROutput(NamedTuple):
    """What a DETR's loss is given."""

    inputs: Projected
    """The projected clips and words, with their masks."""
    clips: Tensor
    """(batch, clips, dim): the encoder's clips."""
    spans: SpanSet
    """The decoder's spans, after each of its layers."""
    saliency: Tensor
    """(batch, clips): the highlight scores."""
    own: Any = None
    """What else one model's loss needs, such as the scores under another video's sentence."""


class DETRModel(MomentModel):
    """The base of the four DETRs, each of which names its `network` and its `loss`.

    The arguments that are not listed here mean what they do in `DRNet`.

    Args:
        heads: Attention heads.
        feedforward_dim: The hidden width of a feed-forward block.
        queries: The number of the decoder's learned queries, each of which gives one span.
        network: From the projected inputs to a `DETROutput`.
        denoiser: `NoiseMask` puts DRNet's noise mask in front.
        postprocessor: By default, as in the originals, it only sorts the spans.
    """

    short_names = SHORT_NAMES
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
        input_dropout: float = 0.5,
        dropout: float = 0.1,
        inputs: Part = InputProjection,
        network: Part,
        denoiser: Part | None = None,
        loss: Part,
        postprocessor: Part = Sorting,
        optimizer: Part = OPTIMIZER,
        **short_names: Any,
    ) -> None:
        super().__init__(video_dim, text_dim)
        settings = self.save_settings()
        sizes = {"encoder_layers": encoder_layers, "decoder_layers": decoder_layers, "queries": queries}
        require_positive(
            video_dim=video_dim, hidden_dim=hidden_dim, heads=heads, feedforward_dim=feedforward_dim, **sizes
        )
        shape = BlockShape(hidden_dim, heads, feedforward_dim, dropout, **self.blocks)
        widths = {"video_dim": video_dim, "text_dim": text_dim, "dim": hidden_dim}

        self.inputs = build(settings.inputs, nn.Module, {"input_dropout": input_dropout}, **widths)
        self.network = build(settings.network, shape=shape, **sizes)
        self.loss = build(settings.loss, shape=shape, dim=hidden_dim)
        self.postprocessor = build(settings.postprocessor, PostProcessor)
        self.put_in_front(settings.denoiser)

    def outputs(self, batch: Batch, for_loss: bool = False) -> DETROutput:
        return self.network(self.inputs(batch), for_loss)

    def predict_from(self, output: DETROutput, batch: Batch) -> Prediction:
        spans = batch.in_seconds(from_centre_width(output.spans.centre_width[-1]))
        logits = output.spans.logits[-1, ..., 0] - output.spans.logits[-1, ..., 1]
        ranked = self.postprocessor(Candidates(spans, logits, logits.sigmoid()), batch.duration)
        return replace(ranked, saliency=output.saliency.float())
