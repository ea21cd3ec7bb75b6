"""DDCNet's semantic completion: hidden words, filled in from the part of a video that a mask shows."""

from collections.abc import Iterable
from typing import cast

import torch
from torch import Tensor, nn

from vmr_zoo.components.attention import MultiHeadAttention
from vmr_zoo.components.linear import Linear
from vmr_zoo.components.pointwise import Dropout

_LEAST_WEIGHT = 1e-6
_LONG = 512  # Clips past which the masks' shared attention matrix would be most of the memory of inference.


class MaskConditionedReconstructor(nn.Module):
    """A Transformer encoder and decoder whose attention to each clip is multiplied by a mask (DDCNet's eqs. 6 and 7).

    Args:
        dim: The width of clips and words.
        words: How many words there are to choose from.
        depth: Layers of the encoder, and of the decoder.
        heads: Attention heads.
        dropout: Within the layers.
    """

    def __init__(self, dim: int, words: int, depth: int = 3, heads: int = 4, dropout: float = 0.0) -> None:
        super().__init__()
        self.encoder = nn.ModuleList(_Layer(dim, heads, dropout, reads_video=False) for _ in range(depth))
        self.norm = nn.LayerNorm(dim)
        self.decoder = nn.ModuleList(_Layer(dim, heads, dropout, reads_video=True) for _ in range(depth))
        self.output = nn.Sequential(nn.LayerNorm(dim), Linear(dim, words))

    def forward(self, video: Tensor, video_mask: Tensor, weights: Tensor, text: Tensor) -> Tensor:
        """(batch, n, words, vocabulary) logits for the word that follows each step of `text`, under each of n masks.

        Args:
            video: (batch, clips, dim).
            weights: (batch, n, clips), in [0, 1].
            text: (batch, words, dim). Attention is causal, so padding at its end needs no mask.
        """
        return self.output(self.states(video, video_mask, weights, text))

    def states(self, video: Tensor, video_mask: Tensor, weights: Tensor, text: Tensor) -> Tensor:
        """(batch, n, words, dim): what `output` reads. All that comes before a mask's first use is computed once."""
        weights, count = weights + _LEAST_WEIGHT, weights.shape[1]
        # Adding the log to the logits is multiplying the attention and renormalising it.
        log_weights = weights.log().masked_fill(~video_mask[:, None], -torch.inf).flatten(0, 1)
        first, *others = cast(Iterable[_Layer], self.encoder)
        if not torch.compiler.is_compiling() and video.shape[1] > _LONG and not log_weights.requires_grad:
            video = first(video.repeat_interleave(count, dim=0), log_weights)  # torch's kernel stores no matrix.
        else:
            video = first.feed_forward(first.to_video.reweighted(video, video_mask, weights).flatten(0, 1))
        for layer in others:
            video = layer(video, log_weights)
        video = self.norm(video)
        for index, layer in enumerate(cast(Iterable[_Layer], self.decoder)):
            text = layer(text, log_weights, video, copies=1 if index else count)
        return text.unflatten(0, (-1, count))

    def attention(self, video: Tensor, video_mask: Tensor, weights: Tensor, text: Tensor) -> Tensor:
        """(batch * n, words, clips): where the last layer looks, in that call, to guess each word."""
        calls: list[tuple[Tensor, ...]] = []
        to_video = cast(_Layer, self.decoder[-1]).to_video
        with to_video.register_forward_pre_hook(lambda _, arguments: calls.append(arguments)):
            self(video, video_mask, weights, text)
        return to_video.weights(*calls[0])


class _Layer(nn.Module):
    def __init__(self, dim: int, heads: int, dropout: float, reads_video: bool) -> None:
        super().__init__()
        self.causal = MultiHeadAttention(dim, heads, dropout) if reads_video else None
        self.to_video = MultiHeadAttention(dim, heads, dropout)
        self.mlp = nn.Sequential(
            nn.LayerNorm(dim), Linear(dim, 2 * dim), nn.ReLU(), Linear(2 * dim, dim), Dropout(dropout)
        )

    def forward(self, x: Tensor, log_weights: Tensor, video: Tensor | None = None, copies: int = 1) -> Tensor:
        if self.causal:
            x = self.causal(x, None)[:, None].expand(-1, copies, -1, -1).flatten(0, 1)
        return self.feed_forward(self.to_video(x, log_weights, video))

    def feed_forward(self, x: Tensor) -> Tensor:
        return x + self.mlp(x)
