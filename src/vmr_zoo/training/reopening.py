"""A finished run's model and data, as its config describes them, with no new run folder."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from lightning import Trainer

from vmr_zoo.data.mixture import Data
from vmr_zoo.models import MomentModel
from vmr_zoo.training import runs
from vmr_zoo.training.callbacks.record import Fingerprints
from vmr_zoo.training.cli import RecipeCLI
from vmr_zoo.training.devices import gpu_problem
from vmr_zoo.training.messages import quiet_lightning


def reopen(run: Path, split: str) -> tuple[MomentModel, Data]:
    """The model is in evaluation mode, and on a GPU if there is one."""
    command = "validate" if split == "val" else "predict" if runs.record(run).get("command") == "predict" else "test"
    device = "cpu" if gpu_problem() else "cuda"
    flags = [f"--config={run / runs.CONFIG}", f"--trainer.accelerator={device}", "--data.num_workers=0"]
    flags += [f"--ckpt_path={x}" for x in _moved_checkpoints(run)[:1]]
    with _quietly():
        (cli := RecipeCLI(command, flags)).open()
        checkpoint = cli.config.ckpt_path if cli.start and cli.start.stored.is_checkpoint else None
        silent: dict[str, Any] = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar"], False)
        limits: dict[str, Any] = {f"limit_{name}_batches": 1 for name in ("val", "test", "predict")}
        trainer = Trainer(accelerator=device, devices=1, **limits, **silent)
        quiet = {} if command == "predict" else {"verbose": False}
        # A trainer's hooks load the weights, and give a training-free model what it takes from the data.
        getattr(trainer, command)(cli.model, datamodule=cli.datamodule, ckpt_path=checkpoint, **quiet)
    return cli.model.to(device).eval(), cli.datamodule


def fingerprints(command: str, flags: Sequence[str]) -> Fingerprints:
    """Those that a run of this command line would record now."""
    with _quietly():
        (cli := RecipeCLI(command, flags)).open()
        return Fingerprints.of(cli.model, cli.datamodule, command)


@contextmanager
def _quietly() -> Iterator[None]:
    """The run has said all that there is to say about its data."""
    log = logging.getLogger("vmr_zoo")
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        with torch.random.fork_rng(), quiet_lightning():
            yield
    finally:
        log.setLevel(level)


def _moved_checkpoints(run: Path) -> list[Path]:
    """A config names its checkpoint by an absolute path. If that is gone, the `fit` may have moved with this run."""
    named, training = runs.settings(run).get("ckpt_path"), runs.record(run).get("training")
    if not (named and training) or Path(named).exists():
        return []
    found = [x / Path(named).name for x in runs.under(run.parent) if runs.record(x).get("training") == training]
    return [x for x in found if x.is_file()]
