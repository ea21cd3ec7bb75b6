"""What the kernels expect of their tensors, told without loading a compiler. The checks stand in for bounds checks."""

import torch
from torch import Tensor

LANES = 16
"""The floats in one vector of the CPU kernels."""
CHUNKS = {"cpu": 32, "triton": 16}
"""The scan's forward pass keeps its state once in this many steps, and the backward pass recomputes the rest."""


def kernels_for(device: torch.device) -> str:
    return "triton" if device.type == "cuda" else "cpu"


def in_rows(x: Tensor) -> Tensor:
    """`x` with a contiguous last axis. A slice of a wider projection is not copied."""
    return x if x.stride(-1) == 1 else x.contiguous()


def states_shape(u: Tensor, A: Tensor) -> tuple[int, ...]:
    """(batch, chunks, state, channels): room for the scan's state at the start of each chunk of steps."""
    (batch, time, channels), chunk = u.shape, CHUNKS[kernels_for(u.device)]
    # Never 1, since a tracer would then tie its graph to the lengths that give 1.
    chunks = torch.sym_max(2, (time + chunk - 1) // chunk)
    return batch, chunks, A.shape[1], (channels + LANES - 1) // LANES * LANES


def check_conv(x: Tensor, weight: Tensor, bias: Tensor, mask: Tensor) -> None:
    channels = x.shape[2]
    check_shapes((weight, (channels, weight.shape[-1])), (bias, (channels,)))
    _check_mask(mask, x)


def check_scan(
    u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor, D: Tensor, z: Tensor, delta_bias: Tensor, mask: Tensor
) -> None:
    (batch, time, channels), state = u.shape, A.shape[-1]
    wide, narrow = (batch, time, channels), (batch, time, state)
    check_shapes((delta, wide), (z, wide), (B, narrow), (C, narrow))
    check_shapes((A, (channels, state)), (D, (channels,)), (delta_bias, (channels,)))
    _check_mask(mask, u)


def check_shapes(*expected: tuple[Tensor, tuple[int, ...]]) -> None:
    for x, shape in expected:
        if x.shape != shape:
            raise ValueError(f"Expected a tensor of shape {tuple(shape)}, but got {tuple(x.shape)}.")


def _check_mask(mask: Tensor, x: Tensor) -> None:
    check_shapes((mask, x.shape[:-1]))
    if mask.dtype != torch.bool:
        raise ValueError(f"Expected a boolean mask, but got {mask.dtype}.")
