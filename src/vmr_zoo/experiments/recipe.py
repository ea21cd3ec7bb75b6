"""`fit`, `validate`, `test` and `predict`: LightningCLI, with run folders and a checkpoint for every score."""

import logging
import warnings
from pathlib import Path
from typing import Any

from jsonargparse import Namespace
from lightning import Callback, Trainer
from lightning.pytorch.callbacks import ProgressBar, RichProgressBar
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.loggers import CSVLogger

from vmr_zoo import __version__
from vmr_zoo.data import MomentDataModule
from vmr_zoo.errors import InputError, check_format_version, require
from vmr_zoo.experiments import runs
from vmr_zoo.experiments.callbacks import PredictionWriter, ValidationSummary, checkpoints
from vmr_zoo.experiments.precision import supported_precision
from vmr_zoo.files import atomic
from vmr_zoo.metrics.tables import print_columns
from vmr_zoo.models import MomentModel
from vmr_zoo.models.checkpoint import read_checkpoint
from vmr_zoo.models.loading import check_fit

FORMAT_VERSION = 1
_WIDTHS = ("video_dim", "text_dim")

log = logging.getLogger(__name__)


class _BriefParser(LightningArgumentParser):
    def format_usage(self) -> str:
        return f"usage: {self.prog} --config RECIPE --data.root DIR [options]\n"


def _silence_lightning() -> None:
    """Drop what Lightning says on every run and no user need act on."""
    for name in ("lightning.pytorch.utilities.rank_zero", "lightning.fabric.utilities.seed"):
        logging.getLogger(name).setLevel(logging.WARNING)
    for message in (
        "LightningCLI's args parameter",
        ".*does not have many workers",
        "(Checkpoint|Experiment logs) directory .* exists",
        "Be aware that when using `ckpt_path`",
        ".*LeafSpec.* is deprecated",
    ):
        warnings.filterwarnings("ignore", message)
    warnings.filterwarnings("ignore", category=DeprecationWarning, module="lightning")


