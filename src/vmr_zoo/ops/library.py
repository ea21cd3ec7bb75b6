"""The kernels as `torch.library` operators, which autograd, `torch.compile`, `torch.export` and FLOP counts all take.

`torch.ops.vmr_zoo.causal_conv` and `selective_scan` mean what their namesakes in `vmr_zoo.ops.reference` do. The scan
has one more argument, `keep_states`, and one more result: the states that its backward pass starts from. Only the
kernels know their layout, and without `keep_states` there are none.

As with torch's own operators, the device picks the kernel: Triton's for CUDA, and numba's for the rest.
"""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from math import prod
from types import ModuleType
from typing import Any

import torch
from torch import Size, Tensor
from torch.autograd.function import once_differentiable
from torch.utils.flop_counter import register_flop_formula

from vmr_zoo.internals import below_autograd
from vmr_zoo.ops import layout
from vmr_zoo.ops.layout import check_conv, check_scan, check_shapes, states_shape

_OPS = torch.ops.vmr_zoo
_CONV = "Tensor x, Tensor weight, Tensor bias, Tensor mask, bool reverse"
_SCAN = (
    "Tensor u, Tensor delta, Tensor A, Tensor B, Tensor C, Tensor D, Tensor z, Tensor delta_bias, Tensor mask, "
    "bool reverse"
)


def causal_conv(x: Tensor, weight: Tensor, bias: Tensor, mask: Tensor, reverse: bool) -> Tensor:
    """See `vmr_zoo.ops.reference.causal_conv`."""
    return _OPS.causal_conv.default(x, weight, bias, mask, reverse)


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
    inputs = u, delta, A, B, C, D, z, delta_bias, mask, reverse
    return _OPS.selective_scan.default(*inputs, torch.is_grad_enabled())[0]


@cache
def _kernels(device: torch.device) -> ModuleType:
    return import_module(f"vmr_zoo.ops.{layout.kernels_for(device)}")


def _conv(x: Tensor, weight: Tensor, bias: Tensor, mask: Tensor, reverse: bool) -> Tensor:
    check_conv(x, weight, bias, mask)
    return _kernels(x.device).conv_forward(x, weight, bias, mask, reverse)


def _conv_backward(x: Tensor, weight: Tensor, bias: Tensor, mask: Tensor, reverse: bool, dy: Tensor) -> list[Tensor]:
    check_conv(x, weight, bias, mask)
    check_shapes((dy, x.shape))
    return _kernels(x.device).conv_backward(x, weight, bias, mask, reverse, dy)


def _scan(*arguments: Any) -> tuple[Tensor, Tensor]:
    *tensors, reverse, keep_states = arguments
    check_scan(*tensors)
    u, _, A, *_ = tensors
    states = _new_states(u, A, keep_states)
    return _kernels(u.device).scan_forward(*tensors, reverse, states), states


def _scan_backward(*arguments: Any) -> list[Tensor]:
    *tensors, _, states, dy = arguments
    check_scan(*tensors)
    u, _, A, *_ = tensors
    check_shapes((states, states_shape(u, A)), (dy, u.shape))
    return _kernels(u.device).scan_backward(*arguments)


def _new_states(u: Tensor, A: Tensor, keep_states: bool) -> Tensor:
    return u.new_empty(states_shape(u, A) if keep_states else (0, 0, 0, 0), dtype=torch.float32)


def _empty(*tensors: Tensor) -> tuple[Tensor, ...]:
    """Each result is contiguous, whatever the strides of the input that it is like."""
    return tuple(x.new_empty(x.shape) for x in tensors)


def _conv_flops(x: Size, weight: Size, *_: Any, **__: Any) -> int:
    return 2 * prod(x) * weight[1]


def _scan_flops(u: Size, delta: Size, A: Size, *_: Any, **__: Any) -> int:
    """Four products and two sums for each element of the state. As in torch's counts, activations are left out."""
    return 6 * prod(u) * A[1]


def _register(name: str, schema: str, real: Callable, fake: Callable, flops: Callable) -> None:
    # `torch.library.custom_op` would import torch.compile's tracer on the first call, which takes over a second.
    torch.library.define(f"vmr_zoo::{name}", schema, tags=[torch.Tag.pt2_compliant_tag])
    torch.library.impl(f"vmr_zoo::{name}", "default", real)
    torch.library.register_fake(f"vmr_zoo::{name}", fake)
    register_flop_formula(getattr(_OPS, name))(flops)


_register("causal_conv", f"({_CONV}) -> Tensor", _conv, lambda x, *_: x.new_empty(x.shape), _conv_flops)
_register(
    "causal_conv_backward",
    f"({_CONV}, Tensor dy) -> (Tensor, Tensor, Tensor)",
    _conv_backward,
    lambda *arguments: _empty(*arguments[:3]),
    lambda *shapes, **_: 2 * _conv_flops(*shapes),
)
_register(
    "selective_scan",
    f"({_SCAN}, bool keep_states) -> (Tensor, Tensor)",
    _scan,
    lambda u, delta, A, *rest: (u.new_empty(u.shape), _new_states(u, A, keep_states=rest[-1])),
    _scan_flops,
)
_register(
    "selective_scan_backward",
    f"({_SCAN}, Tensor states, Tensor dy) -> ({', '.join(8 * ['Tensor'])})",
    _scan_backward,
    lambda *arguments: _empty(*arguments[:8]),
    lambda *shapes, **_: 2 * _scan_flops(*shapes),
)


class _Conv(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        *tensors, ctx.reverse = arguments
        ctx.save_for_backward(*tensors)
        return below_autograd(_OPS.causal_conv.default, arguments)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        return *_OPS.causal_conv_backward.default(*ctx.saved_tensors, ctx.reverse, dy), None, None


class _Scan(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> tuple[Tensor, Tensor]:
        *tensors, ctx.reverse, ctx.kept_states = arguments
        y, states = below_autograd(_OPS.selective_scan.default, arguments)
        ctx.save_for_backward(*tensors, states)
        ctx.mark_non_differentiable(states)
        ctx.set_materialize_grads(False)
        return y, states

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dy: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
        if dy is None:
            return 11 * (None,)
        *tensors, states = ctx.saved_tensors
        if not ctx.kept_states:  # As in a program that was exported under no_grad.
            states = _OPS.selective_scan.default(*tensors, ctx.reverse, True)[1]
        return *_OPS.selective_scan_backward.default(*tensors, ctx.reverse, states, dy), None, None, None


def _register_gradients(name: str, function: type[torch.autograd.Function]) -> None:
    """As `torch.library.register_autograd` does, whose wrapper takes longer than a small kernel."""
    operator = getattr(_OPS, name).default

    def differentiable(*arguments: Any) -> Any:
        return function.apply(*arguments) if torch.is_grad_enabled() else below_autograd(operator, arguments)

    torch.library.impl(f"vmr_zoo::{name}", "Autograd", differentiable)


_register_gradients("causal_conv", _Conv)
_register_gradients("selective_scan", _Scan)
