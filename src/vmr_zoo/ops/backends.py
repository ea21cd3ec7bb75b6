"""The choice among the back ends."""

from importlib import import_module
from typing import Literal, Protocol, cast, get_args

import torch
from torch import Tensor

from vmr_zoo.errors import require

BackendName = Literal["auto", "cpu", "reference"]


class Backend(Protocol):
    """A module with these two functions. `vmr_zoo.ops.reference` specifies both."""

    def causal_conv(self, x: Tensor, weight: Tensor, bias: Tensor, mask: Tensor, reverse: bool) -> Tensor: ...

    def selective_scan(
        self,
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
    ) -> Tensor: ...


def choose_backend(name: BackendName, x: Tensor) -> Backend:
    """The back end called `name`; for "auto", the fastest one that suits `x`."""
    names = get_args(BackendName)
    require(name in names, f"Unknown scan back end {name!r}. Choose among {', '.join(names)}.")
    kernel_fits = x.device.type == "cpu" and x.dtype != torch.float64
    if name == "auto":
        name = "cpu" if kernel_fits else "reference"
    require(
        name != "cpu" or kernel_fits,
        f"The 'cpu' back end computes in float32 on a CPU, but got {x.dtype} on {x.device}. Use 'auto'.",
    )
    return cast(Backend, import_module(f"vmr_zoo.ops.{name}"))
