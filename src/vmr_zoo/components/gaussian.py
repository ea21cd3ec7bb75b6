"""DDCNet's proposals: Gaussian masks over time, section 3.3 of the paper."""

from typing import NamedTuple

import torch
from einops import rearrange
from torch import Tensor, nn

from vmr_zoo.components.attention import MultiHeadAttention
from vmr_zoo.components.encoder import TransformerLayer, build_layer, through
from vmr_zoo.components.masking import masked_mean
from vmr_zoo.errors import require
from vmr_zoo.parts import Part, part
from vmr_zoo.spans import from_centre_width

SIGMAS = 3.317
"""CNM's wide mask, whose alpha is 5.5. A narrow one gets no gradient from a moment that it does not touch."""


class Proposals(NamedTuple):
    """What a mask generator gives."""

    relative_spans: Tensor  # (batch, proposals, 2), in normalised coordinates: DDCNet's eq. 20
    masks: Tensor  # (batch, proposals, clips), in [0, 1], and 0 on padding: DDCNet's eq. 2


def gaussian_masks(centres: Tensor, widths: Tensor, times: Tensor, mask: Tensor, sigmas: float) -> Tensor:
    """DDCNet's eq. 2, scaled so that the nearest clip gets 1.

    Args:
        centres, widths: (batch, proposals).
        times: (batch, clips), in the same unit.
        mask: (batch, clips).
        sigmas: A width, in standard deviations. The paper's alpha is half its square.
    """
    exponents = -0.5 * (sigmas * (times[:, None] - centres[..., None]) / widths[..., None]).square()
    exponents = exponents.masked_fill(~mask[:, None], -torch.inf)
    return (exponents - exponents.amax(-1, keepdim=True)).exp()


class GaussianMaskGenerator(nn.Module):
    """Fuse a video with a sentence (DDCNet's eq. 1), and propose spans as Gaussian masks (DDCNet's eq. 2).

    Args:
        dim: The width of clips and words.
        proposals: The number of spans to propose (K).
        depth: Layers over the video. Before each, the clips attend to the words.
        heads: The number of heads in the attention to and among the words.
        layer: The video layers' class. By default a Transformer layer with `heads` heads.
        max_width: The longest span, as a fraction of the video.
        sigmas: A span's width, in standard deviations of its mask.
        dropout: The dropout rate within the layers.
        pointing: Each proposal attends to the clips near its starting place, and is centred where it attends.
            Without it, centres are read off the clips' mean, and hardly learn to follow the input.
        min_width: The shortest span, as a fraction of the video.
    """

    anchors: Tensor

    def __init__(
        self,
        dim: int,
        proposals: int = 5,
        depth: int = 3,
        heads: int = 4,
        layer: Part | None = None,
        max_width: float = 1.0,
        sigmas: float = SIGMAS,
        dropout: float = 0.0,
        pointing: bool = True,
        min_width: float = 0.1,
    ) -> None:
        super().__init__()
        require(min_width > 0, f"min_width must be positive, but is {min_width}.")
        require(
            min_width < max_width <= 1,
            f"max_width is a fraction of the video, in ({min_width}, 1], but is {max_width}.",
        )
        require(proposals > 0 and sigmas > 0, f"proposals and sigmas must be positive, not {proposals} and {sigmas}.")
        self.min_width, self.max_width, self.sigmas, self.pointing = min_width, max_width, sigmas, pointing
        layer = layer or part(TransformerLayer, heads=heads, expand=2)
        self.among_words = MultiHeadAttention(dim, heads, dropout)
        self.to_words = nn.ModuleList(MultiHeadAttention(dim, heads, dropout) for _ in range(depth))
        self.layers = nn.ModuleList(build_layer(layer, dim, dropout) for _ in range(depth))
        self.norm = nn.LayerNorm(dim)
        self.head = nn.Linear(dim, 2 * proposals)
        with torch.no_grad():
            self.head.weight.mul_(0.1)
            self.head.bias.zero_()
        # The proposals start side by side: a narrow mask feels nothing of a moment far from it.
        self.register_buffer("anchors", (torch.arange(proposals) + 0.5) / proposals, persistent=False)

    def forward(self, video: Tensor, video_mask: Tensor, text: Tensor, text_mask: Tensor, times: Tensor) -> Proposals:
        """(batch, clips, dim) and (batch, words, dim), with each clip's centre in normalised coordinates."""
        text = self.among_words(text, text_mask)
        for to_words, layer in zip(self.to_words, self.layers, strict=True):
            video = through(layer, to_words(video, text_mask, text), video_mask)
        with torch.autocast(video.device.type, enabled=False):
            logits, sizes = rearrange(self.head(self.norm(video.float())), "b t (two k) -> two b t k", two=2)
        if self.pointing:
            nearness = -0.5 * ((times[..., None] - self.anchors) * len(self.anchors)).square()
            attention = (logits + nearness).masked_fill(~video_mask[..., None], -torch.inf).softmax(1)
            centres, sizes = (attention * times[..., None]).sum(1), (attention * sizes).sum(1)
        else:
            centres = (masked_mean(logits, video_mask) + self.anchors.logit()).sigmoid()
            sizes = masked_mean(sizes, video_mask)
        widths = self.min_width + (self.max_width - self.min_width) * sizes.sigmoid()
        spans = from_centre_width(torch.stack([centres, widths], dim=-1)).clamp(0, 1)
        return Proposals(spans, gaussian_masks(centres, widths, times, video_mask, self.sigmas))
