"""`fit`, `validate`, `test` and `predict`: LightningCLI, with run folders and a checkpoint for every score."""

import logging
import re
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from inspect import signature
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import yaml
from jsonargparse import Namespace, set_parsing_settings
from lightning import Callback, Trainer
from lightning.pytorch.callbacks import Checkpoint, ProgressBar, RichProgressBar
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.utilities import rank_zero_only

from vmr_zoo import __version__
from vmr_zoo.data import MomentDataModule, QVHighlights
from vmr_zoo.errors import InputError, check_format_version, require
from vmr_zoo.experiments import runs
from vmr_zoo.experiments.callbacks import Pace, PredictionWriter, ValidationSummary
from vmr_zoo.experiments.checkpoints import LOSS, AtomicCheckpointIO, BestCheckpoint, LastCheckpoint
from vmr_zoo.experiments.messages import BriefParser, quiet_lightning
from vmr_zoo.experiments.precision import supported_precision
from vmr_zoo.experiments.provenance import Provenance, fingerprint
from vmr_zoo.experiments.restoring import WIDTHS, StartingPoint
from vmr_zoo.experiments.submission import write_submission
from vmr_zoo.experiments.tracking import Tracking, WandbSettings
from vmr_zoo.files import atomic, read_mapping
from vmr_zoo.metrics.tables import print_columns
from vmr_zoo.models import NoiseMask
from vmr_zoo.models.base import MomentModel, check_trainer

FORMAT_VERSION = 1

log = logging.getLogger(__name__)


