"""DRNetCLIP's network: DRNet's denoiser and decoder, which correct the training-free score of each span."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vmr_zoo.components.alignment import Aligned
from vmr_zoo.components.convolutions import ConvHead
from vmr_zoo.components.cues import NEIGHBOUR_CUES, neighbour_cues
from vmr_zoo.components.denoiser import TextConditionedDenoiser
from vmr_zoo.components.encoder import JointEncoder
from vmr_zoo.components.inputs import FeatureProjection, LearnedPositions
from vmr_zoo.components.masking import masked_mean, standardised, variation
from vmr_zoo.components.span_lattice import SpanLattice
from vmr_zoo.components.zero_shot import Variation, span_logits
from vmr_zoo.types import Batch

_MATCH_CUES, _TIME_CUES = 10 + NEIGHBOUR_CUES, 3


class Cues(NamedTuple):
    """What the training-free model makes of a batch."""

    lattice: SpanLattice
    logits: Tensor  # (batch, sizes, clips)
    curve: Tensor  # (batch, clips)
    values: Tensor  # (batch, clips, cues), each with a spread of about 1


def training_free_cues(batch: Batch, adapted: Aligned, sentence: Tensor, length: float) -> Cues:
    """`sentence` is the vector before it was adapted."""
    clips, mask, lattice = adapted.clips, batch.video_mask, SpanLattice(batch, length)
    varying, products = Variation(clips, mask), adapted.products
    found, changes = varying.relevance(products), varying.boundaries()
    clarity = 10 * found.clarity.expand_as(mask)
    values = [
        *(found.direct, found.curve, clarity, clarity * found.direct, clarity * found.curve, 5 * products),
        varying.relevance(Aligned(clips, sentence).products).curve,
        standardised(varying.norms, mask)[0],
        *(changes[:, :-1], changes[:, 1:]),
    ]
    cues = torch.cat([torch.stack(values, dim=-1), neighbour_cues(varying.centred)], dim=-1)
    return Cues(lattice, span_logits(lattice, found, changes), found.curve, cues)


class Corrected(NamedTuple):
    logits: Tensor  # (batch, sizes, clips), of the spans
    foreground_logits: Tensor  # (batch, clips)
    denoiser_logits: Tensor  # (batch, clips)


class DRNetCLIPOutput(NamedTuple):
    sentences: Tensor  # (folds, batch, width): the sentence through each adapter
    unseen: Tensor | None  # (folds, batch), in training: True for the adapter that must not learn from the sample
    adapted: Aligned  # The centred clips, with the sentence that the network was given
    lattice: SpanLattice
    corrected: Corrected


class CorrectionHead(nn.Module):
    """Terms for a span's first clip, its last, its inside and its length, and for each clip. All start at 0."""

    def __init__(self, dim: int, width: int) -> None:
        super().__init__()
        self.clips = ConvHead(dim, width, outputs=6)
        self.length, self.context, self.merge = nn.Linear(2, width), nn.Linear(dim, width), nn.Linear(width, 1)
        self.trust = nn.Parameter(torch.zeros(1))
        for parameter in (*self.clips.last.parameters(), *self.merge.parameters()):
            nn.init.zeros_(parameter)

    def forward(self, video: Tensor, mask: Tensor, cues: Cues) -> tuple[Tensor, Tensor]:
        """The corrected logits of the spans, and of the clips."""
        lattice, outputs = cues.lattice, self.clips(video, mask)
        start, end, total, mean, contrast, foreground = outputs.unbind(-1)
        hidden = self.length(lattice.log_lengths()) + self.context(masked_mean(video, mask))[:, None]
        lengths = 3 * self.merge(F.gelu(hidden)).float()
        inside = lattice.sums(total) / 5 + 2 * lattice.sums(mean) / lattice.sizes
        inside = inside + lattice.t_scores(variation(contrast[..., None], mask).squeeze(-1))
        spans = (1 + self.trust) * cues.logits + start[:, None] + lattice.at_last(end) + inside + lengths
        return spans, cues.curve + foreground


class DRNetCLIPNetwork(nn.Module):
    """A clip enters as its cues and its time. Its features join them only if there is a projection for them."""

    def __init__(
        self,
        features: FeatureProjection | None,
        words: nn.Module,
        denoiser: TextConditionedDenoiser,
        decoder: JointEncoder,
        dim: int,
        width: int,
        cue_noise: float,
    ) -> None:
        super().__init__()
        self.cues, self.positions = nn.Linear(_MATCH_CUES + _TIME_CUES, dim), LearnedPositions(dim)
        self.features, self.words, self.denoiser, self.decoder = features, words, denoiser, decoder
        self.head, self.cue_noise = CorrectionHead(dim, width), cue_noise

    def forward(self, batch: Batch, cues: Cues) -> Corrected:
        mask, times, values = batch.video_mask, batch.relative(batch.clip_spans), cues.values
        if self.training:  # A video's exact cues would tell it from all others, and its moments be learned by heart.
            values = values + self.cue_noise * (torch.randn_like(values) + torch.randn_like(values[:, :1]) / 2)
        duration = (batch.duration / 30).log()[:, None].expand_as(mask)
        video = self.cues(torch.cat([values, 2 * times - 1, duration[..., None]], dim=-1))
        video = F.gelu(batch.gated(video) + self.positions(times.mean(-1)))
        if self.features is not None:
            video = video + batch.gated(self.features(batch.video))
        denoised = self.denoiser(video, mask, self.words(batch.text), batch.text_mask)
        (video,) = self.decoder((denoised.video, mask))
        spans, clips = self.head(video, mask, cues)
        return Corrected(spans, clips, denoised.logits)
