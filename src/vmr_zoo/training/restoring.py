"""Reconciling a recipe and its flags with the checkpoint that a run starts from."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import torch
from jsonargparse import Namespace
from torch import Tensor

from vmr_zoo.components import InputEmbedding, InputProjection, Plugin
from vmr_zoo.data import leaks
from vmr_zoo.data.checks import is_training_data, listed, renamed_features, reordering
from vmr_zoo.data.layout import GLOVE, Layout
from vmr_zoo.data.mixture import Data
from vmr_zoo.data.provenance import TrainingData, labels_hash
from vmr_zoo.data.shared_space import shared_candidates
from vmr_zoo.errors import InputError, require
from vmr_zoo.imports import in_zoo
from vmr_zoo.io.checkpoints import Metadata, read_model
from vmr_zoo.io.migrations import TRAINING
from vmr_zoo.models import MomentModel
from vmr_zoo.models.callbacks import check_data, check_features
from vmr_zoo.models.loading import class_of, read_partly
from vmr_zoo.parts import accepted, construct, parameters, part_class, unpacked
from vmr_zoo.settings import WIDTHS, Settings, carried_over, completed, differences, differing, is_part
from vmr_zoo.training import runs
from vmr_zoo.training.fine_tuning import inherited_metadata, take_weights
from vmr_zoo.training.layers import Layers

log = logging.getLogger(__name__)


class StartingPoint:
    """A checkpoint or a saved model. With `fine_tuning` a run takes its weights alone, else it resumes or scores it.

    Attributes:
        training: The settings and hashes of the `fit` that wrote it. None if it was trained from Python.
        model_class: That of the stored model. In fine-tuning, the run's may be another.
    """

    def __init__(self, path: str, layers: Layers, fine_tuning: bool) -> None:
        self.path, self.fine_tuning, stored = path, fine_tuning, read_model(Path(path).expanduser())
        log.info(f"Using the {'checkpoint' if stored.is_checkpoint else 'saved model'} {path}")
        if layers.is_flagged("ckpt_path") or layers.is_flagged("init_from"):
            layers.adopt(stored)
        cls = layers.model_class
        is_same = stored.name == cls.__name__
        require(is_same or fine_tuning, f"{path} holds a {stored.name}, but the recipe is for a {cls.__name__}.")
        self.model_class = cls if is_same else class_of(stored)
        self.stored = stored.migrated(self.model_class)
        self.training: dict[str, Any] | None = self.stored.content.get(TRAINING)

    @cached_property
    def run_record(self) -> dict[str, Any]:
        """That of the `fit` which wrote the checkpoint. It is known while the checkpoint lies in that run's folder."""
        record = runs.record(Path(self.path).expanduser().parent) if self.training else {}
        return record if record.get("training") == self.training else {}

    @property
    def is_unfinished(self) -> bool:
        return self.run_record.get("finished") is False

    @property
    def precision(self) -> object:
        """That of its training, if a `fit` recorded one."""
        return self.training and self.training["settings"].get("trainer.precision")

    def model_settings(self, layers: Layers, data: Namespace) -> Settings:
        """The stored settings in place of the recipe's, with the changes that the user chose."""
        cls, theirs = layers.model_class, self.model_class
        if self.fine_tuning and layers.repeats_fine_tuning:
            return layers.model_settings()
        is_users = issubclass(theirs, layers.recipe_class) and not in_zoo(theirs.__module__)
        if theirs not in (cls, layers.recipe_class) and not is_users:
            log.info(f"The checkpoint holds a {theirs.__name__}, so the {cls.__name__} keeps the recipe's settings.")
            return layers.model_settings()

        saved = {name: x for name, x in self.stored.settings.items() if name not in WIDTHS}
        if self.fine_tuning and in_zoo(theirs.__module__) and (other := self._other_recipe(layers)):
            recipes = completed(cls, layers.model_settings())
            if recipes.get("hidden_dim") == saved.get("hidden_dim"):
                log.info(f"The checkpoint is of the recipe {other}, so the model keeps this recipe's settings.")
                return layers.model_settings()
            # Nothing would fit the recipe's sizes. How answers are ranked and rounded still belongs to its data.
            saved |= {name: recipes[name] for name in ("postprocessor", "optimizer") if name in recipes}
        saved = accepted(cls, saved) if issubclass(theirs, cls) else carried_over(theirs, cls, saved)
        if self._gains_text_features(data):
            saved = _without_glove(saved)
        plugins = plugins_in(saved)  # Each is shown the user's choices alone, and decides what it keeps of its own.
        settings = layers.model_settings(saved | {name: {"class_path": saved[name]["class_path"]} for name in plugins})
        for name, plugin in ((name, x) for name, x in plugins.items() if settings[name]):
            (path, chosen), (saved_path, arguments) = unpacked(settings[name]), unpacked(saved[name])
            if not path or part_class(path) is plugin:
                restored = plugin.restored(chosen, arguments, self.fine_tuning)
                settings[name] = {"class_path": saved_path, "init_args": restored}

        with suppress(InputError):  # The user's choices may suit the checkpoint's parts alone.
            ours, recipes = completed(cls, settings), completed(cls, layers.model_settings())
            for name, (value, _) in differing(ours, recipes, [x for x in plugins if recipes.get(x)]).items():
                log.info(f"The checkpoint has {name}={value}, which replaces the recipe's.")
        if self.fine_tuning:
            log.info("The model has the checkpoint's settings, except where a flag or an overlay changes them.")
        return settings

    def _other_recipe(self, layers: Layers) -> str | None:
        """The name of the one that trained the checkpoint, if this run names another."""
        theirs, ours = self.training and self.training["settings"].get("recipe"), layers.recipe
        return str(theirs) if theirs and ours and ours.values.get("recipe") not in (None, theirs) else None

    def widths(self, cls: type, data: Data, config: Namespace) -> Settings:
        """The data's. A model that was trained without some features opens none, unless fine-tuning asks for them."""
        stored = self.stored.settings | ({"text_dim": 1} if self._gains_text_features(config) else {})
        return {x: stored.get(x, 1) and getattr(data, x) for x in WIDTHS if x in parameters(cls)}

    def metadata(self, model: MomentModel) -> Metadata:
        return inherited_metadata(self.stored, model) if self.fine_tuning else self.stored.metadata

    def _gains_text_features(self, data: Namespace) -> bool:
        had_none = self.stored.settings.get("text_dim") == 0
        return self.fine_tuning and had_none and bool(data.get("init_args.text_features"))

    def adopt_features(self, data: Namespace, layers: Layers) -> None:
        """Change the config's `data` to the checkpoint's features, except in the settings that the user chose."""
        metadata = self.stored.metadata
        # No recipe can know in which order another code base joined its streams.
        if metadata.trained_on and (metadata.trained_on.is_converted or not self.fine_tuning):
            _adopt_streams(data, metadata.trained_on, layers)
            _adopt_shared_stream(data, metadata, layers)
        if self._gains_text_features(data) and not (
            layers.is_chosen("data.text_features") or layers.repeats_fine_tuning
        ):
            log.info("The checkpoint has text_features=false, which replaces the recipe's.")
            data.init_args.text_features = False

    def check_needs_no_unit(self, data: Data) -> None:
        """Refuse the labels of training without the unit that was named then. Clip numbers would pass for seconds."""
        unit, trained = (
            self.training and self.training["settings"].get("data.label_unit"),
            self.stored.metadata.trained_on,
        )
        require(
            unit in (None, "seconds")
            or not (trained and any(is_training_data(trained, x) for x in data.members if not x.label_unit)),
            f"{self.path} was trained on these labels with --data.label_unit {unit}. Give that again, or "
            "--data.label_unit seconds if you have converted them.",
        )

    def check_needs_no_names(self, data: Data) -> None:
        """Refuse the labels of training without the names that were given then. Other columns might be read."""
        settings, trained = self.training["settings"] if self.training else {}, self.stored.metadata.trained_on
        require(
            not any(x for name, x in settings.items() if name.startswith("data.label_names"))
            or not (trained and any(is_training_data(trained, x) for x in data.members if x.label_names is None)),
            f"{self.path} was trained on these labels with --data.label_names. Give that again, or "
            "--data.label_names '{}' if the files have the usual names.",
        )

    def restore(self, model: MomentModel, data: Data, command: str) -> None:
        """Refuse a model or data that the weights are not for. A trainer loads a checkpoint's, and this any others."""
        if command in ("fit", "validate"):
            self._check_fold(data)
        if self.fine_tuning:
            self._fine_tune(model)
        else:
            self.stored = self.stored.migrated(type(model), model)
            self.stored.check_fixed(model)
            self._check(model)
            if not self.stored.is_checkpoint:
                self._copy_weights(model)
        if self.is_unfinished and (command != "fit" or self.fine_tuning):
            consequence = "" if self.fine_tuning else " `report` will leave out these scores."
            log.warning(f"The run that wrote {self.path} is unfinished.{consequence}")
        check_data(model, data, "fine-tune" if self.fine_tuning else command)

    def _check(self, model: MomentModel) -> None:
        """Refuse a model that the weights were not trained for."""
        changes = differences(self.stored.settings, dict(model.hparams), model.inference_settings)
        require(
            not changes,
            f"{self.path} was trained with {changes}. Use that run's features, and leave out the flags and overlays "
            "that contradict it, or name another checkpoint with --ckpt_path.",
        )
        for name, x in _borrowed_weights(model).items():
            require(
                not isinstance(x, Tensor) or x.equal(self.stored.weights[name]),
                f"{self.path} has other weights as its {name.partition('.')[0]}. Leave out that part's checkpoint.",
            )

    def _check_fold(self, data: Data) -> None:
        """Refuse to validate on queries that the checkpoint was trained on, in another cut of the same data."""
        if not self.training or self.training["annotations"]["val"] != labels_hash(data.annotations("val")):
            return
        fold, folds = (self.training["settings"].get(f"data.{name}") for name in ("fold", "folds"))
        remedy = "Leave out --data.fold" if fold is None else f"Give --data.fold {fold} --data.folds {folds}"
        require(
            fold == data.fold and (fold is None or folds == data.folds),
            f"{self.path} was trained on some of this run's validation queries. {remedy}, as its run did.",
        )

    def _fine_tune(self, model: MomentModel) -> None:
        with torch.random.fork_rng(devices=[]):  # Its own weights are never used.
            source = construct(self.model_class, accepted(self.model_class, self.stored.settings))
        self.stored = self.stored.migrated(self.model_class, source)
        self.stored.check_known(source)
        take_weights(model, self.stored, source, _borrowed_weights(model))

    def _copy_weights(self, model: MomentModel) -> None:
        try:
            model.load_state_dict(self.stored.weights)
        except RuntimeError as error:
            reason = " ".join(str(error).split())
            raise InputError(f"The settings in {self.path} do not fit its weights: {reason:.300}") from None


