"""`fit`, `validate`, `test` and `predict`: LightningCLI, with run folders and a checkpoint for every score."""

import logging
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Self

import torch
import yaml
from jsonargparse import set_parsing_settings
from lightning import Trainer
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI

from vmr_zoo.data import MomentDataModule, QVHighlights
from vmr_zoo.errors import InputError, check_format_version, require
from vmr_zoo.imports import strictly
from vmr_zoo.internals import keep_batch_counts_whole
from vmr_zoo.metrics.scoring import HEADLINE
from vmr_zoo.metrics.tables import print_columns
from vmr_zoo.models import MomentModel
from vmr_zoo.models.core.inputs import check_trainer
from vmr_zoo.models.io.arguments import constructor_parameters
from vmr_zoo.training import runs
from vmr_zoo.training.callbacks.checkpoints import LOSS
from vmr_zoo.training.callbacks.provenance import Fingerprints
from vmr_zoo.training.callbacks.termination import ending_on_sigterm
from vmr_zoo.training.callbacks.tracking import WandbSettings
from vmr_zoo.training.choosing import SELECTORS, beside_config, newest_checkpoint
from vmr_zoo.training.corpus import CorpusSearch
from vmr_zoo.training.flags import Flags
from vmr_zoo.training.messages import BriefParser, quiet_lightning
from vmr_zoo.training.optimizers import override_optimizers
from vmr_zoo.training.precision import supported_precision
from vmr_zoo.training.restoring import WIDTHS, StartingPoint, plugin_settings
from vmr_zoo.training.run import Run
from vmr_zoo.training.streams import check_lenders
from vmr_zoo.training.submission import write_submission

FORMAT_VERSION = 1

log = logging.getLogger(__name__)


