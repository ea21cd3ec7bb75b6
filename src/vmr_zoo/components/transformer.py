"""A Transformer layer that can stand in for CIO."""

from torch import Tensor, nn

from vmr_zoo.components.masking import checked_mask, zero_padding
from vmr_zoo.errors import require


class TransformerLayer(nn.Module):
    """A standard pre-norm Transformer encoder layer, with CIO's interface (DRNet's ablation A5)."""

    def __init__(self, dim: int, dropout: float = 0.0, heads: int = 8, expand: int = 4) -> None:
        super().__init__()
        require(dim % heads == 0, f"The width, {dim}, must be a multiple of the {heads} heads.")
        self.layer = nn.TransformerEncoderLayer(dim, heads, expand * dim, dropout, batch_first=True, norm_first=True)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """(batch, time, dim) to the same. Masked steps are not attended to, and come out 0."""
        mask = checked_mask(x, mask)
        return zero_padding(self.layer(zero_padding(x, mask), src_key_padding_mask=~mask), mask)
