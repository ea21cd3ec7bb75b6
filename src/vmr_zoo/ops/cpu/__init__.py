"""The CPU back end: numba kernels behind autograd. They compile on first import, and are cached on disk."""

from collections.abc import Callable
from typing import Any

import numba
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from vmr_zoo.ops.cpu.simd import LANES

# Starting numba's thread pool resets the OpenMP thread count that it shares with torch.
_threads = torch.get_num_threads()
from vmr_zoo.ops.cpu import kernels  # noqa: E402

torch.set_num_threads(_threads)


def _launch(kernel: Callable[..., None], *arguments: Tensor | bool) -> None:
    numba.set_num_threads(min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS))
    kernel(*(x.detach().numpy() if isinstance(x, Tensor) else x for x in arguments))


class _Fused(torch.autograd.Function):
    """A pair of kernels as one operation. Its 3-d inputs are per sample; the others are parameters."""

    @staticmethod
    def forward(ctx: Any, forward: Any, backward: Any, mask: Tensor, reverse: bool, *inputs: Tensor) -> Tensor:
        ctx.save_for_backward(mask, *inputs)
        ctx.kernel, ctx.reverse = backward, reverse
        y = inputs[0].new_zeros(inputs[0].shape)
        _launch(forward, *inputs, mask, reverse, y)
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        mask, *inputs = ctx.saved_tensors
        grads = [x.new_zeros(x.shape if x.ndim == 3 else (len(mask), *x.shape)) for x in inputs]
        _launch(ctx.kernel, *inputs, mask, ctx.reverse, dy.contiguous(), *grads)
        summed = (grad if x.ndim == 3 else grad.sum(0) for x, grad in zip(inputs, grads, strict=True))
        return None, None, None, None, *summed


def _in_lanes(x: Tensor) -> Tensor:
    """`x` in float32, with its last axis contiguous and padded to whole vectors."""
    if missing := -x.shape[-1] % LANES:
        x = F.pad(x, (0, missing))
    return (x if x.stride(-1) == 1 else x.contiguous()).float()


def _check_shapes(*expected: tuple[Tensor, tuple[int, ...]]) -> None:
    # The kernels check no bounds.
    for x, shape in expected:
        if x.shape != shape:
            raise ValueError(f"Expected a tensor of shape {tuple(shape)}, but got {tuple(x.shape)}.")


def causal_conv(x: Tensor, weight: Tensor, bias: Tensor, mask: Tensor, reverse: bool) -> Tensor:
    """See `vmr_zoo.ops.reference.causal_conv`."""
    batch, time, channels = x.shape
    _check_shapes((weight, (channels, weight.shape[-1])), (bias, (channels,)), (mask, (batch, time)))
    inputs = map(_in_lanes, (x, weight.T, bias))
    y = _Fused.apply(kernels.conv_forward, kernels.conv_backward, mask, reverse, *inputs)
    return y[..., :channels].to(x.dtype)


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
    """See `vmr_zoo.ops.reference.selective_scan`."""
    (batch, time, channels), state, dtype = u.shape, A.shape[-1], u.dtype
    _check_shapes(
        *((x, u.shape) for x in (delta, z)),
        *((x, (batch, time, state)) for x in (B, C)),
        *((x, (channels,)) for x in (D, delta_bias)),
        (A, (channels, state)),
        (mask, (batch, time)),
    )
    u, delta, A, D, z, delta_bias = map(_in_lanes, (u, delta, A.T, D, z, delta_bias))
    inputs = u, delta, A, B.float(), C.float(), D, z, delta_bias
    y = _Fused.apply(kernels.scan_forward, kernels.scan_backward, mask, reverse, *inputs)
    return y[..., :channels].to(dtype)
