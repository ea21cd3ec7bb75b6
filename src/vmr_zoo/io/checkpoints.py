"""A checkpoint is Lightning's, with our metadata. A saved model is a folder with the same, but cannot resume."""

import json
import warnings
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, replace
from functools import reduce
from io import BytesIO
from os import PathLike
from pathlib import Path
from pickle import UnpicklingError
from typing import Any, NamedTuple, Self

import fsspec
import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from vmr_zoo.components.words import WordEmbedding
from vmr_zoo.data.matcher import Matcher
from vmr_zoo.data.provenance import TrainingData
from vmr_zoo.data.samples import Preprocessing
from vmr_zoo.errors import InputError, check_format_version, require
from vmr_zoo.files import atomic, make_new_folder, read_json
from vmr_zoo.imports import guarded, trusting
from vmr_zoo.internals import LIGHTNINGS_ARGUMENTS
from vmr_zoo.io.migrations import CHECKPOINT_VERSION, migrate_checkpoint, migrate_weights
from vmr_zoo.parts import accepted, construct, parameters
from vmr_zoo.settings import Settings, differences, merged

SAVED_FILES = CONFIG, WEIGHTS = "config.json", "model.safetensors"
_KEY = "vmr_zoo"
_MATCHER = "vmr_zoo.matcher."  # In a saved model, its tensors lie among the weights, under this prefix.
_CONVERT = "If it is another code base's, first run `vmr-zoo convert`."


class Metadata(NamedTuple):
    """What a checkpoint says about itself beyond its weights and constructor arguments."""

    model: str  # The class's name, without a module, so that code may move.
    preprocessing: Preprocessing
    longest_video: float | None  # In seconds, among the training videos.
    trained_on: TrainingData | None = None
    module: str | None = None  # Where that class was. It tells classes of one name apart, and what to trust.
    matcher: Matcher | None = None

    def write(self, checkpoint: dict[str, Any]) -> None:
        checkpoint[_KEY] = {
            "format_version": CHECKPOINT_VERSION,
            "model": self.model,
            "module": self.module,
            "preprocessing": asdict(self.preprocessing),
            "longest_video": self.longest_video,
            "trained_on": self.trained_on and self.trained_on.plain(),
            "matcher": self.matcher and asdict(self.matcher),
        }

    @classmethod
    def read(cls, checkpoint: Any, source: object) -> Self:
        stored = checkpoint[_KEY]
        try:
            preprocessing = Preprocessing(**stored["preprocessing"])
            if preprocessing.stream_dims:  # JSON has no tuples.
                preprocessing = replace(preprocessing, stream_dims=tuple(preprocessing.stream_dims))
            trained_on = TrainingData.from_plain(stored["trained_on"]) if stored["trained_on"] else None
            matcher = Matcher(**stored["matcher"]) if stored.get("matcher") else None
            return cls(
                stored["model"], preprocessing, stored["longest_video"], trained_on, stored.get("module"), matcher
            )
        except (KeyError, TypeError) as error:
            raise InputError(f"The metadata of {source} is damaged, or is of a later vmr-zoo: {error}") from None


@dataclass
class StoredModel:
    """A checkpoint or a saved model. Until it is `migrated`, only its class's `name` and `module` can be relied on.

    Attributes:
        content: In the form of a checkpoint.
        source: For messages.
    """

    content: dict[str, Any]
    source: object

    def __post_init__(self) -> None:
        stored = self.content.get(_KEY) if isinstance(self.content, dict) else None
        require(isinstance(stored, dict), f"{self.source} was not saved by vmr-zoo. {_CONVERT}")
        check_format_version(self.content[_KEY].get("format_version"), CHECKPOINT_VERSION, self.source)
        self.name = str(self.content[_KEY].get("model"))
        self.module = str(self.content[_KEY].get("module") or "")

    @property
    def metadata(self) -> Metadata:
        return Metadata.read(self.content, self.source)

    @property
    def settings(self) -> Settings:
        stored = self.content.get("hyper_parameters", {})
        return {name: x for name, x in stored.items() if name not in LIGHTNINGS_ARGUMENTS}

    @property
    def weights(self) -> dict[str, Any]:
        return self.content["state_dict"]

    @property
    def is_checkpoint(self) -> bool:
        return "pytorch-lightning_version" in self.content

    def migrated(self, cls: type, model: Any = None) -> "StoredModel":
        """In today's format, for a model of this class. The weights and an optimiser's state also need the model."""
        with guarded():
            return StoredModel(migrate_checkpoint(self.content, cls, model), self.source)

    def weights_of(self, module: Any, prefix: str) -> dict[str, Any]:
        """The state dict for a module that the stored model has under this prefix. A missing weight is a `KeyError`."""
        wanted = {prefix + name: name for name in module.state_dict()}
        weights = migrate_weights(self.weights, wanted)
        return {name: weights[stored] for stored, name in wanted.items()}

    def only(self, names: Collection[str]) -> "StoredModel":
        """With just these settings, so that the classes of its other parts are not needed."""
        settings = {name: x for name, x in self.settings.items() if name in names}
        return StoredModel(self.content | {"hyper_parameters": settings}, self.source)

    def build(self, cls: type, *changes: Settings, strict: bool | None = None) -> Any:
        """The model, with these layers of changes to its settings, on the device of the weights.

        Args:
            strict: Whether the names of all weights must match. By default, as the model's `strict_loading` says.
        """
        with trusting(named=changes), guarded():
            settings = reduce(lambda x, layer: merged(cls, x, layer), changes, accepted(cls, self.settings))
            model = construct(cls, settings)
            self.check_fixed(model)
            model.configure_model()
        strict = model.strict_loading if strict is None else strict
        # The hook would warn of the changes that were asked for.
        model.on_load_checkpoint(content := self.content | {"hyper_parameters": dict(model.hparams)})
        try:
            missing, surplus = model.load_state_dict(content["state_dict"], strict=strict)
        except RuntimeError as error:
            reason = " ".join(str(error).split())
            raise InputError(f"The settings in {self.source} do not fit its weights: {reason:.300}") from None
        if missing:
            warnings.warn(f"{self.source} has no weights for {', '.join(missing)}.", stacklevel=1)
        if surplus:
            warnings.warn(f"The model has no place for {', '.join(surplus)} of {self.source}.", stacklevel=1)
        return model.to(next((x.device for x in self.weights.values() if isinstance(x, Tensor)), "cpu"))

    def check_known(self, model: Any) -> None:
        """Refuse a model that lacks one of the stored settings. It might compute something else."""
        unknown = [str(x) for x in self.settings if x not in model.hparams and x not in parameters(type(model))]
        require(
            not unknown,
            f"{self.source} was trained with {', '.join(unknown)}, which this {type(model).__name__} does not take. "
            "Upgrade vmr-zoo, or use the code that trained it.",
        )

    def check_fixed(self, model: Any) -> None:
        """Likewise refuse a subclass that fixes a setting of its base class, at another value than was stored."""
        self.check_known(model)
        fixed = {name: x for name, x in self.settings.items() if name not in parameters(type(model))}
        changes = differences(fixed, dict(model.hparams), free=(*model.inference_settings, "loss", "optimizer"))
        require(
            not changes,
            f"{self.source} was trained with {changes}. Have {type(model).__name__} pass those values to its "
            "base class, or hand on `**kwargs`.",
        )


