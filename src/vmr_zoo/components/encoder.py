"""A stack of layers over several sequences laid end to end, and a Transformer layer that can stand in for CIO."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vmr_zoo.components.attention import attend, merge_heads, split_heads
from vmr_zoo.components.mamba import CIO
from vmr_zoo.components.masking import checked_mask, zero_padding
from vmr_zoo.errors import InputError, require
from vmr_zoo.parts import Part, build


def build_layer(layer: Part, dim: int, dropout: float) -> nn.Module:
    return build(layer, nn.Module, {"dropout": dropout}, dim=dim)


def through(layer: nn.Module, x: Tensor, mask: Tensor) -> Tensor:
    """A layer's output. A user's layer that gives something else is named here, and does not fail in the next one."""
    y = layer(x, mask)
    if not (isinstance(y, Tensor) and y.shape[2:] == x.shape[2:]):
        raise InputError(f"{type(layer).__name__} must return one tensor, with the (batch, time, dim) of its input.")
    return y


class JointEncoder(nn.Module):
    """`depth` layers and a final norm. A layer is built from `dim` and `dropout`, and takes `(x, mask)`."""

    def __init__(self, dim: int, depth: int, layer: Part = CIO, dropout: float = 0.0) -> None:
        super().__init__()
        self.layers = nn.ModuleList(build_layer(layer, dim, dropout) for _ in range(depth))
        self.norm = nn.LayerNorm(dim)

    def forward(self, *sequences: tuple[Tensor, Tensor]) -> tuple[Tensor, ...]:
        """Join `(x, mask)` pairs along time (DRNet's eq. 5), encode them, and give each `x` back on its own."""
        parts, masks = zip(*sequences, strict=True)
        x, mask = torch.cat(parts, dim=1), torch.cat(masks, dim=1)

        # Each sample's padding moves to its end, so that a layer need not handle holes.
        order = (~mask).argsort(dim=1, stable=True)
        x, mask = _reordered(x, order), mask.gather(1, order)
        for layer in self.layers:
            x = through(layer, x, mask)
        x = _reordered(self.norm(x), order.argsort(dim=1))
        return x.split([part.shape[1] for part in parts], dim=1)


def _reordered(x: Tensor, order: Tensor) -> Tensor:
    """Each sample's steps in its (batch, time) order. `gather` would move them a value at a time, and not whole."""
    rows = order + x.shape[1] * torch.arange(x.shape[0], device=x.device)[:, None]
    return x.flatten(0, 1).index_select(0, rows.flatten()).view(x.shape)


class TransformerLayer(nn.Module):
    """A standard pre-norm Transformer encoder layer, with CIO's interface (DRNet's ablation A5)."""

    def __init__(self, dim: int, dropout: float = 0.0, heads: int = 8, expand: int = 4) -> None:
        super().__init__()
        require(dim % heads == 0, f"The width, {dim}, must be a multiple of the {heads} heads.")
        self.layer = nn.TransformerEncoderLayer(dim, heads, expand * dim, dropout, batch_first=True, norm_first=True)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """(batch, time, dim) to the same. Masked steps are not attended to, and come out 0."""
        mask = checked_mask(x, mask)
        x, layer, attention = zero_padding(x, mask), self.layer, self.layer.self_attn
        # In evaluation, the layer's own `forward` takes a "fast path" that forgoes fused attention on a CPU.
        projected = F.linear(layer.norm1(x), attention.in_proj_weight, attention.in_proj_bias)
        query, key, value = split_heads(projected, 3 * attention.num_heads).chunk(3, dim=1)
        attended = attend(query, key, value, mask[:, None, None], attention.dropout * self.training)
        x = x + layer.dropout1(attention.out_proj(merge_heads(attended)))
        x = x + layer.dropout2(layer.linear2(layer.dropout(layer.linear1(layer.norm2(x)).relu())))
        return zero_padding(x, mask)
