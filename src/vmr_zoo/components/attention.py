"""Attention from one sequence to another."""

import torch
from einops import rearrange
from torch import Tensor, nn

from vmr_zoo.components.linear import Linear
from vmr_zoo.components.pointwise import Dropout
from vmr_zoo.errors import require


class CrossAttention(nn.Module):
    """Each clip attends to the words (DRNet's eq. 1); an MLP of the result is added to the clip."""

    def __init__(self, dim: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.query = Linear(dim, dim)
        self.key = Linear(dim, dim, bias=False)  # A bias would cancel in the softmax.
        self.value = Linear(dim, dim)
        self.mlp = nn.Sequential(Linear(dim, dim), nn.ReLU(), Linear(dim, dim), Dropout(dropout))

    def forward(self, video: Tensor, text: Tensor, text_mask: Tensor) -> Tensor:
        """(batch, clips, dim) and (batch, words, dim) to (batch, clips, dim)."""
        attended = nn.functional.scaled_dot_product_attention(
            self.query(video), self.key(text), self.value(text), attn_mask=text_mask[:, None]
        )
        return video + self.mlp(attended)


class MultiHeadAttention(nn.Module):
    """Multi-head attention in a pre-norm residual, whose keys can be weighted.

    torch's Transformer layers will not do: in evaluation, their fast path reads a float mask as a boolean one.
    """

    def __init__(self, dim: int, heads: int, dropout: float = 0.0) -> None:
        super().__init__()
        require(dim % heads == 0, f"The width, {dim}, must be a multiple of the {heads} heads.")
        self.heads = heads
        self.norm = nn.LayerNorm(dim)
        self.query = Linear(dim, dim)
        self.key = Linear(dim, dim, bias=False)
        self.value = Linear(dim, dim)
        self.output = nn.Sequential(Linear(dim, dim), Dropout(dropout))

    def forward(self, x: Tensor, keys: Tensor | None, source: Tensor | None = None) -> Tensor:
        """(batch, time, dim) attends to `source`, or to itself.

        Args:
            keys: (batch, source time): a boolean mask, or the log of each key's weight. With None, each step
                attends to itself and those before it.
        """
        query, key, value = self._heads(x, source)
        if keys is not None and keys.requires_grad and torch.is_grad_enabled():
            # With frozen weights, only `keys` needs a gradient. CUDA's fused attention overlooks that case, and
            # saves nothing for the backward pass.
            query.requires_grad_()
        attended = nn.functional.scaled_dot_product_attention(
            query, key, value, attn_mask=None if keys is None else keys[:, None, None], is_causal=keys is None
        )
        return x + self.output(rearrange(attended, "b h t d -> b t (h d)"))

    def reweighted(self, x: Tensor, mask: Tensor, weights: Tensor) -> Tensor:
        """(batch, n, time, dim): `forward` of `x` to itself, under each of (batch, n, time) positive weights.

        The weights scale the values and the softmax's denominator, so all of them share one attention matrix.
        """
        query, key, value = self._heads(x, None)
        with torch.autocast(x.device.type, enabled=False):  # A weight may be too small for float16.
            logits = (query.float() * query.shape[-1] ** -0.5) @ key.float().mT
            attention = (logits + torch.where(mask, 0, -torch.inf)[:, None, None]).softmax(-1)
            weights = rearrange(weights.float(), "b n t -> b 1 t n")
            sums = attention @ (weights[..., None] * value[..., None, :]).flatten(-2)
            attended = sums.unflatten(-1, (weights.shape[-1], -1)) * (attention @ weights).reciprocal()[..., None]
        return x[:, None] + self.output(rearrange(attended, "b h t n d -> b n t (h d)"))

    def weights(self, x: Tensor, keys: Tensor, source: Tensor) -> Tensor:
        """(batch, time, source time): the attention of that call, averaged over the heads."""
        query, key, _ = self._heads(x, source)
        steps = torch.eye(key.shape[2], device=key.device).expand(*key.shape[:2], -1, -1)
        return nn.functional.scaled_dot_product_attention(query, key, steps, attn_mask=keys[:, None, None]).mean(1)

    def _heads(self, x: Tensor, source: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        normed = self.norm(x)
        source = normed if source is None else source
        query, key, value = (
            rearrange(part, "b t (h d) -> b h t d", h=self.heads)
            for part in (self.query(normed), self.key(source), self.value(source))
        )
        return query, key, value
