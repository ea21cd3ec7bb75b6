"""The choice among the back ends."""

import logging
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from importlib import import_module
from itertools import pairwise
from typing import Literal, Protocol, cast, get_args

import torch
from torch import Tensor

from vmr_zoo.errors import InputError, require
from vmr_zoo.internals import constant_when_traced
from vmr_zoo.ops import chunked, library, reference
from vmr_zoo.ops.parity import LONG, SHORT, TOLERANCES, check_parity

BackendName = Literal["auto", "cpu", "triton", "mamba_ssm", "chunked", "reference"]

# The kernels, in the order that "auto" tries them. The other back ends are plain PyTorch, and run anywhere.
_DEVICES = {"cpu": ["cpu", "mps"], "triton": ["cuda"], "mamba_ssm": ["cuda"]}
_TRACEABLE = {"cpu": library, "triton": library, "chunked": chunked, "reference": reference}
_REMEDIES = {
    "cpu": "It needs a numba that works with the installed NumPy: `pip install --upgrade numba`.",
    "triton": "It needs Linux or WSL, the triton package, a C compiler and Python's headers (Python.h). On Debian "
    "or Ubuntu, `apt install gcc python3-dev` gives the last two.",
    "mamba_ssm": "It is optional, and needs Linux and nvcc: `pip install ninja wheel`, and then "
    "`MAMBA_KEEP_CUDA_BUILD=TRUE pip install --no-build-isolation mamba-ssm`.",
}

log = logging.getLogger(__name__)


class Backend(Protocol):
    """A module with these two functions. `vmr_zoo.ops.reference` specifies both."""

    __name__: str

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
    """The back end called `name`, with no fallback; for "auto", the first that proves right on such input as `x`."""
    return _load(resolve(name, x))


def resolve(name: BackendName, x: Tensor) -> str:
    """The name of the back end that `choose_backend` gives."""
    # Non-strict export replaces `min` and `max` while it traces, and a compiler that is loaded then stays broken.
    may_load = torch.compiler.is_dynamo_compiling() or not torch.compiler.is_compiling()
    return _resolve(name, x.device, x.dtype, may_load)


def operations(resolved: str) -> Backend:
    """That back end's two functions, found without an import, which `torch.compile` cannot trace."""
    return cast(Backend, _TRACEABLE[resolved]) if resolved in _TRACEABLE else _load(resolved)


@constant_when_traced
def _resolve(name: BackendName, device: torch.device, dtype: torch.dtype, may_load: bool) -> str:
    names = get_args(BackendName)
    require(name in names, f"Unknown scan back end {name!r}. Choose among {', '.join(names)}.")
    if name == "auto":
        if dtype not in TOLERANCES:
            return "reference"
        return _first_working(device, dtype) if may_load else _candidates(device, dtype)[0]
    require(_suits(name, device, dtype), f"The {name!r} back end cannot take {dtype} on {device}. Use 'auto'.")
    if not may_load:
        require(name in _TRACEABLE, f"The {name!r} back end cannot be exported. Use 'auto'.")
        return name
    try:
        _load(name)
    except ImportError as error:
        raise InputError(f"The {name!r} back end does not load: {error}. {_REMEDIES[name]} Or use 'auto'.") from error
    return name


def _candidates(device: torch.device, dtype: torch.dtype) -> list[str]:
    return [name for name in (*_DEVICES, "chunked") if _suits(name, device, dtype)]


@cache
def _first_working(device: torch.device, dtype: torch.dtype) -> str:
    for name, following in pairwise(_candidates(device, dtype)):
        try:
            backend = _load(name)
            if name == "triton":
                log.info(f"Compiling and checking the Triton kernels for {dtype}. They are cached for later runs.")
            # A new thread is free of the caller's modes: no_grad, autocast, activation checkpointing, tracing.
            with ThreadPoolExecutor(1) as thread:
                for size in (SHORT, LONG) if name == "triton" else (SHORT,):
                    thread.submit(check_parity, backend, device, dtype, size).result()
        except torch.OutOfMemoryError:
            raise  # That says nothing about the back end.
        except Exception as error:  # Compilers and drivers raise whatever they like.
            cost = ", which is plain PyTorch and much slower" if following == "chunked" else ""
            log.warning(
                f"The {name!r} scan back end fails for {dtype} on {device} ({type(error).__name__}: {error}). "
                f"{_REMEDIES[name]} Next is {following!r}{cost}."
            )
        else:
            return name
    return "chunked"


def _suits(name: str, device: torch.device, dtype: torch.dtype) -> bool:
    return name not in _DEVICES or (device.type in _DEVICES[name] and dtype in TOLERANCES)


@cache
def _load(name: str) -> Backend:
    return cast(Backend, import_module(f"vmr_zoo.ops.{name}"))
