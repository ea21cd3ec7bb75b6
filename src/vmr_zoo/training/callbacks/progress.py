"""What a run says as it goes, and when SIGTERM, which is how a scheduler ends a job, stops it."""

import logging
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.utilities.exceptions import SIGTERMException

from vmr_zoo.components import Mamba
from vmr_zoo.errors import require
from vmr_zoo.internals import is_logging_step
from vmr_zoo.training import runs

STATUS = 128 + signal.SIGTERM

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

    on_train_start = on_train_epoch_start  # An epoch that is resumed in its middle has no start.

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        self.queries += len(batch) * trainer.world_size
        if is_logging_step(trainer):
            pl_module.log("pace/lr", trainer.optimizers[0].param_groups[0]["lr"])
            pl_module.log("pace/queries-per-second", self.queries / (time.perf_counter() - self.since))
            self.on_train_epoch_start(trainer, pl_module)


class Termination(Callback):
    """Lightning stops after the batch at hand, and would exit with 0, as if the run were done."""

    def __init__(self, run: Path) -> None:
        self.run = run

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        # Of several processes, one may hear of the signal through another alone.
        if isinstance(exception, SIGTERMException):
            exception.code = STATUS
        elif not trainer.received_sigterm:
            return
        if trainer.is_global_zero:
            config, last = self.run / runs.CONFIG, self.run / runs.LAST
            remedy = f" Resume it with: vmr-zoo fit --config {config} --ckpt_path {last}" if last.is_file() else ""
            log.warning(f"SIGTERM stopped the run in {self.run} before its end.{remedy}")


@contextmanager
def ending_on_sigterm(trainer: Trainer) -> Iterator[None]:
    """A scheduler also ends the data loader's workers and the other processes, whose loss is then no error."""
    try:
        yield
    except RuntimeError:
        if trainer.received_sigterm:
            raise SystemExit(STATUS) from None
        raise
