"""What every model shares: Lightning's steps, scoring, checkpoints and `retrieve()`."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np
import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.utilities.model_helpers import _restricted_classmethod
from numpy.typing import ArrayLike
from torch import Tensor

from vmr_zoo.components.words import WordEmbedding
from vmr_zoo.data.arrays import as_features
from vmr_zoo.data.datamodule import MomentDataModule, Needs
from vmr_zoo.data.samples import NO_FEATURES, Preprocessing, collate
from vmr_zoo.errors import InputError, require
from vmr_zoo.losses.targets import clip_targets
from vmr_zoo.metrics.evaluator import HEADLINE, score
from vmr_zoo.models.checkpoint import Stamp, read_checkpoint
from vmr_zoo.models.decoding import answers
from vmr_zoo.models.divergence import DivergenceWatch
from vmr_zoo.models.saved import SavedModel
from vmr_zoo.models.tally import Ratios, Results, Tally
from vmr_zoo.models.windowing import in_windows
from vmr_zoo.types import Annotation, Answer, Batch, Moment, Prediction


def check_trainer(trainer: Trainer) -> None:
    """Refuse settings under which scores would be wrong."""
    require(
        trainer.precision in ("32-true", "bf16-mixed", "16-mixed"),
        f"Times must stay in float32. Use precision 32-true, bf16-mixed or 16-mixed, not {trainer.precision}.",
    )


def _check_duration(duration: float) -> None:
    require(0 < duration < math.inf, f"duration must be positive, in seconds, but is {duration}.")


class MomentModel(LightningModule, ABC):
    """The base of every model. A subclass gives `forward`, `losses` and `configure_optimizers`.

    Its constructor takes plain values only and calls `save_hyperparameters()`, so that a checkpoint loads with
    no other argument.

    Args:
        video_dim: The width of a clip's features. With 0 the model is blind, and none are read.
        text_dim: The width of a word's features. With 0 none are read, and the model has the sentence alone.

    Attributes:
        supervised: Whether training reads the windows. If not, a training batch has none.
        needs_checkpoint: False if `prepare` is all the training that the model needs.
        preprocessing: How the training data was prepared. `retrieve()` does the same.
        longest_video: The longest training video, in seconds. It is the length of `retrieve()`'s windows.
        inference_settings: The constructor arguments that may differ from a checkpoint's.
    """

    supervised: ClassVar[bool] = True
    needs_checkpoint: ClassVar[bool] = True
    inference_settings: ClassVar[tuple[str, ...]] = ()

    def __init__(self, video_dim: int = 0, text_dim: int = 0) -> None:
        super().__init__()
        self.video_dim, self.text_dim = video_dim, text_dim
        self.preprocessing = Preprocessing()
        self.longest_video: float | None = None
        self._tally = Tally()
        self._divergence = DivergenceWatch()

    @abstractmethod
    def forward(self, batch: Batch) -> Prediction:
        """Ranked spans in seconds. It must not read the batch's labels."""

    @abstractmethod
    def losses(self, batch: Batch) -> dict[str, Tensor]:
        """The weighted terms by name. Their sum is minimised, and each is logged."""

    def prepare(self, records: Sequence[Annotation]) -> None:
        """Learn what the training records tell at a glance: here, the vocabulary of each `WordEmbedding`.

        Training on a `MomentDataModule` calls it first. What a checkpoint has restored stays as it is.
        """
        for module in self.modules():
            if isinstance(module, WordEmbedding) and not module.vocabulary:
                module.build(record.query for record in records)

    def retrieve(
        self,
        video: ArrayLike | Tensor | None,
        text: str | ArrayLike | Tensor,
        duration: float,
        sentence: str = "",
        long_videos: Literal["pool", "windows"] = "pool",
    ) -> list[Moment]:
        """Find the moments of one video that one sentence describes, best first.

        Args:
            video: (clips, video_dim) features as extracted, with the streams joined in the training order. A
                blind model ignores it.
            text: The sentence, or for a model trained on text features, its (words, text_dim) features.
            duration: The video's length in seconds.
            sentence: The sentence, where `text` is its features and the model reads both, as DDCNet does.
            long_videos: For a video longer than those of training. "pool" reads it in one pass, pooled to the
                training data's `max_clips`. "windows" covers it with overlapping windows of `longest_video`, and merges
                their answers, which finds short moments in hours of video.
        """
        require(long_videos in ("pool", "windows"), f'long_videos must be "pool" or "windows", not {long_videos!r}.')

        def find(clips: ArrayLike | Tensor | None, seconds: float) -> list[Moment]:
            with self.one_query(clips, text, seconds, sentence) as batch:
                return answers(batch, self(batch))[0].moments

        if long_videos == "pool" or not (self.video_dim and self.needs_checkpoint):
            return find(video, duration)
        if self.longest_video is None:
            raise InputError("Set model.longest_video to the windows' length. Training on a MomentDataModule does.")
        clips = as_features(video, "video")
        _check_duration(duration)
        clip_seconds = self.preprocessing.covered(Annotation(0, "given", "", duration), clips) / len(clips)
        return in_windows(find, clips, duration, clip_seconds, self.longest_video)

    @_restricted_classmethod
    def load_from_checkpoint(cls, checkpoint_path: Any, *args: Any, **kwargs: Any) -> Self:
        """Lightning's, with a clear message for a local file that is truncated, newer, or of another model."""
        if isinstance(checkpoint_path, str | PathLike) and "://" not in str(checkpoint_path):
            held = read_checkpoint(Path(checkpoint_path).expanduser())[0].model
            fits = held in (x.__name__ for x in cls.__mro__)
            require(fits, f"{checkpoint_path} holds a {held}, not a {cls.__name__}. vmr_zoo.load() opens any model.")
        return super().load_from_checkpoint(checkpoint_path, *args, **kwargs)

    def save_pretrained(self, folder: str | PathLike[str]) -> None:
        """Write `model.safetensors` and `config.json` into a new folder, which `vmr_zoo.load` opens."""
        weights = self.state_dict()
        words = {name: [*x.vocabulary] for name, x in self.named_modules() if isinstance(x, WordEmbedding)}
        for name in words:
            del weights[f"{name}._extra_state"]
        SavedModel(self.stamp, dict(self.hparams), words, weights).write(Path(folder).expanduser())

    @property
    def stamp(self) -> Stamp:
        return Stamp(type(self).__name__, self.preprocessing, self.longest_video)

    @stamp.setter
    def stamp(self, stamp: Stamp) -> None:
        self.preprocessing, self.longest_video = stamp.preprocessing, stamp.longest_video

    @contextmanager
    def one_query(
        self, video: ArrayLike | Tensor | None, text: str | ArrayLike | Tensor, duration: float, sentence: str
    ) -> Iterator[Batch]:
        """The arguments of `retrieve()` as a batch, with the model in evaluation mode and no gradients."""
        video = as_features(video, "video") if self.video_dim else NO_FEATURES
        sentence, text = (text, NO_FEATURES) if isinstance(text, str) else (sentence, as_features(text, "text"))
        self.check_query(sentence, text.numel() > 0)
        self.check_widths(video.shape[1], text.shape[1] or self.text_dim)
        require(
            self.dtype == torch.float32, f"Keep the model in float32, not {self.dtype}. Use torch.autocast for speed."
        )
        _check_duration(duration)
        sample = self.preprocessing(Annotation(0, "given", sentence, float(duration)), video, text)
        batch = collate([sample]).to(self.device)

        modes = {module: module.training for module in self.modules()}
        try:
            self.eval()
            with torch.no_grad():
                yield batch
        finally:
            for module, training in modes.items():
                module.training = training

    def check_settings(self, positive: Sequence[str]) -> None:
        """Refuse a constructor argument that is negative or NaN, or is 0 and among `positive`."""
        for name, value in self.hparams.items():
            if isinstance(value, int | float):
                require(value >= 0, f"{name} must not be negative, but is {value}.")
                require(value > 0 or name not in positive, f"{name} must be positive.")

    def check_query(self, sentence: str, has_features: bool) -> None:
        """Refuse a query that `retrieve()` was given in a form that the model cannot read."""
        if self.text_dim:
            require(has_features, f"The model was trained on text features. Give them as (words, {self.text_dim}).")
        elif any(isinstance(module, WordEmbedding) for module in self.modules()):
            require(bool(sentence.strip()), "The model reads the words themselves. Give the sentence as a string.")

    def check_widths(self, video_dim: int, text_dim: int) -> None:
        """Refuse features of another width than those that the model reads."""
        require(
            self.video_dim in (0, video_dim) and self.text_dim in (0, text_dim),
            f"The model takes video features of width {self.video_dim} and text features of width "
            f"{self.text_dim}, but got {video_dim} and {text_dim}. Use the features it was trained on.",
        )

    def setup(self, stage: str) -> None:
        check_trainer(self.trainer)
        if data := self._data:
            self.check_widths(self.video_dim and data.video_dim, self.text_dim and data.text_dim)

    def on_fit_start(self) -> None:
        if data := self._data:
            self.preprocessing = data.preprocessing
            self.longest_video = max(x.duration for x in data.dataset("train").annotations)
            self.prepare(data.dataset("train").annotations)
        require(
            all(module.vocabulary for module in self.modules() if isinstance(module, WordEmbedding)),
            "The model has no vocabulary. Train on a MomentDataModule, or first call model.prepare(training_records).",
        )

    def on_train_epoch_start(self) -> None:
        if data := self._data:
            seeds = np.random.SeedSequence([data.seed, self.current_epoch, self.global_rank])
            torch.manual_seed(int(seeds.generate_state(1)[0]))

    @property
    def needs(self) -> Needs:
        return Needs(self.video_dim > 0, self.text_dim > 0, self.supervised)

    @property
    def _data(self) -> MomentDataModule | None:
        data = getattr(self.trainer, "datamodule", None)
        return data if isinstance(data, MomentDataModule) else None

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.stamp.write(checkpoint)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.stamp = Stamp.read(checkpoint)

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor | None:
        return self.log_losses(self.losses(batch))

    def log_losses(self, terms: dict[str, Tensor]) -> Tensor:
        """Log the terms of a training step, and give their sum."""
        loss = torch.stack(list(terms.values())).sum()
        self.log_dict({f"train/{name}": term for name, term in {"loss": loss, **terms}.items()})
        self.watch(terms)
        if self.is_logging_step:
            self._divergence.check()
            # Logging it with prog_bar=True would wait for the device at every step.
            self.trainer.progress_bar_metrics["train/loss"] = loss.item()
        return loss

    def watch(self, terms: dict[str, Tensor]) -> None:
        """Note any term that is not finite. Of several updates in a step, show each before the next is made."""
        self._divergence.see(terms)

    @property
    def is_logging_step(self) -> bool:
        return self.trainer._logger_connector.should_update_logs

    def on_train_epoch_end(self) -> None:
        self._divergence.check_weights(self)  # Before anything is saved, however the epoch came to end.

    def on_validation_start(self) -> None:
        if self.trainer.state.fn == "fit":
            self._divergence.check_weights(self)

    @property
    def results(self) -> Results:
        """Each query of the latest validation, test or prediction pass, with its answer, from all processes."""
        return self._tally.results

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        ratios = {}
        if not self.supervised:  # Its loss can choose a checkpoint where there are no windows to score against.
            ones = torch.ones_like(batch.duration)
            ratios["loss"] = sum(self.losses(batch).values()) * ones, ones
        self._answer(batch, ratios)

    def test_step(self, batch: Batch, batch_idx: int) -> None:
        self._answer(batch, {})

    def predict_step(self, batch: Batch, batch_idx: int) -> list[Answer]:
        return self._answer(batch, {})

    def on_validation_epoch_start(self) -> None:
        self._tally = Tally()

    on_test_epoch_start = on_predict_epoch_start = on_validation_epoch_start

    def on_validation_epoch_end(self) -> None:
        self._log_scores("val")

    def on_test_epoch_end(self) -> None:
        self._log_scores("test")

    def on_predict_epoch_end(self) -> None:
        self._gather()

    def _answer(self, batch: Batch, ratios: Ratios) -> list[Answer]:
        prediction = self(batch)
        if prediction.kept is not None:
            groups = {"clips-kept": batch.video_mask}
            if batch.window_mask.any():
                groups["true-clips-kept"] = clip_targets(batch).foreground
            ratios = {**ratios, **{name: (100 * (prediction.kept & x).sum(1), x.sum(1)) for name, x in groups.items()}}
        found = answers(batch, prediction)
        self._tally.add(batch.annotations, found, ratios)
        return found

    def _gather(self) -> None:
        if self.trainer.world_size > 1:
            self._tally.gather()

    def _log_scores(self, split: str) -> None:
        self._gather()
        values, results = self._tally.ratios, self.results
        if all(annotation.windows for annotation, _ in results):
            scores = score(results)
            values |= {name: value for name in HEADLINE if (value := scores.get(name)) is not None}
        for name, value in values.items():
            self.log(f"{split}/{name}", value, prog_bar=name in ("R1@0.5", "mAP"))
