"""Reconciling a recipe and its flags with the checkpoint that a run starts from."""

import logging
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from jsonargparse import Namespace
from torch import Tensor

from vmr_zoo.components.parts import Part, unpacked
from vmr_zoo.data import MomentDataModule
from vmr_zoo.errors import InputError, require
from vmr_zoo.experiments import runs
from vmr_zoo.experiments.provenance import TRAINING, fingerprint
from vmr_zoo.models import MomentModel, NoiseMask
from vmr_zoo.models.checkpoint import read_checkpoint

WIDTHS = ("video_dim", "text_dim")

log = logging.getLogger(__name__)


class StartingPoint:
    """The checkpoint at `path`."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.stamp, checkpoint = read_checkpoint(path)
        self.saved: dict[str, Any] = checkpoint["hyper_parameters"]
        self.weights: dict[str, Any] = checkpoint["state_dict"]
        self.loops: dict[str, Any] = checkpoint["loops"]
        self.training: dict[str, Any] | None = checkpoint.get(TRAINING)  # None if it was trained from Python.
        log.info(f"Using the checkpoint {path}")

    @property
    def training_seconds(self) -> float | None:
        """The whole `fit`'s, which is known while the checkpoint lies in the folder of that run."""
        record = runs.record(Path(self.path).parent)
        return record.get("training_seconds") if record.get("training") == self.training else None

    def adopt(self, model: Namespace, is_chosen: Callable[[str], bool], fine_tuning: bool) -> None:
        """Change the `model` section of a config to the checkpoint's settings, except those that the user chose."""
        wanted = model.class_path.rpartition(".")[-1]
        require(
            self.stamp.model == wanted, f"{self.path} holds a {self.stamp.model}, but the recipe is for a {wanted}."
        )
        self.saved = runs.zoo_defaults(model.class_path) | self.saved
        for name, value in self.saved.items():
            if name not in WIDTHS and not is_chosen(name) and vars(model.init_args).get(name) != value:
                brief = value.get("class_path", value) if isinstance(value, dict) and len(str(value)) > 120 else value
                log.info(f"The checkpoint has {name}={brief}, which replaces the recipe's.")
                model.init_args[name] = value
        if model.class_path.startswith("vmr_zoo.") and self.saved.get("denoiser") and model.init_args.denoiser:
            model.init_args["denoiser"] = _completed(model.init_args.denoiser, self.saved["denoiser"], fine_tuning)

    def check(self, model: MomentModel, data: MomentDataModule) -> None:
        """Refuse a model that the weights were not trained for, and warn of data prepared another way."""
        changes = self._changes(model, free=model.inference_settings)
        require(
            not changes,
            f"{self.path} was trained with {', '.join(changes)}. Use that run's features and settings, "
            "or name another checkpoint with --ckpt_path.",
        )
        masks = {name: x for name, x in _given_masks(model).items() if isinstance(x, Tensor)}
        require(
            all(x.equal(self.weights[name]) for name, x in masks.items()),
            f"{self.path} was trained behind another DRNet's noise mask. Leave out the mask's checkpoint.",
        )
        ours, theirs = self.stamp.preprocessing, data.preprocessing
        require(
            None in (ours.fingerprint, theirs.fingerprint) or ours.fingerprint == theirs.fingerprint,
            f"{self.path} was trained on features of {ours.encoder}, but this data has those of {theirs.encoder}.",
        )
        if self.stamp.preprocessing != data.preprocessing:
            log.warning(
                f"{self.path} was trained with {self.stamp.preprocessing}, but this data has {data.preprocessing}."
            )

    def check_fold(self, data: MomentDataModule) -> None:
        """Refuse to validate on queries that the checkpoint was trained on, in another cut of the same data."""
        if not self.training or self.training["annotations"]["val"] != fingerprint(data, "val"):
            return
        fold, folds = (self.training["settings"].get(f"data.{name}") for name in ("fold", "folds"))
        remedy = "Leave out --data.fold" if fold is None else f"Give --data.fold {fold} --data.folds {folds}"
        require(
            fold == data.fold and (fold is None or folds == data.folds),
            f"{self.path} was trained on some of this run's validation queries. {remedy}, as its run did.",
        )

    def copy_weights(self, model: MomentModel) -> None:
        """For fine-tuning. Any setting may differ that leaves the weights' shapes alone."""
        try:
            model.load_state_dict(self.weights | _given_masks(model))
        except RuntimeError:
            changes = ", ".join(self._changes(model))
            raise InputError(f"The weights of {self.path} do not fit: it has {changes}.") from None

    def _changes(self, model: MomentModel, free: Collection[str] = ()) -> list[str]:
        """The settings in which the model differs. Two parts of one class are compared argument by argument."""
        names = [name for name in self.saved if name not in free]
        saved, here = (runs.flattened({name: x.get(name) for name in names}) for x in (self.saved, model.hparams))
        changed = [name for name in saved | here if name not in free and saved.get(name) != here.get(name)]
        outermost = [name for name in changed if "." not in name or name.partition(".")[0] not in changed]
        return [f"{name}={saved.get(name)} (here {here.get(name)})" for name in outermost]

    def resume(self, settings: Namespace) -> None:
        """Refuse a finished run, and make the config say how this one began."""
        done, max_epochs = self.loops["fit_loop"]["epoch_progress"]["current"]["processed"], settings.trainer.max_epochs
        require(
            max_epochs is None or not 0 <= max_epochs <= done,
            f"{self.path} has done {done} epochs. To train on, raise --trainer.max_epochs above that.",
        )
        if self.training:
            for name in ("seed_everything", "init_from"):
                settings[name] = self.training["settings"][name]

    def validated_on(self, labels: str) -> bool:
        """Whether its best score is comparable with those on this validation split."""
        same = not self.training or self.training["annotations"]["val"] == labels
        if not same:
            log.warning(f"{self.path} was validated on other queries. To fine-tune, use --init_from.")
        return same


def _completed(chosen: Part, saved: dict[str, Any], fine_tuning: bool) -> Part:
    """A noise mask with the saved settings where none were chosen, unless it takes them from a DRNet."""
    (path, settings), (_, saved_settings) = unpacked(chosen), unpacked(saved)
    if not settings.get("checkpoint"):
        settings = saved_settings | settings
    elif not fine_tuning:  # It must then be the saved mask, whose threshold need not be its DRNet's.
        settings = {"noise_threshold": saved_settings["noise_threshold"]} | settings
    return {"class_path": path or saved["class_path"], "init_args": settings}


def _given_masks(model: MomentModel) -> dict[str, Any]:
    """The weights that this run was told to take from a DRNet."""
    masks = {name: x for name, x in model.named_modules() if isinstance(x, NoiseMask) and x.checkpoint}
    return {key: x for name, mask in masks.items() for key, x in mask.state_dict(prefix=f"{name}.").items()}