class RecipeCLI(LightningCLI):
    """Runs the command line that it is given.

    Attributes:
        run: The folder that this run writes to.
    """

    model: MomentModel
    datamodule: MomentDataModule

    def __init__(self, arguments: list[str]) -> None:
        self.arguments = arguments
        with warnings.catch_warnings():
            _silence_lightning()
            super().__init__(
                MomentModel,
                MomentDataModule,
                subclass_mode_model=True,
                subclass_mode_data=True,
                args=arguments,
                trainer_defaults={"devices": 1, "default_root_dir": "runs", "enable_model_summary": False},
                seed_everything_default=0,
                save_config_callback=None,
                auto_configure_optimizers=False,
                load_from_checkpoint_support=False,  # Models save plain constructor arguments themselves.
                parser_kwargs={"prog": "vmr-zoo"},
                parser_class=_BriefParser,
            )

    @property
    def settings(self) -> Namespace:
        return self.config[self.config.subcommand]

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument("--recipe", type=str | None, help="The name by which this recipe finds its runs.")
        parser.add_argument("--monitor", default="val/mAP", help="The score that chooses best.ckpt.")
        parser.add_argument("--format_version", type=int, default=FORMAT_VERSION, help="Of this config file.")
        for width in _WIDTHS:
            parser.link_arguments(f"data.{width}", f"model.init_args.{width}", apply_on="instantiate")

    def _parse_ckpt_path(self) -> None:
        """Skip Lightning's step, which lets a checkpoint override `--model.*` flags in silence."""

    def before_instantiate_classes(self) -> None:
        settings = self.settings
        check_format_version(settings.format_version, FORMAT_VERSION, "The config")
        if root := settings.data.get("init_args.root"):
            settings.data.init_args.root = str(Path(root).expanduser().resolve())

        if settings.ckpt_path is None and self.subcommand != "fit":
            settings.ckpt_path = str(self._default_checkpoint())
        if settings.ckpt_path is not None:
            self._adopt_checkpoint(settings.ckpt_path)

        wanted = settings.trainer.precision
        if not self._on_command_line("trainer.precision"):
            settings.trainer.precision = supported_precision(wanted, settings.trainer.accelerator)
        if settings.trainer.precision != wanted:
            log.info(f"This machine has no fast {wanted}, so the run uses {settings.trainer.precision}.")

    def _default_checkpoint(self) -> Path:
        """That of the run whose config was given, or else the recipe's newest."""
        settings = self.settings
        for config in map(Path, settings.config or []):
            if config.name == runs.CONFIG and config.with_name(runs.BEST).is_file():
                return config.with_name(runs.BEST)
        root = Path(settings.trainer.default_root_dir)
        return runs.newest_checkpoint(root, settings.recipe, settings.data.get("init_args.root"))

    def _adopt_checkpoint(self, path: str) -> None:
        """Build the model as the checkpoint says, except for flags on the command line."""
        stamp, checkpoint = read_checkpoint(path)
        log.info(f"Using the checkpoint {path}")
        model = self.settings.model
        wanted = model.class_path.rpartition(".")[-1]
        require(stamp.model == wanted, f"{path} holds a {stamp.model}, but the recipe is for a {wanted}.")
        for name, value in checkpoint["hyper_parameters"].items():
            flagged = self._on_command_line(f"model.{name}", f"model.init_args.{name}")
            if name not in _WIDTHS and not flagged and vars(model.init_args).get(name) != value:
                log.info(f"The checkpoint has {name}={value}, which replaces the recipe's.")
                model.init_args[name] = value

    def _on_command_line(self, *keys: str) -> bool:
        flags = [argument.partition("=")[0] + "." for argument in self.arguments]
        return any(flag.startswith(f"--{key}.") for flag in flags for key in keys)

    def instantiate_classes(self) -> None:
        try:
            super().instantiate_classes()
        except ValueError as error:
            # jsonargparse buries a constructor's complaint under a dump of all its arguments.
            if isinstance(error.__cause__, InputError):
                raise error.__cause__ from None
            raise

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        # Mistakes in the data surface here, before a folder is made for a run that cannot start.
        self.datamodule.setup(self.config.subcommand)
        if self.settings.ckpt_path is not None:
            check_fit(self.settings.ckpt_path, self.model, self.datamodule)
        options = self._get(self.config_init, "trainer")
        self.run = runs.new_run(Path(options.default_root_dir))
        with atomic(self.run / runs.CONFIG) as draft:
            config = self._parser(self.subcommand).dump(self.settings, skip_unset=False)
            draft.write_text(f"# vmr-zoo {__version__}\n{config}", encoding="utf-8")
        log.info(f"Writing to {self.run}")

        given = options.callbacks or []
        callbacks: list[Callback] = given if isinstance(given, list) else [given]
        if options.enable_progress_bar is not False and not any(isinstance(x, ProgressBar) for x in callbacks):
            callbacks.append(RichProgressBar(console_kwargs={"stderr": True}))
        if self.subcommand != "fit":
            name = "val_predictions.jsonl" if self.subcommand == "validate" else "predictions.jsonl"
            callbacks.append(PredictionWriter(self.run / name))
            kwargs["enable_checkpointing"] = False
        else:
            callbacks.append(ValidationSummary(self.settings.monitor))
            if options.enable_checkpointing is not False:
                callbacks += checkpoints(self.run, self.settings.monitor)
        if options.logger in (None, True):
            kwargs["logger"] = CSVLogger(self.run.parent, name="", version=runs.number(self.run))
        return super().instantiate_trainer(callbacks=callbacks, **kwargs)

    def validate(self, verbose: bool, **kwargs: Any) -> None:
        self._report("val", self.trainer.validate(verbose=False, **kwargs)[0])

    def test(self, verbose: bool, **kwargs: Any) -> None:
        self._report("test", self.trainer.test(verbose=False, **kwargs)[0])

    def _report(self, split: str, scores: Any) -> None:
        if f"{split}/mAP" in scores:
            print_columns({"score": scores}, scores)
        else:
            log.warning(f"Nothing was scored: not every query of the {split} split has relevant_windows.")
