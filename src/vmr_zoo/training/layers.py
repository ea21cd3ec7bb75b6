"""A command line as layers of settings: a recipe, its overlays, and the flags between and after them.

The model's settings are merged here, since parts and short names are the zoo's own. jsonargparse reads all the rest.
"""

import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple

import yaml
from jsonargparse import get_loader
from lightning.pytorch import cli
from torch import optim

from vmr_zoo.catalogue import command_options, is_inline, packaged
from vmr_zoo.errors import InputError, check_format_version, require
from vmr_zoo.files import reading
from vmr_zoo.imports import guarded, in_zoo, resolve, trusting
from vmr_zoo.io.checkpoints import StoredModel
from vmr_zoo.io.migrations import CONFIG_VERSION, changed_data_defaults, migrate_model_settings
from vmr_zoo.models import MomentModel
from vmr_zoo.models.loading import class_of, models_named
from vmr_zoo.parts import class_path
from vmr_zoo.settings import WIDTHS, Settings, at_home, carried_over, flattened, merged, within
from vmr_zoo.training import runs

log = logging.getLogger(__name__)


class Layer(NamedTuple):
    """A config, or flags that follow each other."""

    config: str | None  # Its path, or its text. None for flags.
    values: Settings  # All that it sets, by the names of the flags
    model_path: str  # Empty if it names no model
    model_changes: Settings
    format_version: int

    @property
    def is_stored(self) -> bool:
        """Whether it is the config in a run's folder, which is no more trusted than that run's checkpoint."""
        path = Path("" if not self.config or is_inline(self.config) else self.config)
        return path.name == runs.CONFIG and path.with_name(runs.RECORD).is_file()


