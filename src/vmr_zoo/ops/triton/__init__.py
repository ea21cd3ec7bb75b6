"""The GPU back end: Triton kernels behind autograd. They compile on first use, and Triton caches them on disk."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from triton import cdiv, next_power_of_2

from vmr_zoo.ops.fused import Fused, check_conv, check_scan, in_rows
from vmr_zoo.ops.triton import conv, scan

CONV_TILE = {"ROWS": 16, "COLUMNS": 64}
# A program is one warp, so that the sums in each step never wait for another. No size has been tuned on a GPU.
SCAN_TILE = {"COLUMNS": 32, "CHUNK": 16}


def causal_conv(x: Tensor, weight: Tensor, bias: Tensor, mask: Tensor, reverse: bool) -> Tensor:
    """See `vmr_zoo.ops.reference.causal_conv`."""
    check_conv(x, weight, bias, mask)
    inputs = in_rows(x), _parameter(weight.T), _parameter(bias)
    return Fused.apply(_conv_forward, _conv_backward, mask.contiguous(), reverse, *inputs)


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
    check_scan(u, delta, A, B, C, D, z, delta_bias, mask)
    A, D, delta_bias = map(_parameter, (A.T, D, delta_bias))
    inputs = u.contiguous(), delta.contiguous(), A, torch.cat([B, C], dim=-1).contiguous(), D, in_rows(z), delta_bias
    forward = partial(_scan_forward, training=torch.is_grad_enabled())
    return Fused.apply(forward, _scan_backward, mask.contiguous(), reverse, *inputs)


def _parameter(x: Tensor) -> Tensor:
    return x.float().contiguous()


def _launch(kernel: Any, grid: tuple[int, int], *arguments: Any, **constants: Any) -> None:
    with torch.cuda.device_of(arguments[0]):  # Triton launches on the current device, wherever the tensors are.
        kernel[grid](*arguments, **constants)


def _launch_conv(kernel: Any, x: Tensor, weight: Tensor, *tensors: Tensor, reverse: bool) -> None:
    batch, time, channels = x.shape
    grid = batch * cdiv(time, CONV_TILE["ROWS"]), cdiv(channels, CONV_TILE["COLUMNS"])
    arguments = x, *x.stride()[:2], weight, *tensors, -1 if reverse else 1, time, channels
    _launch(kernel, grid, *arguments, TAPS=len(weight), **CONV_TILE)


def _conv_forward(x: Tensor, weight: Tensor, bias: Tensor, mask: Tensor, reverse: bool) -> list[Tensor]:
    y, steps = x.new_empty(x.shape), mask.to(torch.uint8).argsort(dim=1, descending=True, stable=True)
    _launch_conv(conv.forward, x, weight, bias, steps, mask, y, reverse=reverse)
    return [y, steps]


def _conv_backward(
    x: Tensor, weight: Tensor, bias: Tensor, steps: Tensor, dy: Tensor, mask: Tensor, reverse: bool
) -> list[Tensor]:
    batch, time, channels = x.shape
    dx, shares = (
        x.new_empty(x.shape),
        weight.new_empty(batch * cdiv(time, CONV_TILE["ROWS"]), len(weight) + 1, channels),
    )
    _launch_conv(conv.backward, x, weight, bias, steps, mask, dy, dx, shares, reverse=reverse)
    dparameters = shares.sum(0)
    return [dx, dparameters[:-1], dparameters[-1]]


def _launch_scan(kernel: Any, inputs: list[Tensor], *tensors: Tensor, reverse: bool, **constants: bool) -> None:
    u, delta, A, BC, D, z, bias = inputs
    batch, time, channels = u.shape
    grid = batch, cdiv(channels, SCAN_TILE["COLUMNS"])
    arguments = u, delta, A, BC, D, z, *z.stride()[:2], bias, *tensors, -1 if reverse else 1, time, channels, len(A)
    _launch(kernel, grid, *arguments, STATES=next_power_of_2(len(A)), num_warps=1, **SCAN_TILE, **constants)


def _scan_forward(*arguments: Any, training: bool) -> list[Tensor]:
    *inputs, mask, reverse = arguments
    u, _, A, *_ = inputs
    y, starts = u.new_empty(u.shape), A.new_empty(len(u), training * cdiv(u.shape[1], SCAN_TILE["CHUNK"]), *A.shape)
    _launch_scan(scan.forward, inputs, mask, y, starts, reverse=reverse, TRAINING=training)
    return [y, starts]


def _scan_backward(*arguments: Any) -> list[Tensor]:
    *inputs, starts, dy, mask, reverse = arguments
    u, delta, A, BC, _, z, _ = inputs
    batch, _, channels = u.shape
    du, ddelta, dz = (x.new_empty(u.shape) for x in (u, delta, z))
    scratch, shares = A.new_empty(batch, SCAN_TILE["CHUNK"], *A.shape), A.new_empty(batch, len(A) + 2, channels)
    dBC = A.new_empty(cdiv(channels, SCAN_TILE["COLUMNS"]), *BC.shape)
    _launch_scan(scan.backward, inputs, mask, starts, dy, scratch, du, ddelta, dz, dBC, shares, reverse=reverse)
    dparameters = shares.sum(0)
    return [du, ddelta, dparameters[:-2], dBC.sum(0).to(BC.dtype), dparameters[-2], dz, dparameters[-1]]
