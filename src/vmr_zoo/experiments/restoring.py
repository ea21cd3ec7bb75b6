"""Reconciling a recipe and its flags with the checkpoint that a run starts from."""

import logging
from collections.abc import Callable
from inspect import signature
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from jsonargparse import Namespace

from vmr_zoo.data import MomentDataModule
from vmr_zoo.errors import InputError, require
from vmr_zoo.experiments import runs
from vmr_zoo.experiments.provenance import TRAINING
from vmr_zoo.models import MomentModel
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

    def adopt(self, model: Namespace, is_chosen: Callable[[str], bool]) -> None:
        """Change the `model` section of a config to the checkpoint's settings, except those that the user chose."""
        wanted = model.class_path.rpartition(".")[-1]
        require(
            self.stamp.model == wanted, f"{self.path} holds a {self.stamp.model}, but the recipe is for a {wanted}."
        )
        if (cls := resolve_name(model.class_path)).__module__.startswith("vmr_zoo."):
            # The zoo's models save every argument. One that is missing is newer, and its default is how things were.
            arguments = signature(cls).parameters
            self.saved = {name: x.default for name, x in arguments.items() if x.default is not x.empty} | self.saved
        for name, value in self.saved.items():
            if name not in WIDTHS and not is_chosen(name) and vars(model.init_args).get(name) != value:
                brief = value.get("class_path", value) if isinstance(value, dict) and len(str(value)) > 120 else value
                log.info(f"The checkpoint has {name}={brief}, which replaces the recipe's.")
                model.init_args[name] = value

    def check(self, model: MomentModel, data: MomentDataModule) -> None:
        """Refuse a model that the weights were not trained for, and warn of data prepared another way."""
        changes = [
            f"{name}={value} (here {model.hparams.get(name)})"
            for name, value in self.saved.items()
            if name not in model.inference_settings and model.hparams.get(name) != value
        ]
        require(
            not changes,
            f"{self.path} was trained with {', '.join(changes)}. Use that run's features and settings, "
            "or name another checkpoint with --ckpt_path.",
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

    def copy_weights(self, model: MomentModel) -> None:
        """For fine-tuning. Any setting may differ that leaves the weights' shapes alone."""
        try:
            model.load_state_dict(self.weights)
        except RuntimeError:
            changes = [
                f"{name}={x} (here {model.hparams.get(name)})"
                for name, x in self.saved.items()
                if model.hparams.get(name) != x
            ]
            raise InputError(f"The weights of {self.path} do not fit: it has {', '.join(changes)}.") from None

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

    def validated_on(self, fingerprint: str) -> bool:
        """Whether its best score is comparable with those on this validation split."""
        same = not self.training or self.training["annotations"]["val"] == fingerprint
        if not same:
            log.warning(f"{self.path} was validated on other queries. To fine-tune, use --init_from.")
        return same
