"""Heads that turn encoded clips into spans and scores. Spans are in normalised coordinates, in float32."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vmr_zoo.components.dynamic_conv import DynamicConv
from vmr_zoo.components.masking import zero_padding
from vmr_zoo.spans import from_centre_width


class TemporalConv(nn.Conv1d):
    """A 1x3 convolution over (batch, time, channels) that sees zeros past each sample's own end."""

    def __init__(self, in_dim: int, out_dim: int) -> None:
        super().__init__(in_dim, out_dim, kernel_size=3, padding=1)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:  # type: ignore[override]
        # As an image of one row it is already channels-last, which spares a copy on the way in and on the way out.
        image = zero_padding(x, mask)[:, None].permute(0, 3, 1, 2)
        return F.conv2d(image, self.weight[:, :, None], self.bias, padding=(0, 1)).permute(0, 2, 3, 1).squeeze(1)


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


class ForegroundHead(nn.Module):
    """Whether each clip lies in the moment (DRNet's eq. 13). The sentence makes the first layer's kernels."""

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
    """One span from each global token: the centre by an MLP, the width by a linear map (DRNet's eq. 11)."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.centre = nn.Sequential(nn.Linear(dim, dim), nn.ReLU(), nn.Linear(dim, 1))
        self.width = nn.Linear(dim, 1)

    def forward(self, summary: Tensor) -> Tensor:
        """(batch, tokens, dim) to (batch, tokens, 2)."""
        logits = torch.cat([self.centre(summary), self.width(summary)], dim=-1)
        return from_centre_width(logits.float().sigmoid())
