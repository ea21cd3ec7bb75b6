"""A head that scores every span of clips on a 2D temporal map. None of it is in DRNet's paper."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from vmr_zoo.components.alignment import Aligned, Aligner, span_means
from vmr_zoo.components.convolutions import ConvHead
from vmr_zoo.components.cues import z_scores
from vmr_zoo.components.inputs import Embedded
from vmr_zoo.components.masking import running_sums
from vmr_zoo.errors import InputError
from vmr_zoo.losses import InterVideoContrastiveLoss, IntraVideoContrastiveLoss
from vmr_zoo.losses.localisation import temporal_map_loss
from vmr_zoo.losses.targets import clip_targets, padded_windows
from vmr_zoo.models.drnet.network import DenseHead, HeadOutput
from vmr_zoo.postprocessing import Candidates, PostProcessor
from vmr_zoo.spans import length
from vmr_zoo.types import Batch, Prediction

MAX_CLIPS = 1024
"""The spans grow with the square of the clips, to half a million here."""

_RANK = 16  # Of the term that matches a first clip with a last one.


class ScoredSpans(NamedTuple):
    relative_spans: Tensor  # (batch, spans, 2), in normalised coordinates
    logits: Tensor  # (batch, spans), -inf where a span reaches into the padding
    aligned: Aligned | None


class TemporalMapHead(DenseHead):
    """A `head` whose answers come from a 2D temporal map. The paper's heads stay, and help to train the network.

    The arguments before `weight` come from the model.

    Args:
        weight: Of the map's cross-entropy towards the spans with the best IoU.
        alignment_dim: Above 0, the features are also projected to a space of this width, where eqs. 14 and 15 align
            them. A span's logit then counts its clips' cosines with the sentence there.
        alignment_temperature: Of those two losses.
        evidence_weight: Of those cosines in a span's logit. It affects only inference.
    """

    def __init__(
        self,
        dim: int,
        kernels: int,
        video_dim: int,
        word_dim: int,
        input_dropout: float,
        shared_space: bool,
        *,
        weight: float = 3.0,
        alignment_dim: int = 0,
        alignment_temperature: float = 0.1,
        evidence_weight: float = 8.0,
    ) -> None:
        super().__init__(dim, kernels)
        self.weight, self.evidence_weight = weight, evidence_weight
        self.map = TemporalMap(dim, kernels)
        self.aligner = (
            Aligner(video_dim, word_dim, alignment_dim, input_dropout, shared_space) if alignment_dim else None
        )
        self.intra_loss = IntraVideoContrastiveLoss(alignment_temperature)
        self.inter_loss = InterVideoContrastiveLoss(alignment_temperature)

    def forward(self, batch: Batch, decoded: Embedded, for_loss: bool) -> HeadOutput:
        """`own` holds the map."""
        video, mask, times = decoded.video, batch.video_mask, batch.relative(batch.clip_spans)
        aligned = self.aligner(batch.video, decoded.raw_sentence) if self.aligner else None
        spans, logits = self.map(video, mask, times)
        return HeadOutput(
            foreground_logits=self.foreground(video, mask, decoded.text, decoded.text_mask),
            relative_spans=self.boundaries(video, mask, times.mean(-1)) if for_loss else times,
            own=ScoredSpans(spans, logits, aligned),
        )

    def rank(self, output: HeadOutput, batch: Batch, postprocessor: PostProcessor) -> Prediction:
        """The best moment's score is the mean foreground score of its clips, which compares between videos."""
        spans, logits, aligned = output.own
        if aligned is not None:
            evidence = length(batch.relative(batch.clip_spans)) * z_scores(aligned.cosine, batch.video_mask)
            logits = logits + self.evidence_weight * span_sums(evidence, *span_ends(evidence.shape[1], logits.device))
        ranked = postprocessor(Candidates(batch.in_seconds(spans), logits, logits.softmax(1)), batch.duration)
        best = span_means(batch, batch.relative(ranked.spans[:, :1]), output.foreground_logits.sigmoid())
        return Prediction(ranked.spans, best * ranked.scores / ranked.scores[:, :1], ranked.mask)

    def losses(self, output: HeadOutput, batch: Batch) -> dict[str, Tensor]:
        """The map's term, and the aligner's. No other loss trains the aligner, so that one needs no weight."""
        (spans, logits, aligned), (windows, window_mask) = output.own, padded_windows(batch)
        terms = {"temporal_map": self.weight * temporal_map_loss(spans, logits, batch.relative(windows), window_mask)}
        if aligned is not None:
            mask, (foreground, _, relevance) = batch.video_mask, clip_targets(batch)
            within = self.intra_loss(*aligned, relevance, mask)
            terms["alignment"] = within + self.inter_loss(*aligned, foreground, mask, batch.same_video)
        return terms


