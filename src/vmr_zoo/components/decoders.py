"""DETR's decoders, whose queries each become one span: learned vectors, or DAB-DETR's anchors (Liu et al., 2022)."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from vmr_zoo.components.post_norm import Attention, BareAttention, BlockShape, FeedForward, Residual, mlp, xavier
from vmr_zoo.components.projection import sine_embedding
from vmr_zoo.errors import require


class SpanSet(NamedTuple):
    """A decoder's spans after each of its layers. The last are its answer, and the others serve in training."""

    logits: Tensor  # (layers, batch, queries, 2): of being a moment, and of being none
    centre_width: Tensor  # (layers, batch, queries, 2), in normalised coordinates


class _QueryLayer(nn.Module):
    def __init__(self, shape: BlockShape) -> None:
        super().__init__()
        self.among_queries, self.after_queries = Attention(shape), Residual(shape)
        self.to_memory, self.after_memory = Attention(shape), Residual(shape)
        self.feedforward, self.after_feedforward = FeedForward(shape), Residual(shape)

    def forward(self, x: Tensor, queries: Tensor, keys: Tensor, memory: Tensor, mask: Tensor) -> Tensor:
        x = self.after_queries(x, self.among_queries(x + queries, x + queries, x))
        x = self.after_memory(x, self.to_memory(x + queries, keys, memory, mask))
        return self.after_feedforward(x, self.feedforward(x))


class QueryDecoder(nn.Module):
    """The decoder of Moment-DETR (Lei et al., 2021, section 4.1). A query is a learned vector."""

    def __init__(self, shape: BlockShape, layers: int = 2, queries: int = 10) -> None:
        super().__init__()
        dim = shape.dim
        self.layers, self.norm = nn.ModuleList(_QueryLayer(shape) for _ in range(layers)), nn.LayerNorm(dim)
        xavier(self)
        self.queries = nn.Parameter(torch.randn(queries, dim))
        self.class_head, self.span_head = nn.Linear(dim, 2), mlp(dim, dim, dim, 2)

    def forward(self, memory: Tensor, mask: Tensor, positions: Tensor) -> SpanSet:
        """`memory` and its `positions` are (batch, time, dim)."""
        x, keys, states = memory.new_zeros(len(memory), *self.queries.shape), memory + positions, []
        for layer in self.layers:
            x = layer(x, self.queries, keys, memory, mask)
            states.append(x)
        normed = self.norm(torch.stack(states))
        return SpanSet(self.class_head(normed).float(), self.span_head(normed).float().sigmoid())


def _moved(anchors: Tensor, step: Tensor) -> Tensor:
    """Take a step in logits. Near 0 and 1 an anchor's logit is bounded, so that it can come back."""
    return (step.float() + (anchors.clamp(min=1e-3) / (1 - anchors).clamp(min=1e-3)).log()).sigmoid()


def _linears(dim: int, *names: str) -> nn.ModuleDict:
    return nn.ModuleDict({name: nn.Linear(dim, dim) for name in names})


class _AnchorLayer(nn.Module):
    """Content and position have projections of their own, and towards the memory, separate halves of each head."""

    def __init__(self, shape: BlockShape, is_first: bool) -> None:
        super().__init__()
        self.own = _linears(shape.dim, "query", "query_place", "key", "key_place", "value")
        self.cross = _linears(shape.dim, "query", "query_sine", "key", "key_place", "value")
        # The first layer has no content yet to search with.
        self.first_place = nn.Linear(shape.dim, shape.dim) if is_first else None
        self.among_queries, self.after_queries = BareAttention(shape), Residual(shape)
        self.to_memory, self.after_memory = BareAttention(shape), Residual(shape)
        self.feedforward, self.after_feedforward = FeedForward(shape), Residual(shape)

    def forward(
        self, x: Tensor, place: Tensor, sine: Tensor, memory: Tensor, mask: Tensor, positions: Tensor
    ) -> Tensor:
        own, cross = self.own, self.cross
        query, key = own["query"](x) + own["query_place"](place), own["key"](x) + own["key_place"](place)
        x = self.after_queries(x, self.among_queries(query, key, own["value"](x)))

        query, key, key_place = cross["query"](x), cross["key"](memory), cross["key_place"](positions)
        if self.first_place:
            query, key = query + self.first_place(place), key + key_place
        query, key = self._side_by_side(query, cross["query_sine"](sine)), self._side_by_side(key, key_place)
        x = self.after_memory(x, self.to_memory(query, key, cross["value"](memory), mask))
        return self.after_feedforward(x, self.feedforward(x))

    def _side_by_side(self, *parts: Tensor) -> Tensor:
        return torch.cat([part.unflatten(-1, (self.to_memory.heads, -1)) for part in parts], dim=-1).flatten(-2)


class AnchorDecoder(nn.Module):
    """The decoder of QD-DETR (Moon et al., 2023, section 3.5), which TR-DETR and CG-DETR keep."""

    def __init__(self, shape: BlockShape, layers: int = 2, queries: int = 10) -> None:
        super().__init__()
        dim = shape.dim
        require(dim % 4 == 0, f"The width, {dim}, must be a multiple of 4, to embed a centre and a width.")
        self.layers = nn.ModuleList(_AnchorLayer(shape, is_first=depth == 0) for depth in range(layers))
        self.norm, self.place, self.width = nn.LayerNorm(dim), mlp(dim, dim, dim), mlp(dim, dim, 1)
        self.scale = mlp(dim, dim, dim) if layers > 1 else None
        self.refine = mlp(dim, dim, dim, 2) if layers > 1 else None
        xavier(self)
        self.queries = nn.Parameter(torch.randn(queries, 2))
        self.class_head, self.span_head = nn.Linear(dim, 2), mlp(dim, dim, dim, 2)

    def forward(self, memory: Tensor, mask: Tensor, positions: Tensor) -> SpanSet:
        """`memory` and its `positions` are (batch, time, dim)."""
        batch, _, dim = memory.shape
        x, anchor = memory.new_zeros(batch, len(self.queries), dim), self.queries.sigmoid().expand(batch, -1, -1)
        states, anchors = [], [anchor]
        for depth, layer in enumerate(self.layers):
            if depth and self.refine:
                anchors.append(_moved(anchor, self.refine(x)))
                anchor = anchors[-1].detach()
            sine = sine_embedding(anchor, dim // 2).flatten(-2)
            sharpness = self.width(x).sigmoid() / anchor[..., 1:]  # A narrow anchor attends more narrowly.
            scale = sharpness * self.scale(x) if depth and self.scale else sharpness
            x = layer(x, self.place(sine), sine * scale, memory, mask, positions)
            states.append(x)
        normed = self.norm(torch.stack(states))
        return SpanSet(self.class_head(normed).float(), _moved(torch.stack(anchors), self.span_head(normed)))
