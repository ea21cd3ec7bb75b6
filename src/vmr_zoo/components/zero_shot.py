"""Finding a moment with no training, from clips and a sentence that share a space."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vmr_zoo.components.alignment import Aligned
from vmr_zoo.components.cues import best_clips, edge_cosines
from vmr_zoo.components.masking import FLAT, masked_mean, standardised, variation
from vmr_zoo.components.span_lattice import SpanLattice

USUAL_LENGTH = 10.0  # Seconds.
EXACTNESS = 0.3  # Of the vote among these spans.

_FEEDBACK_SHARPNESS = 3
_REACH = 4  # Clips on either side of a boundary.
_EVIDENCE_WEIGHT, _BOUNDARY_WEIGHT = 9.0, 0.4
_BEST_CLIPS = 4
_SHARE = 0.8  # Of each mean. The rest still tells a clip with people from a blank one.
_HALF_TRUSTED = 3  # The mean of this many examples counts half.


class Centring(nn.Module):
    """Subtracts a bank's mean sentence and mean clip, and scales to unit length. Until it is fitted, both are 0.

    A clip that is close to every sentence then no longer wins for every query. This is the linear form of query-bank
    normalisation (Bogolin et al., 2022).
    """

    mean_clip: Tensor
    mean_sentence: Tensor

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.register_buffer("mean_clip", torch.zeros(dim))
        self.register_buffer("mean_sentence", torch.zeros(dim))

    @property
    def fitted(self) -> bool:
        return bool(self.mean_sentence.any())

    def fit(self, videos: Tensor, sentences: Tensor) -> None:
        """From the (videos, dim) mean clip of each video, and (sentences, dim) unit vectors. Either may be empty."""
        for mean, bank in ((self.mean_clip, videos), (self.mean_sentence, sentences)):
            mean.copy_(_SHARE * bank.sum(0) / (len(bank) + _HALF_TRUSTED))

    def forward(self, clips: Tensor, sentence: Tensor) -> Aligned:
        """From (batch, clips, dim) and (batch, dim)."""
        sentence = F.normalize(sentence, dim=-1)
        return Aligned(F.normalize(clips - self.mean_clip, dim=-1), F.normalize(sentence - self.mean_sentence, dim=-1))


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
        self._directions = self.centred / self.norms[..., None].clamp(min=100 * FLAT)
        extent = masked_mean(self.centred.square().sum(-1, keepdim=True), mask).add(FLAT**2).sqrt()
        self._extent = extent.clamp(min=100 * FLAT)

    def relevance(self, products: Tensor) -> Relevance:
        """From each clip's (batch, clips) dot product with a sentence."""
        mask, directions = self._mask, self._directions
        direct, spread = standardised(products, mask)
        best = best_clips(directions, mask, direct, [_FEEDBACK_SHARPNESS]).squeeze(1)
        likeness = standardised(Aligned(directions, best).products, mask)[0]
        return Relevance(direct, standardised(direct + likeness, mask)[0], spread / self._extent)

    def boundaries(self) -> Tensor:
        """(batch, clips + 1): how much the video changes at each edge of a clip, as z-scores. Its own ends have 0."""
        alike = edge_cosines(self.centred, [_REACH], shortest=100 * FLAT).squeeze(-1)
        return standardised(-alike, F.pad(self._mask[:, 1:], (1, 1)))[0]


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
