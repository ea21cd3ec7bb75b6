"""Dropout and PReLU that are quicker on a CPU, where torch's own take a third of a Transformer's training step."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vmr_zoo.internals import is_transformed

_STEPS = 2**16


def is_eager_cpu(x: Tensor) -> bool:
    """Whether values may be read at no cost. A trace has none, and `torch.func` cannot follow a read."""
    return x.is_cpu and not torch.compiler.is_compiling() and not is_transformed()


class Dropout(nn.Dropout):
    """On a CPU it draws 16 bits a value from numpy, with a seed from torch. That rounds the rate to 1 / 65,536."""

    def forward(self, x: Tensor) -> Tensor:
        dropped = round(self.p * _STEPS)
        if not (self.training and 0 < dropped < _STEPS and is_eager_cpu(x)):
            return super().forward(x)
        words = np.random.SFC64(int(torch.randint(2**62, ()))).random_raw(-(-x.numel() // 4))
        kept = words.view(np.uint16)[: x.numel()] >= dropped
        return x * torch.from_numpy(kept * np.float32(_STEPS / (_STEPS - dropped))).view(x.shape).to(x.dtype)


class _OneSlope(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, slope: Tensor) -> Tensor:
        ctx.save_for_backward(x, slope)
        return F.leaky_relu(x, slope.item())

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        x, slope = ctx.saved_tensors
        of_slope = grad.flatten().float() @ x.clamp(max=0).flatten().float()
        return torch.ops.aten.leaky_relu_backward(grad, x, slope.item(), False), of_slope.view_as(slope)


class PReLU(nn.PReLU):
    """With one slope for all channels it is a leaky ReLU, whose backward pass is vectorised."""

    def __init__(self) -> None:
        super().__init__()

    def forward(self, x: Tensor) -> Tensor:
        return _OneSlope.apply(x, self.weight) if self.training and is_eager_cpu(x) else super().forward(x)
