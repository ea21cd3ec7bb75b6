"""The CPU back end: numba kernels behind `vmr_zoo.ops.library`. They compile on first use, and are cached on disk.

MPS has no kernel of its own, so its tensors are copied to the host and back.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from vmr_zoo.ops.cpu import conv, scan
from vmr_zoo.ops.cpu.tasks import launch
from vmr_zoo.ops.layout import LANES, in_rows
from vmr_zoo.ops.library import causal_conv, selective_scan

__all__ = ["causal_conv", "selective_scan"]


def conv_forward(x: Tensor, weight: Tensor, bias: Tensor, mask: Tensor, reverse: bool) -> Tensor:
    signal = _in_lanes(x, _stored(x))
    y = _empty(signal)
    launch(conv.forward, signal, _on_host(weight), _on_host(bias), mask.cpu(), y, reverse=reverse)
    return _like(x, y)


def conv_backward(
    x: Tensor, weight: Tensor, bias: Tensor, mask: Tensor, reverse: bool, dy: Tensor
) -> tuple[Tensor, ...]:
    inputs = _in_lanes(x, stored := _stored(x)), _on_host(weight), _on_host(bias)
    gradients = [_empty(each) for each in inputs]
    launch(conv.backward, *inputs, _in_lanes(dy, stored), mask.cpu(), *gradients, reverse=reverse)
    return tuple(map(_like, (x, weight, bias), gradients))


def scan_forward(*arguments: Any) -> Tensor:
    *originals, mask, reverse, states = arguments
    inputs = _scan_inputs(*originals)
    y = _empty(inputs[0])
    starts = states if states.is_cpu else torch.empty_like(states, device="cpu")
    launch(scan.forward, *inputs, mask.cpu(), y, starts, reverse=reverse)
    if not states.is_cpu:
        states.copy_(starts.to(states.device))
    return _like(originals[0], y)


def scan_backward(*arguments: Any) -> tuple[Tensor, ...]:
    *originals, mask, reverse, states, dy = arguments
    inputs = _scan_inputs(*originals)
    given, gradients = (in_rows(_on_host(states)), _in_lanes(dy, inputs[0].dtype)), [_empty(x) for x in inputs]
    launch(scan.backward, *inputs, *given, mask.cpu(), *gradients, reverse=reverse)
    return tuple(map(_like, originals, gradients))


def _scan_inputs(
    u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor, D: Tensor, z: Tensor, delta_bias: Tensor
) -> tuple[Tensor, ...]:
    stored = _stored(u)
    u, delta, z = _in_lanes(u, stored), _in_lanes(delta, stored), _in_lanes(z, stored)
    return u, delta, _on_host(A), _sequence(B), _sequence(C), _on_host(D), z, _on_host(delta_bias)


def _stored(x: Tensor) -> torch.dtype:
    """The kernels read and write sequences in these two types, and compute in float32."""
    return torch.bfloat16 if x.dtype == torch.bfloat16 else torch.float32


def _on_host(x: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    return x if x.is_cpu and x.dtype == dtype else x.to("cpu", dtype)


def _sequence(x: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """`x` on the host, as (batch, time, directions, channels) with its last axis contiguous."""
    return in_rows(_on_host(x if x.ndim == 4 else x.unsqueeze(2), dtype))


def _in_lanes(x: Tensor, dtype: torch.dtype) -> Tensor:
    """Likewise, with its channels padded to whole vectors."""
    missing = -x.shape[-1] % LANES
    return _sequence(F.pad(x, (0, missing)) if missing else x, dtype)


def _empty(x: Tensor) -> Tensor:
    return torch.empty_like(x, memory_format=torch.contiguous_format)


def _like(x: Tensor, y: Tensor) -> Tensor:
    """`y` without its padding, and with the shape, type and device of `x`."""
    if y.shape != x.shape:
        y = y[..., : x.shape[-1]].reshape(x.shape).contiguous()
    return y if x.is_cpu and x.dtype == y.dtype else y.to(x.device, x.dtype)
