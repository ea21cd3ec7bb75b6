"""Convolutions over time, and the heads that are made of them. Heads give float32."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vmr_zoo.components.masking import pool_to_length, zero_padding


class TemporalConv(nn.Conv1d):
    """A 1x3 convolution over (batch, time, channels) that sees zeros past each sample's own end."""

    def __init__(self, in_dim: int, out_dim: int) -> None:
        super().__init__(in_dim, out_dim, kernel_size=3, padding=1)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:  # type: ignore[override]
        # As an image of one row it can stay channels-last, whereas conv1d would transpose it in memory.
        row = zero_padding(x, mask)[:, None].permute(0, 3, 1, 2)
        return F.conv2d(row, self.weight[:, :, None], self.bias, padding=(0, 1)).squeeze(2).mT


class ConvHead(nn.Module):
    """Three convolutions from (batch, clips, dim) to (batch, clips, outputs)."""

    def __init__(self, dim: int, width: int, outputs: int) -> None:
        super().__init__()
        self.first = TemporalConv(dim, width)
        self.second = TemporalConv(width, width)
        self.last = TemporalConv(width, outputs)

    def forward(self, video: Tensor, mask: Tensor) -> Tensor:
        return self.last(self.second(self.first(video, mask).relu(), mask).relu(), mask).float()


class BoundaryHead(ConvHead):
    """Gives each clip its distance to the moment's start and end (DRNet's eq. 12)."""

    def __init__(self, dim: int, width: int) -> None:
        super().__init__(dim, width, outputs=2)

    def forward(self, video: Tensor, mask: Tensor, centres: Tensor) -> Tensor:  # type: ignore[override]
        """(batch, clips, dim) with (batch, clips) centres to (batch, clips, 2) spans."""
        logits = super().forward(video, mask)
        left, right = (logits - 2).sigmoid().unbind(-1)  # Spans start at a quarter of the video.
        return torch.stack([centres - left, centres + right], dim=-1)


class DynamicConv(nn.Module):
    """Pool the words to `pooled_words` (L_k), turn them into `kernels` (N_k) kernels, apply those to the clips.

    The fully connected layer is factorised into a map over channels and one over words. Unfactorised, it
    would hold L_k N_k D^2 weights.
    """

    def __init__(self, dim: int, kernels: int, pooled_words: int) -> None:
        super().__init__()
        self.over_channels = nn.Linear(dim, dim)
        self.over_words = nn.Linear(pooled_words, kernels)

    def forward(self, video: Tensor, text: Tensor, text_mask: Tensor) -> Tensor:
        """(batch, clips, dim) and (batch, words, dim) to (batch, clips, kernels)."""
        pooled = self.over_channels(pool_to_length(text, text_mask, self.over_words.in_features))
        kernels = self.over_words(pooled.mT)
        return video @ (kernels * video.shape[-1] ** -0.5)
