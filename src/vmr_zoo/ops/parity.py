"""Comparing a back end with the reference, on random input."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from vmr_zoo.ops import reference

TOLERANCES = {torch.float32: 1e-4, torch.float16: 5e-3, torch.bfloat16: 4e-2}
"""As a fraction of a result's largest value. A back end may round to the input's type more than once."""
SHORT, LONG = (2, 37, 48, 16), (2, 270, 48, 16)
"""Sizes to compare at. Triton's scan takes the first in one launch, and cuts the second into segments."""


def check_parity(
    backend: Any,
    device: torch.device,
    dtype: torch.dtype,
    size: tuple[int, int, int, int] = SHORT,
    taps: int = 4,
    share_masked: float = 0.3,
    tolerance: float | None = None,
    directions: int | None = 2,
) -> None:
    """Raise an `ArithmeticError` unless outputs and gradients agree, in both directions. Seeds are left alone.

    Args:
        size: Batch, time, channels and state.
        directions: With None, the sequences have no such axis.
    """
    batch, time, channels, state = size
    leading, width = (batch, time, directions) if directions else (batch, time), channels * (directions or 1)
    generator = torch.Generator().manual_seed(0)

    def random(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator, device="cpu", dtype=torch.float32).to(device)

    u, delta, z, dy = random(*leading, 4 * channels).to(dtype).chunk(4, dim=-1)
    B, C = random(*leading, 2 * state).to(dtype).chunk(2, dim=-1)
    mask = torch.special.ndtr(random(batch, time)) >= share_masked
    u, delta, z, B, C = (_poisoned(x, mask) for x in (u, delta, z, B, C))
    operations = {
        "causal_conv": {"x": u, "weight": random(width, taps), "bias": random(width)},
        "selective_scan": {"u": u, "delta": delta, "A": -random(width, state).exp(), "B": B, "C": C}
        | {"D": random(width), "z": z, "delta_bias": random(width) - 3},
    }
    for operation, inputs in operations.items():
        exact = {name: x.cpu().double() for name, x in inputs.items()}
        for reverse in (False, True):
            found = _results(getattr(backend, operation), inputs, mask, reverse, dy)
            expected = _results(getattr(reference, operation), exact, mask.cpu(), reverse, dy.cpu().double())
            for name, x in expected.items():
                error, scale = (found[name].cpu() - x).abs().max(), x.abs().max()
                if not error <= (tolerance or TOLERANCES[dtype]) * scale + 1e-12:
                    raise ArithmeticError(f"{operation}'s {name} is off by {error:.2g}, at a size of {scale:.2g}")


def _poisoned(x: Tensor, mask: Tensor) -> Tensor:
    """A kernel may read a masked step, but nothing of it may reach a result. In place, so that a slice stays one."""
    return x.masked_fill_(~mask.view(*mask.shape, *(1,) * (x.ndim - 2)), torch.nan)


def _results(
    operation: Callable[..., Tensor], inputs: dict[str, Tensor], mask: Tensor, reverse: bool, dy: Tensor
) -> dict[str, Tensor]:
    leaves = [x.detach().requires_grad_() for x in inputs.values()]
    y = operation(*leaves, mask, reverse)
    gradients = zip(inputs, torch.autograd.grad(y, leaves, dy), strict=True)
    return {"output": y.detach()} | {f"gradient for {name}": gradient for name, gradient in gradients}
