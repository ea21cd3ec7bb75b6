"""The callbacks that every model brings to its trainer, whoever made that."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from itertools import compress
from typing import TYPE_CHECKING, Any, cast

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import WeightAveraging
from torch import Tensor

from vmr_zoo.components import Plugin
from vmr_zoo.data import MomentDataModule, checks, leaks
from vmr_zoo.data.crops import usual_and_longest
from vmr_zoo.data.matcher import Matcher
from vmr_zoo.data.mixed import SplitDataset, dataset_of, require_one_loader
from vmr_zoo.data.mixture import Data
from vmr_zoo.data.provenance import TrainingData
from vmr_zoo.data.samples import Preprocessing, collate, in_common
from vmr_zoo.data.shared_space import are_related
from vmr_zoo.errors import InputError, require
from vmr_zoo.internals import is_logging_step
from vmr_zoo.postprocessing.answers import check_saliency
from vmr_zoo.types import Batch, HighlightAnnotation

if TYPE_CHECKING:
    from vmr_zoo.models.base import MomentModel

log = logging.getLogger(__name__)


class DataChecks(Callback):
    """Refuses data that the model would misread or has been trained on, and names any other difference."""

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        model = cast("MomentModel", pl_module)
        check_precision(trainer)
        averages = any(isinstance(x, WeightAveraging) for x in trainer.callbacks)  # type: ignore[attr-defined]
        require(
            not (stage == "fit" and averages and model.word_embeddings),
            "Lightning's WeightAveraging would lose the model's vocabulary. Use --config ema, or the zoo's EMA.",
        )
        if data := model.datamodule:
            model.check_widths(model.video_dim and data.video_dim, model.text_dim and data.text_dim)

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        model = cast("MomentModel", pl_module)
        if data := model.datamodule:
            check_data(model, data, "fit" if trainer.ckpt_path else "fine-tune")
            check_leaks(model, data, "fit", validates=trainer.limit_val_batches != 0)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        require_one_loader(trainer.train_dataloader)
        model, dataset = cast("MomentModel", pl_module), dataset_of(trainer.train_dataloader)
        require(
            model.supervised
            or not (dataset and any(x.has_targets and (x.crops or x.transforms) for x in dataset.parts)),
            f"This data loader crops or transforms videos by their timestamps, which {type(model).__name__} must not "
            "see. Give the trainer the DataModule.",
        )
        for part in dataset.untransformed().parts if dataset else ():
            if part and isinstance(part.annotations[0], HighlightAnnotation):  # Before a loss meets no windows.
                batch = collate([part[0]]).to(model.device)
                with model.evaluating():
                    check_saliency(batch, model(batch))

    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Unlike in `setup`, the trainer has restored any checkpoint by now."""
        model, stage = cast("MomentModel", pl_module), trainer.state.fn.value  # type: ignore[union-attr]
        require_one_loader(loader := _scored_loader(trainer))
        if stage == "fit":
            return
        require(
            not model.trained_on or all(x.vocabulary for x in model.word_embeddings.values()),
            "The model has lost its vocabulary, as under Lightning's WeightAveraging. Train it with --config ema.",
        )
        if data := model.datamodule:
            check_data(model, data, stage)
            check_leaks(model, data, stage)
        elif dataset := dataset_of(loader):
            _check_order(model.trained_on, dataset)
            _check_prepared(model, dataset.preprocessing)
            if model.trained_on and model.needs_checkpoint and stage != "predict":
                leaks.check_dataset(model.trained_on, dataset)

    on_predict_start = on_validation_start = on_test_start

    def on_test_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, *_: Any, **__: Any) -> None:
        """A data set of the user's own tells its preparation only in its batches."""
        model = cast("MomentModel", pl_module)
        if not (model.datamodule or trainer.sanity_checking) and (prepared := getattr(batch, "preprocessing", None)):
            _check_prepared(model, prepared)

    on_predict_batch_start = on_validation_batch_start = on_test_batch_start


def _scored_loader(trainer: Trainer) -> Any:
    return (
        trainer.test_dataloaders
        if trainer.testing
        else trainer.predict_dataloaders
        if trainer.predicting
        else trainer.val_dataloaders
    )


