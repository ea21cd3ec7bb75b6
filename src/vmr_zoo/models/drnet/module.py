"""DRNet as a LightningModule: its sizes, its parts, and the short names of their settings."""

from dataclasses import replace
from typing import Any

from numpy.typing import ArrayLike
from torch import Tensor, nn

from vmr_zoo.components import CIO, DenoiserPlugin, InputEmbedding, TextConditionedDenoiser
from vmr_zoo.components.encoder import JointEncoder
from vmr_zoo.errors import require, require_positive
from vmr_zoo.explanations import ClipScores
from vmr_zoo.models import names
from vmr_zoo.models.base import MomentModel
from vmr_zoo.models.drnet.losses import DRNetLoss
from vmr_zoo.models.drnet.network import DenseHead, DRNetNetwork, DRNetOutput, GlobalHead, TextFeedback
from vmr_zoo.models.drnet.temporal_map import TemporalMapHead
from vmr_zoo.models.optimizers import ScheduledAdamW
from vmr_zoo.parts import Part, build, is_a
from vmr_zoo.postprocessing import NMS, PostProcessor, Voting
from vmr_zoo.postprocessing.answers import answers
from vmr_zoo.settings import Settings, ShortNames, under
from vmr_zoo.types import Batch, Prediction


def _span_map_weight(weight: float, settings: Settings) -> Settings:
    head = names.switched(settings, "head", weight, TemporalMapHead, DenseHead)
    return head | ({"head.weight": weight} if weight else {})


def _alignment_dim(dim: int, settings: Settings) -> Settings:
    has_map = is_a(settings["head"], TemporalMapHead)
    require(has_map or not dim, "alignment_dim needs a 2D temporal map. Give TemporalMapHead as the head.")
    return {"head.alignment_dim": dim} if has_map else {}


def _voting(wanted: bool, settings: Settings) -> Settings:
    return names.switched(settings, "postprocessor", wanted, Voting, NMS)


FRONT_NAMES: ShortNames = {
    **names.INPUT_NAMES,
    **under("inputs", "neighbour_input"),
    **under("denoiser", "cross_attention", "dynamic_kernels", "global_tokens", "pooled_words"),
    "noise_threshold": "denoiser.threshold",
}
SHORT_NAMES: ShortNames = {
    **FRONT_NAMES,
    "span_map_weight": _span_map_weight,
    "alignment_dim": _alignment_dim,
    **under("head", "evidence_weight"),
    **names.CLIP_LOSS_NAMES,
    **under("loss", "text_weight", "global_l1_weight", "global_iou_weight", "mask_weight", "mask_background_weight"),
    **under("loss", "intra_loss", "inter_loss", "noise_loss", "noise_weight"),
    "temperature": names.temperature,
    "voting": _voting,
    **names.POSTPROCESSOR_NAMES,
    **names.OPTIMIZER_NAMES,
}


