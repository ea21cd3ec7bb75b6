"""`best.ckpt` and `last.ckpt`, each of which is whole whenever a run is killed."""

import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, cast

from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint

from vmr_zoo.files import atomic
from vmr_zoo.internals import is_first_process
from vmr_zoo.models import MomentModel
from vmr_zoo.training import runs
from vmr_zoo.training.callbacks.averaging import check_same_average
from vmr_zoo.training.results import result_files, write_results
from vmr_zoo.training.writing import CheckpointWriter, Replacing

LOSS = "val/loss"
"""The one monitor for which lower is better. A weakly supervised model logs it, and it needs no windows."""

log = logging.getLogger(__name__)


class BestCheckpoint(ModelCheckpoint):
    """`best.ckpt` by a validation score, with its answers and scores. A resumed run starts with the earlier run's."""

    def __init__(self, run: Path, monitor: str, resumed_from: str | None) -> None:
        mode = "min" if monitor == LOSS else "max"
        super().__init__(run, "best", monitor=monitor, mode=mode, enable_version_counter=False)
        self.run, self.earlier_run = run, Path(resumed_from).parent if resumed_from else None

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        with self._saving(trainer, "validation_end"):
            super().on_validation_end(trainer, pl_module)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        with self._saving(trainer, "epoch_end"):
            super().on_train_epoch_end(trainer, pl_module)

    @contextmanager
    def _saving(self, trainer: Trainer, hook: str) -> Iterator[None]:
        model, before = cast(MomentModel, trainer.lightning_module), self.best_model_score
        write = partial(write_results, self.run, "val", [*model.results], model.reported_metrics)

        @contextmanager
        def with_results(path: Path) -> Iterator[Path]:
            """Four files cannot change at once. A kill in between leaves results missing, but never another epoch's."""
            with atomic(path) as draft:
                yield draft
                for name in result_files("val"):
                    (self.run / name).unlink(missing_ok=True)
            write()

        with _deferred(trainer, hook, with_results) as is_ours:
            yield
        if not is_ours and self.best_model_score is not before and trainer.is_global_zero:
            write()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        score = state_dict["best_model_score"]
        if score is None or not (self.earlier_run and (self.earlier_run / runs.BEST).is_file()):
            return
        for name in (runs.BEST, *result_files("val")) if is_first_process() else ():
            if (self.earlier_run / name).is_file():
                with atomic(self.run / name) as draft:
                    shutil.copyfile(self.earlier_run / name, draft)
            elif name == result_files("val")[0]:
                log.warning(
                    f"{self.earlier_run} has no {name}. Unless a better epoch follows, `validate` must make it."
                )
        path = str(Path(str(self.dirpath), runs.BEST))
        moved = dict.fromkeys(["best_model_path", "kth_best_model_path"], path)
        super().load_state_dict(state_dict | moved | {"dirpath": self.dirpath, "best_k_models": {path: score}})


class LastCheckpoint(ModelCheckpoint):
    """`last.ckpt`, before the first step and after every epoch."""

    def __init__(self, run: Path) -> None:
        super().__init__(run, "last", save_on_train_epoch_end=True, enable_version_counter=False)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        super().on_train_start(trainer, pl_module)
        with _deferred(trainer, "train_start"):
            trainer.save_checkpoint(Path(str(self.dirpath), runs.LAST), weights_only=False)  # With the optimiser.

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        with _deferred(trainer, "epoch_end"):
            super().on_train_epoch_end(trainer, pl_module)

    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        """For a trainer of `from_recipe`, which learns of its checkpoint only now."""
        if trainer.state.fn == "fit":
            check_same_average(trainer.callbacks, checkpoint)  # type: ignore[attr-defined]

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Forget the earlier run's file, which is not ours to replace."""


@contextmanager
def _deferred(trainer: Trainer, hook: str, replacing: Replacing = atomic) -> Iterator[bool]:
    """Gives False under a user's own plug-in. Within one hook, nothing runs between the saves of best and last."""
    if isinstance(writer := trainer.strategy.checkpoint_io, CheckpointWriter):
        with writer.deferred((hook, trainer.current_epoch, trainer.global_step), replacing):
            yield True
    else:
        yield False