class Layers:
    """Later layers win. The first config is the recipe, and the other layers are what the user chose.

    Attributes:
        for_parser: The command line without the model's flags.
        trusted: The modules of `--trust`.
    """

    def __init__(self, arguments: Sequence[str]) -> None:
        for name in (x.rpartition("=")[2] for x in arguments):
            if name in packaged() and Path(f"{name}.yaml").is_file():
                log.warning(f"{name} is the packaged file. For the one in this folder, give {name}.yaml.")
        # A W&B agent writes None where YAML has null.
        options = [(name, "null" if x == "None" else x) for name, x in command_options(arguments)]
        self.trusted = [x or "" for name, x in options if _is_trust(name)]
        options = [x for x in options if not _is_trust(x[0])]  # It stays out of the config that a run stores.
        for name in (name for name, x in options if x is None and _is_of_model(name[2:])):
            raise InputError(f"{name} needs a value.")
        self.layers: list[Layer] = []
        for is_config, group in groupby(options, lambda x: x[0] == "--config" and x[1] is not None):
            if is_config:
                self.layers += [_layer(str(x), _read_config(str(x)).items()) for _, x in group]
            else:
                self.layers.append(_layer(None, [(name[2:], _value(x)) for name, x in group if name.startswith("--")]))
        if not any("data.crop" in x.values for x in self.layers):
            naming_data = next((x.values for x in reversed(self.layers) if "data" in x.values), {})
            options += command_options(changed_data_defaults(naming_data))
        # The parser would print as soon as it had read the next config.
        in_order = sorted(options, key=lambda x: x[0] == "--print_config")
        self.for_parser = [word for name, x in in_order if not _is_of_model(name[2:]) for word in _words(name, x)]
        with self.trust():
            for path in (x.model_path for x in self.layers if x.is_stored and "." in x.model_path):
                resolve(path)

    @property
    def named(self) -> list[Any]:
        """The values that the user gave."""
        return [[x.model_path, x.values] for x in self.layers if not x.is_stored]

    @property
    def has_stored(self) -> bool:
        return any(x.is_stored for x in self.layers)

    @contextmanager
    def trust(self) -> Iterator[None]:
        """Let what is stored use the modules of `--trust`, and the classes that the user's own layers name."""
        with trusting(self.trusted, self.named), guarded(self.has_stored):
            yield

    def adopt(self, stored: StoredModel) -> None:
        """Take a stored model's class, if it is a user's subclass of the recipe's, and no layer has chosen another."""
        if stored.name != self.model_class.__name__ and not any(x.model_path for x in self.chosen):
            cls = class_of(stored)
            if issubclass(cls, self.model_class) and not in_zoo(cls.__module__):
                self.layers.append(_layer(None, [("model", class_path(cls))]))

    @property
    def recipe(self) -> Layer | None:
        return next((x for x in self.layers if x.config), None)

    @property
    def chosen(self) -> list[Layer]:
        return [x for x in self.layers if x is not self.recipe]

    @property
    def repeats_fine_tuning(self) -> bool:
        """Whether the recipe is the config of such a run, and so holds what became of its checkpoint's settings."""
        recipe = self.recipe
        return bool(recipe and recipe.is_stored and recipe.values.get("init_from")) and not self.is_chosen("init_from")

    def is_flagged(self, key: str) -> bool:
        """Whether a flag sets `key`, or something below it."""
        return self._sets([x for x in self.layers if not x.config], key)

    def is_chosen(self, key: str) -> bool:
        """Whether a flag or an overlay does."""
        return self._sets(self.chosen, key)

    def check_order(self) -> None:
        """Refuse a flag that the recipe would undo. An overlay may change one, as in a sweep's trials."""
        winners: dict[str, Layer] = {name: layer for layer in self.layers for name in self._values(layer)}
        for layer in (x for x in self.layers if not x.config):
            for name, value in self._values(layer).items():
                if (winner := winners[name]).config and (theirs := self._values(winner)[name]) != value:
                    what = f"{winner.config} comes after --{name} {value}, and sets it to {theirs}."
                    require(winner in self.chosen, f"{what} Give flags after the configs.")
                    log.warning(what)

    @property
    def has_model(self) -> bool:
        return any(x.model_path for x in self.layers)

    @property
    def model_path(self) -> str:
        require(self.has_model, "Give a recipe, such as --config drnet_small. `vmr-zoo recipes` lists them.")
        path = next(x.model_path for x in reversed(self.layers) if x.model_path)
        return path if "." in path else class_path(_model_class(path))

    @property
    def model_class(self) -> type[MomentModel]:
        return _model_class(self.model_path)

    @property
    def recipe_class(self) -> type[MomentModel]:
        """The first that is named."""
        return _model_class(next((x.model_path for x in self.layers if x.model_path), self.model_path))

    def model_settings(self, stored: Settings | None = None) -> Settings:
        """What all layers make of the model's settings, or what those that the user chose make of `stored` ones."""
        if stored is not None:
            cls, settings, layers = self.model_class, stored, self.chosen
        else:
            cls, settings, layers = self.recipe_class, {}, self.layers
        for layer in layers:
            changes = layer.model_changes
            if layer.model_path:
                named = _model_class(layer.model_path)
                changes = migrate_model_settings(named, changes, layer.format_version, named is cls and bool(settings))
                if stored is None and named is not cls:
                    cls, settings = named, carried_over(cls, named, settings)
            settings = merged(cls, settings, changes)
        for name in settings.keys() & WIDTHS:
            raise InputError(f"The model's {name} is read from the data, so leave it out of the settings.")
        return settings

    def section(self, name: str) -> Settings | None:
        """The class and the arguments that the layers give under a name such as `lr_scheduler`."""
        values = {key: x for layer in self.layers for key, x in layer.values.items() if within(key, [name])}
        arguments = {key.removeprefix(f"{name}."): x for key, x in values.items() if key != name}
        if (path := values.get(name)) and "." not in path:  # As LightningCLI's parser, it takes a bare name.
            path = next((f"{x.__name__}.{path}" for x in (cli, optim, optim.lr_scheduler) if hasattr(x, path)), "")
            require(bool(path), f"The {name} {values[name]} is not one of torch's. Give its class path.")
        return {"class_path": path, "init_args": arguments} if path else None

    def _values(self, layer: Layer) -> Settings:
        """With the model's short names as their homes, so that `--model.lr` meets a recipe's `optimizer`."""
        cls = self.model_class
        return {re.sub(r"(?<=^model\.).+", lambda x: at_home(cls, x[0]), name): y for name, y in layer.values.items()}

    def _sets(self, layers: list[Layer], key: str) -> bool:
        """The parser takes `--seed` for `--seed_everything`. A model's or a DataModule's settings are spelt out."""
        names = [name for layer in layers for name in self._values(layer)]
        is_abbreviated = any(key.startswith(x) and "." not in key[len(x) :] for x in names)
        return (is_abbreviated and not within(key, ["data", "model"])) or any(within(x, [key]) for x in names)