class RecipeCLI(LightningCLI):
    """Runs the command line that it is given.

    Attributes:
        run: The folder that this run writes to. Of several processes, only the first knows it, or writes.
    """

    model: MomentModel
    datamodule: MomentDataModule

    def __init__(self, arguments: list[str]) -> None:
        self.arguments = arguments
        self.cleanup = ExitStack()
        self.start: StartingPoint | None = None
        set_parsing_settings(instantiate_subclass_spec_in_any=False)  # A part within a part stays a plain value.
        with quiet_lightning(), self.cleanup:
            super().__init__(
                MomentModel,
                MomentDataModule,
                subclass_mode_model=True,
                subclass_mode_data=True,
                # A W&B agent spells a null as Python does.
                args=[re.sub(r"^(--[^=]+=)None$", r"\1null", argument) for argument in arguments],
                trainer_defaults={"devices": 1, "enable_model_summary": False},
                seed_everything_default=0,
                save_config_callback=None,
                auto_configure_optimizers=False,
                load_from_checkpoint_support=False,  # Models save plain constructor arguments themselves.
                parser_kwargs={"prog": "vmr-zoo"},
                parser_class=BriefParser,
            )

    @property
    def settings(self) -> Namespace:
        return self.config[self.config.subcommand]

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument("--recipe", type=str | None, help="The name by which this recipe finds its runs.")
        parser.add_argument("--monitor", default="val/mAP", help="The score that chooses best.ckpt.")
        parser.add_argument("--format_version", type=int, default=FORMAT_VERSION, help="Of this config file.")
        parser.add_argument("--init_from", type=str | None, help="A checkpoint whose weights `fit` starts from.")
        parser.add_argument("--wandb", type=WandbSettings, default=WandbSettings())
        for width in WIDTHS:
            read = partial(self._width, width)
            parser.link_arguments("data", f"model.init_args.{width}", compute_fn=read, apply_on="instantiate")

    def _width(self, name: str, data: MomentDataModule) -> int:
        """Features are opened only for a model that takes their width, and was not trained without them."""
        unread = name not in signature(self._chosen_model).parameters or (self.start and not self.start.saved[name])
        return 0 if unread else getattr(data, name)

    @property
    def _chosen_model(self) -> type[MomentModel]:
        return resolve_name(self.settings.model.class_path)

    def _parse_ckpt_path(self) -> None:
        """Skip Lightning's step, which lets a checkpoint override `--model.*` flags in silence."""

    def before_instantiate_classes(self) -> None:
        settings, trainer = self.settings, self.settings.trainer
        check_format_version(settings.format_version, FORMAT_VERSION, "The config")
        trainer.default_root_dir = str(Path(trainer.default_root_dir or "runs").expanduser())
        if root := settings.data.get("init_args.root"):
            settings.data.init_args.root = str(Path(root).expanduser().resolve())

        if self.subcommand != "fit" and not self._is_flag("ckpt_path"):
            settings.ckpt_path = self._default_checkpoint()
        require(
            not (settings.ckpt_path and self._is_flag("init_from")),
            "--init_from starts a new `fit`, and a ckpt_path resumes or scores an old one. Give just one of them.",
        )
        if path := settings.ckpt_path or (self.subcommand == "fit" and settings.init_from):
            self.start = StartingPoint(path)
            self.start.adopt(settings.model, lambda name: self._is_chosen(f"model.{name}"), not settings.ckpt_path)
            settings["ckpt_path" if settings.ckpt_path else "init_from"] = str(Path(path).resolve())
            if self.subcommand == "fit" and settings.ckpt_path:
                self.start.resume(settings)

        supported = supported_precision(trainer.precision, trainer.accelerator)
        if supported != trainer.precision and not self._is_flag("trainer.precision"):
            log.info(f"This machine has no fast {trainer.precision}, so the run uses {supported}.")
            trainer.precision = supported

    def _default_checkpoint(self) -> str | None:
        """That of the run whose config was given, or the one that a config names, or else the recipe's newest."""
        settings = self.settings
        for config in map(Path, settings.config or []):
            if config.name == runs.CONFIG and config.with_name(runs.BEST).is_file():
                return str(config.with_name(runs.BEST))
        if settings.ckpt_path or not self._chosen_model.needs_checkpoint:
            return settings.ckpt_path
        root = Path(settings.trainer.default_root_dir)
        data = settings.data.class_path, settings.data.get("init_args.root")
        return str(runs.newest_checkpoint(root, settings.recipe, *data))

    def _is_flag(self, key: str) -> bool:
        """Whether the command line itself sets `key`, or something below it."""
        flags = (argument.partition("=")[0].replace(".init_args", "") + "." for argument in self.arguments)
        return any(flag.startswith(f"--{key}.") for flag in flags)

    def _is_chosen(self, key: str) -> bool:
        """Whether a flag or an overlay sets it, and not just the recipe."""
        overlays = [runs.flattened(read_mapping(Path(path))) for path in (self.settings.config or [])[1:]]
        return self._is_flag(key) or any(f"{name}.".startswith(f"{key}.") for x in overlays for name in x)

    def instantiate_classes(self) -> None:
        try:
            super().instantiate_classes()
        except InputError:
            raise
        except ValueError as error:
            # A constructor refused a setting. jsonargparse buries that under a dump of all the others.
            raise InputError(str(error.__cause__ or error)) from error

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        self.datamodule.needs = self.model.needs
        self.datamodule.setup(self.config.subcommand)
        if self.subcommand == "fit":
            self._check_monitor()
        if self.start and self.subcommand in ("fit", "validate"):
            self.start.check_fold(self.datamodule)
        if self.start and self.settings.ckpt_path:
            self.start.check(self.model, self.datamodule)
        elif self.start:
            self.start.copy_weights(self.model)

        options = self._get(self.config_init, "trainer")
        config = self._config_text()
        flat = runs.flattened(yaml.safe_load(config))
        if isinstance(mask := getattr(self.model, "denoiser", None), NoiseMask):  # Its inherited settings count too.
            flat = runs.flattened(mask.settings, "model.denoiser") | flat
        root, first = Path(options.default_root_dir), runs.is_first_process()
        self.run = runs.new_run(root) if first else root / "version_0"
        callbacks = self._callbacks(options, flat)
        if options.logger is not False:
            given = [] if options.logger is True else _listed(options.logger)
            kwargs["logger"] = [CSVLogger(self.run.parent, name="", version=runs.number(self.run)), *given]
        tracking, wandb = None, self._get(self.config_init, "wandb")
        if wandb.wanted:
            tracking = Tracking(wandb, self.run, self.config.subcommand, flat)
            kwargs["logger"] = [*kwargs.get("logger", []), tracking.logger]
            callbacks.append(tracking)
        if self.subcommand != "fit":
            kwargs["enable_checkpointing"] = False
        try:
            plugins = options.plugins or AtomicCheckpointIO()
            trainer = super().instantiate_trainer(callbacks=callbacks, plugins=plugins, **kwargs)
            check_trainer(trainer)
        except Exception:
            if first:
                self.run.rmdir()  # A run that cannot start leaves no folder.
            raise

        if trainer.is_global_zero:
            with atomic(self.run / runs.CONFIG) as draft:
                draft.write_text(f"# vmr-zoo {__version__}\n{config}", encoding="utf-8")
            log.info(f"Writing to {self.run}")
            if tracking:
                self.cleanup.enter_context(tracking.session())
        return trainer

    def _config_text(self) -> str:
        settings = self.settings.clone()
        if self.subcommand == "fit":
            settings.ckpt_path = None  # A resumed run's config repeats the whole of it.
        return self._parser(self.subcommand).dump(settings, skip_unset=False)

    def _check_monitor(self) -> None:
        """Without validation windows there are no scores, and only a weakly supervised model has a loss."""
        if self.settings.monitor == LOSS or all(x.windows for x in self.datamodule.dataset("val").annotations):
            return
        problem = "Some validation queries have no relevant_windows"
        require(not self.model.supervised, f"{problem}, so no checkpoint can be chosen.")
        require(not self._is_flag("monitor"), f"{problem}, so only --monitor {LOSS} can choose a checkpoint.")
        log.info(f"{problem}, so {LOSS} chooses {runs.BEST}.")
        self.settings.monitor = LOSS

    def _callbacks(self, options: Namespace, settings: dict[str, Any]) -> list[Callback]:
        hashes = {x: fingerprint(self.datamodule, x) for x in self.datamodule.splits(self.config.subcommand)}
        training, seconds = self.start.training if self.start else None, None
        callbacks: list[Callback] = _listed(options.callbacks)
        if options.enable_progress_bar is not False and not any(isinstance(x, ProgressBar) for x in callbacks):
            callbacks.append(RichProgressBar(console_kwargs={"stderr": True}))
        if self.subcommand == "fit":
            monitor, earlier = self.settings.monitor, self.settings.ckpt_path
            training = {"settings": settings, "annotations": hashes}
            if earlier and self.start and not self.start.validated_on(hashes["val"]):
                earlier = None
            callbacks += [ValidationSummary(monitor), Pace()]
            if options.enable_checkpointing is not False:
                callbacks += [BestCheckpoint(self.run, monitor, earlier), LastCheckpoint(self.run)]
        else:
            seconds = self.start.training_seconds if self.start else None
            callbacks = [callback for callback in callbacks if not isinstance(callback, Checkpoint)]
            callbacks.append(PredictionWriter(self.run, "val" if self.subcommand == "validate" else "test"))
        resumed = bool(self.settings.ckpt_path)
        return [*callbacks, Provenance(self.run, self.arguments, hashes, training, resumed, seconds)]

    def after_predict(self) -> None:
        if isinstance(self.datamodule, QVHighlights):
            write_submission(self.trainer, self.datamodule, self.run)

    def validate(self, verbose: bool, **kwargs: Any) -> None:
        _report("val", self.trainer.validate(verbose=False, **kwargs))

    def test(self, verbose: bool, **kwargs: Any) -> None:
        _report("test", self.trainer.test(verbose=False, **kwargs))


def _listed(option: Any) -> list[Any]:
    return list(option) if isinstance(option, list) else [option] if option else []


@rank_zero_only
def _report(split: str, results: Sequence[Mapping[str, float]]) -> None:
    if results and f"{split}/mAP" in results[0]:
        print_columns({"score": results[0]}, results[0])
    else:
        log.warning(f"Nothing was scored: that needs relevant_windows for every query of the {split} split.")
