"""DETR's Transformer blocks: the norm follows each residual sum, and positions join the queries and keys alone."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vmr_zoo.components.attention import attend, attention_weights, merge_heads, split_heads
from vmr_zoo.errors import require

M = TypeVar("M", bound=nn.Module)


@dataclass(frozen=True)
class BlockShape:
    """What all blocks of a Transformer have in common.

    Attributes:
        feedforward_dim: The hidden width of a feed-forward block.
        drop_path: Drop a sample's whole residual branch, rather than single values of it.
    """

    dim: int = 256
    heads: int = 8
    feedforward_dim: int = 1024
    dropout: float = 0.1
    activation: Literal["relu", "prelu", "gelu"] = "relu"
    drop_path: bool = False

    def __post_init__(self) -> None:
        require(self.dim % self.heads == 0, f"The width, {self.dim}, must be a multiple of the {self.heads} heads.")


def xavier(module: M) -> M:
    """Draw its matrices anew, as DETR does."""
    for parameter in module.parameters():
        if parameter.ndim > 1:
            nn.init.xavier_uniform_(parameter)
    return module


def mlp(*widths: int) -> nn.Sequential:
    """Linear layers with a ReLU between each two."""
    layers = [part for pair in pairwise(widths) for part in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


def prepend(tokens: Tensor, x: Tensor) -> Tensor:
    """Put (n, dim) or (batch, n, dim) tokens before a (batch, time, dim) sequence."""
    return torch.cat([tokens.expand(len(x), -1, -1), x], dim=1)


class Residual(nn.Module):
    def __init__(self, shape: BlockShape) -> None:
        super().__init__()
        self.dropout, self.drop_path = nn.Dropout(shape.dropout), shape.drop_path
        self.norm = nn.LayerNorm(shape.dim)

    def add(self, x: Tensor, branch: Tensor) -> Tensor:
        if self.drop_path:
            return torch.addcmul(x, branch, self.dropout(branch.new_ones(len(x), 1, 1)))
        return x + self.dropout(branch)

    def forward(self, x: Tensor, branch: Tensor) -> Tensor:
        return self.norm(self.add(x, branch))


class FeedForward(nn.Module):
    def __init__(self, shape: BlockShape) -> None:
        super().__init__()
        self.up, self.down = nn.Linear(shape.dim, shape.feedforward_dim), nn.Linear(shape.feedforward_dim, shape.dim)
        self.activation = {"relu": nn.ReLU, "prelu": nn.PReLU, "gelu": nn.GELU}[shape.activation]()
        self.dropout = nn.Dropout(shape.dropout)

    def forward(self, x: Tensor) -> Tensor:
        return self.down(self.dropout(self.activation(self.up(x))))


class BareAttention(nn.Module):
    """Multi-head attention over queries, keys and values as they are given. Only its output is projected."""

    def __init__(self, shape: BlockShape) -> None:
        super().__init__()
        self.heads, self.dropout = shape.heads, nn.Dropout(shape.dropout)
        self.output = nn.Linear(shape.dim, shape.dim)
        nn.init.zeros_(self.output.bias)

    def forward(self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None) -> Tensor:
        """Each is (batch, time, channels). `mask` is (batch, keys), or (batch, queries, keys)."""
        rate = self.dropout.p * self.training
        query, key, value = map(self.split, (query, key, value))
        return self.merge(attend(query, key, value, _per_head(mask), rate))

    def weights(self, query: Tensor, key: Tensor, mask: Tensor | None) -> Tensor:
        """(batch, heads, queries, keys), before dropout."""
        return attention_weights(self.split(query), self.split(key), _per_head(mask))

    def split(self, x: Tensor) -> Tensor:
        return split_heads(x, self.heads)

    def merge(self, attended: Tensor) -> Tensor:
        return self.output(merge_heads(attended))


def _per_head(mask: Tensor | None) -> Tensor | None:
    return None if mask is None else mask.view(len(mask), 1, -1, mask.shape[-1])


class Attention(BareAttention):
    """The usual kind, which projects its inputs too."""

    def __init__(self, shape: BlockShape) -> None:
        super().__init__(shape)
        self.inputs = nn.Linear(shape.dim, 3 * shape.dim)
        nn.init.xavier_uniform_(self.inputs.weight)
        nn.init.zeros_(self.inputs.bias)

    def forward(self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None) -> Tensor:
        query, key, value = map(F.linear, (query, key, value), self.inputs.weight.chunk(3), self.inputs.bias.chunk(3))
        return super().forward(query, key, value, mask)


class PostNormLayer(nn.Module):
    def __init__(self, shape: BlockShape) -> None:
        super().__init__()
        self.attention, self.after_attention = Attention(shape), Residual(shape)
        self.feedforward, self.after_feedforward = FeedForward(shape), Residual(shape)

    def forward(self, x: Tensor, mask: Tensor, positions: Tensor, first: int | None = None) -> Tensor:
        placed = x + positions
        x = self.after_attention(x[:, :first], self.attention(placed[:, :first], placed, x, mask))
        return self.after_feedforward(x, self.feedforward(x))


class PostNormEncoder(nn.ModuleList):
    def __init__(self, shape: BlockShape, layers: int) -> None:
        super().__init__(PostNormLayer(shape) for _ in range(layers))

    def forward(self, x: Tensor, mask: Tensor, positions: Tensor, first: int | None = None) -> Tensor:
        """(batch, time, dim) to the same, or to its `first` steps, which spares the last layer the others."""
        for depth, layer in enumerate(self, start=1):
            x = layer(x, mask, positions, first if depth == len(self) else None)
        return x