class RecipeCLI(LightningCLI):
    """Builds the model, the DataModule and the trainer of one command line. `execute` runs it."""

    model: MomentModel
    datamodule: MomentDataModule

    def __init__(self, command: str, flags: Sequence[str]) -> None:
        self.command, self.flags = command, Flags(flags)
        self.start: StartingPoint | None = None
        keep_batch_counts_whole()
        set_parsing_settings(instantiate_subclass_spec_in_any=False)  # A part within a part stays a plain value.
        with quiet_lightning():
            super().__init__(
                MomentModel,
                MomentDataModule,
                subclass_mode_model=True,
                subclass_mode_data=True,
                args=self.flags.for_parser(),
                run=False,  # With subcommands, a checkpoint would override `--model.*` flags in silence.
                trainer_defaults={"devices": 1, "enable_model_summary": False},
                seed_everything_default=0,
                save_config_callback=None,
                auto_configure_optimizers=False,
                load_from_checkpoint_support=False,  # Models save plain constructor arguments themselves.
                parser_kwargs={"prog": f"vmr-zoo {command}"},
                parser_class=BriefParser,
            )

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument("--recipe", type=str | None, help="The name by which this recipe finds its runs.")
        parser.add_argument("--monitor", default="val/mAP", help="The score that chooses best.ckpt.")
        parser.add_argument("--format_version", type=int, default=FORMAT_VERSION, help="Of this config file.")
        parser.add_argument("--init_from", type=str | None, help="A checkpoint or saved model that `fit` starts from.")
        strict = "Allow the zoo's parts alone, as for somebody else's checkpoint."
        parser.add_argument("--strict", type=bool, nargs="?", const=True, default=False, help=strict)
        corpus = "Also put each query to all of the split's videos, of which the model reads a shortlist of this many."
        parser.add_argument("--corpus", type=int, nargs="?", const=10, default=0, help=corpus)
        parser.add_argument("--wandb", type=WandbSettings, default=WandbSettings())
        parser.add_optimizer_args()
        parser.add_lr_scheduler_args()
        self._options = parser.add_method_arguments(Trainer, self.command, skip={*self.subcommands()[self.command]})
        for width in WIDTHS:
            read = partial(self._width, width)
            parser.link_arguments("data", f"model.init_args.{width}", compute_fn=read, apply_on="instantiate")

    def _width(self, name: str, data: MomentDataModule) -> int:
        """Features are opened only for a model that takes their width, and was not trained without them."""
        takes = constructor_parameters(self._chosen_model)
        unread = name not in takes or (self.start and not self.start.saved[name])
        return 0 if unread else getattr(data, name)

    @property
    def _chosen_model(self) -> type[MomentModel]:
        return resolve_name(self.config.model.class_path)

    def before_instantiate_classes(self) -> None:
        check_format_version(self.config.format_version, FORMAT_VERSION, "The config")
        for warning in self.flags.overridden():
            log.warning(warning)
        self._resolve_paths()
        with strictly(self.config.strict):
            self._choose_start()
        self._choose_precision()

    def instantiate_classes(self) -> None:
        try:
            with strictly(self.config.strict):
                super().instantiate_classes()
        except InputError:
            raise
        except ValueError as error:
            # A constructor refused a setting. jsonargparse buries that under a dump of all the others.
            raise InputError(str(error.__cause__ or error)) from error

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        if self.start:
            self.model.stamp = self.start.metadata  # It bears on what the model needs.
        self.datamodule.needs = self.model.needs
        self.datamodule.setup(self.command)
        self._choose_monitor()
        if self.start:
            self.start.restore(self.model, self.datamodule, self.command)
        with strictly(self.config.strict):
            check_lenders(self.model, self.datamodule, self.command)
        if self.command == "fit":
            override_optimizers(self.model, self.config.get("optimizer"), self.config.get("lr_scheduler"))
        return self._start_run(**kwargs)

    def execute(self) -> Self:
        options = {name: self.config_init[name] for name in self._options}
        options |= {"verbose": False} if "verbose" in options else {}
        if self.start and not self.start.checkpoint:
            options["ckpt_path"] = None  # A saved model's weights are in place already.
        tracking = self.run.tracking if self.trainer.is_global_zero else None
        with quiet_lightning(), ending_on_sigterm(self.trainer), tracking.session() if tracking else nullcontext():
            results = getattr(self.trainer, self.command)(self.model, datamodule=self.datamodule, **options)
            if self.command == "predict" and isinstance(self.datamodule, QVHighlights):
                write_submission(self.trainer, self.datamodule, self.run.folder)
        if self.command in ("validate", "test") and self.trainer.is_global_zero:
            (split,) = self.datamodule.splits(self.command)
            if results and any(f"{split}/{name}" in results[0] for name in self.model.reported_metrics):
                print_columns({"score": results[0]}, results[0])
            else:
                log.warning(f"Nothing was scored: no query of the {split} split has relevant_windows.")
        return self

    def _resolve_paths(self) -> None:
        trainer, data = self.config.trainer, self.config.data
        trainer.default_root_dir = str(Path(trainer.default_root_dir or "runs").expanduser())
        if root := data.get("init_args.root"):
            data.init_args.root = str(Path(root).expanduser().resolve())

    def _choose_start(self) -> None:
        config = self.config
        if self.command != "fit" and not self.flags.sets("ckpt_path"):
            config.ckpt_path = self._default_checkpoint()
        if self.command != "fit" and not config.ckpt_path and self._chosen_model.needs_checkpoint:
            log.warning("ckpt_path is null, so these are the answers of an untrained model.")
        require(
            not (config.ckpt_path and self.flags.sets("init_from")),
            "--init_from starts a new `fit`, and a ckpt_path resumes or scores an old one. Give just one of them.",
        )
        if path := config.ckpt_path or (self.command == "fit" and config.init_from):
            self.start = StartingPoint(path, fine_tuning=not config.ckpt_path)
            self.start.adopt(config, self._is_chosen)
            if self._is_chosen("seed_everything"):
                self.start.check_seed(config.seed_everything)
            config["ckpt_path" if config.ckpt_path else "init_from"] = str(Path(path).resolve())
            if self.command == "fit" and config.ckpt_path:
                self.start.resume(config)

    def _is_chosen(self, key: str) -> bool:
        """By a flag or an overlay, as opposed to the recipe."""
        return self.flags.sets(key, overlays=(self.config.config or [])[1:])

    def _default_checkpoint(self) -> str | None:
        """That of the run whose config was given, or the one that a config names, or else the recipe's newest."""
        config = self.config
        wanted = {name: config.get(name.replace("data.", "data.init_args.")) for name in SELECTORS}
        wanted = {name: value for name, value in wanted.items() if self._is_chosen(name)}
        if domain := config.data.get("init_args.domain"):  # Each has a model of its own, whoever named it.
            wanted["data.domain"] = domain
        for file in config.config or []:
            if path := beside_config(Path(file), wanted):
                return str(path)
        if config.ckpt_path or not self._chosen_model.needs_checkpoint:
            return config.ckpt_path
        data = config.data.class_path, config.data.get("init_args.root")
        return str(newest_checkpoint(Path(config.trainer.default_root_dir), config.recipe, data, wanted))

    @property
    def _accelerator(self) -> Any:
        """Lightning's `auto` would take a Mac's GPU, which the scan has no kernel for. The config keeps `auto`."""
        wanted = self.config.trainer.accelerator
        return wanted if wanted != "auto" else "cuda" if torch.cuda.is_available() else "cpu"

    def _choose_precision(self) -> None:
        trainer = self.config.trainer
        supported = supported_precision(trainer.precision, self._accelerator)
        if supported != trainer.precision and not self.flags.sets("trainer.precision"):
            log.info(f"This machine has no fast {trainer.precision}, so the run uses {supported}.")
            trainer.precision = supported

    def _choose_monitor(self) -> None:
        """One that the data can give. Without labels there are no scores, and only weak supervision has a loss."""
        if self.command != "fit" or self.config.monitor == LOSS:
            return
        data, named = self.datamodule, self.config.monitor.removeprefix("val/")
        if not any(x.is_labelled for x in data.dataset("val").annotations):
            problem = "No validation query has relevant_windows"
            require(not self.model.supervised, f"{problem}, so no checkpoint can be chosen.")
            require(not self.flags.sets("monitor"), f"{problem}, so only --monitor {LOSS} can choose a checkpoint.")
            log.info(f"{problem}, so {LOSS} chooses {runs.BEST}.")
            self.config.monitor = LOSS
        elif (main := data.main_metric) and named in HEADLINE and named not in (main, *data.metrics):
            problem = f"This data set does not report {named}"
            require(not self.flags.sets("monitor"), f"{problem}. Give --monitor val/{main}.")
            log.info(f"{problem}, so val/{main} chooses {runs.BEST}.")
            self.config.monitor = f"val/{main}"

    def _corpus(self) -> CorpusSearch | None:
        if not (shortlist := self.config.corpus):
            return None
        require(shortlist > 0, f"--corpus is the number of videos to shortlist, and cannot be {shortlist}.")
        require(self.command != "fit", "--corpus is for validate, test and predict.")
        return CorpusSearch(self.model, self.datamodule, self.datamodule.splits(self.command)[0], shortlist)

    def _start_run(self, **kwargs: Any) -> Trainer:
        config = self.config.clone()
        if self.command == "fit":
            config.ckpt_path = None  # A resumed run's config repeats the whole of it.
        text = self.parser.dump(config, skip_unset=False)
        settings = plugin_settings(self.model) | runs.flattened(yaml.safe_load(text))
        hashes = Fingerprints.of(self.model, self.datamodule, self.command)
        self.run = Run(
            [self.command, *self.flags.given], self.config_init, settings, hashes, self.start, self._corpus()
        )
        if self.config.trainer.accelerator == "auto":
            kwargs = {"accelerator": self._accelerator} | kwargs
        try:
            trainer = super().instantiate_trainer(**self.run.trainer_arguments() | kwargs)
            check_trainer(trainer)
        except Exception:
            self.run.abandon()
            raise
        if trainer.is_global_zero:
            self.run.write_config(text)
        return trainer
