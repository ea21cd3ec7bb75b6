"""A linear layer for AMD's CPUs with AVX-512, where oneDNN multiplies about twice as fast as torch's default, MKL."""

from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vmr_zoo.internals import is_intercepted, is_plain, onednn_linear

LARGE = 2**23
"""The multiply-adds from which oneDNN pays. It takes most of a millisecond to prepare for each new shape."""


class Linear(nn.Linear):
    """`nn.Linear` by way of `linear`. A tool that asks for that exact type, as `quantize_dynamic` does, skips it."""

    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`, with large float32 products left to oneDNN, unless `torch.backends.mkldnn.enabled` is False."""
    if torch.compiler.is_compiling() or x.numel() * len(weight) < LARGE or not _suits_onednn(x, weight):
        return F.linear(x, weight, bias)
    y = _Product.apply(x, weight)
    return y if bias is None else y + bias


@cache
def _is_amd_with_avx512() -> bool:
    # An older torch cannot tell.
    name = torch.cpu.get_capabilities().get("cpu_name", "") if hasattr(torch.cpu, "get_capabilities") else ""
    return "AMD" in name and torch.backends.cpu.get_cpu_capability() == "AVX512"


def _suits_onednn(x: Tensor, weight: Tensor) -> bool:
    return (
        all(is_plain(y) and y.is_cpu and y.dtype == torch.float32 for y in (x, weight))
        and x.shape[-1] == weight.shape[-1]  # Otherwise torch has the better message.
        and _is_amd_with_avx512()
        and not _overlaps(weight)
        and torch.backends.mkldnn.is_available()
        and bool(torch.backends.mkldnn.enabled)
        and not torch.is_autocast_enabled("cpu")
        and not is_intercepted()
    )


def _overlaps(matrix: Tensor) -> bool:
    """As the windows of `unfold` do. oneDNN refuses such a weight, and the backward pass uses the input as one."""
    (inner, size), (outer, _) = sorted(zip(matrix.stride(), matrix.shape, strict=True))
    return outer < inner * size


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return onednn_linear(x, weight).detach()  # It may be a view, which could not be changed in place.

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, Tensor | None]:
        x, weight = ctx.saved_tensors
        dx = linear(dy, weight.T) if ctx.needs_input_grad[0] else None
        if not ctx.needs_input_grad[1]:
            return dx, None
        x, dy = (y.reshape(-1, y.shape[-1]).T for y in (x, dy))
        # oneDNN copies its first operand into rows, so that should be the smaller one.
        return dx, linear(dy, x) if len(dy) <= len(x) else linear(x, dy).T
