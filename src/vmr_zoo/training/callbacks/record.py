"""`run.json`: what a result depends on beside its config."""

import json
import logging
import platform
import time
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple, Self, cast

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import Timer

from vmr_zoo import __version__
from vmr_zoo.data.mixed import dataset_of
from vmr_zoo.data.mixture import Data
from vmr_zoo.data.provenance import labels_hash
from vmr_zoo.files import atomic
from vmr_zoo.io.migrations import RECORD_VERSION, TRAINING
from vmr_zoo.models import MomentModel
from vmr_zoo.training import runs
from vmr_zoo.training.callbacks.progress import device_name, scan_backends
from vmr_zoo.training.code import describe_code

log = logging.getLogger(__name__)


class Fingerprints(NamedTuple):
    """Of the labels and the features of each split that a run reads, and of its code."""

    annotations: dict[str, str]
    features: dict[str, str]
    code: dict[str, Any]

    @classmethod
    def of(cls, model: MomentModel, data: Data, command: str) -> Self:
        annotations = {split: labels_hash(data.annotations(split)) for split in data.splits(command)}
        return cls(annotations, {split: data.features_hash(split) for split in annotations}, describe_code(model, data))


class RunRecord(Callback):
    """Writes the record when the run starts, again after its first batch, and when it has finished.

    Args:
        arguments: The command, and its flags.
        training: The settings and hashes of the `fit` that this run is, or whose checkpoint it scores. They travel in
            the checkpoint, so that a report holds wherever folders are moved.
        resumed: Whether a `fit` goes on from a checkpoint. Its time is then not all of the training's.
        fit: The record of the `fit` whose checkpoint is scored, or nothing if that is not known.
    """

    def __init__(
        self,
        run: Path,
        arguments: list[str],
        fingerprints: Fingerprints,
        training: dict[str, Any] | None,
        resumed: bool,
        fit: dict[str, Any],
    ) -> None:
        self.trains_whole = arguments[0] == "fit" and not resumed
        self.path = run / runs.RECORD
        self.record: dict[str, Any] = {
            "format_version": RECORD_VERSION,
            "command": arguments[0],
            "flags": arguments[1:],
            "started": datetime.now(UTC).isoformat(timespec="microseconds"),
            "finished": False,
            "versions": {"vmr-zoo": __version__, "python": platform.python_version()}
            | {name: version(name) for name in ("torch", "lightning", "numpy", "numba")},
            **fingerprints._asdict(),
            "training": training,
            "training_seconds": fit.get("training_seconds"),
            "training_finished": fit.get("finished"),
            "timed_out": fit.get("timed_out", False),
            "partial": False,
        }

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        checkpoint[TRAINING] = self.record["training"]

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self.started, data = time.monotonic(), cast(MomentModel, pl_module).datamodule
        self._write(
            trainer,
            device=device_name(trainer),
            cpu=torch.backends.cpu.get_cpu_capability(),
            threads=torch.get_num_threads(),
            processes=trainer.world_size,
            parameters=sum(x.numel() for x in pl_module.parameters()),
            seen_videos={split: len(vids) for split, vids in data.seen_videos.items() if vids} if data else {},
        )

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any, **__: Any) -> None:
        if "scan_backends" not in self.record:
            self._write(trainer, scan_backends=scan_backends(pl_module))

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Note a pass that `limit_test_batches` or the like has cut short."""
        loader = trainer.val_dataloaders or trainer.test_dataloaders or trainer.predict_dataloaders
        if trainer.sanity_checking or trainer.state.fn != self.record["command"] or self.record["partial"]:
            return
        answered, total = len(cast(MomentModel, pl_module).results), len(dataset_of(loader) or ())
        if answered < total:
            self.record["partial"] = True
            log.warning(
                f"Only {answered} of the split's {total} queries were answered: the trainer limits its batches."
            )

    on_test_end = on_predict_end = on_validation_end

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        timers = [x for x in trainer.callbacks if isinstance(x, Timer)]  # type: ignore[attr-defined]
        expired = any(left is not None and left <= 0 for left in (x.time_remaining() for x in timers))
        if trainer.should_stop and expired and trainer.current_epoch <= (trainer.max_epochs or 0):
            self.record["timed_out"] = True
            log.warning(f"trainer.max_time stopped the training early, in epoch {trainer.current_epoch - 1}.")

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage == self.record["command"]:
            seconds = round(time.monotonic() - self.started, 1)
            if self.trains_whole:
                self.record["training_seconds"] = seconds
            self.record["pseudo_labels"] = _has_pseudo_labels(cast(MomentModel, pl_module))
            self._write(trainer, scan_backends=scan_backends(pl_module), finished=True, seconds=seconds)

    def _write(self, trainer: Trainer, **facts: Any) -> None:
        self.record |= facts
        if trainer.is_global_zero:
            with atomic(self.path) as draft:
                draft.write_text(json.dumps(self.record, indent=2) + "\n", encoding="utf-8")


def _has_pseudo_labels(model: MomentModel) -> bool:
    """A blind baseline with no checkpoint is fitted on the spot."""
    if model.trained_on:
        return model.trained_on.pseudo_labels
    return bool(not model.video_dim and model.datamodule and model.datamodule.has_pseudo_labels)
