"""The GPU back end: Triton kernels behind `vmr_zoo.ops.library`. They compile on first use, and are cached on disk."""

from typing import Any

import torch
from torch import Tensor
from triton import cdiv, next_power_of_2

from vmr_zoo.ops.layout import CHUNKS, in_rows
from vmr_zoo.ops.library import causal_conv, selective_scan
from vmr_zoo.ops.triton import conv, scan

__all__ = ["causal_conv", "selective_scan"]

CONV_TILE = {"ROWS": 16, "COLUMNS": 64}
# A program is one warp, so that the sums in each step never wait for another. No size has been tuned on a GPU.
SCAN_TILE = {"COLUMNS": 32, "CHUNK": CHUNKS["triton"]}


def conv_forward(x: Tensor, weight: Tensor, bias: Tensor, mask: Tensor, reverse: bool) -> Tensor:
    y = x.new_empty(x.shape)
    _launch_conv(conv.forward, x, weight, bias, mask, reverse, y)
    return y


def conv_backward(
    x: Tensor, weight: Tensor, bias: Tensor, mask: Tensor, reverse: bool, dy: Tensor
) -> tuple[Tensor, ...]:
    (batch, time, channels), taps = x.shape, weight.shape[1]
    dx = x.new_empty(x.shape)
    shares = x.new_empty(batch * cdiv(time, CONV_TILE["ROWS"]), taps + 1, channels, dtype=torch.float32)
    _launch_conv(conv.backward, x, weight, bias, mask, reverse, dy.contiguous(), dx, shares)
    dparameters = shares.sum(0)
    return dx, _copy_like(weight, dparameters[:-1].T), _copy_like(bias, dparameters[-1])


def scan_forward(*arguments: Any) -> Tensor:
    *inputs, mask, reverse, states = arguments
    y = inputs[0].new_empty(inputs[0].shape)
    if y.numel():  # The kernel fetches a first step before it counts them.
        _launch_scan(scan.forward, inputs, mask, reverse, y, states, TRAINING=states.numel() > 0)
    return y


def scan_backward(*arguments: Any) -> tuple[Tensor, ...]:
    *inputs, mask, reverse, states, dy = arguments
    u, delta, A, B, C, D, z, bias = inputs
    (batch, time, channels), size = u.shape, A.shape[1]
    du, ddelta, dz = (x.new_empty(u.shape) for x in (u, delta, z))
    scratch = states.new_empty(batch, SCAN_TILE["CHUNK"], size, channels)
    dBC = states.new_empty(cdiv(channels, SCAN_TILE["COLUMNS"]), batch, time, 2 * size)
    shares = states.new_empty(batch, size + 2, channels)
    given = states.contiguous(), dy.contiguous()
    # Left alone, NVIDIA's compiler takes about 230 registers for Mamba's usual state, and a third fewer warps run at
    # once. 168 are enough, with no spill.
    limit = {"maxnreg": 168} if size == 16 and not torch.version.hip else {}
    _launch_scan(scan.backward, inputs, mask, reverse, *given, scratch, du, ddelta, dz, dBC, shares, **limit)
    dparameters = shares.sum(0)
    small = dparameters[:-2].T, *dBC.sum(0).chunk(2, dim=-1), dparameters[-2], dparameters[-1]
    dA, dB, dC, dD, dbias = map(_copy_like, (A, B, C, D, bias), small)
    return du, ddelta, dA, dB, dC, dD, dz, dbias


def _parameter(x: Tensor) -> Tensor:
    return x.float().contiguous()


def _copy_like(x: Tensor, y: Tensor) -> Tensor:
    """An operator's results may not share their storage."""
    return x.new_empty(x.shape).copy_(y)


def _launch(kernel: Any, grid: tuple[int, int], *arguments: Any, **constants: Any) -> None:
    with torch.cuda.device_of(arguments[0]):  # Triton launches on the current device, wherever the tensors are.
        kernel[grid](*arguments, **constants)


def _launch_conv(
    kernel: Any, x: Tensor, weight: Tensor, bias: Tensor, mask: Tensor, reverse: bool, *tensors: Tensor
) -> None:
    x, mask, (batch, time, channels) = in_rows(x), mask.contiguous(), x.shape
    steps = mask.view(torch.uint8).argsort(dim=1, descending=True, stable=True)
    grid = batch * cdiv(time, CONV_TILE["ROWS"]), cdiv(channels, CONV_TILE["COLUMNS"])
    inputs = x, *x.stride()[:2], _parameter(weight.T), _parameter(bias), steps, mask
    _launch(kernel, grid, *inputs, *tensors, -1 if reverse else 1, time, channels, TAPS=weight.shape[1], **CONV_TILE)


def _launch_scan(
    kernel: Any, inputs: list[Tensor], mask: Tensor, reverse: bool, *tensors: Tensor, **constants: int
) -> None:
    u, delta, A, B, C, D, z, bias = inputs
    z, (batch, time, channels), size = in_rows(z), u.shape, A.shape[1]
    grid = batch, cdiv(channels, SCAN_TILE["COLUMNS"])
    arguments = (
        *(u.contiguous(), delta.contiguous(), _parameter(A.T), torch.cat([B, C], dim=-1).contiguous(), _parameter(D)),
        *(z, *z.stride()[:2], _parameter(bias), mask.contiguous(), *tensors),
        *(-1 if reverse else 1, time, channels, size),
    )
    _launch(kernel, grid, *arguments, STATES=next_power_of_2(size), num_warps=1, **SCAN_TILE, **constants)
