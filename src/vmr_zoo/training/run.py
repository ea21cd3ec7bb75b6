"""A run's folder, and the callbacks and loggers that write to it."""

import logging
from pathlib import Path
from typing import Any

from jsonargparse import Namespace
from lightning import Callback
from lightning.pytorch.callbacks import Checkpoint, ProgressBar, RichProgressBar
from lightning.pytorch.loggers import CSVLogger, Logger

from vmr_zoo import __version__
from vmr_zoo.catalogue import command_options, packaged
from vmr_zoo.errors import require
from vmr_zoo.files import atomic
from vmr_zoo.internals import is_first_process
from vmr_zoo.training import runs
from vmr_zoo.training.callbacks.averaging import EMA, check_one_average, check_same_average
from vmr_zoo.training.callbacks.checkpoints import BestCheckpoint, LastCheckpoint
from vmr_zoo.training.callbacks.comparison import BaselineComparison
from vmr_zoo.training.callbacks.predictions import PredictionWriter
from vmr_zoo.training.callbacks.progress import Announcement, Pace, Termination, ValidationSummary
from vmr_zoo.training.callbacks.record import Fingerprints, RunRecord
from vmr_zoo.training.callbacks.tracking import Tracking
from vmr_zoo.training.corpus import CorpusSearch
from vmr_zoo.training.restoring import StartingPoint
from vmr_zoo.training.resuming import check_scoring, history_of, initial_weights, validated_on
from vmr_zoo.training.writing import CheckpointWriter, Writing

log = logging.getLogger(__name__)


class Run:
    """Of several processes, only the first knows the folder, or writes.

    Args:
        arguments: The command, and its flags.
        config: The instantiated config.
        settings: The same as plain values, by the names of their flags.
    """

    def __init__(
        self,
        arguments: list[str],
        config: Namespace,
        settings: dict[str, Any],
        hashes: Fingerprints,
        start: StartingPoint | None,
        corpus: CorpusSearch | None,
    ) -> None:
        self.arguments, self.config, self.settings, self.hashes, self.start = arguments, config, settings, hashes, start
        self.command, root = arguments[0], Path(config.trainer.default_root_dir)
        self.corpus = corpus
        self.folder = runs.new_run(root) if is_first_process() else root / "version_0"
        resumed = start if self.command == "fit" and config.ckpt_path else None
        self.keeps_best = bool(resumed and validated_on(resumed, hashes))
        self.tracking = None
        if config.wandb.wanted:
            earlier = resumed.stored.content.get("callbacks", {}).get(Tracking.__qualname__, {}) if resumed else {}
            best = earlier.get("best", {}) if self.keeps_best else {}
            self.tracking = Tracking(config.wandb, self.folder, self.command, settings, earlier.get("id"), best)

    def trainer_arguments(self) -> dict[str, Any]:
        options = self.config.trainer
        loggers: list[Any] = [self.tracking.logger] if self.tracking else []
        given = [] if options.logger is True else _listed(options.logger)
        # A user's logger may upload each checkpoint as soon as it has been saved.
        writer = CheckpointWriter(all(type(x).after_save_checkpoint is Logger.after_save_checkpoint for x in given))
        if options.logger is not False:
            loggers = [CSVLogger(self.folder.parent, name="", version=runs.number(self.folder)), *given, *loggers]
        return {
            "callbacks": [Writing(writer), *self._callbacks(), *_listed(self.tracking)],
            "logger": loggers or False,
            "plugins": options.plugins or writer,
            "enable_checkpointing": options.enable_checkpointing if self.command == "fit" else False,
        }

    def _callbacks(self) -> list[Callback]:
        options, start, earlier = self.config.trainer, self.start, self.config.ckpt_path
        training = start.training if start else None
        fit: dict[str, Any] = {}
        callbacks: list[Callback] = [*_listed(options.callbacks), Announcement(), Termination(self.folder)]
        if options.enable_progress_bar is not False and not any(isinstance(x, ProgressBar) for x in callbacks):
            callbacks.append(RichProgressBar(console_kwargs={"stderr": True}))
        if self.command == "fit":
            self._check_averaging(callbacks)
            monitor, training = self.settings["monitor"], {"settings": self.settings, **self.hashes._asdict()}
            comparable = earlier if self.keeps_best else None
            if earlier and start and (history := history_of(start, self.hashes, self.settings)):
                training["history"] = history
            if start and (weights := initial_weights(start)):
                training["initial_weights"] = weights
            callbacks += [ValidationSummary(monitor), BaselineComparison(monitor), Pace()]
            if options.enable_checkpointing is not False:
                callbacks += [BestCheckpoint(self.folder, monitor, comparable), LastCheckpoint(self.folder)]
        else:
            if start:
                check_scoring(start, self.hashes)
                fit = start.run_record
            callbacks = [callback for callback in callbacks if not isinstance(callback, Checkpoint)]
            callbacks.append(
                PredictionWriter(self.folder, "val" if self.command == "validate" else "test", self.corpus)
            )
        return [*callbacks, RunRecord(self.folder, self.arguments, self.hashes, training, bool(earlier), fit)]

    def _check_averaging(self, callbacks: list[Callback]) -> None:
        require(
            ("--config", str(packaged()["ema"])) not in command_options(self.arguments[1:])
            or any(isinstance(x, EMA) for x in callbacks),
            "A later trainer.callbacks replaces the callback of --config ema. Add yours with trainer.callbacks+.",
        )
        check_one_average(callbacks)
        if self.start and self.config.ckpt_path:
            check_same_average(callbacks, self.start.stored.content)

    def write_config(self, text: str) -> None:
        with atomic(self.folder / runs.CONFIG) as draft:
            draft.write_text(f"# vmr-zoo {__version__}\n{text}", encoding="utf-8")
        log.info(f"Writing to {self.folder}")

    def abandon(self) -> None:
        """A run that cannot start leaves no folder."""
        if is_first_process():
            self.folder.rmdir()


def _listed(option: Any) -> list[Any]:
    return list(option) if isinstance(option, list) else [option] if option else []
