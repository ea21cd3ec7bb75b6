"""`fit`, `validate`, `test` and `predict`: LightningCLI, with run folders and a checkpoint for every score."""

import json
import logging
from argparse import SUPPRESS
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, Self

import yaml
from jsonargparse import set_parsing_settings
from lightning import Trainer
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI

from vmr_zoo.data import MomentDataModule, QVHighlights
from vmr_zoo.data.mixture import Data, with_absolute_paths
from vmr_zoo.data.transforms import transform_settings
from vmr_zoo.errors import InputError, require
from vmr_zoo.imports import add_trust_option, guarded, resolve, strictly
from vmr_zoo.internals import keep_batch_counts_whole, vetting_imports
from vmr_zoo.io.migrations import CONFIG_VERSION
from vmr_zoo.metrics.scoring import HEADLINE
from vmr_zoo.metrics.tables import print_scores_by_dataset
from vmr_zoo.models import MomentModel
from vmr_zoo.models.callbacks import check_leaks, check_precision
from vmr_zoo.ops.memory import keeping_freed_memory
from vmr_zoo.parts import construct, parameters
from vmr_zoo.settings import WIDTHS, checked, completed, flattened, is_part
from vmr_zoo.training import runs
from vmr_zoo.training.callbacks.checkpoints import LOSS
from vmr_zoo.training.callbacks.predictions import write_submission
from vmr_zoo.training.callbacks.progress import ending_on_sigterm
from vmr_zoo.training.callbacks.record import Fingerprints
from vmr_zoo.training.callbacks.tracking import WandbSettings
from vmr_zoo.training.choosing import default_checkpoint
from vmr_zoo.training.corpus import CorpusSearch
from vmr_zoo.training.devices import MIXED, forks_onto_gpus, supported_precision, usable_accelerator
from vmr_zoo.training.layers import Layers
from vmr_zoo.training.messages import BriefParser, ModelHelp, quiet_lightning
from vmr_zoo.training.optimizers import override_optimizers
from vmr_zoo.training.restoring import StartingPoint, check_plugins, plugins_in
from vmr_zoo.training.resuming import check_resumable, check_seed
from vmr_zoo.training.run import Run

log = logging.getLogger(__name__)


