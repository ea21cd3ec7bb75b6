"""The networks of UniVTG and VMS: one encoder over words and clips, and two convolutional heads."""

from dataclasses import replace
from typing import Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vmr_zoo.components.convolutions import BoundaryHead, ConvHead
from vmr_zoo.components.encoder import JointEncoder
from vmr_zoo.components.masking import masked_softmax
from vmr_zoo.components.post_norm import BlockShape, PostNormLayer
from vmr_zoo.components.projection import InputProjection
from vmr_zoo.errors import require, require_positive
from vmr_zoo.parts import Part, build
from vmr_zoo.types import Batch
from vmr_zoo.vectors import own_cosines

Highlights = Literal["cosine", "foreground", "sum"]


class UniVTGOutput(NamedTuple):
    """What the loss of UniVTG and VMS is given."""

    clips: Tensor
    """(batch, clips, dim): the projected clips, before the encoder, which are contrasted with the sentence."""
    sentence: Tensor
    """(batch, dim)."""
    encoded: Tensor
    """(batch, clips, dim): the encoder's clips."""
    foreground_logits: Tensor
    """(batch, clips): whether the clip lies in the moment."""
    relative_spans: Tensor
    """(batch, clips, 2): the moment that it lies in, in normalised coordinates."""


class UnifiedNetwork(nn.Module):
    """The default `network`, on DRNet's inputs and layers. All its arguments come from the model."""

    def __init__(
        self,
        video_dim: int,
        text_dim: int,
        dim: int,
        layers: int,
        layer: Part,
        inputs: Part,
        input_dropout: float,
        dropout: float,
    ) -> None:
        super().__init__()
        sizes = {"video_dim": video_dim, "text_dim": text_dim, "dim": dim}
        self.embedding = build(inputs, nn.Module, {"input_dropout": input_dropout}, **sizes)
        self.encoder = JointEncoder(dim, layers, layer, dropout)
        self.boundary_head = BoundaryHead(dim, dim)
        self.foreground_head = ConvHead(dim, dim, outputs=1)

    def forward(self, batch: Batch, for_loss: bool = False) -> UniVTGOutput:
        mask, embedded = batch.video_mask, self.embedding(batch)
        _, video = self.encoder((embedded.text, embedded.text_mask), (embedded.video, mask))
        return UniVTGOutput(
            clips=embedded.clips,
            sentence=embedded.sentence,
            encoded=video,
            foreground_logits=self.foreground_head(video, mask).squeeze(-1),
            relative_spans=self.boundary_head(video, mask, batch.relative(batch.clip_spans).mean(-1)),
        )

    def saliency(self, output: UniVTGOutput) -> Tensor:
        """(batch, clips)."""
        return own_cosines(output.clips, output.sentence)


class PublishedNetwork(nn.Module):
    """A `network` exactly as UniVTG's authors published it, so their weights fit (Lin et al., 2023, section 4.1).

    The arguments before `heads` come from the model.

    Args:
        heads: The number of attention heads.
        feedforward_dim: The width within a layer's MLP.
        projections: The linear layers that take each modality to `dim`.
        drop_path: The rate of stochastic depth.
        anchor: How far into its clip a span's two distances start, in clips. The authors' code has half the
            clip's length in seconds here, which is the clip's end for clips of 2 s.
        highlights: A clip's highlight score is its cosine with the sentence, its foreground score, or their sum.
    """

    def __init__(
        self,
        video_dim: int,
        text_dim: int,
        dim: int,
        layers: int,
        input_dropout: float,
        dropout: float,
        heads: int = 8,
        feedforward_dim: int = 1024,
        projections: int = 2,
        drop_path: float = 0.1,
        anchor: float = 1.0,
        highlights: Highlights = "sum",
    ) -> None:
        super().__init__()
        require(text_dim > 0, "UniVTG's published network needs text features.")
        require_positive(heads=heads, feedforward_dim=feedforward_dim, projections=projections)
        require(highlights in ("cosine", "foreground", "sum"), "highlights is cosine, foreground or sum.")
        self.anchor, self.highlights = anchor, highlights
        self.inputs = InputProjection(video_dim, text_dim, dim, input_dropout, projection_layers=projections)
        self.modalities = nn.Parameter(0.02 * torch.randn(2, dim))  # Text, then video.
        self.word_scores = nn.Parameter(nn.init.xavier_uniform_(torch.empty(dim, 1)))
        shape = BlockShape(dim, heads, feedforward_dim, drop_path, activation="gelu", drop_path=True)
        self.layers = nn.ModuleList(_Layer(shape, dropout) for _ in range(layers))
        self.boundary_head = ConvHead(dim, dim, outputs=2)
        self.foreground_head = ConvHead(dim, dim, outputs=1)

    def forward(self, batch: Batch, for_loss: bool = False) -> UniVTGOutput:
        clips, mask, positions, words, word_mask = self.inputs(replace(batch, gate=None))
        words = words + self.modalities[0]

        x = torch.cat([batch.gated(clips) + self.modalities[1], words], dim=1)
        positions, joint_mask = F.pad(positions, (0, 0, 0, words.shape[1])), torch.cat([mask, word_mask], dim=1)
        for layer in self.layers:
            x = layer(x, joint_mask, positions)
        video = x[:, : mask.shape[1]]

        left, right = self.boundary_head(video, mask).sigmoid().unbind(-1)
        anchors = (torch.arange(mask.shape[1], device=mask.device) + self.anchor) / mask.sum(1, keepdim=True)
        attention = masked_softmax((words @ self.word_scores).squeeze(-1), word_mask)[..., None]
        return UniVTGOutput(
            clips=clips + self.modalities[1],
            sentence=(attention * words).sum(1),
            encoded=video,
            foreground_logits=self.foreground_head(video, mask).squeeze(-1),
            relative_spans=torch.stack([anchors - left, anchors + right], dim=-1),
        )

    def saliency(self, output: UniVTGOutput) -> Tensor:
        """(batch, clips)."""
        cosine, foreground = own_cosines(output.clips, output.sentence), output.foreground_logits.sigmoid()
        return {"cosine": cosine, "foreground": foreground, "sum": cosine + foreground}[self.highlights]


class _Layer(PostNormLayer):
    """Beside whole branches, it drops only attention weights."""

    def __init__(self, shape: BlockShape, attention_dropout: float) -> None:
        super().__init__(shape)
        self.attention.dropout.p, self.feedforward.dropout.p = attention_dropout, 0.0