def read_model(path: Path) -> StoredModel:
    return _read_saved(path) if path.is_dir() else read_checkpoint(path)


def read_checkpoint(source: Any, map_location: Any = "cpu") -> StoredModel:
    """From a path, a URL or an open file. Only tensors and plain values are ever unpickled."""
    if isinstance(source, str) and "://" in source:
        system, path = fsspec.core.url_to_fs(source)
        try:
            whole = BytesIO(system.cat_file(path))  # torch seeks, which not every server allows.
        except OSError:
            raise InputError(f"There is no checkpoint file at {source}, or its server cannot be reached.") from None
        return StoredModel(_unpickled(whole, source, map_location), source)
    if isinstance(source, str | PathLike):
        source = Path(source).expanduser()
        require(source.is_file(), f"There is no checkpoint file at {source}.")
    return StoredModel(_unpickled(source, source, map_location), source)


def _unpickled(file: Any, name: object, map_location: Any) -> Any:
    try:
        return torch.load(file, map_location, weights_only=True, mmap=isinstance(file, Path))
    except (OSError, RuntimeError, EOFError, UnpicklingError):
        raise InputError(
            f"Cannot read {name}: it is truncated, not a checkpoint, or holds more than tensors and plain values. "
            + _CONVERT
        ) from None


def write_saved(
    folder: Path,
    metadata: Metadata,
    settings: Settings,
    weights: dict[str, Any],
    embeddings: Mapping[str, WordEmbedding],
) -> None:
    """The vocabularies of `embeddings` move from the weights to the config, where people can read them."""
    config: dict[str, Any] = {}
    metadata.write(config)
    weights = weights | {_MATCHER + name: x for name, x in (config[_KEY].pop("matcher") or {}).items()}
    config |= {"settings": settings, "vocabularies": {name: [*x.vocabulary] for name, x in embeddings.items()}}
    text = json.dumps(config, indent=2, ensure_ascii=False, default=_plain)
    weights = {name: x for name, x in weights.items() if name.removesuffix("._extra_state") not in embeddings}
    make_new_folder(folder)
    with atomic(folder / CONFIG) as config_draft, atomic(folder / WEIGHTS) as weights_draft:
        # Its `save_file` would make a file that only its owner can read.
        weights_draft.write_bytes(save({name: x.cpu().contiguous().clone() for name, x in weights.items()}))
        config_draft.write_text(text + "\n", encoding="utf-8")


def _read_saved(folder: Path) -> StoredModel:
    for name in SAVED_FILES:
        require((folder / name).is_file(), f"{folder} has no {name}. Give a saved model, or a .ckpt file.")
    config = read_json(folder / CONFIG)
    StoredModel(config, folder / CONFIG)  # It says whether the config is ours.
    try:
        words = {f"{name}._extra_state": WordEmbedding.as_state(x) for name, x in config["vocabularies"].items()}
        weights = load_file(folder / WEIGHTS)
        matcher = {name.removeprefix(_MATCHER): weights.pop(name) for name in [*weights] if name.startswith(_MATCHER)}
        content = {"hyper_parameters": config["settings"], "state_dict": weights | words}
    except (SafetensorError, KeyError) as error:
        raise InputError(f"The saved model {folder} is truncated or damaged: {error}") from None
    return StoredModel({_KEY: config[_KEY] | {"matcher": matcher}, **content}, folder)


def _plain(value: object) -> Any:
    require(isinstance(value, Path | np.generic), f"Cannot save the setting {value!r:.60}. Use plain values only.")
    return value.item() if isinstance(value, np.generic) else str(value)
