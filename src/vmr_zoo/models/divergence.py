"""Noticing a loss that is not finite, without waiting for the device at every step."""

import torch
from torch import Tensor, nn

from vmr_zoo.errors import InputError, require

_REMEDY = "The checkpoints are from before. Try a lower learning rate."


class DivergenceWatch:
    """Remembers which terms went first. One step later the weights are spoilt, and every term with them."""

    def __init__(self) -> None:
        self._first: dict[tuple[str, ...], Tensor] = {}

    def see(self, terms: dict[str, Tensor]) -> None:
        bad = ~torch.stack([term.detach() for term in terms.values()]).isfinite()
        first = self._first.get(tuple(terms), bad)
        self._first[tuple(terms)] = torch.where(first.any(), first, bad)

    def check(self) -> None:
        """It waits for the device."""
        seen, self._first = self._first, {}
        for names, first in seen.items():
            if bad := [name for name, is_bad in zip(names, first.tolist(), strict=True) if is_bad]:
                raise InputError(f"Training stopped at a loss that is not finite: {', '.join(bad)}. {_REMEDY}")

    def check_weights(self, model: nn.Module) -> None:
        """A finite loss can have a gradient that is not."""
        self.check()
        finite = torch.stack([x.isfinite().all() for x in model.parameters()]).all()
        require(bool(finite), f"Training stopped at weights that are not finite. {_REMEDY}")
