"""A Mamba block, and the bidirectional layer that DRNet makes of two."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from vmr_zoo.components.masking import checked_mask, zero_padding
from vmr_zoo.ops.backends import BackendName, operations, resolve


class Mamba(nn.Module):
    """A Mamba block (Gu and Dao, 2023) that takes a mask and runs in either direction.

    Its parameters have the names, shapes and initialisation of `mamba_ssm.Mamba`, so state dicts move
    between the two.

    Args:
        dim: The width of input and output.
        state_dim: The state's size per inner channel.
        conv_size: Taps of the causal convolution.
        expand: The inner width, as a multiple of `dim`.
        backend: The code that runs the convolution and the scan.
        bidirectional: Adds the output of a second block, which goes the other way. Each parameter then holds the first
            block's values and the second's, along its first axis, or along the second in `out_proj.weight`. So the
            two blocks share each matrix product and each launch of a kernel.

    Attributes:
        backend_used: What `backend` came to in the latest call.
    """

    def __init__(
        self,
        dim: int,
        state_dim: int = 16,
        conv_size: int = 4,
        expand: int = 2,
        backend: BackendName = "auto",
        bidirectional: bool = False,
    ) -> None:
        super().__init__()
        inner, rank = expand * dim, math.ceil(dim / 16)
        self.backend = backend
        self.backend_used: str | None = None
        self.directions = 2 if bidirectional else 1
        self.selection_sizes = (rank, state_dim, state_dim)

        self.in_proj = nn.Linear(dim, 2 * inner, bias=False)
        self.conv1d = nn.Conv1d(inner, inner, conv_size, groups=inner)
        self.x_proj = nn.Linear(inner, sum(self.selection_sizes), bias=False)
        self.dt_proj = nn.Linear(rank, inner)
        with torch.no_grad():
            self.dt_proj.weight.uniform_(-(rank**-0.5), rank**-0.5)
            # Step sizes start log-uniform in [0.001, 0.1]; the bias is their inverse softplus.
            self.dt_proj.bias.uniform_(math.log(0.001), math.log(0.1)).exp_().expm1_().log_()
        self.A_log = nn.Parameter(torch.arange(1.0, state_dim + 1).log().repeat(inner, 1))
        self.D = nn.Parameter(torch.ones(inner))
        self.out_proj = nn.Linear(inner, dim, bias=False)
        if bidirectional:
            self._append(Mamba(dim, state_dim, conv_size, expand))

    def _append(self, other: "Mamba") -> None:
        for (name, ours), theirs in zip([*self.named_parameters()], other.parameters(), strict=True):
            owner, _, attribute = name.rpartition(".")
            joined = join_directions(name, [ours.detach(), theirs.detach()])
            setattr(self.get_submodule(owner), attribute, nn.Parameter(joined))
        for linear in (self.in_proj, self.x_proj, self.dt_proj, self.out_proj):
            linear.out_features, linear.in_features = linear.weight.shape
        self.conv1d.in_channels = self.conv1d.out_channels = self.conv1d.groups = len(self.D)

    def forward(self, x: Tensor, mask: Tensor | None = None, reverse: bool = False) -> Tensor:
        """(batch, time, dim) to the same. Masked steps, wherever they lie, are skipped and come out 0."""
        mask = checked_mask(x, mask)
        assert self.conv1d.bias is not None

        u, z = torch.unflatten(self.in_proj(x), 2, (self.directions, -1)).chunk(2, dim=3)
        self.backend_used = resolve(self.backend, u)
        ops = operations(self.backend_used)
        u = ops.causal_conv(u, self.conv1d.weight.squeeze(1), self.conv1d.bias, mask, reverse)
        low_rank, B, C = _project(u, self.x_proj.weight).split_with_sizes(self.selection_sizes, dim=3)
        delta = _project(low_rank, self.dt_proj.weight)  # The scan adds the bias, in float32.
        y = ops.selective_scan(u, delta, -self.A_log.exp(), B, C, self.D, z, self.dt_proj.bias, mask, reverse)
        return self.out_proj(y.flatten(2))


class CIO(nn.Module):
    """One bidirectional Mamba layer: a block per direction, summed, in a pre-norm residual.

    `load_state_dict` also takes the blocks apart, as two `Mamba`s named `forward_block` and `backward_block`.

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
        self.mamba = Mamba(dim, state_dim, conv_size, expand, backend, bidirectional=True)
        self.dropout = nn.Dropout(dropout)
        self.register_load_state_dict_pre_hook(_join_blocks)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """(batch, time, dim) to the same. Masked steps, wherever they lie, are skipped and come out 0."""
        mask = checked_mask(x, mask)
        x = zero_padding(x, mask)
        return x + self.dropout(self.mamba(self.norm(x), mask))


def join_directions(name: str, halves: list[Tensor]) -> Tensor:
    """A bidirectional block's parameter of this name, from that of each direction."""
    return torch.cat(halves, dim=1 if name.endswith("out_proj.weight") else 0)


def _join_blocks(layer: CIO, weights: dict[str, Any], prefix: str, *_: Any) -> None:
    for name in layer.mamba.state_dict():
        halves = [f"{prefix}{block}.{name}" for block in ("forward_block", "backward_block")]
        if all(x in weights for x in halves):
            weights[f"{prefix}mamba.{name}"] = join_directions(name, [weights.pop(x) for x in halves])


def _project(x: Tensor, weight: Tensor) -> Tensor:
    """Multiply each direction of a (batch, time, directions, channels) sequence by its own rows of `weight`."""
    batch, time, directions, channels = x.shape
    y = torch.bmm(x.flatten(0, 1).transpose(0, 1), weight.view(directions, -1, channels).mT)
    return y.transpose(0, 1).view(batch, time, directions, y.shape[2])
