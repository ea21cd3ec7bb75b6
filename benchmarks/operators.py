"""What a step asks of torch: its operators, the matrix products among them, and its waits for the device."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

_PRODUCTS = {"mm", "addmm", "bmm", "baddbmm", "convolution", "convolution_backward"}


class _Layout(NamedTuple):
    shape: torch.Size
    stride: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device


class Operators(TorchDispatchMode):
    """Counts the operators that compute something, and notes the matrix products. Views are not counted."""

    def __init__(self) -> None:
        super().__init__()
        self.count, self.products = 0, []

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        self.count += not func.is_view
        if func.overloadpacket.__name__ in _PRODUCTS:
            layouts = [_Layout(x.shape, x.stride(), x.dtype, x.device) if isinstance(x, Tensor) else x for x in args]
            self.products.append((func, layouts, kwargs or {}))
        return func(*args, **kwargs or {})

    def floor(self) -> Callable[[], None]:
        """A step that runs those products alone, each on ready inputs."""

        @cache
        def ready(layout: _Layout, place: int) -> Tensor:
            size = 1 + sum((length - 1) * step for length, step in zip(layout.shape, layout.stride, strict=True))
            return torch.rand(size, dtype=layout.dtype, device=layout.device).as_strided(layout.shape, layout.stride)

        calls = []
        for func, args, kwargs in self.products:
            inputs = [ready(x, place) if isinstance(x, _Layout) else x for place, x in enumerate(args)]
            calls.append(partial(func, *inputs, **kwargs))

        def step() -> None:
            for call in calls:
                call()

        return step


class HostSyncs(TorchDispatchMode):
    """Counts the reads from the meta device, which stands in for a GPU. Each read is answered with ones."""

    count = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        name, kwargs = func.overloadpacket.__name__, kwargs or {}
        leaves = name == "_local_scalar_dense" or (name == "_to_copy" and kwargs.get("device") == torch.device("cpu"))
        if leaves and args[0].is_meta:
            self.count += 1
            args = (torch.ones_like(args[0], device="cpu"), *args[1:])
        return func(*args, **kwargs)
