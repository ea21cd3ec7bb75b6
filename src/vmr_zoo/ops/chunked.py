"""The fallback where no kernel runs: plain PyTorch that recomputes its activations, a chunk of steps at a time.

The reference keeps several (batch, channels, state) tensors for every step. This keeps one for every chunk.
"""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from vmr_zoo.ops import reference

CHUNK = 16

_recomputed = partial(checkpoint, use_reentrant=False, preserve_rng_state=False)


def causal_conv(x: Tensor, weight: Tensor, bias: Tensor, mask: Tensor, reverse: bool) -> Tensor:
    """See `vmr_zoo.ops.reference.causal_conv`."""
    return _recomputed(reference.causal_conv, x, weight, bias, mask, reverse)


@reference.in_each_direction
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
    direction = -1 if reverse else 1
    chunks = list(zip(*(x.split(CHUNK, dim=1) for x in (mask, u, delta, B, C, z)), strict=True))
    h = u.new_zeros(len(u), *A.shape, dtype=torch.promote_types(u.dtype, torch.float32))
    outputs = []
    for chunk in chunks[::direction]:
        y, h = _recomputed(_scan_chunk, h, A, D, delta_bias, direction, *chunk)
        outputs.append(y.to(u.dtype))
    return torch.cat(outputs[::direction], dim=1)


def _scan_chunk(
    h: Tensor, A: Tensor, D: Tensor, delta_bias: Tensor, direction: int, mask: Tensor, *sequences: Tensor
) -> tuple[Tensor, Tensor]:
    """The chunk's output, and the state after it. A masked step has a step size of 0, which leaves the state alone."""
    valid = mask[..., None]
    u, delta, B, C, z = (torch.where(valid, x.to(h.dtype), 0) for x in sequences)
    dt = F.softplus(delta + delta_bias) * valid
    decays, drives = torch.exp(dt[..., None] * A), (dt * u)[..., None] * B[:, :, None]
    states = []
    for decay, drive in list(zip(decays.unbind(1), drives.unbind(1), strict=True))[::direction]:
        h = torch.addcmul(drive, decay, h)
        states.append(h)
    y = (torch.stack(states[::direction], dim=1) * C[:, :, None]).sum(-1)
    return (y + D * u) * F.silu(z), h
