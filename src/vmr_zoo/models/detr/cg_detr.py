"""CG-DETR. Against QD-DETR's losses: the attention to the words is trained like a saliency score, and is distilled."""

from typing import Any

from torch import Tensor

from vmr_zoo.errors import require
from vmr_zoo.losses.saliency import SaliencyTargets
from vmr_zoo.models.detr.cg_losses import CorrelationLearner, overlap, probability_loss
from vmr_zoo.models.detr.cg_network import CGNetwork
from vmr_zoo.models.detr.inputs import Inputs
from vmr_zoo.models.detr.query_dependent import QueryDependentModel, grouped
from vmr_zoo.types import Batch


class CGDETR(QueryDependentModel):
    """CG-DETR (Moon et al., 2023), which calibrates how much of the sentence each clip takes in.

    Args:
        cross_layers: The depth of the adaptive cross-attention.
        dummy_layers: The depth of the encoder in which the dummy tokens read the words.
        moment_layers: The depth of the moment encoder, which is used only in training.
        sentence_layers: The depth of the sentence encoder, which is used only in training.
        dummies: How many dummy tokens compete with the words for a clip's attention.
        prompts: How many learned candidates there are for the saliency token.
        chosen_prompts: How many of those candidates are combined into the saliency token.
        negative_weight: The weight, within the saliency losses, of those under another video's sentence.
        attention_weight: The weight, within the saliency losses, of those on the attention to the words.
        alignment_weight: The weight of the loss that aligns moments with sentences.
        distillation_weight: The weight of the loss that distils that alignment into the attention.
        orthogonality_weight: The weight of the loss that keeps the dummy tokens apart, and likewise the prompts.
    """

    blocks = {"activation": "prelu", "drop_path": True}  # noqa: RUF012

    def __init__(
        self,
        video_dim: int,
        text_dim: int = 0,
        hidden_dim: int = 256,
        *,
        encoder_layers: int = 3,
        decoder_layers: int = 3,
        cross_layers: int = 2,
        dummy_layers: int = 2,
        moment_layers: int = 1,
        sentence_layers: int = 1,
        dummies: int = 45,
        prompts: int = 10,
        chosen_prompts: int = 2,
        negative_weight: float = 1.0,
        attention_weight: float = 1.0,
        alignment_weight: float = 1.0,
        distillation_weight: float = 1.0,
        orthogonality_weight: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            video_dim, text_dim, hidden_dim, encoder_layers=encoder_layers, decoder_layers=decoder_layers, **kwargs
        )
        self.check_settings(positive=("dummies", "chosen_prompts"))
        require(chosen_prompts <= prompts, f"chosen_prompts, {chosen_prompts}, must not exceed prompts, {prompts}.")
        self.network = CGNetwork(
            self.shape,
            self.anchor_decoder(),
            encoder_layers=encoder_layers,
            cross_layers=cross_layers,
            dummy_layers=dummy_layers,
            dummies=dummies,
            prompts=prompts,
            chosen_prompts=chosen_prompts,
        )
        self.learner = CorrelationLearner(self.shape, moment_layers, sentence_layers)

    def terms(self, batch: Batch, inputs: Inputs, targets: SaliencyTargets) -> dict[str, Tensor]:
        network, mask = self.network, batch.video_mask
        x = network.with_dummies(inputs)
        own, other = network.encode(x), network.encode(x.mismatched())
        # The next sample's sentence is no negative if it is about the same video.
        negative = mask & ~batch.same_video.roll(-1, 1).diagonal()[:, None]

        saliency = self.ranking_terms(own.saliency, mask, targets, (other.saliency, negative))
        saliency["negative"] = self.negative_loss(other.saliency, negative)
        attention = self.ranking_terms(own.correlation, mask, targets, (other.correlation, negative))
        attention["negative"] = self.negative_loss(other.correlation.logit(1e-7), negative)
        attention["relevance"] = probability_loss(own.correlation, targets.levels.clamp(max=1), mask)
        terms = grouped("saliency", saliency | grouped("attention", attention))
        if not batch.windows.numel():
            return terms

        dummies = network.dummies.positions
        terms |= self.learner(x, dummies, own.attention, targets.levels)
        terms["orthogonality"] = overlap(x.text[:, : len(dummies)]) + overlap(network.prompts)
        return self.set_terms(batch, network.decoder(own.memory, mask, x.positions)) | terms
