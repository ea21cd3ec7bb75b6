"""Finding a moment with no training, from clips and a sentence that share a space."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from vmr_zoo.components.alignment import Aligned
from vmr_zoo.components.masking import masked_mean, masked_softmax, variation
from vmr_zoo.components.span_lattice import SpanLattice

USUAL_LENGTH = 10.0  # Seconds.
EXACTNESS = 0.3  # Of the vote among these spans.

_FEEDBACK_SHARPNESS = 3
_REACH = 4  # Clips on either side of a boundary.
_EVIDENCE_WEIGHT, _BOUNDARY_WEIGHT = 9.0, 0.4
_BEST_CLIPS = 4
_FLAT = 1e-5  # Above float32's noise on a cosine, so that a still video has no curve.


class Relevance(NamedTuple):
    """How well each clip of a video fits the sentence. Both curves are z-scores within the video, and 0 on padding."""

    direct: Tensor  # (batch, clips), of the cosine
    curve: Tensor  # (batch, clips), of that and of each clip's likeness to the best clips
    clarity: Tensor  # (batch, 1): the part of the video's variation that lies along the sentence


class Variation:
    """How (batch, clips, dim) clips differ from their video's mean. It serves any number of sentences.

    Attributes:
        centred: The clips minus that mean, and 0 on padding.
        norms: (batch, clips), their lengths.
    """

    def __init__(self, clips: Tensor, mask: Tensor) -> None:
        self._mask, self.centred = mask, variation(clips, mask)
        self.norms = self.centred.norm(dim=-1)
        self._directions = self.centred / self.norms[..., None].clamp(min=100 * _FLAT)
        extent = masked_mean(self.centred.square().sum(-1, keepdim=True), mask).add(_FLAT**2).sqrt()
        self._extent = extent.clamp(min=100 * _FLAT)

    def relevance(self, products: Tensor) -> Relevance:
        """From each clip's (batch, clips) dot product with a sentence.

        A moment's clips resemble each other, so the best clips are asked in turn, as in pseudo-relevance feedback.
        """
        mask, directions = self._mask, self._directions
        direct, spread = standardised(products, mask)
        best = (masked_softmax(_FEEDBACK_SHARPNESS * direct, mask)[:, None] @ directions).squeeze(1)
        likeness = standardised(Aligned(directions, best).products, mask)[0]
        return Relevance(direct, standardised(direct + likeness, mask)[0], spread / self._extent)

    def boundaries(self) -> Tensor:
        """(batch, clips + 1): how much the video changes at each edge of a clip, as z-scores. Its own ends have 0."""
        sums = F.pad(self.centred, (0, 0, _REACH, _REACH)).unfold(1, _REACH, 1).sum(-1)
        sums = F.normalize(sums, dim=-1, eps=100 * _FLAT)
        return standardised(-(sums[:, :-_REACH] * sums[:, _REACH:]).sum(-1), F.pad(self._mask[:, 1:], (1, 1)))[0]


def span_logits(lattice: SpanLattice, found: Relevance, changes: Tensor) -> Tensor:
    """A span is likely if it stands out from the rest, starts and ends at changes, and has a usual length."""
    evidence = found.clarity[..., None] * lattice.t_scores(found.curve)
    edges = changes[:, None, :-1] + lattice.at_last(changes[:, 1:])
    return _EVIDENCE_WEIGHT * evidence + _BOUNDARY_WEIGHT * edges + lattice.log_prior()


def best_clips_mean(cosine: Tensor, mask: Tensor) -> Tensor:
    """From (..., clips) to (...): the mean cosine of a video's best few clips. The mask broadcasts."""
    best = cosine.masked_fill(~mask, -torch.inf).topk(min(_BEST_CLIPS, cosine.shape[-1])).values
    real = ~best.isneginf()
    return best.where(real, 0).sum(-1) / real.sum(-1)


def standardised(x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """(batch, steps) z-scores, which are 0 on padding, and the (batch, 1) standard deviation."""
    centred = variation(x[..., None], mask)
    spread = masked_mean(centred.square(), mask).add(_FLAT**2).sqrt()
    return centred.squeeze(-1) / spread, spread
