"""What changes over a run: AdamW with its schedule, as a function and as a model's `optimizer`, and the progress."""

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from lightning import LightningModule, Trainer
from lightning.pytorch.utilities.types import OptimizerLRSchedulerConfig
from torch.nn import Module, Parameter
from torch.optim import AdamW, Optimizer
from torch.optim.lr_scheduler import LambdaLR

from vmr_zoo.errors import require

Schedule = Literal["constant", "cosine", "inverse_sqrt"]


@dataclass(frozen=True)
class ScheduledAdamW:
    """The default `optimizer` of every model. A subclass, or any class of `torch.optim`, can take its place.

    Args:
        lr: The highest learning rate.
        weight_decay: It spares biases, norms and Mamba's `A_log` and `D`.
        schedule: What the learning rate does over the run. "inverse_sqrt" falls with the square root of the batches
            so far, and has halved after four times the warm-up.
        warmup_steps: Batches over which the learning rate first rises. Those of all processes count, and so do
            accumulated ones, so the warm-up keeps its share of the run.
    """

    lr: float = 3e-4
    weight_decay: float = 1e-4
    schedule: Schedule = "constant"
    warmup_steps: int = 0

    def __call__(self, model: LightningModule, part: Module, turns: int) -> OptimizerLRSchedulerConfig:
        """Lightning's configuration of one optimiser. `adamw` explains the arguments."""
        return adamw(model, self.lr, self.weight_decay, self.schedule, self.warmup_steps, part, turns)


def adamw(
    model: LightningModule,
    lr: float,
    weight_decay: float = 0.0,
    schedule: Schedule = "constant",
    warmup_steps: int = 0,
    part: Module | None = None,
    turns: int = 1,
) -> OptimizerLRSchedulerConfig:
    """AdamW with a linear warm-up, for the model or one `part` of it.

    Weight decay spares biases, norms and Mamba's `A_log` and `D`.

    Args:
        turns: How many optimisers step on each batch. The trainer's `max_steps` counts them all.
    """
    decayed: list[Parameter] = []
    spared: list[Parameter] = []
    for name, parameter in (part or model).named_parameters():
        (decayed if parameter.ndim > 1 and not name.endswith("A_log") else spared).append(parameter)
    groups = [{"params": decayed, "weight_decay": weight_decay}, {"params": spared, "weight_decay": 0.0}]
    # Set on the whole optimiser, `fused` would also take over unscaling, and Lightning would then refuse to clip.
    fused = {"fused": True} if model.device.type in ("cpu", "cuda") else {}
    optimizer = AdamW([group | fused for group in groups], lr=lr)
    steps = max(model.trainer.estimated_stepping_batches, 1) if schedule == "cosine" else math.inf
    if schedule == "cosine" and model.trainer.max_steps > 0:
        steps = min(steps, math.ceil(model.trainer.max_steps / turns))
    batches_per_step = 1
    with suppress(RuntimeError):  # It has no trainer.
        batches_per_step = model.trainer.world_size * model.trainer.accumulate_grad_batches
    scheduler = _WarmedUp(optimizer, schedule, warmup_steps, steps, batches_per_step)
    return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}


class _WarmedUp(LambdaLR):
    """Its state holds `batches_per_step`, so the learning rate makes no jump in a run that resumes on other devices."""

    def __init__(
        self, optimizer: Optimizer, schedule: Schedule, warmup_steps: int, steps: float, batches_per_step: int
    ) -> None:
        def factor(step: int) -> float:
            warmth = (step + 1) * self.batches_per_step / (warmup_steps + 1)
            if schedule == "inverse_sqrt":
                return min(warmth, warmth**-0.5)
            return min(1, warmth) * (1 + math.cos(math.pi * min(step / steps, 1))) / 2

        self.batches_per_step = batches_per_step
        super().__init__(optimizer, factor)


def run_progress(trainer: Trainer, batch_idx: int, to_epoch_end: bool = False) -> float:
    """The share of the run that is done before this batch, or else by its epoch's end, up to the nearest limit."""
    epochs, steps = trainer.current_epoch + batch_idx / trainer.num_training_batches, trainer.global_step
    if to_epoch_end:
        per_step = trainer.accumulate_grad_batches
        epochs = trainer.current_epoch + 1
        steps += math.ceil(trainer.num_training_batches / per_step) - batch_idx // per_step
    limits = (epochs, trainer.max_epochs or 0), (steps, trainer.max_steps)
    shares = [done / limit for done, limit in limits if limit > 0]
    require(bool(shares), "A loss of this model changes over the run, so the trainer needs max_epochs or max_steps.")
    return min(max(shares), 1.0)
