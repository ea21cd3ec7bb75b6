"""Reconciling a recipe and its flags with the checkpoint that a run starts from."""

import logging
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from jsonargparse import Namespace
from torch import Tensor

from vmr_zoo.components import Plugin
from vmr_zoo.components.parts import part_class, unpacked
from vmr_zoo.data import MomentDataModule
from vmr_zoo.data.checks import listed
from vmr_zoo.data.provenance import digest, labels_hash
from vmr_zoo.errors import InputError, require
from vmr_zoo.models import MomentModel
from vmr_zoo.models.io.arguments import accepted, check_arguments
from vmr_zoo.models.io.loading import read_model
from vmr_zoo.training import runs
from vmr_zoo.training.callbacks.provenance import TRAINING, Fingerprints
from vmr_zoo.training.streams import adopt_features, adopt_shared_stream, from_settings

WIDTHS = ("video_dim", "text_dim")
# Settings that a resumed run may change, and that change its result.
_OF_TRAINING = (
    *("monitor", "data.batch_size", "data.max_clips", "data.clip_seconds", "trainer.accumulate_grad_batches"),
    *("trainer.gradient_clip_val", "trainer.limit_train_batches", "trainer.devices", "trainer.num_nodes"),
)

log = logging.getLogger(__name__)


class StartingPoint:
    """A checkpoint or a saved model. With `fine_tuning` a run takes its weights alone, else it resumes or scores it."""

    def __init__(self, path: str, fine_tuning: bool) -> None:
        self.path, self.fine_tuning = path, fine_tuning
        self.metadata, self.saved, self.weights, self.checkpoint = read_model(Path(path).expanduser())
        self.training: dict[str, Any] | None = self.checkpoint.get(TRAINING)  # None if it was trained from Python.
        if self.training and not self.metadata.trained_on:
            trained_on = from_settings(self.training, self.metadata, self.saved.get("text_dim", 0))
            self.metadata = self.metadata._replace(trained_on=trained_on)
        log.info(f"Using the {'checkpoint' if self.checkpoint else 'saved model'} {path}")

    @cached_property
    def run_record(self) -> dict[str, Any]:
        """That of the `fit` which wrote the checkpoint. It is known while the checkpoint lies in that run's folder."""
        record = runs.record(Path(self.path).expanduser().parent) if self.training else {}
        return record if record.get("training") == self.training else {}

    @property
    def is_unfinished(self) -> bool:
        return self.run_record.get("finished") is False

    def adopt(self, config: Namespace, is_chosen: Callable[[str], bool]) -> None:
        """Change a config to the checkpoint's model and features, except in the settings that the user chose."""
        self._adopt_model(config.model, is_chosen)
        trained_on = self.metadata.trained_on
        # No recipe can know in which order another code base joined its streams.
        if trained_on and (trained_on.is_converted or not self.fine_tuning):
            adopt_features(config.data, trained_on, is_chosen)
            adopt_shared_stream(config.data, self.metadata, is_chosen)

    def _adopt_model(self, model: Namespace, is_chosen: Callable[[str], bool]) -> None:
        held, wanted = self.metadata.model, model.class_path.rpartition(".")[-1]
        require(held == wanted, f"{self.path} holds a {held}, but the recipe is for a {wanted}.")
        self.saved = runs.zoo_defaults(model.class_path) | self.saved
        for name, value in accepted(resolve_name(model.class_path), self.saved).items():
            here = vars(model.init_args).get(name)
            if name in WIDTHS or here == value:
                continue
            if not is_chosen(f"model.{name}"):
                brief = value.get("class_path", value) if isinstance(value, dict) and len(str(value)) > 120 else value
                log.info(f"The checkpoint has {name}={brief}, which replaces the recipe's.")
                model.init_args[name] = value
            elif here and (plugin := _plugin_class(value)):
                (path, chosen), (saved_path, saved) = unpacked(here), unpacked(value)
                arguments = plugin.restored(chosen, saved, self.fine_tuning)
                model.init_args[name] = {"class_path": path or saved_path, "init_args": arguments}

    def restore(self, model: MomentModel, data: MomentDataModule, command: str) -> None:
        check_arguments(model, self.saved, self.path)
        if command in ("fit", "validate"):
            self._check_fold(data)
        if not self.fine_tuning:
            self._check(model)
        if self.fine_tuning or not self.checkpoint:
            self._copy_weights(model)
        if self.is_unfinished and (command != "fit" or self.fine_tuning):
            consequence = "" if self.fine_tuning else " `report` will leave out these scores."
            log.warning(f"The run that wrote {self.path} is unfinished.{consequence}")
        model.check_data(data, "fine-tune" if self.fine_tuning else command)

    def _check(self, model: MomentModel) -> None:
        """Refuse a model that the weights were not trained for."""
        changes = self._changes(model, free=model.inference_settings)
        require(
            not changes,
            f"{self.path} was trained with {', '.join(changes)}. Use that run's features and settings, "
            "or name another checkpoint with --ckpt_path.",
        )
        for name, x in _borrowed_weights(model).items():
            require(
                not isinstance(x, Tensor) or x.equal(self.weights[name]),
                f"{self.path} has other weights as its {name.partition('.')[0]}. Leave out that part's checkpoint.",
            )

    def _check_fold(self, data: MomentDataModule) -> None:
        """Refuse to validate on queries that the checkpoint was trained on, in another cut of the same data."""
        if not self.training or self.training["annotations"]["val"] != labels_hash(data.annotations("val")):
            return
        fold, folds = (self.training["settings"].get(f"data.{name}") for name in ("fold", "folds"))
        remedy = "Leave out --data.fold" if fold is None else f"Give --data.fold {fold} --data.folds {folds}"
        require(
            fold == data.fold and (fold is None or folds == data.folds),
            f"{self.path} was trained on some of this run's validation queries. {remedy}, as its run did.",
        )

    def _copy_weights(self, model: MomentModel) -> None:
        """For fine-tuning. Any setting may differ that leaves the weights' shapes alone."""
        try:
            model.load_state_dict(self.weights | _borrowed_weights(model))
        except RuntimeError:
            changes = ", ".join(self._changes(model))
            raise InputError(f"The weights of {self.path} do not fit: it has {changes}.") from None

    def _changes(self, model: MomentModel, free: Collection[str] = ()) -> list[str]:
        """The settings in which the model differs. Two parts of one class are compared argument by argument."""
        names = [name for name in self.saved if name not in free and not name.startswith("_")]
        saved, here = (runs.flattened({name: x.get(name) for name in names}) for x in (self.saved, model.hparams))
        changed = [name for name in saved | here if name not in free and saved.get(name) != here.get(name)]
        outermost = [name for name in changed if "." not in name or name.partition(".")[0] not in changed]
        return [f"{name}={saved.get(name)} (here {here.get(name)})" for name in outermost]

    def check_seed(self, seed: object) -> None:
        """For a seed that the user gave."""
        if self.training and not self.fine_tuning and (theirs := self.training["settings"]["seed_everything"]) != seed:
            log.warning(f"{self.path} was trained with the seed {theirs}, so it counts as that seed and not as {seed}.")

    def resume(self, settings: Namespace) -> None:
        """Refuse a finished run, and make the config say how this one began."""
        require(bool(self.checkpoint), f"{self.path} has no optimiser state to resume. Fine-tune it with --init_from.")
        done = self.checkpoint["loops"]["fit_loop"]["epoch_progress"]["current"]["processed"]
        max_epochs = settings.trainer.max_epochs
        require(
            # A run that was stopped just after its last epoch has still to be marked as finished.
            max_epochs is None or not 0 <= max_epochs <= done or (max_epochs == done and self.is_unfinished),
            f"{self.path} has done {done} epochs. To train on, raise --trainer.max_epochs above that.",
        )
        if self.training:
            for name in ("seed_everything", "init_from"):
                settings[name] = self.training["settings"][name]
            for name in ("optimizer", "lr_scheduler"):
                theirs = self.training["settings"].get(name)
                require(
                    settings.get(f"{name}.class_path") == theirs,
                    f"{self.path} holds the state of another {name}. "
                    + (f"Give --{name} {theirs} with its settings." if theirs else f"Leave out --{name}."),
                )
            for name, theirs in self.training["settings"].items():
                if name.startswith(("optimizer.", "lr_scheduler.")) and isinstance(theirs, int | float):
                    here = settings.get(name.replace(".", ".init_args.", 1), theirs)
                    require(
                        here == theirs,
                        f"{self.path} holds a state with {name}={theirs}, which would replace {here}. Give "
                        f"--{name} {theirs}, or start a new optimiser with --init_from.",
                    )

    def validated_on(self, now: Fingerprints) -> bool:
        """Whether its best score is comparable with those on this validation split."""
        for kind, what in {"annotations": "queries", "features": "features"}.items():
            if self.training and kind in self.training and self.training[kind]["val"] != getattr(now, kind)["val"]:
                log.warning(f"{self.path} was validated on other {what}. To fine-tune, use --init_from.")
                return False
        return True

    def check_scoring(self, now: Fingerprints) -> None:
        """Warn of a score by other code than that of training, or on the split that chose the checkpoint."""
        if not self.training:
            return
        if runs.training_hashes(self.training)["code"] not in (None, now.code["source"]):
            theirs, ours = self.training["code"]["modules"], now.code["modules"]
            how = (
                f"of {listed(theirs)}, and this run has {listed(ours)}" if theirs != ours else "that has changed since"
            )
            log.warning(f"{self.path} was trained with source {how}.")
        if self.training["annotations"]["val"] == now.annotations.get("test"):
            log.warning(f"{self.path} was validated on this test split. A checkpoint chosen there scores too high.")

    @property
    def initial_weights(self) -> str | None:
        """A hash of those that fine-tuning began with: a path may hold other weights tomorrow."""
        if not self.fine_tuning:
            return (self.training or {}).get("initial_weights")
        tensors = {name: x for name, x in self.weights.items() if isinstance(x, Tensor)}
        return digest({name: sha256(tensors[name].float().numpy().tobytes()).hexdigest() for name in sorted(tensors)})

    def history(self, now: Fingerprints, settings: dict[str, Any]) -> str | None:
        """A hash of any other data, code and settings that a resumed run began with. It gives the run its own row."""
        if not self.training:
            return None
        before, after = runs.training_hashes(self.training), runs.training_hashes(now._asdict())
        if before["code"] not in (None, after["code"]):
            log.warning(f"The model's source has changed since {self.path} was written.")
        theirs = self.training["settings"]
        changed = {name: theirs[name] for name in _OF_TRAINING if name in theirs and theirs[name] != settings.get(name)}
        if changed:
            changes = ", ".join(f"{name}={x} (here {settings.get(name)})" for name, x in changed.items())
            log.warning(f"{self.path} was trained with {changes}, so this run mixes two settings.")
        if self.saved.get("schedule") == "cosine" and theirs["trainer.max_epochs"] != settings["trainer.max_epochs"]:
            changed["trainer.max_epochs"] = theirs["trainer.max_epochs"]  # Its learning rate fell sooner, or later.
        earlier = self.training.get("history")
        return earlier if before == after and not changed else digest([earlier, before, changed])


def plugin_settings(model: MomentModel) -> dict[str, Any]:
    """What the model's plug-ins made of their arguments, by the names of their flags."""
    return runs.flattened({name: x for name, x in model.hparams.items() if _plugin_class(x)}, "model")


def _plugin_class(setting: object) -> type[Plugin] | None:
    with suppress(InputError):  # A user's model may name classes that are no parts.
        if isinstance(setting, dict) and issubclass(cls := part_class(setting.get("class_path", "")), Plugin):
            return cls
    return None


def _borrowed_weights(model: MomentModel) -> dict[str, Any]:
    """The weights that this run's plug-ins were told to take from other models."""
    plugins = {name: x for name, x in model.named_modules() if isinstance(x, Plugin) and x.checkpoint}
    return {key: x for name, plugin in plugins.items() for key, x in plugin.state_dict(prefix=f"{name}.").items()}
