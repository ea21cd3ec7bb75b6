"""DRNet's network: Figure 2 of the paper, whose equation numbers these are."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from vmr_zoo.components.convolutions import BoundaryHead, DynamicConv, TemporalConv
from vmr_zoo.components.denoiser import Denoised
from vmr_zoo.components.encoder import JointEncoder
from vmr_zoo.components.inputs import Embedded
from vmr_zoo.components.mamba import CIO
from vmr_zoo.components.masking import full_mask
from vmr_zoo.parts import Part
from vmr_zoo.postprocessing.ranking import PostProcessor, clip_candidates
from vmr_zoo.spans import from_centre_width
from vmr_zoo.types import Batch, Prediction
from vmr_zoo.vectors import own_cosines


class HeadOutput(NamedTuple):
    """What a head says of each clip."""

    foreground_logits: Tensor
    """(batch, clips): whether the clip lies in the moment."""
    relative_spans: Tensor
    """(batch, clips, 2): the moment that it lies in, in normalised coordinates."""
    own: Any = None
    """What else the head needs to rank and to train."""


class DRNetOutput(NamedTuple):
    """What DRNet's loss is given. A field is None where its part of the network is ablated."""

    clips: Tensor
    """(batch, clips, dim): the decoder's features. `batch.video_mask` tells the real clips."""
    sentence: Tensor
    """(batch, dim): the mean of the projected words."""
    head: HeadOutput
    """Each clip's score and span."""
    denoised: Denoised | None
    """The denoiser's features, its `logits` and its mask, `kept`."""
    rebuilt_sentence: Tensor | None
    """(batch, dim): the sentence, as the text feedback reads it off the denoised clips."""
    relative_global_spans: Tensor | None
    """(batch, global tokens, 2): a span from each global token."""

    @property
    def saliency(self) -> Tensor:
        """(batch, clips): each clip's cosine with the sentence."""
        return own_cosines(self.clips, self.sentence)


class DRNetNetwork(nn.Module):
    """Embed, denoise, decode, and read spans off the heads."""

    def __init__(
        self,
        embedding: nn.Module,
        denoiser: nn.Module | None,
        feedback: "TextFeedback | None",
        decoder: JointEncoder,
        global_head: "GlobalHead | None",
        head: "DenseHead",
    ) -> None:
        super().__init__()
        self.embedding, self.denoiser, self.feedback, self.decoder = embedding, denoiser, feedback, decoder
        self.global_head, self.head = global_head, head

    def forward(self, batch: Batch, for_loss: bool = False) -> DRNetOutput:
        embedded: Embedded = self.embedding(batch)
        video, video_mask, text, text_mask = embedded.video, batch.video_mask, embedded.text, embedded.text_mask

        denoised, summary = None, text[:, :0]
        if self.denoiser is not None:
            denoised = self.denoiser(video, video_mask, text, text_mask)
            text, video, summary = denoised.text, denoised.video, denoised.summary
        rebuilt = self.feedback(video, video_mask) if for_loss and self.feedback else None

        text, video, summary = self.decoder((text, text_mask), (video, video_mask), (summary, full_mask(summary)))
        return DRNetOutput(
            clips=video,
            sentence=embedded.sentence,
            head=self.head(batch, embedded._replace(video=video, text=text), for_loss),
            denoised=denoised,
            rebuilt_sentence=rebuilt,
            relative_global_spans=self.global_head(summary) if for_loss and self.global_head else None,
        )


class TextFeedback(nn.Module):
    """Text-reconstruction feedback: a learned query reads the video, and becomes a sentence embedding (eq. 9)."""

    def __init__(self, dim: int, depth: int = 3, layer: Part = CIO, dropout: float = 0.0) -> None:
        super().__init__()
        self.query = nn.Parameter(torch.randn(1, dim))
        self.encoder = JointEncoder(dim, depth, layer, dropout)

    def forward(self, video: Tensor, mask: Tensor) -> Tensor:
        """(batch, clips, dim) to (batch, dim)."""
        query = self.query.expand(len(video), -1, -1)
        # The query stands at both ends: at one alone, only one direction would reach it through the video.
        first, _, last = self.encoder((query, full_mask(query)), (video, mask), (query, full_mask(query)))
        return (first + last).squeeze(1)


class DenseHead(nn.Module):
    """The paper's `head`: each clip proposes a span (eq. 12), and its foreground score (eq. 13) ranks it.

    Args:
        dim: The width of the clips.
        kernels: The width within the head.
    """

    def __init__(self, dim: int, kernels: int = 64) -> None:
        super().__init__()
        self.boundaries, self.foreground = BoundaryHead(dim, kernels), ForegroundHead(dim, kernels)

    def forward(self, batch: Batch, decoded: Embedded, for_loss: bool) -> HeadOutput:
        """`decoded` has the decoder's clips as its `video`, and the decoder's words as its `text`."""
        video, mask = decoded.video, batch.video_mask
        spans = self.boundaries(video, mask, batch.relative(batch.clip_spans).mean(-1))
        return HeadOutput(self.foreground(video, mask, decoded.text, decoded.text_mask), spans)

    def rank(self, output: HeadOutput, batch: Batch, postprocessor: PostProcessor) -> Prediction:
        """The moments."""
        return postprocessor(clip_candidates(batch, output.foreground_logits, output.relative_spans), batch.duration)

    def losses(self, output: HeadOutput, batch: Batch) -> dict[str, Tensor]:
        """The weighted terms that train what a subclass adds. The paper's own are in `DRNetLoss`."""
        return {}


class ForegroundHead(nn.Module):
    """Whether each clip lies in the moment (eq. 13). The sentence makes the first layer's kernels."""

    def __init__(self, dim: int, width: int) -> None:
        super().__init__()
        self.first = DynamicConv(dim, kernels=width, pooled_words=width)
        self.second = TemporalConv(width, width)
        self.last = TemporalConv(width, 1)

    def forward(self, video: Tensor, mask: Tensor, text: Tensor, text_mask: Tensor) -> Tensor:
        """(batch, clips, dim) and (batch, words, dim) to (batch, clips) logits."""
        hidden = self.second(self.first(video, text, text_mask).relu(), mask).relu()
        return self.last(hidden, mask).squeeze(-1).float()


class GlobalHead(nn.Module):
    """One span from each global token: the centre by an MLP, the width by a linear map (eq. 11)."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.centre = nn.Sequential(nn.Linear(dim, dim), nn.ReLU(), nn.Linear(dim, 1))
        self.width = nn.Linear(dim, 1)

    def forward(self, summary: Tensor) -> Tensor:
        """(batch, tokens, dim) to (batch, tokens, 2)."""
        logits = torch.cat([self.centre(summary), self.width(summary)], dim=-1)
        return from_centre_width(logits.float().sigmoid())
