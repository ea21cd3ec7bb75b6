"""The callbacks of every run."""

import logging
import shutil
from pathlib import Path
from typing import Any, cast

from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.utilities import rank_zero_only

from vmr_zoo.annotations import write_predictions
from vmr_zoo.errors import require
from vmr_zoo.experiments.runs import BEST, is_first_process
from vmr_zoo.files import atomic
from vmr_zoo.models import MomentModel

LOSS = "val/loss"
"""The one monitor for which lower is better. A weakly supervised model logs it, and it needs no windows."""

log = logging.getLogger(__name__)


class BestCheckpoint(ModelCheckpoint):
    """`best.ckpt`, by a validation score. A resumed run starts with the best of the run that it continues."""

    def __init__(self, run: Path, monitor: str, resumed_from: str | None) -> None:
        mode = "min" if monitor == LOSS else "max"
        super().__init__(run, "best", monitor=monitor, mode=mode, enable_version_counter=False)
        self.earlier_best = Path(resumed_from).with_name(BEST) if resumed_from else None

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        score = state_dict["best_model_score"]
        if score is None or not (self.earlier_best and self.earlier_best.is_file()):
            return
        path = Path(str(self.dirpath), BEST)
        if is_first_process():
            with atomic(path) as draft:
                shutil.copyfile(self.earlier_best, draft)
        moved = dict.fromkeys(["best_model_path", "kth_best_model_path"], str(path))
        super().load_state_dict(state_dict | moved | {"dirpath": self.dirpath, "best_k_models": {str(path): score}})


class LastCheckpoint(ModelCheckpoint):
    """`last.ckpt`, after every epoch."""

    def __init__(self, run: Path) -> None:
        super().__init__(run, "last", save_on_train_epoch_end=True, enable_version_counter=False)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Forget the earlier run's file, which is not ours to replace."""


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


class PredictionWriter(Callback):
    """Writes the answers of a pass outside training."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @rank_zero_only
    def on_test_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        results = cast(MomentModel, pl_module).results
        write_predictions(self.path, results)
        log.info(f"Wrote answers to {len(results)} queries to {self.path}")

    on_validation_end = on_predict_end = on_test_end