class RecipeCLI(LightningCLI):
    """Parses one command line into `config`. `prepare` builds the data, the model and the trainer, and `execute` runs.

    Attributes:
        settings: The model's, as far as a layer or the checkpoint gives them.
        start: The checkpoint or saved model that the command starts from, if any.
    """

    model: MomentModel
    datamodule: Data

    def __init__(self, command: str, flags: Sequence[str]) -> None:
        self.command, self.flags, self.layers = command, list(flags), Layers(flags)
        self.start: StartingPoint | None = None
        keep_batch_counts_whole()
        set_parsing_settings(instantiate_subclass_spec_in_any=False)  # A part within a part stays a plain value.
        with quiet_lightning(), self.layers.trust():
            super().__init__(
                datamodule_class=MomentDataModule,
                args=self.layers.for_parser,
                run=False,  # With subcommands, a checkpoint would override `--model.*` flags in silence.
                seed_everything_default=0,
                save_config_callback=None,
                auto_configure_optimizers=False,
                load_from_checkpoint_support=False,  # Models save plain constructor arguments themselves.
                parser_kwargs={"prog": f"vmr-zoo {command}"},
                parser_class=BriefParser,
            )

    def prepare(self) -> Self:
        with quiet_lightning():
            self.choose_device()
            self.open()
            self.choose_precision()
            self.choose_monitor()
            self.choose_optimizers()
            self.start_run()
        return self

    def open(self) -> None:
        """The steps that write nothing: from the config to the data, and to the model with its weights."""
        with self.layers.trust(), strictly(self.config.strict):
            self.complete_transforms()
            self.choose_checkpoint()
            with guarded(self.start is not None):
                self.choose_settings()
                self.build_data()
                if self.start:
                    self.start.check_needs_no_unit(self.datamodule)
                    self.start.check_needs_no_names(self.datamodule)
                self.build_model()
                self.restore()

    def execute(self) -> Self:
        options = {name: self.config_init[name] for name in self._options}
        options |= {"verbose": False} if "verbose" in options else {}
        if self.start and not self.start.stored.is_checkpoint:
            options["ckpt_path"] = None  # A saved model's weights are in place already.
        tracking = self.run.tracking if self.trainer.is_global_zero else None
        with (
            quiet_lightning(),
            ending_on_sigterm(self.trainer),
            keeping_freed_memory(self.trainer.strategy.root_device.type == "cpu"),
            tracking.session() if tracking else nullcontext(),
        ):
            results = getattr(self.trainer, self.command)(self.model, datamodule=self.datamodule, **options)
            if self.command == "predict" and isinstance(self.datamodule, QVHighlights):
                write_submission(self.trainer, self.datamodule, self.run.folder)
            elif self.command == "predict" and any(isinstance(x, QVHighlights) for x in self.datamodule.members):
                log.warning(
                    "For QVHighlights' submission.zip, give its --data.root alone, and the model's --ckpt_path."
                )
        if self.command in ("validate", "test") and self.trainer.is_global_zero:
            (split,) = self.datamodule.splits(self.command)
            if results and any(f"{split}/{name}" in results[0] for name in self.model.reported_metrics):
                print_scores_by_dataset(results[0], split, self.datamodule.scored_names)
            else:
                log.warning(f"Nothing was scored: no query of the {split} split has relevant_windows.")
        return self

    # Parsing

    def add_core_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_lightning_class_args(Trainer, "trainer")
        parser.set_defaults({"trainer.devices": 1, "trainer.enable_model_summary": False})
        model = (
            "Its class. --model.NAME changes a setting, --model.PART.NAME one of a part, and --print_config lists all."
        )
        parser.add_argument("--model", type=_as_given, help=model)
        explained = self.layers.model_class if self.layers.has_model else MomentModel
        explain = "Explain the arguments of a model or a part. By default, of the recipe's model."
        parser.add_argument("--model.help", action=ModelHelp, const=explained, help=explain)
        parser.add_lightning_class_args(MomentDataModule, "data", subclass_mode=True)

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument("--recipe", type=str | None, help="The name by which this recipe finds its runs.")
        parser.add_argument("--monitor", default="val/mAP", help="The score that chooses best.ckpt.")
        parser.add_argument("--format_version", type=int, default=CONFIG_VERSION, help="Of this config file.")
        parser.add_argument("--init_from", type=str | None, help="A checkpoint or saved model that `fit` starts from.")
        freeze = "Modules that `fit` keeps as they are, such as '[network.embedding]'."
        parser.add_argument("--freeze", type=list[str] | None, help=freeze)
        add_trust_option(parser, default=SUPPRESS)  # `Layers` reads it.
        strict = "Allow the zoo's parts alone, whatever a config or a flag names."
        parser.add_argument("--strict", type=bool, nargs="?", const=True, default=False, help=strict)
        corpus = "Also put each query to all of the split's videos, of which the model reads a shortlist of this many."
        parser.add_argument("--corpus", type=int, nargs="?", const=10, default=0, help=corpus)
        compiled = "Compile the model's steps. That takes minutes, and pays in a long run on a GPU."
        parser.add_argument("--compile", type=bool, nargs="?", const=True, default=False, help=compiled)
        parser.add_argument("--wandb", type=WandbSettings, default=WandbSettings())
        parser.add_optimizer_args()
        parser.add_lr_scheduler_args()
        self._options = parser.add_method_arguments(Trainer, self.command, skip={*self.subcommands()[self.command]})

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        """For `--print_config` the parser gets the model whole. A run's settings wait for its checkpoint."""
        if self.layers.has_model and self.layers.is_flagged("print_config"):
            self.choose_settings()
            whole = completed(self.layers.model_class, self.settings)
            model = json.dumps({"class_path": self.layers.model_path, "init_args": whole})
            args = [*args, f"--model={model}", f"--format_version={CONFIG_VERSION}"]
        with vetting_imports(resolve) if self.layers.has_stored else nullcontext():
            super().parse_arguments(parser, args)
        require(0 <= (seed := self.config.seed_everything) < 2**32, f"The seed must be in 0 to 2**32 - 1, not {seed}.")
        self.layers.check_order()
        require(self.command == "fit" or not self.layers.is_flagged("freeze"), "--freeze is for fit.")
        self.config.freeze = self.config.freeze and sorted(set(self.config.freeze))

    def instantiate_classes(self) -> None:
        """Building waits for `prepare`. Only the paths are settled here."""
        trainer, data = self.config.trainer, self.config.data
        trainer.default_root_dir = str(Path(trainer.default_root_dir or "runs").expanduser())
        if data.get("init_args.root"):
            for name, value in with_absolute_paths(vars(data.init_args)).items():
                data.init_args[name] = value
            if self.command != "fit" and data.init_args.get("weights") and not isinstance(data.init_args.root, list):
                data.init_args.weights = None  # A mixture's config may score one of its data sets.

    # The steps

    def choose_device(self) -> None:
        """Scoring takes minutes on a CPU, so it does without a recipe's GPU. The config keeps what was asked for."""
        insists = self.command == "fit" or self.layers.is_chosen("trainer.accelerator")
        wanted, devices, strategy = (self.config.trainer[name] for name in ("accelerator", "devices", "strategy"))
        self._forks = forks_onto_gpus(wanted, devices, strategy)
        self.accelerator = "cuda" if self._forks else usable_accelerator(wanted, insists, devices)

    def complete_transforms(self) -> None:
        """With their defaults, which may change, so that runs are stored and found by what they did."""
        if (given := self.config.data.get("init_args.transforms")) is not None:
            self.config.data.init_args.transforms = transform_settings(given) or None

    def choose_checkpoint(self) -> None:
        """Its model and features replace the recipe's, but not the user's choices."""
        config, layers = self.config, self.layers
        if self.command != "fit" and not layers.is_flagged("ckpt_path"):
            config.ckpt_path = default_checkpoint(config, layers, self.build_data)
        if self.command != "fit" and not config.ckpt_path and layers.model_class.needs_checkpoint:
            log.warning("ckpt_path is null, so these are the answers of an untrained model.")
        require(
            not (config.ckpt_path and layers.is_flagged("init_from")),
            "--init_from starts a new `fit`, and a ckpt_path resumes or scores an old one. Give just one of them.",
        )
        if path := config.ckpt_path or (self.command == "fit" and config.init_from):
            self.start = StartingPoint(path, layers, fine_tuning=not config.ckpt_path)
            self.start.adopt_features(config.data, layers)
            if layers.is_chosen("seed_everything"):
                check_seed(self.start, config.seed_everything)
            config["ckpt_path" if config.ckpt_path else "init_from"] = str(Path(path).resolve())
            if self.command == "fit" and config.ckpt_path:
                check_resumable(self.start, config)

    def choose_settings(self) -> None:
        """A flag must suit the checkpoint's parts, if there is one, and need not suit the recipe's."""
        layers = self.layers
        settings = self.start.model_settings(layers, self.config.data) if self.start else layers.model_settings()
        self.settings = checked(layers.model_class, settings, "--model.")

    def build_data(self) -> Data:
        try:
            self.config_init = self.parser.instantiate(self.config)
        except ValueError as error:  # jsonargparse buries a constructor's refusal under a dump of all the settings.
            raise InputError(str(error.__cause__ or error)) from error
        self.datamodule = self.config_init.data
        return self.datamodule

    def build_model(self) -> None:
        """Features are opened only for a model that takes their width."""
        cls, data = self.layers.model_class, self.datamodule
        if self.start:
            widths = self.start.widths(cls, data, self.config.data)
        else:
            widths = {x: getattr(data, x) for x in WIDTHS if x in parameters(cls)}
        try:
            self.model = construct(cls, self.settings | widths)
        except ValueError as error:  # Such as torch's refusal of a dropout rate.
            raise InputError(str(error)) from error
        if self.config.compile:
            self.model.compile_steps()
        if self.command == "fit" and (names := self.config.freeze):
            self.model.freeze_parts(*names)
            if not self.start:
                log.warning(f"With no --init_from, the frozen {', '.join(names)} will keep untrained weights.")
        if self.start:
            self.model.metadata = self.start.metadata(self.model)  # It bears on what the model needs.
        self.datamodule.needs = self.model.needs
        self.datamodule.setup(self.command)

    def restore(self) -> None:
        if self.start:
            self.start.restore(self.model, self.datamodule, self.command)
        check_plugins(self.model, self.datamodule, self.command)
        check_leaks(self.model, self.datamodule, self.command, validates=self.config.trainer.limit_val_batches != 0)

    def choose_precision(self) -> None:
        """A recipe's mixed precision gives way to what the weights were trained in, and to what the machine can do."""
        trainer, start = self.config.trainer, self.start
        is_recipes = not (self.layers.is_chosen("trainer.precision") or self.layers.has_stored)
        if trainer.precision in MIXED and is_recipes and start and not (start.fine_tuning or start.precision in MIXED):
            log.info(f"{start.path} records no training in mixed precision, so the run uses 32-true.")
            trainer.precision = self.config_init.trainer.precision = "32-true"
        supported = trainer.precision if self._forks else supported_precision(trainer.precision, self.accelerator)
        if supported != trainer.precision and not self.layers.is_flagged("trainer.precision"):
            log.info(f"This machine has no fast {trainer.precision}, so the run uses {supported}.")
            trainer.precision = self.config_init.trainer.precision = supported

    def choose_monitor(self) -> None:
        """One that the data can give. Without labels there are no scores, and only weak supervision has a loss."""
        if self.command != "fit" or self.config.monitor == LOSS:
            return
        data, named = self.datamodule, self.config.monitor.removeprefix("val/")
        if not any(x.is_labelled for x in data.dataset("val").annotations):
            problem = "No validation query has relevant_windows"
            require(not self.model.supervised, f"{problem}, so no checkpoint can be chosen.")
            require(
                not self.layers.is_flagged("monitor"), f"{problem}, so only --monitor {LOSS} can choose a checkpoint."
            )
            log.info(f"{problem}, so {LOSS} chooses {runs.BEST}.")
            self.config.monitor = LOSS
        elif (main := data.main_metric) and named in HEADLINE and named not in (main, *data.metrics):
            problem = f"This data set does not report {named}"
            require(not self.layers.is_flagged("monitor"), f"{problem}. Give --monitor val/{main}.")
            log.info(f"{problem}, so val/{main} chooses {runs.BEST}.")
            self.config.monitor = f"val/{main}"

    def choose_optimizers(self) -> None:
        """LightningCLI's `--optimizer` and `--lr_scheduler` take the place of the model's own."""
        if self.command != "fit":
            return
        optimizer = self.config.get("optimizer")
        require(
            not (optimizer and (self.layers.is_flagged("model.lr") or self.layers.is_flagged("model.optimizer"))),
            "--optimizer replaces the model's optimiser, so give its settings as --optimizer.lr and the like.",
        )
        override_optimizers(self.model, optimizer, self.config.get("lr_scheduler"))

    def start_run(self) -> None:
        """Make the run's folder and its trainer, and write its config."""
        config, hparams = self.config.clone(), self.model.hparams
        config.format_version = CONFIG_VERSION
        if not config.freeze:
            config.pop("freeze")  # A report then groups the run with those of releases that had no such flag.
        if self.command == "fit":
            config.ckpt_path = None  # A resumed run's config repeats the whole of it.
        # A plug-in stays as it was asked for, with the path of any checkpoint that it takes its weights from.
        plugins, whole = plugins_in(hparams), completed(type(self.model), self.settings)
        whole |= {name: hparams[name] for name in whole if is_part(hparams.get(name)) and name not in plugins}
        init_args = {name: x for name, x in whole.items() if name in hparams or name in self.settings}
        config.model = {"class_path": self.layers.model_path, "init_args": json.loads(json.dumps(init_args))}
        text = self.parser.dump(config, skip_unset=False)
        settings = flattened(yaml.safe_load(text)) | flattened({name: hparams[name] for name in plugins}, "model")

        hashes = Fingerprints.of(self.model, self.datamodule, self.command)
        self.run = Run([self.command, *self.flags], self.config_init, settings, hashes, self.start, self._corpus())
        try:
            chosen = {"accelerator": self.accelerator} if isinstance(self.accelerator, str) else {}
            self.trainer = self.instantiate_trainer(**self.run.trainer_arguments(), **chosen)
            check_precision(self.trainer)
        except Exception:
            self.run.abandon()
            raise
        if self.trainer.is_global_zero:
            self.run.write_config(text)

    def _corpus(self) -> CorpusSearch | None:
        if not (shortlist := self.config.corpus):
            return None
        require(shortlist > 0, f"--corpus is the number of videos to shortlist, and cannot be {shortlist}.")
        require(self.command != "fit", "--corpus is for validate, test and predict.")
        if not isinstance(data := self.datamodule, MomentDataModule):
            raise InputError("--corpus searches one data set. Give one --data.root, and the model's --ckpt_path.")
        return CorpusSearch(self.model, data, data.splits(self.command)[0], shortlist)


def _as_given(model: Any) -> Any:
    """Under a type hint, jsonargparse would take the model's parts for classes of its own to build."""
    return json.loads(model) if isinstance(model, str) and model.startswith("{") else model
