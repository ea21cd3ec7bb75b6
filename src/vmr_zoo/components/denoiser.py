"""DRNet's Text-Conditioned Denoising (TCD), section 3.1 of the paper."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from vmr_zoo.components.attention import attend
from vmr_zoo.components.convolutions import DynamicConv
from vmr_zoo.components.encoder import JointEncoder
from vmr_zoo.components.mamba import CIO
from vmr_zoo.components.masking import full_mask
from vmr_zoo.errors import require, require_positive
from vmr_zoo.parts import Part


class Denoised(NamedTuple):
    """F' of the paper, with the scores and the mask that made it."""

    text: Tensor  # (batch, words, dim)
    video: Tensor  # (batch, clips, dim), with a learned fill vector in place of each noisy clip
    summary: Tensor  # (batch, global tokens, dim)
    logits: Tensor  # (batch, clips); S of DRNet's eq. 7 is their sigmoid
    kept: Tensor  # (batch, clips); M of DRNet's eq. 8, and False on padding

    @property
    def gate(self) -> Tensor:
        """(batch, clips, 1): `kept` as a factor, through which the scores get a gradient."""
        return _straight_through(self.kept, self.logits.sigmoid())


def _straight_through(kept: Tensor, scores: Tensor) -> Tensor:
    """The value of the hard mask, the gradient of the scores."""
    return (kept + (scores - scores.detach()))[..., None]


class CrossAttention(nn.Module):
    """Each clip attends to the words (DRNet's eq. 1); an MLP of the result is added to the clip."""

    def __init__(self, dim: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.query = nn.Linear(dim, dim)
        self.key = nn.Linear(dim, dim, bias=False)  # A bias would cancel in the softmax.
        self.value = nn.Linear(dim, dim)
        self.mlp = nn.Sequential(nn.Linear(dim, dim), nn.ReLU(), nn.Linear(dim, dim), nn.Dropout(dropout))

    def forward(self, video: Tensor, text: Tensor, text_mask: Tensor) -> Tensor:
        """(batch, clips, dim) and (batch, words, dim) to (batch, clips, dim)."""
        attended = attend(self.query(video), self.key(text), self.value(text), text_mask[:, None])
        return video + self.mlp(attended)


class TextConditionedDenoiser(nn.Module):
    """Score each clip against the sentence, and blank those that have nothing to do with it.

    Args:
        dim: The width of clips and words.
        depth: The number of layers over the sequence `[text, video, global]`.
        layer: The class of those layers.
        cross_attention: Whether clips first attend to the words. False is ablation B1.
        dynamic_kernels: Whether the sentence makes the kernels of DRNet's eq. 6. False, ablation B2, learns them.
        global_tokens: The number of global tokens (L_g). 0 gives ablation B3.
        kernels: The number of dynamic kernels (N_k).
        pooled_words: The number of vectors that the words are pooled to for those kernels (L_k).
        threshold: Clips whose score is at most this (mu in DRNet's eq. 8) are masked, except for a video's best clip.
            None masks nothing.
        dropout: The dropout rate within the cross-attention and the layers.
    """

    def __init__(
        self,
        dim: int,
        depth: int = 3,
        layer: Part = CIO,
        cross_attention: bool = True,
        dynamic_kernels: bool = True,
        global_tokens: int = 1,
        kernels: int = 64,
        pooled_words: int = 8,
        threshold: float | None = 0.5,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        require(threshold is None or 0 <= threshold < 1, f"The noise threshold must lie in [0, 1), but is {threshold}.")
        require_positive(kernels=kernels, pooled_words=pooled_words)
        self.threshold = threshold
        self.attention = CrossAttention(dim, dropout) if cross_attention else None
        self.global_tokens = nn.Parameter(torch.randn(global_tokens, dim)) if global_tokens else None
        self.encoder = JointEncoder(dim, depth, layer, dropout)
        self.conv = DynamicConv(dim, kernels, pooled_words) if dynamic_kernels else nn.Linear(dim, kernels)
        self.merge = nn.Linear(kernels, dim)
        self.score = nn.Linear(dim, 1)
        self.fill = nn.Parameter(0.5 * torch.randn(dim))

    def forward(self, video: Tensor, video_mask: Tensor, text: Tensor, text_mask: Tensor) -> Denoised:
        """Denoise (batch, clips, dim) by (batch, words, dim)."""
        if self.attention is not None:
            video = self.attention(video, text, text_mask)
        summary = text[:, :0] if self.global_tokens is None else self.global_tokens.expand(len(text), -1, -1)
        text, video, summary = self.encoder((text, text_mask), (video, video_mask), (summary, full_mask(summary)))

        dynamic = isinstance(self.conv, DynamicConv)
        video = video + self.merge(self.conv(video, text, text_mask) if dynamic else self.conv(video))  # DRNet's eq. 6
        logits = self.score(video).squeeze(-1).float()
        if self.threshold is None:
            return Denoised(text, self.fill + video, summary, logits, video_mask)
        scores = logits.sigmoid()  # DRNet's eq. 7
        best = logits.masked_fill(~video_mask, -torch.inf).argmax(1, keepdim=True)
        kept = (scores > self.threshold).scatter(1, best, True) & video_mask  # DRNet's eq. 8

        # The fill lies under every clip, so that it trains even while nothing is masked.
        return Denoised(text, self.fill + _straight_through(kept, scores) * video, summary, logits, kept)