def _check_order(trained: TrainingData | None, dataset: SplitDataset) -> None:
    for part in dataset.parts:
        if trained and (problem := checks.misplaced(trained, [x.path.stem for x in part.video], part.video)):
            raise InputError(problem)


def _check_prepared(model: "MomentModel", prepared: Preprocessing) -> None:
    for problem in checks.other_scaling(model.preprocessing, prepared):
        raise InputError(f"{problem} Give the trainer the DataModule, which prepares them as the model needs.")
    if model.preprocessing.stream_dims:
        model.warn_once(checks.preprocessing_differences(model.preprocessing, prepared))


class Provenance(Callback):
    """Records in the model what it is trained on, and how that was prepared, for `retrieve()` and later checks."""

    _is_opaque = False
    _of_batches: Preprocessing | None = None

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        model = cast("MomentModel", pl_module)
        if data := model.datamodule:
            prepared = checks.after_training(model.trained_on, model.preprocessing, data)
            model.trained_on = TrainingData.of(data, model.trained_on)
            self._record(model, prepared, data.dataset("train"))
            if any(isinstance(x, Plugin) and x.pseudo_labels for x in model.modules()):
                model.trained_on = replace(model.trained_on, pseudo_labels=True)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """For a bare data loader, which the trainer has opened by now."""
        model, dataset = cast("MomentModel", pl_module), dataset_of(trainer.train_dataloader)
        self._is_opaque, self._of_batches = not (model.datamodule or dataset), None
        if dataset and not model.datamodule:
            _ = dataset.preprocessing  # It refuses parts that disagree.
            if len(dataset.parts) > 1:
                _check_order(TrainingData.of_dataset(dataset.parts[0]), dataset)
            model.trained_on = TrainingData.of_dataset(dataset, model.trained_on)
            if model.needs_checkpoint and trainer.enable_validation and (val := dataset_of(trainer.val_dataloaders)):
                leaks.check_dataset(model.trained_on, val)
        if dataset and model.video_dim and not model.datamodule:
            self._record(model, dataset.preprocessing, dataset)

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        """A data set of the user's own shows its lengths and its preparation only in its batches."""
        model = cast("MomentModel", pl_module)
        if not (self._is_opaque and isinstance(batch, Batch)):
            return
        model.longest_video = max(model.longest_video or 0, *(x.duration for x in batch.annotations))
        prepared = batch.preprocessing or self._of_batches or model.preprocessing.as_in(batch)
        if prepared != self._of_batches:
            both = {"an earlier batch": self._of_batches or prepared, "a later one": prepared}
            model.preprocessing = self._of_batches = in_common(both)

    @staticmethod
    def _record(model: "MomentModel", prepared: Preprocessing, dataset: SplitDataset) -> None:
        (usual, model.longest_video), first = usual_and_longest(dataset.lengths), dataset.parts[0]
        if model.compares_features and prepared.related is None and len(first.video) == 1 and first.text:
            related = are_related(first.video[0], first.pooled or first.text, first.annotations)
            prepared = replace(prepared, related=related)
        model.preprocessing = replace(prepared, chunk_seconds=usual)
        model.matcher = Matcher.fitted(dataset, model.text_dim > 0, model.matcher) if model.needs_checkpoint else None
        if model.compares_features and (prepared.related is False or model.video_dim != model.text_dim):
            log.info("The video and the text features share no space, so the model takes no cosine of them.")


