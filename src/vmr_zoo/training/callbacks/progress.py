"""What a run says as it goes."""

import logging
import time
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer

from vmr_zoo.components import Mamba
from vmr_zoo.errors import require
from vmr_zoo.internals import is_logging_step

log = logging.getLogger(__name__)


def device_name(trainer: Trainer) -> str:
    device = trainer.strategy.root_device
    return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type


def scan_backends(model: LightningModule) -> list[str]:
    """Those of the model's latest call."""
    return sorted({x.backend_used for x in model.modules() if isinstance(x, Mamba) and x.backend_used})


class Announcement(Callback):
    """Says what the run computes with. The scan's back end is known once a batch has been through the model."""

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        threads = f"threads: {torch.get_num_threads()}, processes: {trainer.world_size}"
        log.info(f"Device: {device_name(trainer)} ({threads}). Precision: {trainer.precision}.")
        self.first_batch = True

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any, **__: Any) -> None:
        if self.first_batch and (backends := scan_backends(pl_module)):
            log.info(f"Scan back end: {', '.join(backends)}.")
        self.first_batch = False

    on_validation_batch_end = on_test_batch_end = on_predict_batch_end = on_train_batch_end


class ValidationSummary(Callback):
    """One line after each validation in training. A progress bar leaves nothing in a log file."""

    def __init__(self, monitor: str) -> None:
        self.monitor = monitor

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        scores = {name: x for name, x in trainer.callback_metrics.items() if name.startswith("val/")}
        if trainer.sanity_checking:
            return
        require(self.monitor in scores, f"--monitor {self.monitor} is not among {', '.join(scores)}.")
        shown = [name for name in dict.fromkeys(["val/R1@0.5", "val/R1@0.7", self.monitor]) if name in scores]
        log.info(f"Epoch {trainer.current_epoch}: " + "  ".join(f"{name} {scores[name]:.2f}" for name in shown))


class Pace(Callback):
    """Logs the learning rate, and the queries a second of all processes since the last logging step."""

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.since, self.queries = time.perf_counter(), 0

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        self.queries += len(batch) * trainer.world_size
        if is_logging_step(trainer):
            pl_module.log("pace/lr", trainer.optimizers[0].param_groups[0]["lr"])
            pl_module.log("pace/queries-per-second", self.queries / (time.perf_counter() - self.since))
            self.on_train_epoch_start(trainer, pl_module)
