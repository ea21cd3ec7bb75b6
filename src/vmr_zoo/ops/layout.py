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


def sizes(x: Tensor) -> tuple[int, int, int, int]:
    """A sequence's batch, time, directions and channels."""
    shape = x.shape
    return shape[0], shape[1], shape[2] if len(shape) == 4 else 1, shape[-1]


def states_shape(u: Tensor, A: Tensor) -> tuple[int, ...]:
    """(batch * directions, chunks, state, channels): room for the scan's state at the start of each chunk of steps."""
    (batch, time, directions, channels), chunk = sizes(u), CHUNKS[kernels_for(u.device)]
    # Never 1, since a tracer would then tie its graph to the lengths that give 1.
    chunks = torch.sym_max(2, (time + chunk - 1) // chunk)
    return batch * directions, chunks, A.shape[1], (channels + LANES - 1) // LANES * LANES


def check_conv(x: Tensor, weight: Tensor, bias: Tensor, mask: Tensor) -> None:
    width = _checked_width(x, mask)
    check_shapes((weight, (width, weight.shape[-1])), (bias, (width,)))


def check_scan(
    u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor, D: Tensor, z: Tensor, delta_bias: Tensor, mask: Tensor
) -> None:
    width, wide, state = _checked_width(u, mask), u.shape, A.shape[-1]
    narrow = *wide[:-1], state
    check_shapes((delta, wide), (z, wide), (B, narrow), (C, narrow))
    check_shapes((A, (width, state)), (D, (width,)), (delta_bias, (width,)))


def check_shapes(*expected: tuple[Tensor, tuple[int, ...]]) -> None:
    for x, shape in expected:
        if x.shape != shape:
            raise ValueError(f"Expected a tensor of shape {tuple(shape)}, but got {tuple(x.shape)}.")


def _checked_width(x: Tensor, mask: Tensor) -> int:
    """The channels of all directions, for a sequence that fits its mask."""
    if x.ndim not in (3, 4):
        raise ValueError(f"Expected a sequence with three or four axes, but got shape {tuple(x.shape)}.")
    batch, time, directions, channels = sizes(x)
    check_shapes((mask, (batch, time)))
    if mask.dtype != torch.bool:
        raise ValueError(f"Expected a boolean mask, but got {mask.dtype}.")
    return directions * channels