class Divergence(Callback):
    """Stops training at a loss or a weight that is not finite, before a checkpoint is saved.

    It waits for the device on logging steps alone. So it remembers which terms went first, since one update later the
    weights are spoilt, and every term with them. Under 16-mixed the scaler skips such an update and halves its scale,
    so the run goes on until that has sunk below 1, where gradients are lost.
    """

    _REMEDY = "The checkpoints are from before. Try a lower learning rate."

    def __init__(self) -> None:
        self._first: dict[tuple[str, ...], Tensor] = {}
        self._spoilt: Tensor | bool = False

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, *_: Any, **__: Any
    ) -> None:
        if isinstance(outputs, Mapping) and "loss" in outputs:
            for terms in outputs.get("updates", [{"loss": outputs["loss"]}]):
                bad = ~torch.stack([term.detach() for term in terms.values()]).isfinite()
                self._first[tuple(terms)] = (bad > self._spoilt) | self._first.get(tuple(terms), False)
                self._spoilt = bad.any() | self._spoilt
        if is_logging_step(trainer):
            self._check_losses(trainer)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """A finite loss can have a gradient that is not."""
        self._check_losses(trainer)
        finite = torch.stack([x.isfinite().all() for x in pl_module.parameters()]).all()
        require(bool(finite), f"Training stopped at weights that are not finite. {self._REMEDY}")

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.state.fn == "fit":
            self.on_train_epoch_end(trainer, pl_module)

    def _check_losses(self, trainer: Trainer) -> None:
        seen, spoilt, self._first, self._spoilt = self._first, self._spoilt, {}, False
        scaler = trainer.scaler if trainer.scaler and trainer.scaler.is_enabled() else None
        if spoilt and not scaler:
            names = [name for names, first in seen.items() for name in compress(names, first.tolist())]
            raise InputError(f"Training stopped at a loss that is not finite: {', '.join(names)}. {self._REMEDY}")
        require(
            not scaler or scaler.get_scale() >= 1,
            f"Training stopped, since too many batches overflow float16. {self._REMEDY} Or use bf16-mixed or 32-true.",
        )


CALLBACKS = DataChecks, Provenance, Divergence
"""In this order, since the checks compare the data with what was recorded before."""


def check_precision(trainer: Trainer) -> None:
    require(
        trainer.precision in ("32-true", "bf16-mixed", "16-mixed"),
        f"Times must stay in float32. Use precision 32-true, bf16-mixed or 16-mixed, not {trainer.precision}.",
    )


def check_data(model: "MomentModel", data: Data, stage: str) -> None:
    """Refuse features that the model would misread, and warn once of every other difference from its training.

    Args:
        stage: "validate", "test" or "predict", "fit" to resume, or "fine-tune", which may learn any order.
    """
    trained, prepared = model.trained_on, model.preprocessing
    split = "train" if stage == "fine-tune" else data.splits(stage)[0]
    model.warn_once([x for member in data.reading(split) for x in _differences(trained, prepared, member, stage)])
    if trained and trained.is_converted:
        return
    if stage != "fine-tune" and prepared.stream_dims:
        model.warn_once(checks.preprocessing_differences(prepared, data.preprocessing))
    if trained and stage == "fit":
        model.warn_once(checks.training_split_differences(trained, data))


def _differences(
    trained: TrainingData | None, prepared: Preprocessing, data: MomentDataModule, stage: str
) -> list[str]:
    problem = checks.reordering(trained, prepared, data)
    if problem and stage != "fine-tune":
        raise InputError(problem)
    if stage != "fine-tune":
        check_features(trained, prepared, data)
    if trained and len(trained.video) != len(data.video_names):  # A stream has come or gone.
        problem = None
    if trained and trained.is_converted and not problem:
        return [*checks.converted_differences(trained, prepared, data, stage)]
    return [problem] if problem else [*checks.renamed_features(trained, data)] if trained else []


def check_features(trained: TrainingData | None, prepared: Preprocessing, data: MomentDataModule) -> None:
    """Refuse other features than those of training, unless the user has allowed them."""
    if data.allow_other_features:
        return
    remedy = "Use the features of training, train on these, or give --data.allow_other_features true."
    ours = data.preprocessing
    require(
        None in (prepared.fingerprint, ours.fingerprint) or prepared.fingerprint == ours.fingerprint,
        f"The model was trained on features of {prepared.encoder}, but this data has those of {ours.encoder}. {remedy}",
    )
    for problem in checks.other_features(trained, prepared, data):
        raise InputError(f"{problem} {remedy}")


def check_leaks(model: "MomentModel", data: Data, stage: str, validates: bool = True) -> None:
    """Refuse to score a model on its training videos. In "fit", those include the ones that it is about to see."""
    if not model.needs_checkpoint:
        return
    if stage == "fit":
        trained = TrainingData.of(data, model.trained_on)
        leaks.check_test_labels(trained, data)
        if validates:
            leaks.check_split(trained, data, "val")
    elif model.trained_on:
        leaks.check_split(model.trained_on, data, *data.splits(stage))