def _layer(config: str | None, given: Iterable[tuple[Any, Any]]) -> Layer:
    folder = Path(config).parent if config and not is_inline(config) else Path()
    values: Settings = {}
    changes: Settings = {}
    for name, value in given:
        value = _opened(value, folder) if name in ("model", "data") else value
        values |= flattened({str(name).rstrip("+"): value})
        if _is_of_model(str(name)):
            changes |= _model_changes(name, value)
    require("trust" not in values, "A config cannot give trust. Give it as the flag --trust MODULE.")
    version = values.get("format_version", CONFIG_VERSION)
    check_format_version(version, CONFIG_VERSION, "The config")
    return Layer(config, values, changes.pop("", ""), changes, version)


def _model_changes(name: str, value: Any) -> Settings:
    """By argument, with the class under "". Any level of `model.init_args.NAME` may be dotted or nested."""
    if argument := re.sub(r"^model(\.(class_path|init_args|dict_kwargs)\b)?\.?", "", name):
        return {argument: value}
    if isinstance(value, dict):
        return {key: x for below in value for key, x in _model_changes(f"{name}.{below}", value[below]).items()}
    require(name in ("model", "model.class_path"), f"{name} must hold settings, each a name with its value.")
    require(isinstance(value, str) and bool(value), f"{name} must be a class, such as DRNet, and not {value!r:.60}.")
    return {"": value}


def _is_of_model(name: str) -> bool:
    return within(name, ["model"]) and name != "model.help"


def _is_trust(option: str) -> bool:
    return option.startswith("--tru") and "--trust".startswith(option)


def _words(name: str, value: str | None) -> list[str]:
    return [name] if value is None else [f"{name}={value}"] if name.startswith("--") else [*filter(None, [name, value])]


def _value(text: str | None) -> Any:
    """jsonargparse's YAML reads 1e-3 as a number, as users expect."""
    try:
        return get_loader("yaml")(text) if text else text
    except yaml.YAMLError:
        return text


def _opened(value: Any, folder: Path) -> Any:
    """A `model` or `data` may name a file that holds it."""
    is_file = isinstance(value, str) and value.endswith((".yaml", ".yml", ".json"))
    return _read_config(str(folder / value)) if is_file else value


def _read_config(config: str) -> Settings:
    text = config
    if not is_inline(config):
        with reading(Path(config)) as file:
            text = file.read()
    try:
        settings = get_loader("yaml")(text)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"Cannot read {config}: {' '.join(str(error).split())}") from None
    require(isinstance(settings, dict), f"{config} must hold settings, each a name with its value.")
    return settings


def _model_class(path: str) -> type[MomentModel]:
    """The user named it, or `Layers` has found it already."""
    try:
        found = resolve_name(path) if "." in path else next(iter(models_named(path)), None)
    except (ImportError, AttributeError, SyntaxError, ValueError) as error:
        raise InputError(f"Cannot use the class {path}: {error}") from None
    if not (isinstance(found, type) and issubclass(found, MomentModel)):
        problem = "it is no MomentModel" if found else "the zoo has no model of that name"
        raise InputError(f"Cannot use the class {path}: {problem}. Give one such as DRNet, or my_module.MyModel.")
    return found