def plugins_in(settings: Mapping[str, Any]) -> dict[str, type[Plugin]]:
    """The classes of those parts that are plug-ins."""
    found = {}
    for name, x in settings.items():
        with suppress(InputError):  # A user's model may name classes that are no parts.
            if is_part(x) and issubclass(cls := part_class(x), Plugin):
                found[name] = cls
    return found


def check_plugins(model: MomentModel, data: Data, command: str) -> None:
    """Compare the data with that of each model whose weights a plug-in has taken."""
    for path in (x.checkpoint for x in model.modules() if isinstance(x, Plugin) and x.checkpoint):
        source = read_partly(path, WIDTHS)[1].metadata
        for member in data.members:
            problem = reordering(source.trained_on, source.preprocessing, member)
            require(not problem, f"{path}: {problem}")
        if trained := source.trained_on:
            try:
                for member in data.members:
                    check_features(trained, source.preprocessing, member)
            except InputError as error:
                raise InputError(f"{path}: {error}") from None
            leaks.check_split(trained, data, data.splits(command)[-1], path)
            if command == "fit":
                leaks.check_test_labels(trained, data, path)
            for message in {x for member in data.members for x in renamed_features(trained, member)}:
                log.warning(f"{path}: {message}")


def _borrowed_weights(model: MomentModel) -> dict[str, Any]:
    """The weights that this run's plug-ins were told to take from other models."""
    plugins = {name: x for name, x in model.named_modules() if isinstance(x, Plugin) and x.checkpoint}
    return {key: x for name, plugin in plugins.items() for key, x in plugin.state_dict(prefix=f"{name}.").items()}


