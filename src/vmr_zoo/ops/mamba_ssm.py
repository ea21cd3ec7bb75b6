"""mamba-ssm's CUDA scan. It knows no mask and no direction, so each sample's steps are first copied into order."""

from mamba_ssm.ops import selective_scan_interface
from torch import Tensor

from vmr_zoo.ops.reference import causal_conv, in_each_direction, pack, unpack, visiting_order

__all__ = ["causal_conv", "selective_scan"]


@in_each_direction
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
    order = visiting_order(mask, reverse)
    # Its kernel wants channels before time, one type for all sequences, and float32 for the parameters.
    u, delta, B, C, z = (pack(x.to(u.dtype), order, mask).mT for x in (u, delta, B, C, z))
    y = selective_scan_interface.selective_scan_fn(
        u, delta, A.float(), B, C, D.float(), z, delta_bias.float(), delta_softplus=True
    )
    return unpack(y.mT, order, mask)
