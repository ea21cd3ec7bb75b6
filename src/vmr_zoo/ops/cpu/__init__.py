"""The CPU back end: numba kernels behind `vmr_zoo.ops.library`. They compile on first use, and are cached on disk.

MPS has no kernel of its own, so its tensors are copied to the host and back.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from vmr_zoo.ops.cpu import conv, scan
from vmr_zoo.ops.cpu.tasks import GROUP, launch
from vmr_zoo.ops.layout import LANES, in_rows
from vmr_zoo.ops.library import causal_conv, selective_scan

__all__ = ["causal_conv", "selective_scan"]


def conv_forward(x: Tensor, weight: Tensor, bias: Tensor, mask: Tensor, reverse: bool) -> Tensor:
    inputs = _conv_inputs(x, weight, bias)
    y = inputs[0].new_empty(inputs[0].shape)
    launch(conv.forward, *inputs, mask.cpu(), y, reverse=reverse)
    return _like(x, y)


def conv_backward(
    x: Tensor, weight: Tensor, bias: Tensor, mask: Tensor, reverse: bool, dy: Tensor
) -> tuple[Tensor, ...]:
    signal, *parameters = _conv_inputs(x, weight, bias)
    dx, dweight, dbias = signal.new_empty(signal.shape), *(p.new_zeros(len(x), *p.shape) for p in parameters)
    launch(conv.backward, signal, *parameters, _in_lanes(dy, dx.dtype), mask.cpu(), dx, dweight, dbias, reverse=reverse)
    return _like(x, dx), _like(weight, dweight.sum(0).T), _like(bias, dbias.sum(0))


def scan_forward(*arguments: Any) -> Tensor:
    *originals, mask, reverse, states = arguments
    inputs = _scan_inputs(*originals)
    y = inputs[0].new_empty(inputs[0].shape)
    starts = states if states.is_cpu else torch.empty_like(states, device="cpu")
    launch(scan.forward, *inputs, mask.cpu(), y, starts, reverse=reverse)
    if not states.is_cpu:
        states.copy_(starts.to(states.device))
    return _like(originals[0], y)


def scan_backward(*arguments: Any) -> tuple[Tensor, ...]:
    *originals, mask, reverse, states, dy = arguments
    u, _, A, B, _, D, *_ = inputs = _scan_inputs(*originals)
    du, ddelta, dz = (u.new_empty(u.shape) for _ in range(3))
    dA, dD, dbias = (p.new_zeros(len(u), *p.shape) for p in (A, D, D))
    dB, dC = B.new_zeros(2, -(-u.shape[2] // GROUP), *B.shape)
    given = _in_lanes(states), _in_lanes(dy, u.dtype), mask.cpu()
    launch(scan.backward, *inputs, *given, du, ddelta, dA, dB, dC, dD, dz, dbias, reverse=reverse)
    gradients = du, ddelta, dA.sum(0).T, dB.sum(0), dC.sum(0), dD.sum(0), dz, dbias.sum(0)
    return tuple(map(_like, originals, gradients))


def _conv_inputs(x: Tensor, weight: Tensor, bias: Tensor) -> tuple[Tensor, ...]:
    return _in_lanes(x, _stored(x)), _in_lanes(weight.T), _in_lanes(bias)


def _scan_inputs(
    u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor, D: Tensor, z: Tensor, delta_bias: Tensor
) -> tuple[Tensor, ...]:
    stored = _stored(u)
    u, delta, z = (_in_lanes(x, stored) for x in (u, delta, z))
    B, C = (in_rows(x.cpu().float()) for x in (B, C))
    return u, delta, _in_lanes(A.T), B, C, _in_lanes(D), z, _in_lanes(delta_bias)


def _stored(x: Tensor) -> torch.dtype:
    """The kernels read and write sequences in these two types, and compute in float32."""
    return torch.bfloat16 if x.dtype == torch.bfloat16 else torch.float32


def _in_lanes(x: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """`x` on the host, with its last axis contiguous and padded to whole vectors."""
    if missing := -x.shape[-1] % LANES:
        x = F.pad(x, (0, missing))
    return in_rows(x if x.is_cpu and x.dtype == dtype else x.to("cpu", dtype))


def _like(x: Tensor, y: Tensor) -> Tensor:
    """`y`, contiguous and without its padding, with the type and device of `x`."""
    if y.shape != x.shape:
        y = y[tuple(map(slice, x.shape))]
    return (y if x.is_cpu and x.dtype == y.dtype else y.to(x.device, x.dtype)).contiguous()
