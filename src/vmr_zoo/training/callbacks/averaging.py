"""An exponential moving average of a model's weights.

Lightning's `WeightAveraging` copies the model before that has its vocabulary, and stores the copy's. It also averages
every buffer, among them the hashes of words and a schedule's progress. This one lays out a checkpoint's weights alike.
"""

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import StochasticWeightAveraging, WeightAveraging
from torch import Tensor
from torch.optim.swa_utils import get_ema_multi_avg_fn

from vmr_zoo.errors import require

_LATEST, _STATE, _LIGHTNINGS = "current_model_state", "vmr_zoo_ema", "averaging_state"  # Keys of a checkpoint.
_FINE_TUNE = "or start a new run from its weights with --init_from."


class EMA(Callback):
    """Validates and saves an average of the parameters, which the model also ends with. Buffers are the latest ones.

    Step n enters with the share 10 / (n + 9), as in polynomial-decay averaging (Shamir and Zhang, 2013), until that has
    sunk to `1 - decay`. So the initial weights have no share, however short the run.

    Args:
        decay: The most of the average that a step keeps.
    """

    def __init__(self, decay: float = 0.999) -> None:
        require(0 <= decay < 1, f"The decay of EMA must lie in [0, 1), such as 0.999, but is {decay}.")
        self.decay = decay
        self._forget()

    def _forget(self) -> None:
        self._updates = self._global_step = 0
        self._average: list[Tensor] = []
        self._latest: list[Tensor] = []  # Set aside while the model holds the average.

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._forget()
        if stage == "fit":
            check_one_average(trainer.callbacks)  # type: ignore[attr-defined]

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._forget()

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._global_step = trainer.global_step
        self._average = [x.to(pl_module.device) for x in self._average]

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any, **__: Any) -> None:
        """Once for a batch that has stepped, however many optimisers did."""
        if trainer.global_step == self._global_step:
            return
        self._global_step, self._updates = trainer.global_step, self._updates + 1
        self._average = self._average or _copies(pl_module.parameters())
        update = get_ema_multi_avg_fn(min(self.decay, 1 - 10 / (self._updates + 9)))
        update(self._average, [*pl_module.parameters()], self._updates)

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._average:
            self._latest = _copies(pl_module.parameters())
            _fill(pl_module, self._average)

    on_train_end = on_validation_start

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._latest:
            _fill(pl_module, self._latest)
            self._latest = []

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        """Whatever reads a checkpoint's weights gets the average. Only resuming needs the latest ones."""
        if trainer.state.fn == "fit":
            weights = checkpoint["state_dict"]
            checkpoint["state_dict"] = _with_parameters(weights, pl_module, self._average)
            checkpoint[_LATEST] = _with_parameters(weights, pl_module, self._latest)
            checkpoint[_STATE] = {"decay": self.decay, "updates": self._updates}

    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        """The trainer has loaded the average into the model, which is all that scoring needs."""
        if trainer.state.fn != "fit":
            return
        check_same_average([self], checkpoint)
        self._updates = checkpoint[_STATE]["updates"]
        self._average = _copies(pl_module.parameters()) if self._updates else []
        pl_module.load_state_dict(checkpoint[_LATEST], strict=pl_module.strict_loading)


def check_one_average(callbacks: Sequence[Callback]) -> None:
    found = [type(x).__name__ for x in callbacks if isinstance(x, EMA | WeightAveraging | StochasticWeightAveraging)]
    require(
        len(found) < 2,
        f"trainer.callbacks would average the weights twice, with {' and '.join(found)}. Keep one. The config.yaml of "
        "a run with --config ema has that overlay already.",
    )


def check_same_average(callbacks: Sequence[Callback], checkpoint: Mapping[str, Any]) -> None:
    """Refuse to resume with another average, or with none, which would train on from the averaged weights."""
    ours = next((x.decay for x in callbacks if isinstance(x, EMA)), None)
    theirs = checkpoint.get(_STATE, {}).get("decay")
    if theirs is None:
        require(ours is None, f"The checkpoint was trained without EMA. Leave out --config ema, {_FINE_TUNE}")
    require(
        ours == theirs,
        f"The checkpoint was trained with EMA. Give --config ema --trainer.callbacks.decay {theirs}, {_FINE_TUNE}",
    )
    require(
        _LIGHTNINGS not in checkpoint or any(isinstance(x, WeightAveraging) for x in callbacks),
        f"The checkpoint was trained with Lightning's weight averaging. Give that callback again, {_FINE_TUNE}",
    )


def _copies(tensors: Iterable[Tensor]) -> list[Tensor]:
    return [x.detach().clone() for x in tensors]


@torch.no_grad()
def _fill(model: LightningModule, values: Sequence[Tensor]) -> None:
    """In place, since optimisers and compiled graphs hold on to the parameters."""
    for parameter, value in zip(model.parameters(), values, strict=True):
        parameter.copy_(value)


def _with_parameters(weights: dict[str, Any], model: LightningModule, values: Sequence[Tensor]) -> dict[str, Any]:
    """The state dict with these values, if there are any. A tied parameter has several names."""
    value_of, weights = dict(zip(model.parameters(), values, strict=False)), copy(weights)
    for name, parameter in model.named_parameters(remove_duplicate=False):
        if name in weights and parameter in value_of:
            weights[name] = value_of[parameter]
    return weights
