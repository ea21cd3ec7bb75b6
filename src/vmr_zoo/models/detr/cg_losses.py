"""CG-DETR's loss, with the teacher that serves it alone."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vmr_zoo.components.masking import masked_softmax
from vmr_zoo.components.post_norm import BlockShape, PostNormEncoder, prepend, xavier
from vmr_zoo.components.projection import Projected
from vmr_zoo.errors import require_positive
from vmr_zoo.losses import saliency_targets
from vmr_zoo.models.detr.base import DETROutput
from vmr_zoo.models.detr.cg_network import Tokens, text_shape
from vmr_zoo.models.detr.losses import QDDETRLoss, grouped
from vmr_zoo.types import Batch
from vmr_zoo.vectors import cosines


class CGDETRLoss(QDDETRLoss):
    """The `loss` of CG-DETR. It also trains the attention to the words as a saliency score, and by a teacher.

    Args:
        shape: It comes from the model.
        moment_layers: The depth of the teacher's moment encoder.
        sentence_layers: The depth of the teacher's sentence encoder.
        attention_weight: Within the saliency losses, of those on the attention to the words.
        alignment_weight: Of the loss that aligns moments with sentences, which trains the teacher.
        distillation_weight: Of the loss that distils that alignment into the attention.
        orthogonality_weight: Of the loss that keeps the dummy tokens apart, and likewise the prompts.
    """

    def __init__(
        self,
        shape: BlockShape,
        *,
        moment_layers: int = 1,
        sentence_layers: int = 1,
        attention_weight: float = 1.0,
        alignment_weight: float = 1.0,
        distillation_weight: float = 1.0,
        orthogonality_weight: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        require_positive(moment_layers=moment_layers, sentence_layers=sentence_layers)
        self.attention_weight, self.alignment_weight = attention_weight, alignment_weight
        self.distillation_weight, self.orthogonality_weight = distillation_weight, orthogonality_weight
        self.teacher = CorrelationLearner(shape, moment_layers, sentence_layers)

    def forward(self, output: DETROutput, batch: Batch) -> dict[str, Tensor]:
        """The weighted terms by name."""
        (x, own, other, dummy_positions, prompts), mask, targets = output.own, batch.video_mask, saliency_targets(batch)
        # The next sample's sentence is no negative if it is about the same video.
        negative = mask & ~batch.same_video.roll(-1, 1).diagonal()[:, None]

        attention = self.ranking_terms(own.correlation, mask, targets, (other.correlation, negative))
        attention["negative"] = self.negative_weight * self.negative_loss(other.correlation.logit(1e-7), negative)
        attention["relevance"] = probability_loss(own.correlation, targets.levels.clamp(max=1), mask)
        saliency = self.ranking_terms(own.saliency, mask, targets, (other.saliency, negative))
        saliency["negative"] = self.negative_weight * self.negative_loss(other.saliency, negative)
        saliency |= grouped("attention", self.attention_weight, attention)
        terms = self.set_terms(output, batch) | grouped("saliency", self.saliency_weight, saliency)
        if not batch.windows.numel():
            return terms

        alignment, distillation = self.teacher(x, dummy_positions, own.attention, targets.levels)
        orthogonality = overlap(x.text[:, : len(dummy_positions)]) + overlap(prompts)
        return terms | {
            "alignment": self.alignment_weight * alignment,
            "distillation": self.distillation_weight * distillation,
            "orthogonality": self.orthogonality_weight * orthogonality,
        }


def probability_loss(probabilities: Tensor, targets: Tensor, mask: Tensor) -> Tensor:
    """The mean binary cross-entropy of the valid clips. Each is (batch, clips)."""
    with torch.autocast(mask.device.type, enabled=False):
        known = probabilities.float().nan_to_num()  # A run that has diverged is reported from its other losses.
        return F.binary_cross_entropy(known, targets.float(), mask.float(), reduction="sum") / mask.sum()


def overlap(tokens: Tensor) -> Tensor:
    """The mean absolute cosine among (..., n, dim) tokens, which counts a token's own as 0."""
    others = ~torch.eye(tokens.shape[-2], dtype=torch.bool, device=tokens.device)
    return (cosines(tokens, tokens.detach()).abs() * others).mean()


class CorrelationLearner(nn.Module):
    """Aligns a moment with its sentence, and teaches the cross-attention the clip-word similarities that result."""

    def __init__(self, shape: BlockShape, moment_layers: int, sentence_layers: int) -> None:
        super().__init__()
        self.moment = Tokens(1, shape.dim, xavier(PostNormEncoder(shape, moment_layers)))
        self.sentence = Tokens(1, shape.dim, PostNormEncoder(text_shape(shape), sentence_layers))

    def forward(
        self, x: Projected, dummy_positions: Tensor, attention: Tensor, levels: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The alignment and distillation losses. `x` holds the dummies before the words, as `attention` does."""
        count, inside = len(dummy_positions), levels > 0
        moment, rest, clips = self._read_video(x, inside)
        dummies = self.sentence(x.text[:, :count], x.text_mask[:, :count], dummy_positions.expand(len(inside), -1, -1))
        words = self.sentence(x.text[:, count:], x.text_mask[:, count:])

        # The original's targets for the dummies: the batch's first sample, and for that sample its second.
        samples = torch.arange(len(inside), device=inside.device)
        alignment = _contrast(moment, rest, words[:, 0], samples)
        alignment = alignment + _contrast(moment, rest, dummies[:, 0], (samples == 0).long())
        membership = (clips.float() * moment[:, None]).sum(-1).sigmoid()
        alignment = alignment + probability_loss(membership, levels.clamp(max=1), x.video_mask)

        with torch.no_grad():
            similarity = clips @ torch.cat([dummies[:, 1:], words[:, 1:]], dim=1).mT
            taught = masked_softmax(similarity.float(), x.text_mask[:, None])
        divergence = F.kl_div((attention + 1e-6).log(), taught, reduction="none").sum(-1)
        divergence = divergence / x.text_mask.sum(1, keepdim=True)
        return alignment, (divergence * inside).sum() / inside.sum().clamp(min=1)

    def _read_video(self, x: Projected, inside: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The token after it has read the moment, after it has read the rest, and the clips among their own kind."""
        # One pass serves both: a copy of the token joins each side, and neither side attends to the other.
        sides = F.pad(F.pad(inside, (1, 0), value=False), (1, 0), value=True)
        mask = (sides[..., None] == sides[:, None]) & F.pad(x.video_mask, (2, 0), value=True)[:, None]
        tokens, positions = self.moment.tokens.repeat(2, 1), self.moment.positions.repeat(2, 1)
        encoded = self.moment.encoder(prepend(tokens, x.video), mask, prepend(positions, x.positions))
        return encoded[:, 0], encoded[:, 1], encoded[:, 2:]


def _contrast(moment: Tensor, rest: Tensor, sentences: Tensor, targets: Tensor) -> Tensor:
    return F.cross_entropy(torch.cat([cosines(side, sentences) for side in (moment, rest)], dim=1), targets)
