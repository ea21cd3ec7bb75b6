"""`best.ckpt` and `last.ckpt`, each of which is whole whenever a run is killed."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import Any, cast

import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.plugins import TorchCheckpointIO

from vmr_zoo.files import atomic, make_folder
from vmr_zoo.internals import is_first_process
from vmr_zoo.models import MomentModel
from vmr_zoo.training import runs
from vmr_zoo.training.results import result_files, write_results

LOSS = "val/loss"
"""The one monitor for which lower is better. A weakly supervised model logs it, and it needs no windows."""


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning drafts in the system's temporary folder, and a move from another disk can be cut short."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        make_folder(Path(path).parent)
        torch.save(checkpoint, buffer := BytesIO())  # Writing for itself, torch would not say why a write failed.
        with atomic(Path(path)) as draft:
            draft.write_bytes(buffer.getbuffer())


class BestCheckpoint(ModelCheckpoint):
    """`best.ckpt` by a validation score, with its answers and scores. A resumed run starts with the earlier run's."""

    def __init__(self, run: Path, monitor: str, resumed_from: str | None) -> None:
        mode = "min" if monitor == LOSS else "max"
        super().__init__(run, "best", monitor=monitor, mode=mode, enable_version_counter=False)
        self.run, self.earlier_run = run, Path(resumed_from).parent if resumed_from else None

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        with self._writing_scores(trainer):
            super().on_validation_end(trainer, pl_module)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        with self._writing_scores(trainer):
            super().on_train_epoch_end(trainer, pl_module)

    @contextmanager
    def _writing_scores(self, trainer: Trainer) -> Iterator[None]:
        before = self.best_model_score
        yield
        if self.best_model_score is not before and trainer.is_global_zero:
            model = cast(MomentModel, trainer.lightning_module)
            write_results(self.run, "val", model.results, model.reported_metrics)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        score = state_dict["best_model_score"]
        if score is None or not (self.earlier_run and (self.earlier_run / runs.BEST).is_file()):
            return
        for name in (runs.BEST, *result_files("val")):
            if is_first_process() and (self.earlier_run / name).is_file():
                with atomic(self.run / name) as draft:
                    shutil.copyfile(self.earlier_run / name, draft)
        path = str(Path(str(self.dirpath), runs.BEST))
        moved = dict.fromkeys(["best_model_path", "kth_best_model_path"], path)
        super().load_state_dict(state_dict | moved | {"dirpath": self.dirpath, "best_k_models": {path: score}})


class LastCheckpoint(ModelCheckpoint):
    """`last.ckpt`, before the first step and after every epoch."""

    def __init__(self, run: Path) -> None:
        super().__init__(run, "last", save_on_train_epoch_end=True, enable_version_counter=False)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        super().on_train_start(trainer, pl_module)
        trainer.save_checkpoint(Path(str(self.dirpath), runs.LAST), weights_only=False)  # With the optimiser.

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Forget the earlier run's file, which is not ours to replace."""
