"""Weights & Biases: what a run tells it, and a dashboard for that. Nothing imports it until it is asked for."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import WandbLogger

from vmr_zoo.errors import InputError
from vmr_zoo.internals import is_first_process
from vmr_zoo.metrics.scoring import HEADLINE, query_scores
from vmr_zoo.models import MomentModel
from vmr_zoo.plots import plot_timeline
from vmr_zoo.training import runs
from vmr_zoo.training.callbacks.checkpoints import LOSS

TABLE = "val/examples"
_STAGING = "WANDB_DATA_DIR"
_BETTER = dict.fromkeys((f"val/{x}" for x in HEADLINE), max) | {LOSS: min}

_DRNET_TERMS = ("foreground", "boundary_iou", "global_iou", "text", "mask")
_DDCNET_TERMS = ("reconstruction", "denoise", "diversity")
SECTIONS = {
    "Scores": ["val/R1@0.5", "val/R1@0.7", "val/mIoU", "val/mAP"],
    "Losses": [f"train/{term}" for term in ("loss", "intra", "inter", *_DRNET_TERMS, *_DDCNET_TERMS)],
    "Noise mask": ["val/clips-kept", "val/true-clips-kept"],
    "Proposals": ["val/centre-spread", "val/best-of-K@0.5"],
    "Pace": ["pace/lr", "pace/queries-per-second"],
}


@dataclass
class WandbSettings:
    """Weights & Biases, beside metrics.csv.

    Args:
        project: The project to log to. Without one, W&B is off, unless a sweep agent started the run.
        entity: The team or user, if not your default.
        offline: Keep all in the run folder, for `wandb sync`. It needs no account.
        checkpoint: Log best.ckpt as an artifact.
        examples: Validation queries to show in a table, with their timelines.
    """

    project: str | None = None
    entity: str | None = None
    offline: bool = False
    checkpoint: bool = False
    examples: int = 16

    @property
    def wanted(self) -> bool:
        return bool(self.project or os.environ.get("WANDB_SWEEP_ID"))


class Tracking(Callback):
    """What a run tells W&B beyond the values that it logs.

    Args:
        earlier_id: That of the W&B run which a resumed `fit` continues, unless WANDB_RUN_ID names another.
        best: That run's best scores so far.

    Attributes:
        logger: For the trainer.
    """

    def __init__(
        self,
        settings: WandbSettings,
        run: Path,
        command: str,
        config: dict[str, Any],
        earlier_id: str | None,
        best: dict[str, float],
    ) -> None:
        self.settings, self.run, self._earlier_id, self._best = settings, run, earlier_id, dict(best)
        self.logger = WandbLogger(
            name=f"{config['recipe'] or run.parent.name}/{run.name}",
            save_dir=run,
            id=os.environ.get("WANDB_RUN_ID") or earlier_id,  # The logger lets W&B resume a run that exists.
            project=settings.project,
            entity=settings.entity,
            job_type=command,
            config=config,
            **({"mode": "offline"} if settings.offline else {}),  # type: ignore[arg-type]
        )

    def state_dict(self) -> dict[str, Any]:
        """`Run` reads it, since W&B starts before the trainer restores its callbacks."""
        return {"id": self.logger.experiment.id, "best": self._best} if is_first_process() else {}

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.is_global_zero and not trainer.sanity_checking:
            for name in _BETTER.keys() & trainer.callback_metrics.keys():
                value = trainer.callback_metrics[name].item()
                self._best[name] = _BETTER[name](value, self._best.get(name, value))

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not trainer.is_global_zero:
            return
        results, experiment = cast(MomentModel, pl_module).results, self.logger.experiment
        with _staging_in(self.run / "wandb") if experiment.offline else nullcontext():
            if (count := self.settings.examples) > 0 and results:
                self._log_examples(results[:: max(len(results) // count, 1)][:count])
            if self.settings.checkpoint and (self.run / runs.BEST).is_file():
                experiment.log_artifact(str(self.run / runs.BEST), name=f"model-{experiment.id}", type="model")

    def _log_examples(self, results: list[Any]) -> None:
        import wandb

        labelled = all(annotation.windows for annotation, _ in results)
        ious = query_scores(results)["mIoU"].tolist() if labelled else [None] * len(results)
        rows = [
            [str(x.qid), x.vid, x.query, iou, wandb.Image(plot_timeline(x, answer.moments[:5]))]
            for (x, answer), iou in zip(results, ious, strict=True)
        ]
        self.logger.log_table(TABLE, ["qid", "video", "query", "IoU", "timeline"], rows)

    @contextmanager
    def session(self) -> Iterator[None]:
        """Start W&B's run, and end it afterwards, so that the next run in this process gets its own."""
        import wandb

        try:
            experiment = self.logger.experiment
        except wandb.Error as error:
            remedy = "Run `wandb login`, or add --wandb.offline true."
            if self._earlier_id:  # It may have been deleted.
                remedy += f" If its run {self._earlier_id} cannot be continued, set WANDB_RUN_ID to a new id."
            raise InputError(f"W&B did not start: {error} {remedy}") from error
        status = 1
        try:
            yield
            status = 0
        finally:
            # A sweep ranks its runs by the plain key, which define_metric(summary="max") would turn into a mapping.
            for name, value in self._best.items():
                experiment.summary[name] = value
            experiment.finish(exit_code=status)


@contextmanager
def _staging_in(folder: Path) -> Iterator[None]:
    """Until a sync, W&B would keep the files of tables and artifacts in the user's home, on this machine."""
    before, os.environ[_STAGING] = os.environ.get(_STAGING), str(folder)
    try:
        yield
    finally:
        del os.environ[_STAGING]
        os.environ.update({} if before is None else {_STAGING: before})


def workspace(entity: str, project: str) -> Any:
    """The dashboard. Only its `save()` reaches W&B."""
    try:
        import wandb_workspaces.reports.v2 as panels
        from wandb_workspaces.workspaces import Section, Workspace
    except ImportError as error:
        raise InputError("The dashboard needs `pip install wandb-workspaces`.") from error

    sections = {
        name: [panels.LinePlot(title=metric, x="trainer/global_step", y=[metric]) for metric in metrics]
        for name, metrics in SECTIONS.items()
    } | {"Examples": [panels.WeavePanelSummaryTable(table_name=TABLE)]}
    shown = [Section(name=name, panels=content, is_open=True) for name, content in sections.items()]
    return Workspace(entity=entity, project=project, name="vmr-zoo", sections=shown)


def save_dashboard(entity: str, project: str) -> str:
    """Give the address of the new dashboard."""
    import wandb

    try:
        return workspace(entity, project).save().url
    except wandb.Error as error:
        raise InputError(f"W&B did not save the dashboard: {error}") from error
