"""DRNet's network: Figure 2 of the paper."""

from typing import NamedTuple

from torch import Tensor, nn

from vmr_zoo.components.alignment import Aligner, Spaces
from vmr_zoo.components.denoiser import Denoised, TextConditionedDenoiser
from vmr_zoo.components.encoder import JointEncoder
from vmr_zoo.components.feedback import SentenceReconstructor
from vmr_zoo.components.heads import BoundaryHead, ForegroundHead, GlobalHead
from vmr_zoo.components.inputs import InputEmbedding
from vmr_zoo.components.masking import full_mask
from vmr_zoo.components.temporal_map import TemporalMap, TemporalMapHead
from vmr_zoo.models.core.dense import DensePredictions
from vmr_zoo.types import Batch


class DRNetOutput(NamedTuple):
    """A field is None where its part of the network is ablated, or was not asked for."""

    dense: DensePredictions
    relative_global_spans: Tensor | None  # (batch, global tokens, 2)
    denoised: Denoised | None
    rebuilt_sentence: Tensor | None  # (batch, dim)
    temporal_map: TemporalMap | None
    aligned: Spaces | None


class DRNetNetwork(nn.Module):
    """Embed, denoise, decode, and read spans off the heads."""

    def __init__(
        self,
        embedding: InputEmbedding,
        denoiser: TextConditionedDenoiser | None,
        reconstructor: SentenceReconstructor | None,
        decoder: JointEncoder,
        global_head: GlobalHead | None,
        boundary_head: BoundaryHead,
        foreground_head: ForegroundHead,
        span_head: TemporalMapHead | None,
        aligner: Aligner | None,
    ) -> None:
        super().__init__()
        self.embedding = embedding
        self.denoiser = denoiser
        self.reconstructor = reconstructor
        self.decoder = decoder
        self.global_head = global_head
        self.boundary_head = boundary_head
        self.foreground_head = foreground_head
        self.span_head = span_head
        self.aligner = aligner

    def forward(self, batch: Batch, feedback: bool = False) -> DRNetOutput:
        """Run the network; with `feedback`, also the text reconstruction and the heads that only the losses read."""
        video_mask, times = batch.video_mask, batch.relative(batch.clip_spans)
        video, text, text_mask, _, sentence, given_sentence = self.embedding(batch)

        denoised, summary = None, text[:, :0]
        if self.denoiser is not None:
            denoised = self.denoiser(video, video_mask, text, text_mask)
            text, video, summary = denoised.text, denoised.video, denoised.summary

        rebuilt = self.reconstructor(video, video_mask) if feedback and self.reconstructor else None

        text, video, summary = self.decoder((text, text_mask), (video, video_mask), (summary, full_mask(summary)))
        proposes = feedback or self.span_head is None
        dense = DensePredictions(
            clips=video,
            sentence=sentence,
            foreground_logits=self.foreground_head(video, video_mask, text, text_mask),
            relative_spans=self.boundary_head(video, video_mask, times.mean(-1)) if proposes else times[:, :0],
        )
        return DRNetOutput(
            dense,
            relative_global_spans=self.global_head(summary) if feedback and self.global_head else None,
            denoised=denoised,
            rebuilt_sentence=rebuilt,
            temporal_map=self.span_head(video, video_mask, times) if self.span_head else None,
            aligned=self.aligner(batch.video, given_sentence) if self.aligner else None,
        )