class DRNet(MomentModel):
    """Denoise-then-Retrieve: mask the clips that the sentence is not about, then find the moment in the rest.

    The defaults are the paper's, for QVHighlights. `vmr_zoo.create_model` gives a recipe's settings instead.

    Args:
        video_dim: The width of a clip's features.
        text_dim: The width of a word's features. With 0 the model embeds the words itself.
        hidden_dim: The width of the network (the paper's D).
        denoiser_layers: The depth of text-conditioned denoising. 0 removes the denoiser, with its mask and the global
            tokens (ablation A1).
        feedback_layers: The depth of text-reconstruction feedback. 0 removes it (ablation A2).
        decoder_layers: The depth of the decoder. With 0, only its heads remain (ablation A3).
        kernels: The number of dynamic kernels (N_k), which is also the width within the head.
        input_dropout: The dropout rate on the video and text features.
        dropout: The dropout rate within the layers.
        layer: The class of all those layers. `TransformerLayer` gives ablation A5.
        inputs: It embeds the clips and the words.
        denoiser: It scores and masks the clips. A `NoiseMask` stands in front of the network in its place.
        head: It reads spans off the decoder's clips. `TemporalMapHead` does better on small data.
        loss: It gives the weighted terms, from the network's output.
        postprocessor: It ranks the head's spans.
        optimizer: `ScheduledAdamW`, or a class of `torch.optim`.
        short_names: Settings of those parts by a flat name, such as `lr` or `top_k`.
    """

    short_names = SHORT_NAMES
    inference_settings = (*MomentModel.inference_settings, "denoiser.threshold", "head.evidence_weight")

    def __init__(
        self,
        video_dim: int,
        text_dim: int = 0,
        hidden_dim: int = 1024,
        *,
        denoiser_layers: int = 3,
        feedback_layers: int = 3,
        decoder_layers: int = 3,
        kernels: int = 64,
        input_dropout: float = 0.5,
        dropout: float = 0.1,
        layer: Part = CIO,
        inputs: Part = InputEmbedding,
        denoiser: Part = TextConditionedDenoiser,
        head: Part = DenseHead,
        loss: Part = DRNetLoss,
        postprocessor: Part = NMS,
        optimizer: Part = ScheduledAdamW,
        **short_names: Any,
    ) -> None:
        super().__init__(video_dim, text_dim)
        settings = self.save_settings()
        require_positive(video_dim=video_dim, hidden_dim=hidden_dim, kernels=kernels)
        dim, in_front = hidden_dim, is_a(settings.denoiser, DenoiserPlugin)

        embedding = build_inputs(settings)
        own_denoiser = build_denoiser(settings) if denoiser_layers and not in_front else None
        widths = {"video_dim": video_dim, "word_dim": embedding.word_dim, "shared_space": embedding.shared_space}
        self.network = DRNetNetwork(
            embedding,
            own_denoiser,
            feedback=TextFeedback(dim, feedback_layers, settings.layer, dropout) if feedback_layers else None,
            decoder=JointEncoder(dim, decoder_layers, settings.layer, dropout),
            global_head=GlobalHead(dim) if getattr(own_denoiser, "global_tokens", None) is not None else None,
            head=build(settings.head, DenseHead, {"input_dropout": input_dropout}, dim=dim, kernels=kernels, **widths),
        )
        self.loss = build(settings.loss, dim=dim)
        self.postprocessor = build(settings.postprocessor, PostProcessor)
        self.put_in_front(settings.denoiser if in_front else None, layer=settings.layer)

        if not (denoiser_layers or in_front):
            self.warn_of_unused("DRNet has no denoiser", "denoiser", "loss.mask_weight", "loss.mask_background_weight")
        if own_denoiser is None or getattr(self.loss, "noise_loss", None) is None:
            self.warn_of_unused("No noise_loss reads DRNet's own denoiser", "loss.noise_loss", "loss.noise_weight")
        if self.network.global_head is None:
            self.warn_of_unused("DRNet has no global tokens", "loss.global_l1_weight", "loss.global_iou_weight")
        if not feedback_layers:
            self.warn_of_unused("DRNet has no text feedback", "loss.text_weight")
        if isinstance(head := self.network.head, TemporalMapHead) and head.aligner is None:
            self.warn_of_unused("The head has no alignment_dim", "head.evidence_weight", "head.alignment_temperature")

    def predict_from(self, output: DRNetOutput, batch: Batch) -> Prediction:
        ranked = self.network.head.rank(output.head, batch, self.postprocessor)
        return replace(ranked, saliency=output.saliency, kept=output.denoised and output.denoised.kept)

    def clip_fit(self, batch: Batch) -> Tensor | None:
        """The head's aligner was trained against other videos, and needs no shared space."""
        if (aligner := getattr(self.network.head, "aligner", None)) is None:
            return super().clip_fit(batch)
        return aligner(batch.video, self.network.embedding(batch).raw_sentence).cosine

    def losses_from(self, output: DRNetOutput, batch: Batch) -> dict[str, Tensor]:
        return super().losses_from(output, batch) | self.network.head.losses(output.head, batch)

    def explain(
        self,
        video: ArrayLike | Tensor,
        text: str | ArrayLike | Tensor,
        duration: float,
        sentence_vector: ArrayLike | Tensor | None = None,
    ) -> ClipScores:
        """`retrieve()`, with each clip's scores, for `vmr_zoo.plots.plot_clip_scores`."""
        with self.one_pass(video, text, duration, "", sentence_vector) as batch:
            gated, in_front = self.denoised(batch)
            output, (answer,) = self.outputs(gated), answers(batch, self(batch))
        denoised = in_front or output.denoised
        require(denoised is not None, "This DRNet has no denoiser, and so no mask to explain.")
        denoiser: Any = (self.denoiser or self.network).denoiser
        scores = denoised.logits.sigmoid(), output.head.foreground_logits.sigmoid(), denoised.kept
        spans, noise, foreground, kept = (x[0].cpu() for x in (batch.clip_spans, *scores))
        return ClipScores(answer.moments, spans, noise, foreground, kept, denoiser.threshold or 0.0)


def build_inputs(settings: Settings) -> Any:
    sizes = {"video_dim": settings["video_dim"], "text_dim": settings["text_dim"], "dim": settings["hidden_dim"]}
    return build(settings["inputs"], nn.Module, {"input_dropout": settings["input_dropout"]}, **sizes)


def build_denoiser(settings: Settings) -> Any:
    sizes = {"dim": settings["hidden_dim"], "depth": settings["denoiser_layers"], "kernels": settings["kernels"]}
    return build(settings["denoiser"], nn.Module, {name: settings[name] for name in ("layer", "dropout")}, **sizes)
