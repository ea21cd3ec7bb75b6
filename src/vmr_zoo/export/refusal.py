"""A check of an input that lives on in an exported graph."""

import torch
from torch import Tensor

from vmr_zoo.errors import require


@torch.library.custom_op("vmr_zoo::checked", mutates_args=())
def checked(value: Tensor, valid: Tensor, message: str) -> Tensor:
    """`value`, or an error unless the scalar `valid` is true. An exporter would drop a check that nothing reads."""
    require(bool(valid), f"{message}.")
    return value.clone()


@checked.register_fake
def _(value: Tensor, valid: Tensor, message: str) -> Tensor:
    return torch.empty_like(value)
