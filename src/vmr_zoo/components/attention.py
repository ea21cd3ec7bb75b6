"""Multi-head attention."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch
from torch import Tensor, nn

from vmr_zoo.errors import require


def split_heads(x: Tensor, heads: int) -> Tensor:
    return x.unflatten(2, (heads, -1)).transpose(1, 2)


def merge_heads(x: Tensor) -> Tensor:
    return x.transpose(1, 2).flatten(2)


@contextmanager
def _without_cudnn() -> Iterator[None]:
    was_on = torch.backends.cuda.cudnn_sdp_enabled()
    torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        torch.backends.cuda.enable_cudnn_sdp(was_on)


def attend(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, dropout: float = 0.0, is_causal: bool = False
) -> Tensor:
    """torch's fused attention, but not cuDNN's, which spends up to a second on a plan for each new shape.

    A compiled graph has one shape, so there torch chooses freely.
    """
    with _without_cudnn() if query.is_cuda and not torch.compiler.is_compiling() else nullcontext():
        return nn.functional.scaled_dot_product_attention(query, key, value, mask, dropout, is_causal)


def attention_weights(query: Tensor, key: Tensor, bias: Tensor | None) -> Tensor:
    """(batch, heads, queries, keys), which the fused kernel does not give. `bias` is a mask, or joins the logits."""
    logits = (query * query.shape[-1] ** -0.5) @ key.mT
    if bias is not None:
        logits = logits + (bias if bias.is_floating_point() else torch.where(bias, 0.0, -torch.inf))
    return logits.softmax(-1)


class MultiHeadAttention(nn.Module):
    """Multi-head attention in a pre-norm residual, whose keys can be weighted.

    torch's Transformer layers will not do: in evaluation, their fast path reads a float mask as a boolean one.
    """

    def __init__(self, dim: int, heads: int, dropout: float = 0.0) -> None:
        super().__init__()
        require(dim % heads == 0, f"The width, {dim}, must be a multiple of the {heads} heads.")
        self.heads = heads
        self.norm = nn.LayerNorm(dim)
        self.query = nn.Linear(dim, dim)
        self.key = nn.Linear(dim, dim, bias=False)
        self.value = nn.Linear(dim, dim)
        self.output = nn.Sequential(nn.Linear(dim, dim), nn.Dropout(dropout))

    def forward(self, x: Tensor, keys: Tensor | None, source: Tensor | None = None) -> Tensor:
        """(batch, time, dim) attends to `source`, or to itself.

        Args:
            keys: (batch, source time): a boolean mask, or the log of each key's weight. With None, each step
                attends to itself and those before it.
        """
        query, key, value = self._heads(x, source)
        if keys is not None and keys.requires_grad and not query.requires_grad:
            # With frozen weights, only `keys` needs a gradient. CUDA's fused attention overlooks that case, and
            # saves nothing for the backward pass. The empty sum adds 0, and makes the query need one too.
            query = query + keys[:, :0].sum()
        attended = attend(query, key, value, None if keys is None else keys[:, None, None], is_causal=keys is None)
        return x + self.output(merge_heads(attended))

    def weights(self, x: Tensor, keys: Tensor, source: Tensor) -> Tensor:
        """(batch, time, source time): the attention of that call, averaged over the heads."""
        query, key, _ = self._heads(x, source)
        return attention_weights(query, key, keys[:, None, None]).mean(1)

    def _heads(self, x: Tensor, source: Tensor | None) -> list[Tensor]:
        normed = self.norm(x)
        source = normed if source is None else source
        return [split_heads(part, self.heads) for part in (self.query(normed), self.key(source), self.value(source))]