def _without_glove(settings: Settings) -> Settings:
    """For inputs that read text features in place of their own words, and would refuse it."""
    result = dict(settings)
    for name, part in ((name, x) for name, x in settings.items() if is_part(x)):
        arguments = _without_glove(unpacked(part)[1])
        if arguments.get("glove") and issubclass(part_class(part), InputEmbedding | InputProjection):
            arguments["glove"] = None
        result[name] = {"class_path": part["class_path"], "init_args": arguments}
    return result


def _adopt_streams(data: Namespace, trained: TrainingData, layers: Layers) -> None:
    """Change the `data` section of a config to the trained features, if it has them and the user chose no others."""
    layout: Layout = resolve_name(data.class_path).layout
    given = data.get("init_args", {})
    roots = given.root if isinstance(given.get("root"), list) else [given.get("root")]
    if not (root := next((Path(x) for x in roots if x and not isinstance(x, dict)), None)):
        return

    def adopt(name: str, value: Any, shown: object) -> None:
        if name in given and not layers.is_chosen(f"data.{name}"):
            log.info(f"The checkpoint has {name}={shown}, which replaces the recipe's.")
            given[name] = value

    names = [str(x.name) for x in trained.video]
    differ = names != list(given.get("video_features") or layout.default_streams)
    if names and differ and all(layout.stream(name).present(root) for name in names):
        adopt("video_features", names, listed(names))

    text = trained.text.name or True if trained.text else False
    source, here = layout.text_at(root, text), layout.text_at(root, given.get("text_features"))
    if source is None and here and trained.video:
        adopt("text_features", False, "false")
    elif text == GLOVE and trained.is_converted:  # If the file is missing, its message says where to get it.
        adopt("text_features", GLOVE, GLOVE)
    elif source and source.present(root) and (not here or here.search(root) != source.search(root)):
        adopt("text_features", text, str(text).lower() if text is True else text)


def _adopt_shared_stream(data: Namespace, metadata: Metadata, layers: Layers) -> None:
    """Likewise for the stream that the model compared with the sentence, if the data would not take that one."""
    given, index = data.get("init_args", {}), metadata.preprocessing.shared_stream
    names = list(given.get("video_features") or resolve_name(data.class_path).layout.default_streams)
    if index is None or len(names) != len(metadata.preprocessing.stream_dims or ()):
        return
    taken = shared_candidates(names, given.get("shared_stream"))
    if "shared_stream" in given and taken != [names[index]] and not layers.is_chosen("data.shared_stream"):
        log.info(f"The checkpoint has shared_stream={names[index]}, which replaces the recipe's.")
        given.shared_stream = names[index]
