"""DDCNet's two objectives: eqs. 18 and 19 of the paper, whose equation numbers these are."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from vmr_zoo.components import Proposals
from vmr_zoo.components.gaussian import SIGMAS
from vmr_zoo.errors import require
from vmr_zoo.losses import DMILoss, IntraVideoRankingLoss, RankWeightedContrastiveLoss
from vmr_zoo.losses.proposals import diversity_loss, mask_overlaps
from vmr_zoo.models.ddcnet.network import Encoded
from vmr_zoo.parts import Part, build_loss
from vmr_zoo.types import Batch
from vmr_zoo.vectors import cosines


class DDCNetOutput:
    """What DDCNet's loss and ranker are given. Reconstruction is the costly part, so it runs only when it is asked for.

    Attributes:
        encoded: The words, and each modality's projection.
        aligned: The (batch, clips, width) `clips` and the `sentence` in the space of eq. 14, with their `cosine`.
        proposals: The generator's `relative_spans` and `masks`. None if there is no generator.
        reconstructor: None if there is none.
    """

    def __init__(
        self, batch: Batch, encoded: Encoded, proposals: Proposals | None, reconstructor: Any, ranker: Any
    ) -> None:
        self.encoded, self.aligned, self.reconstructor = encoded, encoded.aligned, reconstructor
        self.proposals: Any = proposals
        self.cloze: Any = reconstructor.cloze(batch, encoded) if reconstructor else None
        self._batch, self._ranker = batch, ranker
        self._choice: Tensor | None = None

    def errors(self, masks: Tensor) -> Tensor:
        """(batch, n): the error of guessing the hidden words (eq. 7) under each of (batch, n, clips) masks."""
        return self.reconstructor.errors(self.cloze, masks)

    @property
    def best(self) -> Tensor:
        """(batch, 1, clips): the mask of the best proposal. The others stay free to cover other moments."""
        if self.proposals.masks.shape[1] == 1:
            return self.proposals.masks
        if self._choice is None:
            with torch.no_grad():
                self._choice = self._ranker.scores(self, self._batch).argmax(1)
        return self.proposals.masks.take_along_dim(self._choice[:, None, None], dim=1)

    def renewed(self, encoded: Encoded, proposals: Proposals) -> "DDCNetOutput":
        """For a batch's second update. It keeps the choice of the best proposal, which takes K reconstructions."""
        output = DDCNetOutput(self._batch, encoded, proposals, self.reconstructor, self._ranker)
        output._choice = self._choice
        return output


class DDCNetLoss(nn.Module):
    """The `loss` of DDCNet. A weight of 0 removes its term (Table 3). To add one, extend either objective.

    The paper gives no weights.

    Args:
        sigmas: The model's.
        reconstruction_weight: Of the loss on guessing the hidden words (eq. 8).
        denoise_weight: Of the denoising loss (eq. 17). From 0.1 it spoils the ranking by reconstruction.
        intra_weight: Of the ranking loss within a video (eq. 9).
        inter_weight: Of the contrastive loss between videos (eq. 13). At 1 the proposals stop following the moment.
        diversity_weight: Of the loss that keeps the proposals from overlapping (eq. 3).
        diversity_width: That loss also holds the widths: a mask of this width, as a fraction of the video, has unit
            length. With None every mask has, so the proposals shrink, and slide off the video's ends.
        overlap_allowance: How much overlap that loss allows (b in eq. 3).
        denoise_loss: Eq. 17.
        intra_loss: Eq. 9.
        inter_loss: Eq. 13.
    """

    def __init__(
        self,
        sigmas: float = SIGMAS,
        *,
        reconstruction_weight: float = 1.0,
        denoise_weight: float = 0.01,
        intra_weight: float = 1.0,
        inter_weight: float = 0.01,
        diversity_weight: float = 1.0,
        diversity_width: float | None = 0.5,
        overlap_allowance: float = 0.0,
        denoise_loss: Part = DMILoss,
        intra_loss: Part = IntraVideoRankingLoss,
        inter_loss: Part = RankWeightedContrastiveLoss,
    ) -> None:
        super().__init__()
        require(
            diversity_width is None or 0 < diversity_width <= 1,
            f"diversity_width is a fraction of the video, in (0, 1], but is {diversity_width}.",
        )
        self.sigmas, self.diversity_width = sigmas, diversity_width
        self.reconstruction_weight, self.denoise_weight = reconstruction_weight, denoise_weight
        self.intra_weight, self.inter_weight = intra_weight, inter_weight
        self.diversity_weight, self.overlap_allowance = diversity_weight, overlap_allowance
        self.intra_loss, self.inter_loss = build_loss(intra_loss, 3), build_loss(inter_loss, 5)
        self.denoise_loss = build_loss(denoise_loss, 2)

    def reconstructor_terms(self, output: DDCNetOutput, batch: Batch) -> dict[str, Tensor]:
        """Eq. 18, which trains the inputs and the reconstructor: its weighted terms by name."""
        terms = {}
        if self.reconstruction_weight and output.reconstructor:  # Eq. 8
            positive, hard = output.errors(torch.cat([output.best, torch.ones_like(output.best)], dim=1)).unbind(1)
            terms["reconstruction"] = self.reconstruction_weight * (positive + hard).mean()
        if self.denoise_weight:  # Eqs. 14 and 17
            terms["denoise"] = self.denoise_weight * self.denoise_loss(
                (1 + output.aligned.cosine) / 2, batch.video_mask
            )
        return terms

    def generator_terms(self, output: DDCNetOutput, batch: Batch) -> dict[str, Tensor]:
        """Eq. 19, which trains the generator: its weighted terms by name."""
        terms, masks = {}, output.proposals.masks
        if self.intra_weight and output.reconstructor:  # Eq. 9
            best = output.best
            positive, easy, hard = output.errors(torch.cat([best, 1 - best, torch.ones_like(best)], dim=1)).unbind(1)
            terms["intra"] = self.intra_weight * self.intra_loss(positive, easy, hard)
        if self.inter_weight:  # Eq. 13, on the mean mask of eq. 4
            contrast = self.inter_loss(*output.aligned, masks.mean(1), batch.video_mask, batch.same_video)
            terms["inter"] = self.inter_weight * contrast
        if self.diversity_weight:  # Eq. 3
            overlaps = self._overlaps(masks, batch)
            terms["diversity"] = self.diversity_weight * diversity_loss(overlaps, self.overlap_allowance)
        return terms

    def _overlaps(self, masks: Tensor, batch: Batch) -> Tensor:
        if self.diversity_width is None:
            return cosines(masks, masks)
        sigma, clips = self.diversity_width / self.sigmas, batch.video_mask.sum(1)[:, None, None]
        return 2 * math.sqrt(math.pi) * sigma * mask_overlaps(masks, clips)
