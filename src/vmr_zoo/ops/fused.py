"""What the kernel back ends share: their place in autograd, and the checks that stand in for bounds checks."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

Pass = Callable[..., Sequence[Tensor]]


class Fused(torch.autograd.Function):
    """Two passes as one operation.

    `forward(*inputs, mask, reverse)` gives the output, and then whatever else the backward pass needs.
    `backward(*inputs, *those, dy, mask, reverse)` gives each input's gradient.
    """

    @staticmethod
    def forward(ctx: Any, forward: Pass, backward: Pass, mask: Tensor, reverse: bool, *inputs: Tensor) -> Tensor:
        y, *extras = forward(*inputs, mask, reverse)
        ctx.save_for_backward(mask, *inputs, *extras)
        ctx.backward_pass, ctx.reverse = backward, reverse
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        mask, *saved = ctx.saved_tensors
        return None, None, None, None, *ctx.backward_pass(*saved, dy.contiguous(), mask, ctx.reverse)


def in_rows(x: Tensor) -> Tensor:
    """`x` with a contiguous last axis. A slice of a wider projection is not copied."""
    return x if x.stride(-1) == 1 else x.contiguous()


def check_conv(x: Tensor, weight: Tensor, bias: Tensor, mask: Tensor) -> None:
    batch, time, channels = x.shape
    _check_shapes((weight, (channels, weight.shape[-1])), (bias, (channels,)), (mask, (batch, time)))


def check_scan(
    u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor, D: Tensor, z: Tensor, delta_bias: Tensor, mask: Tensor
) -> None:
    (batch, time, channels), state = u.shape, A.shape[-1]
    _check_shapes(
        *((x, u.shape) for x in (delta, z)),
        *((x, (batch, time, state)) for x in (B, C)),
        *((x, (channels,)) for x in (D, delta_bias)),
        (A, (channels, state)),
        (mask, (batch, time)),
    )


def _check_shapes(*expected: tuple[Tensor, tuple[int, ...]]) -> None:
    for x, shape in expected:
        if x.shape != shape:
            raise ValueError(f"Expected a tensor of shape {tuple(shape)}, but got {tuple(x.shape)}.")