class TemporalMap(nn.Module):
    """A span's logit adds terms for its first clip, its last, the two as a pair, its inside and its length."""

    def __init__(self, dim: int, width: int) -> None:
        super().__init__()
        self.clips = ConvHead(dim, width, outputs=4 + 2 * _RANK)
        self.length = nn.Sequential(nn.Linear(2, width), nn.ReLU(), nn.Linear(width, 1))

    def forward(self, video: Tensor, mask: Tensor, relative_clip_spans: Tensor) -> tuple[Tensor, Tensor]:
        """From (batch, clips, dim), whose padding comes last, and the clips' times, to the spans and their logits."""
        clips, device = video.shape[1], video.device
        if clips > MAX_CLIPS:  # Not `require`: to write the number down would tie a compiled graph to it.
            raise InputError(f"The 2D map takes up to {MAX_CLIPS} clips, not {clips}. Set the data's max_clips.")
        first, last = span_ends(clips, device)
        edges, inside, opening, closing = self.clips(video, mask).split([2, 2, _RANK, _RANK], dim=-1)

        with torch.autocast(device.type, enabled=False):
            total, mean = (span_sums(x, first, last) for x in inside.unbind(-1))
            fractions = torch.arange(1, clips + 1, device=device) / mask.sum(1, keepdim=True)
            lengths = self.length(torch.stack([fractions, fractions.log()], dim=-1)).squeeze(-1)
            pairs = torch.baddbmm(edges[..., :1] + edges[..., 1:].mT, opening, closing.mT, alpha=_RANK**-0.5)
            logits = _at(pairs.flatten(1), first * clips + last) + _at(lengths, last - first)
            logits = logits + total / 5 + mean * (2 / (last - first + 1))

        starts, ends = relative_clip_spans.unbind(-1)
        spans = torch.stack([_at(starts, first), _at(ends, last)], dim=-1)
        return spans, logits.masked_fill(_at(~mask, last), -torch.inf)


def span_ends(clips: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """(spans,) each: the first and the last clip of every span, in the order of a `TemporalMap`."""
    if not torch.compiler.is_compiling():
        first, last = torch.triu_indices(clips, clips, device=device)
        return first, last
    # `triu_indices` would tie a traced graph to one length.
    spans, rows = torch.arange(clips * (clips + 1) // 2, device=device), torch.arange(clips, device=device)
    row_starts = (clips - rows).cumsum(0) - (clips - rows)
    first = torch.zeros_like(spans).scatter(0, row_starts, 1).cumsum(0) - 1
    return first, spans - row_starts[first] + first


def span_sums(values: Tensor, first: Tensor, last: Tensor) -> Tensor:
    """From (batch, clips) to (batch, spans)."""
    sums = running_sums(values)
    return _at(sums, last + 1) - _at(sums, first)


def _at(values: Tensor, columns: Tensor) -> Tensor:
    """`values[:, columns]`, by an operator that is several times as fast in both passes."""
    return values.gather(1, columns.expand(values.shape[0], -1))
