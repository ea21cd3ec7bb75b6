"""SIGTERM, which is how a scheduler ends a job."""

import logging
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.utilities.exceptions import SIGTERMException

from vmr_zoo.training import runs

STATUS = 128 + signal.SIGTERM

log = logging.getLogger(__name__)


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
