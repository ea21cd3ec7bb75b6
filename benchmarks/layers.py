"""The same bidirectional layer from each library, and the floor: its matrix products alone."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from vmr_zoo.components import CIO

STATE = 16


class Bidirectional(nn.Module):
    """CIO from blocks that go one way only."""

    def __init__(self, block: Callable[[int], nn.Module], dim: int) -> None:
        super().__init__()
        self.norm, self.forward_block, self.backward_block = nn.LayerNorm(dim), block(dim), block(dim)

    def forward(self, x: Tensor) -> Tensor:
        normed = self.norm(x)
        return x + self.forward_block(normed) + self.backward_block(normed.flip(1)).flip(1)


class Floor(nn.Module):
    """The four projections of each direction, every one on a ready input of its own. Nothing joins them."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        inner, rank = 2 * dim, math.ceil(dim / 16)
        shapes = [(dim, 2 * inner), (inner, rank + 2 * STATE), (rank, inner), (inner, dim)]
        self.products = nn.ModuleList(nn.Linear(*shape, bias=False) for shape in 2 * shapes)


def _mambapy(dim: int) -> nn.Module:
    from mambapy.mamba import MambaBlock, MambaConfig

    return MambaBlock(MambaConfig(d_model=dim, n_layers=1, d_state=STATE))


def _transformers(dim: int) -> nn.Module:
    from transformers import MambaConfig, logging
    from transformers.models.mamba.modeling_mamba import MambaMixer

    logging.set_verbosity_error()
    return MambaMixer(MambaConfig(hidden_size=dim, state_size=STATE), layer_idx=0)


def _mamba_ssm(dim: int) -> nn.Module:
    from mamba_ssm import Mamba

    return Mamba(dim, d_state=STATE)


PEERS = {"mambapy": _mambapy, "transformers": _transformers, "mamba-ssm": _mamba_ssm}


def make_step(
    name: str, batch: int, length: int, dim: int, backward: bool, device: str, bf16: bool, threads: int
) -> Callable[[], None]:
    """One pass of "floor", "vmr-zoo" or a peer. The backward pass gives the input's gradient too."""
    layer = Floor(dim) if name == "floor" else CIO(dim) if name == "vmr-zoo" else Bidirectional(PEERS[name], dim)
    layer.to(device)

    def random(width: int, dtype: torch.dtype = torch.float32) -> Tensor:
        return torch.randn(batch, length, width, device=device, dtype=dtype)

    if name == "floor":
        dtype = torch.bfloat16 if bf16 else torch.float32
        parts = [(x, random(x.in_features, dtype), random(x.out_features, dtype)) for x in layer.products]
    else:
        parts = [(layer, random(dim), random(dim))]

    def step() -> None:
        torch.set_num_threads(threads)
        for part, x, dy in parts:
            with torch.set_grad_enabled(backward), torch.autocast(device, torch.bfloat16, enabled=bf16):
                y = part(x.requires_grad_())
            if backward:
                torch.autograd.grad(y, [x, *part.parameters()], dy)

    return step
