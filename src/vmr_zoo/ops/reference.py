"""Mamba's sequence operations in plain PyTorch: the specification of every other back end.

Both operations visit a sample's valid steps only, first to last or, with `reverse`, last to first. Masked
steps may lie anywhere: they are skipped as if they were not there, and their output is 0.

One call can also serve several blocks. Each sequence is then (batch, time, directions, channels), and the blocks'
parameters follow one another along their first axis. The second block goes the opposite way to the first.
"""

from collections.abc import Callable
from functools import wraps
from inspect import signature
from typing import Any, TypeVar, cast

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor

_Operation = TypeVar("_Operation", bound=Callable[..., Tensor])


def in_each_direction(operation: _Operation) -> _Operation:
    """Let an operation that is written for one block take sequences with an axis of directions too."""
    names = [*signature(operation).parameters]

    @wraps(operation)
    def apply(*arguments: Any, **named: Any) -> Tensor:
        *tensors, mask, reverse = *arguments, *(named[name] for name in names[len(arguments) :])
        if tensors[0].ndim == 3:
            return operation(*arguments, **named)
        blocks = zip(*(x.unbind(2) if x.ndim == 4 else x.chunk(tensors[0].shape[2]) for x in tensors), strict=True)
        return torch.stack([operation(*block, mask, reverse != (i % 2 == 1)) for i, block in enumerate(blocks)], dim=2)

    return cast(_Operation, apply)


def visiting_order(mask: Tensor, reverse: bool) -> Tensor:
    """(batch, time) indices: the valid steps in the order they are visited, then the masked ones."""
    time = torch.arange(mask.shape[1], device=mask.device)
    return torch.where(mask, -time if reverse else time, mask.shape[1]).argsort(dim=1, stable=True)


def pack(x: Tensor, order: Tensor, mask: Tensor) -> Tensor:
    return x.masked_fill(~mask[..., None], 0).take_along_dim(order[..., None], dim=1)


def unpack(y: Tensor, order: Tensor, mask: Tensor) -> Tensor:
    return y.take_along_dim(order.argsort(dim=1)[..., None], dim=1).masked_fill(~mask[..., None], 0)


@in_each_direction
def causal_conv(x: Tensor, weight: Tensor, bias: Tensor, mask: Tensor, reverse: bool) -> Tensor:
    """SiLU of a depthwise convolution over each step and those visited just before it.

    Args:
        x: (batch, time, channels).
        weight: (channels, taps); the last tap meets the current step.
        bias: (channels,).
        mask: (batch, time).
    """
    order = visiting_order(mask, reverse)
    channels, taps = weight.shape
    packed = F.pad(rearrange(pack(x, order, mask), "b t c -> b c t"), (taps - 1, 0))
    y = F.conv1d(packed, weight[:, None].to(x.dtype), bias.to(x.dtype), groups=channels)
    return unpack(rearrange(F.silu(y), "b c t -> b t c"), order, mask)


@in_each_direction
def selective_scan(
    u: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor,
    z: Tensor,
    delta_bias: Tensor,
    mask: Tensor,
    reverse: bool,
) -> Tensor:
    """The gated selective scan of Gu and Dao (2023), with its state in at least float32.

        dt = softplus(delta + delta_bias)
        h  = exp(dt A) h + dt B u
        y  = (C . h + D u) silu(z)

    Args:
        u, delta, z: (batch, time, channels).
        A: (channels, state).
        B, C: (batch, time, state).
        D, delta_bias: (channels,).
        mask: (batch, time).
    """
    dtype, exact = u.dtype, torch.promote_types(u.dtype, torch.float32)
    order = visiting_order(mask, reverse)
    u, delta, B, C, z = (pack(x.to(exact), order, mask) for x in (u, delta, B, C, z))
    dt = F.softplus(delta + delta_bias)

    h = u.new_zeros(len(u), *A.shape)
    outputs = []
    for dt_t, u_t, B_t, C_t in zip(*(x.unbind(1) for x in (dt, u, B, C)), strict=True):
        h = torch.exp(dt_t[..., None] * A) * h + (dt_t * u_t)[..., None] * B_t[:, None]
        outputs.append((h * C_t[:, None]).sum(-1))
    y = (torch.stack(outputs, dim=1) + D * u) * F.silu(z)
    return unpack(y, order, mask).to(dtype)
