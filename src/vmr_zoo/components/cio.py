"""DRNet's Context Interaction Operator."""

from torch import Tensor, nn

from vmr_zoo.components.mamba import Mamba
from vmr_zoo.components.masking import checked_mask, zero_padding
from vmr_zoo.components.pointwise import Dropout
from vmr_zoo.ops import BackendName


class CIO(nn.Module):
    """One bidirectional Mamba layer: a block per direction, summed, in a pre-norm residual.

    Args:
        dim: The width of input and output.
        dropout: Applied to the sum of the two blocks.
        state_dim: The size of each channel's state.
        conv_size: The taps of the convolution.
        expand: A block's inner width, in multiples of `dim`.
        backend: The code that runs the scan, as in `Mamba`.
    """

    def __init__(
        self,
        dim: int,
        dropout: float = 0.0,
        state_dim: int = 16,
        conv_size: int = 4,
        expand: int = 2,
        backend: BackendName = "auto",
    ) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(dim)
        self.forward_block = Mamba(dim, state_dim, conv_size, expand, backend)
        self.backward_block = Mamba(dim, state_dim, conv_size, expand, backend)
        self.dropout = Dropout(dropout)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """(batch, time, dim) to the same. Masked steps, wherever they lie, are skipped and come out 0."""
        mask = checked_mask(x, mask)
        x = zero_padding(x, mask)
        normed = self.norm(x)
        context = self.forward_block(normed, mask) + self.backward_block(normed, mask, reverse=True)
        return x + self.dropout(context)
