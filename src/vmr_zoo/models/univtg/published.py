"""UniVTG's network exactly as its authors published it, so that their weights fit."""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vmr_zoo.components.clip_inputs import projection, with_time
from vmr_zoo.components.heads import ConvHead
from vmr_zoo.components.masking import masked_softmax
from vmr_zoo.components.sine import SinePositions
from vmr_zoo.errors import require
from vmr_zoo.models.core.dense import DensePredictions
from vmr_zoo.types import Batch

Highlights = Literal["cosine", "foreground", "sum"]


class PublishedNetwork(nn.Module):
    """A `network` for `UniVTG`: post-norm layers with sine positions (Lin et al., 2023, section 4.1).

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
        require(
            min(heads, feedforward_dim, projections) > 0, "heads, feedforward_dim and projections must be positive."
        )
        require(dim % heads == 0, f"The width, {dim}, must be a multiple of the {heads} heads.")
        require(highlights in ("cosine", "foreground", "sum"), "highlights is cosine, foreground or sum.")
        self.anchor, self.highlights = anchor, highlights
        self.video = projection(video_dim + 2, dim, projections, input_dropout)
        self.text = projection(text_dim, dim, projections, input_dropout)
        self.positions = SinePositions(dim)
        self.modalities = nn.Parameter(0.02 * torch.randn(2, dim))  # Text, then video.
        self.word_scores = nn.Parameter(nn.init.xavier_uniform_(torch.empty(dim, 1)))
        self.layers = nn.ModuleList(_Layer(dim, heads, feedforward_dim, dropout, drop_path) for _ in range(layers))
        self.boundary_head = ConvHead(dim, dim, outputs=2)
        self.foreground_head = ConvHead(dim, dim, outputs=1)

    def forward(self, batch: Batch, gate: Tensor | None) -> DensePredictions:
        """`gate` is a noise mask, (batch, clips, 1)."""
        mask = batch.video_mask
        index, count = torch.arange(mask.shape[1], device=mask.device), mask.sum(1, keepdim=True)
        projected = self.video(with_time(batch.video, mask))
        words = self.text(batch.text) + self.modalities[0]

        x = torch.cat([(projected if gate is None else gate * projected) + self.modalities[1], words], dim=1)
        positions = F.pad(self.positions(mask), (0, 0, 0, words.shape[1]))  # Words have none.
        joint_mask = torch.cat([mask, batch.text_mask], dim=1)
        for layer in self.layers:
            x = layer(x, joint_mask, positions)
        video = x[:, : mask.shape[1]]

        left, right = self.boundary_head(video, mask).sigmoid().unbind(-1)
        anchors = (index + self.anchor) / count
        attention = masked_softmax((words @ self.word_scores).squeeze(-1), batch.text_mask)[..., None]
        return DensePredictions(
            clips=projected + self.modalities[1],
            sentence=(attention * words).sum(1),
            foreground_logits=self.foreground_head(video, mask).squeeze(-1),
            relative_spans=torch.stack([anchors - left, anchors + right], dim=-1),
        )

    def saliency(self, dense: DensePredictions) -> Tensor:
        """(batch, clips)."""
        cosine, foreground = dense.saliency, dense.foreground_logits.sigmoid()
        return {"cosine": cosine, "foreground": foreground, "sum": cosine + foreground}[self.highlights]


class _Layer(nn.Module):
    """Positions enter the queries and keys, and not the values."""

    def __init__(self, dim: int, heads: int, feedforward_dim: int, dropout: float, drop_path: float) -> None:
        super().__init__()
        self.attention = nn.MultiheadAttention(dim, heads, dropout, batch_first=True)
        self.mlp = nn.Sequential(nn.Linear(dim, feedforward_dim), nn.GELU(), nn.Linear(feedforward_dim, dim))
        self.attention_norm, self.mlp_norm = nn.LayerNorm(dim), nn.LayerNorm(dim)
        self.drop_path = nn.Dropout(drop_path)

    def forward(self, x: Tensor, mask: Tensor, positions: Tensor) -> Tensor:
        kept, placed = self.drop_path(x.new_ones(2, len(x), 1, 1)), x + positions
        attended, _ = self.attention(placed, placed, x, key_padding_mask=~mask, need_weights=False)
        x = self.attention_norm(x + kept[0] * attended)
        return self.mlp_norm(x + kept[1] * self.mlp(x))
