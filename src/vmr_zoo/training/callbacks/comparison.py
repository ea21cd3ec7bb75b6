"""Setting a trained model beside the baselines that it has to beat."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

from lightning import Callback, LightningModule, Trainer

from vmr_zoo.data.mixture import Data
from vmr_zoo.errors import InputError
from vmr_zoo.metrics.scoring import Scores, by_dataset, score
from vmr_zoo.metrics.tables import print_columns
from vmr_zoo.models import MomentModel
from vmr_zoo.training.baselines import answered, blind, training_free
from vmr_zoo.training.callbacks.checkpoints import LOSS, BestCheckpoint

_BASELINES = {"fixed_span": ("blind", blind), "similarity_plus": ("no training", training_free)}
_FEW = 50  # Queries. With fewer, two equal models often lie 10 points apart.

log = logging.getLogger(__name__)


class BaselineComparison(Callback):
    """After `fit`, prints the best epoch's validation scores beside the baselines', and warns if they are no better."""

    def __init__(self, monitor: str) -> None:
        self.monitor, self.sign = monitor, -1 if monitor == LOSS else 1
        self.best: dict[str, float] = {}

    def state_dict(self) -> dict[str, Any]:
        return self.best

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best = state_dict if self.monitor in state_dict else {}

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """A resumed run's scores are those of the `best.ckpt` that it has taken over, if it has taken one."""
        for keeper in (x for x in trainer.checkpoint_callbacks if isinstance(x, BestCheckpoint)):
            if (kept := keeper.best_model_score) is None:
                self.best = {}
            elif self.best.get(self.monitor) != float(kept):
                self.best = {self.monitor: float(kept)}

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        scores = {name: float(x) for name, x in trainer.callback_metrics.items() if name.startswith("val/")}
        if trainer.sanity_checking or self.monitor not in scores:
            return
        if not self.best or self.sign * (scores[self.monitor] - self.best[self.monitor]) > 0:
            self.best = scores

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """By now the run is recorded as finished, and no other process waits for this one."""
        model, data = cast(MomentModel, pl_module), getattr(trainer, "datamodule", None)
        if not (trainer.is_global_zero and model.needs_checkpoint and isinstance(data, Data)):
            return
        qids = {x.qid for x, _ in model.results if x.is_labelled}
        shown = [x for x in dict.fromkeys([self.monitor, "val/mAP", "val/R1@0.5", "val/R1@0.7"]) if x in self.best]
        of_each = (x.replace("/", f"/{name}/", 1) for name in data.scored_names for x in shown if data.scored_names[1:])
        shown = [*dict.fromkeys([*shown, *(x for x in of_each if x in self.best)])]
        if not (qids and (rows := [name for name in shown if name != LOSS])):
            return
        baselines = {name: x for name in _BASELINES if (x := _baseline_scores(name, data, qids))}
        columns = {f"{name}, {_BASELINES[name][0]}": {x: y.get(x) for x in rows} for name, y in baselines.items()}
        print_columns({"this model": self.best, **columns}, rows)

        decisive = rows[0]
        caveat = f" With so few validation queries ({len(qids)}), that may be chance." if len(qids) < _FEW else ""
        for name, scores in baselines.items():
            if (theirs := scores.get(decisive)) is not None and round(self.best[decisive], 2) <= round(theirs, 2):
                log.warning(
                    f"The model is no better than the recipe {name} ({_BASELINES[name][0]}): its {decisive} is "
                    f"{self.best[decisive]:.2f}, against {theirs:.2f}.{caveat}"
                )


def _baseline_scores(name: str, data: Data, qids: set[int | str]) -> Scores | None:
    """On the queries that the model was validated on."""
    try:
        with _quiet():
            model, dataset = _BASELINES[name][1](data, "val")
            dataset = dataset.subset([place for place, x in enumerate(dataset.annotations) if x.qid in qids])
            results = [*zip(dataset.annotations, answered(model.eval(), dataset, data.batch_size), strict=True)]
        return {
            f"val/{prefix}{y}": x
            for prefix, own in by_dataset(results, data.scored_names).items()
            for y, x in score(own).items()
        }
    except Exception as error:  # A user's DataModule may serve its own model alone. That must not fail a finished fit.
        reason = str(error).partition(". ")[0].rstrip(".") if isinstance(error, InputError) else repr(error)
        log.info(f"There is no score of {name} to compare with. {reason}.")
        return None


@contextmanager
def _quiet() -> Iterator[None]:
    """The run has said all that there is to say about its data."""
    logger = logging.getLogger("vmr_zoo")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
