"""The GPU back end: Triton kernels behind `vmr_zoo.ops.library`. They compile on first use, and are cached on disk."""

from typing import Any

import torch
from torch import Tensor

from vmr_zoo.ops.layout import CHUNKS, in_rows, sizes
from vmr_zoo.ops.library import causal_conv, selective_scan
from vmr_zoo.ops.triton import conv, scan

__all__ = ["causal_conv", "selective_scan"]

# A program is one warp, so that the sums in each step never wait for another. No size has been tuned on a GPU.
CONV_TILE = {"ROWS": 16, "COLUMNS": 128, "num_warps": 1}
SCAN_TILE = {"COLUMNS": 32, "CHUNK": CHUNKS["triton"], "num_warps": 1}
# A scan with few programs is cut into segments, up to about the warps that an H100 runs at once. That costs a second
# launch and a second walk, which neither short segments nor few of them would repay.
WARPS, SHORTEST_SEGMENT, FEWEST_SEGMENTS = 2048, 64, 4


def conv_forward(x: Tensor, weight: Tensor, bias: Tensor, mask: Tensor, reverse: bool) -> Tensor:
    y = x.new_empty(x.shape)
    _launch_conv(conv.forward, x, weight, bias, mask, reverse, y)
    return y


def conv_backward(
    x: Tensor, weight: Tensor, bias: Tensor, mask: Tensor, reverse: bool, dy: Tensor
) -> tuple[Tensor, ...]:
    tiles = x.shape[0] * _count(x.shape[1], CONV_TILE["ROWS"])
    dx, dweight, dbias = x.new_empty(x.shape), _new_shares(weight, tiles), _new_shares(bias, tiles)
    _launch_conv(conv.backward, x, weight, bias, mask, reverse, dy.contiguous(), dx, dweight, dbias)
    return dx, _summed(dweight, weight), _summed(dbias, bias)


def scan_forward(*arguments: Any) -> Tensor:
    *inputs, mask, reverse, states = arguments
    y = inputs[0].new_empty(inputs[0].shape)
    if y.numel():  # The kernel fetches a first step before it counts them.
        _launch_scan(scan.forward, inputs, mask, reverse, y, states, TRAINING=states.numel() > 0)
    return y


def scan_backward(*arguments: Any) -> tuple[Tensor, ...]:
    *inputs, mask, reverse, states, dy = arguments
    u, delta, A, B, C, D, z, bias = inputs
    (batch, _, directions, channels), size = sizes(u), A.shape[1]
    du, ddelta, dz = (x.new_empty(u.shape) for x in (u, delta, z))
    walks = batch * scan_segments(u)
    scratch = states.new_empty(walks * directions, SCAN_TILE["CHUNK"], channels, size)
    dA, dD, dbias = (_new_shares(x, walks) for x in (A, D, bias))
    dB, dC = (_new_shares(x, _count(channels, SCAN_TILE["COLUMNS"])) for x in (B, C))
    tensors = states.contiguous(), dy.contiguous(), scratch, du, ddelta, dA, dB, dC, dD, dz, dbias
    # Left alone, NVIDIA's compiler takes about 230 registers for Mamba's usual state, and a third fewer warps run at
    # once. 168 are enough, with no spill.
    limit = {"maxnreg": 168} if size == 16 and not torch.version.hip else {}
    _launch_scan(scan.backward, inputs, mask, reverse, *tensors, **limit)
    return du, ddelta, _summed(dA, A), _summed(dB, B), _summed(dC, C), _summed(dD, D), dz, _summed(dbias, bias)


def scan_segments(u: Tensor) -> int:
    """Into how many segments the scan cuts each sample of this sequence, to run them side by side."""
    batch, time, directions, channels = sizes(u)
    programs = batch * directions * _count(channels, SCAN_TILE["COLUMNS"])
    segments = min(WARPS // max(programs, 1), time // SHORTEST_SEGMENT)
    return segments if segments >= FEWEST_SEGMENTS else 1


def _count(length: int, tile: int) -> int:
    """The tiles that cover a length. Outside a kernel, `triton.cdiv` takes microseconds."""
    return -(-length // tile)


def _new_shares(x: Tensor, count: int) -> Tensor:
    """Room for several programs' shares of the gradient for `x`. Unlike atomic adds, they give one sum on every run."""
    return x.new_empty((count, *x.shape), dtype=torch.float32)


def _summed(shares: Tensor, x: Tensor) -> Tensor:
    return shares.sum(0).to(x.dtype)


def _strided(x: Tensor) -> tuple[Tensor, int, int]:
    """A sequence with its strides from step to step and from direction to direction. A projection is not copied."""
    x = in_rows(x.flatten(0, 1))
    return x, x.stride(0), x.stride(-2)


def _launch(kernel: Any, grid: tuple[int, ...], *arguments: Any, **constants: Any) -> None:
    with torch.cuda.device_of(arguments[0]):  # Triton launches on the current device, wherever the tensors are.
        kernel[grid](*arguments, **constants)


def _launch_conv(
    kernel: Any, x: Tensor, weight: Tensor, bias: Tensor, mask: Tensor, reverse: bool, *tensors: Tensor
) -> None:
    batch, time, directions, channels = sizes(x)
    grid = batch * _count(time, CONV_TILE["ROWS"]), _count(channels, CONV_TILE["COLUMNS"]), directions
    inputs = *_strided(x), weight.contiguous(), bias.contiguous(), mask.contiguous()
    _launch(kernel, grid, *inputs, *tensors, int(reverse), time, channels, TAPS=weight.shape[1], **CONV_TILE)


def _launch_scan(
    kernel: Any, inputs: list[Tensor], mask: Tensor, reverse: bool, *tensors: Tensor, **constants: int
) -> None:
    u, delta, A, B, C, D, z, bias = inputs
    (batch, time, directions, channels), size, segments = sizes(u), A.shape[1], scan_segments(u)
    grid = batch * segments, _count(channels, SCAN_TILE["COLUMNS"]), directions
    summaries = u.new_empty((grid[0] * directions if segments > 1 else 0, 2, channels, size), dtype=torch.float32)
    arguments = (
        *(u.contiguous(), *_strided(delta), A.contiguous(), *_strided(B), *_strided(C), D.contiguous(), *_strided(z)),
        *(bias.contiguous(), mask.contiguous(), *tensors, summaries, int(reverse), time, segments, channels),
    )
    constants |= SCAN_TILE | {"SIZE": size, "STATES": 1 << (size - 1).bit_length()}
    if segments > 1:
        _launch(kernel, grid, *arguments, SUMMARY=True, **constants)
    _launch(kernel, grid, *arguments, SUMMARY=False, **constants)
