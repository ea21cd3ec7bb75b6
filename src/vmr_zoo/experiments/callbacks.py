"""The callbacks of every run."""

import logging
from pathlib import Path
from typing import cast

from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint

from vmr_zoo.annotations import write_predictions
from vmr_zoo.errors import require
from vmr_zoo.models import MomentModel

log = logging.getLogger(__name__)


def checkpoints(run: Path, monitor: str) -> list[Callback]:
    """`best.ckpt` by a validation score, and `last.ckpt` after every epoch."""
    return [
        ModelCheckpoint(run, "best", monitor=monitor, mode="max", enable_version_counter=False),
        ModelCheckpoint(run, "last", save_on_train_epoch_end=True, enable_version_counter=False),
    ]


class ValidationSummary(Callback):
    """One line after each validation in training. A progress bar leaves nothing in a log file."""

    def __init__(self, monitor: str) -> None:
        self.monitor = monitor

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        scores = {name: x for name, x in trainer.callback_metrics.items() if name.startswith("val/")}
        require(
            "val/mAP" in scores,
            "Some validation queries have no relevant_windows, so no checkpoint can be chosen.",
        )
        if trainer.sanity_checking:
            return
        require(self.monitor in scores, f"--monitor {self.monitor} is not among {', '.join(scores)}.")
        shown = dict.fromkeys(["val/R1@0.5", "val/R1@0.7", self.monitor])
        log.info(f"Epoch {trainer.current_epoch}: " + "  ".join(f"{name} {scores[name]:.2f}" for name in shown))


class PredictionWriter(Callback):
    """Writes the answers of a pass outside training."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def on_test_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        write_predictions(self.path, cast(MomentModel, pl_module).results)
        log.info(f"Wrote {self.path}")

    on_validation_end = on_predict_end = on_test_end
