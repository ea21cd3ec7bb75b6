"""A GRU that `torch.compile` and `torch.export` take at any length."""

from typing import Any

import torch
from torch import Tensor, nn


class GRU(nn.Module):
    """One layer with the parameters of `nn.GRU`, from (batch, time, dim) to its state after each step.

    `torch.compile` refuses `nn.GRU`, and `torch.export` unrolls it for one length. In a trace, this is one operator.
    """

    def __init__(self, dim: int) -> None:
        super().__init__()
        for name, parameter in nn.GRU(dim, dim).named_parameters():
            self.register_parameter(name, parameter)

    def forward(self, x: Tensor) -> Tensor:
        weights: list[Tensor] = [*self.parameters()]
        return gru(x.float(), weights) if torch.compiler.is_compiling() else _states(x, weights)


def _states(x: Tensor, weights: list[Tensor]) -> Tensor:
    start = x.new_zeros(1, len(x), x.shape[-1])
    if x.is_cuda:  # cuDNN warns at each call unless they lie end to end.
        parts = torch.cat([each.flatten() for each in weights]).split([each.numel() for each in weights])
        weights = [part.view_as(each) for part, each in zip(parts, weights, strict=True)]
    return torch.gru(x, start, weights, True, 1, 0.0, torch.is_grad_enabled(), False, True)[0]


@torch.library.custom_op("vmr_zoo::gru", mutates_args=())
def gru(x: Tensor, weights: list[Tensor]) -> Tensor:
    return _states(x, weights).to(x.dtype).contiguous()


@torch.library.custom_op("vmr_zoo::gru_backward", mutates_args=())
def _gru_backward(gradient: Tensor, x: Tensor, weights: list[Tensor]) -> list[Tensor]:
    """It runs the forward pass again.

    Within an operator, autograd is reached through `torch.func` alone, whose tensors cuDNN cannot read.
    """
    with torch.backends.cudnn.flags(enabled=False):
        of_x, of_weights = torch.func.vjp(_states, x, weights)[1](gradient)
    return [each.contiguous() for each in (of_x, *of_weights)]


def _save(ctx: Any, inputs: tuple[Tensor, list[Tensor]], output: Tensor) -> None:
    ctx.save_for_backward(inputs[0], *inputs[1])


def _backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, list[Tensor]]:
    x, *weights = ctx.saved_tensors
    of_x, *of_weights = _gru_backward(gradient, x, weights)
    return of_x, of_weights


gru.register_fake(lambda x, weights: x.new_empty(x.shape))
gru.register_autograd(_backward, setup_context=_save)
_gru_backward.register_fake(lambda gradient, x, weights: [each.new_empty(each.shape) for each in (x, *weights)])
