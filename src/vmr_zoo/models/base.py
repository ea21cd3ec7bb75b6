"""The base class of every model."""

import logging
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from inspect import currentframe
from itertools import groupby
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np
import torch
from lightning import Callback, LightningModule
from lightning.pytorch.utilities.parsing import AttributeDict
from numpy.typing import ArrayLike
from torch import Tensor, nn
from torch.optim import Optimizer

from vmr_zoo.components.cues import TakesCosine
from vmr_zoo.components.denoiser import Denoised
from vmr_zoo.components.freezing import freeze_named, hold_statistics
from vmr_zoo.components.plugins import DenoiserPlugin
from vmr_zoo.components.words import WordEmbedding
from vmr_zoo.data.arrays import as_features
from vmr_zoo.data.crops import whole_up_to
from vmr_zoo.data.matcher import Matcher
from vmr_zoo.data.mixed import SplitDataset, dataset_of
from vmr_zoo.data.mixture import Data
from vmr_zoo.data.provenance import TrainingData
from vmr_zoo.data.samples import NO_FEATURES, Needs, Preprocessing, collate
from vmr_zoo.errors import InputError, require
from vmr_zoo.files import read_mapping
from vmr_zoo.internals import class_only_method, is_first_process, is_logging_step, log_again
from vmr_zoo.io.checkpoints import Metadata, StoredModel, read_checkpoint, write_saved
from vmr_zoo.metrics import Evaluator
from vmr_zoo.metrics.scoring import HEADLINE
from vmr_zoo.models.callbacks import CALLBACKS
from vmr_zoo.models.compiling import Compiler, Result
from vmr_zoo.models.long_videos import ChunkedVideo
from vmr_zoo.models.optimizers import ScheduledAdamW
from vmr_zoo.parts import Part, build, is_a
from vmr_zoo.postprocessing import Chunking, PostProcessor
from vmr_zoo.postprocessing.answers import answers
from vmr_zoo.settings import ShortNames, changed, differences, of_constructor
from vmr_zoo.tokens import tokenize
from vmr_zoo.types import TVSUM_MAP, YOUTUBE_MAP, Annotation, Answer, Batch, Moment, Prediction, Sample
from vmr_zoo.vectors import own_cosines

_OF_TRAINING = "optimizer", "loss", "dropout", "input_dropout", "gradient_clip", "alternate"  # No answer rests on them.

log = logging.getLogger(__name__)


class MomentModel(LightningModule):
    """The base of every model: Lightning's steps, `retrieve()`, and the ways to and from disk.

    A subclass either writes `forward`, `losses` and `configure_optimizers`, or is assembled from parts as the zoo's
    models are. It then sets `network`, `loss` and `postprocessor`, and writes `predict_from`. Either way, its
    constructor takes plain values or parts, and saves them, so that a checkpoint loads with no other argument.

    Args:
        video_dim: The width of a clip's features. With 0 the model is blind, and none are read.
        text_dim: The width of a word's features. With 0 none are read, and the model has the sentence alone.

    Attributes:
        supervised: Whether training reads the ground-truth windows. If not, a training batch has none.
        needs_checkpoint: False if `prepare` is all the training that the model needs.
        inference_settings: The settings that may differ from a checkpoint's, with all that lies below them.
        short_names: The flat names that lead to settings of its parts, such as `lr`.
        denoiser: A noise mask in front of the network, if there is one.
        evaluator: It scores each validation and test pass. Add a metric with `model.evaluator.add(name, metric)`.
        longest_video: The longest training video or crop, in seconds. A much longer video is read in chunks.
        trained_on: The streams, text features and queries of training, against which other data is checked.
        matcher: A linear match of sentences and clips that was fitted to the training data, for long videos.
    """

    supervised: ClassVar[bool] = True
    needs_checkpoint: ClassVar[bool] = True
    inference_settings: ClassVar[tuple[str, ...]] = ("postprocessor", "denoiser.denoiser.threshold")
    short_names: ClassVar[ShortNames] = {}

    network: Any
    loss: Any
    postprocessor: PostProcessor

    def __init__(self, video_dim: int = 0, text_dim: int = 0) -> None:
        super().__init__()
        self.video_dim, self.text_dim = video_dim, text_dim
        self.denoiser: DenoiserPlugin | None = None
        self.evaluator = Evaluator()
        self.metadata = Metadata(type(self).__name__, Preprocessing(), None)
        self._settings = AttributeDict()
        self._warned: set[str] = set()
        self._compiler: Compiler | None = None

    # Assembling a model from parts

    def save_settings(self) -> AttributeDict:
        """`save_hyperparameters()` for a constructor that takes parts, or `**short_names`.

        Returns:
            The constructor's arguments, in which each part is complete, and ready for `vmr_zoo.parts.build`.
        """
        settings, stored = of_constructor(self, currentframe().f_back)  # type: ignore[union-attr,arg-type]
        self._settings = AttributeDict(settings)
        self.hparams.clear()
        super().save_hyperparameters(stored)
        return self._settings

    def save_hyperparameters(self, *args: Any, frame: Any = None, **options: Any) -> None:
        """As Lightning's. After `save_settings`, which has saved a subclass's arguments too, it can only `ignore`."""
        args = (dict(self.hparams),) if self._settings else args
        super().save_hyperparameters(*args, frame=frame or currentframe().f_back, **options)  # type: ignore[union-attr]

    def put_in_front(self, denoiser: Part | None, **offered: Any) -> None:
        """Build the noise mask before the network, if any. It takes the model's sizes, and what else is `offered`."""
        if denoiser is not None:
            defaults = {name: x for name, x in self._settings.items() if name not in ("layer", "denoiser")}
            sizes = {"video_dim": self.video_dim, "text_dim": self.text_dim, "defaults": defaults | offered}
            self.denoiser = plugin = build(denoiser, DenoiserPlugin, **sizes)
            if "denoiser" in self.hparams:
                self.hparams["denoiser"] = self.hparams["denoiser"] | {"init_args": plugin.settings}

    def warn_of_unused(self, reason: str, *names: str) -> None:
        """Name those of these settings that were changed from their defaults, although they can have no effect."""
        if unused := changed(type(self), self._settings, names):
            self.warn_once([f"{reason}, so these settings have no effect: {', '.join(unused)}."])

    # From a batch to its moments, and to its losses

    def forward(self, batch: Batch) -> Prediction:
        """Ranked spans in seconds. It must not read the batch's labels."""
        batch, denoised = self.denoised(batch)
        prediction = self.predict_from(self.outputs(batch), batch)
        return prediction if denoised is None else replace(prediction, kept=denoised.kept)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        """The weighted terms by name. Their sum is minimised, and each is logged."""
        batch, denoised = self.denoised(batch)
        terms = self.losses_from(self.outputs(batch, for_loss=True), batch)
        of_mask = self.denoiser.losses(batch, denoised) if self.denoiser and denoised else {}
        return terms | {name: terms.get(name, 0) + term for name, term in of_mask.items()}

    def denoised(self, batch: Batch) -> tuple[Batch, Denoised | None]:
        """The batch with the `gate` of the noise mask in front, and that mask's output."""
        if self.denoiser is None:
            return batch, None
        denoised = self.denoiser(batch)
        return replace(batch, gate=denoised.gate), denoised

    def outputs(self, batch: Batch, for_loss: bool = False) -> Any:
        """The network's output. With `for_loss`, it includes what only the losses read."""
        if not hasattr(self, "network"):
            raise NotImplementedError(f"{type(self).__name__} needs a `forward` and `losses`, or a `network`.")
        return self.network(batch, for_loss)

    def predict_from(self, output: Any, batch: Batch) -> Prediction:
        """Hand the network's candidate spans to the post-processor."""
        raise NotImplementedError(f"{type(self).__name__} needs a `forward`, or a `network` and `predict_from`.")

    def losses_from(self, output: Any, batch: Batch) -> dict[str, Tensor]:
        """The terms of `loss`."""
        return checked_terms(self.loss(output, batch))

    # Speed

    def compile_steps(self, **options: Any) -> None:
        """Have a trainer's steps run `losses` and `forward` compiled, as `--compile` does. `retrieve()` stays as it is.

        Args:
            options: Those of `torch.compile`.
        """
        self._compiler = Compiler(options)

    @property
    def steps_are_compiled(self) -> bool:
        return self._compiler is not None

    def run(self, method: Callable[[Batch], Result], batch: Batch) -> Result:
        """Call one of the model's methods within a trainer's step, compiled if the steps are."""
        if self._compiler:
            return self._compiler(method, batch)
        with casting_once():
            return method(batch)

    # A video of any length

    @property
    def whole_up_to(self) -> float:
        """The seconds of the longest video that is read in one pass."""
        if not (self.video_dim and self.needs_checkpoint and self.longest_video):  # It has learned no length.
            return math.inf
        return whole_up_to(self.preprocessing.chunk_seconds or self.longest_video, self.longest_video)

    def read(self, batch: Batch) -> Iterator[tuple[Batch, Prediction]]:
        """The predictions for a batch, in parts that keep its order. A long video is a part of its own."""
        samples = batch.samples or []
        if not any(map(self._chunking, samples)):
            yield batch, self.run(self._answer, batch)
            return
        for chunking, group in groupby(samples, self._chunking):
            if chunking:
                yield from (self._read(x, chunking) for x in group)
            else:
                yield (part := collate([*group]).to(self.device)), self(part)

    def _answer(self, batch: Batch) -> Prediction:
        return self(batch)

    def clip_fit(self, batch: Batch) -> Tensor | None:
        """(batch, clips): how well each clip fits the sentence, by a cheap score that compares between videos.

        With the `matcher`, it chooses the chunks of a long video. With neither, the model's highlight scores do.
        """
        clips, sentence = batch.shared_space
        related = batch.sentence_vector is not None or (
            self.compares_features and self.preprocessing.related is not False
        )
        return own_cosines(clips, sentence) if related and clips.shape[-1] == sentence.shape[-1] else None

    def _chunking(self, sample: Sample) -> Chunking | None:
        if sample.unpooled is None or sample.annotation.duration <= self.whole_up_to:
            return None
        return Chunking(min(x for x in (self.preprocessing.chunk_seconds, self.longest_video) if x))

    def _read(self, sample: Sample, chunking: Chunking | None, with_saliency: bool = True) -> tuple[Batch, Prediction]:
        if chunking and len(sample.all_clips) > chunking.size(sample.clip_seconds):
            return ChunkedVideo(self, sample, chunking).answer(with_saliency)
        batch = collate([sample]).to(self.device)
        return batch, self(batch)

    def best_chunks(self, batch: Batch) -> Batch:
        """With no windows to crop around, a long video is trained on the chunk that fits its sentence best so far."""
        pairs = [(x, self._chunking(x)) for x in batch.samples or ()]
        if self.supervised or not any(chunking for _, chunking in pairs):
            return batch
        with self.evaluating():
            samples = [ChunkedVideo(self, x, chunking).best_chunk() if chunking else x for x, chunking in pairs]
        return collate(samples).to(self.device)

    # Training

    @property
    def needs(self) -> Needs:
        """What the DataModule must read for this model."""
        prepared, learns = self.preprocessing, self.needs_checkpoint and self.video_dim > 0
        reads = self.video_dim > 0, self.text_dim > 0, self.supervised
        return Needs(
            *reads,
            prepared.scale_text,
            prepared.clip_limit,
            cosine=self.compares_features,
            trained=prepared if learns and (self.trained_on or prepared.stream_dims) else None,
            whole_up_to=self.whole_up_to if self.longest_video or not learns else 0.0,
            scaled_video=prepared.scale_video,
        )

    @property
    def compares_features(self) -> bool:
        """Whether the model was asked to take the cosine of its video and text features."""
        inputs = self._settings.get("inputs") or {"init_args": self.hparams}
        return bool(inputs["init_args"].get("similarity_input"))

    @property
    def word_embeddings(self) -> dict[str, WordEmbedding]:
        return {name: x for name, x in self.named_modules() if isinstance(x, WordEmbedding)}

    @property
    def datamodule(self) -> Data | None:
        """The trainer's DataModule, if it is one of the zoo's."""
        data = getattr(self.trainer, "datamodule", None)
        return data if isinstance(data, Data) else None

    def prepare(self, records: Sequence[Annotation]) -> None:
        """Learn what the training records tell at a glance: here, the vocabulary of each `WordEmbedding`.

        Training on a `MomentDataModule` calls it first. What a checkpoint has restored stays as it is.
        """
        if self._settings and not self.word_embeddings:
            self.warn_of_unused("The model learns no word vectors", "inputs.vocabulary_size", "inputs.word_dim")
        for embedding in self.word_embeddings.values():
            if not embedding.vocabulary:
                embedding.build(record.query for record in records)

    def adapt(self, dataset: SplitDataset) -> None:
        """Renew what earlier training learned at a glance: here, each vocabulary grows by the new words.

        Training calls it before `prepare`, unless it resumes. What is frozen stays as it is.
        """
        for embedding in self.word_embeddings.values():
            if embedding.vocabulary:
                embedding.grow(record.query for record in dataset.annotations)

    def freeze_parts(self, *names: str) -> None:
        """Keep these modules as they are through training, with their vocabulary and statistics, as `--freeze` does.

        Args:
            names: As `named_modules()` gives them, such as "network.embedding".
        """
        freeze_named(self, names)

    def train(self, mode: bool = True) -> Self:
        hold_statistics(super().train(mode))
        return self

    def optimised_parts(self) -> list[nn.Module]:
        """The modules that each get an optimiser of their own."""
        return [self]

    def configure_optimizers(self) -> Any:
        require("optimizer" in self._settings, f"{type(self).__name__} needs a `configure_optimizers`.")
        optimizer, parts = self._settings.optimizer, self.optimised_parts()
        if is_a(optimizer, Optimizer):
            configs = [{"optimizer": build(optimizer, Optimizer, params=x.parameters())} for x in parts]
        else:
            configs = [build(optimizer, ScheduledAdamW)(self, x, len(parts)) for x in parts]
        return configs if len(configs) > 1 else configs[0]

    def configure_callbacks(self) -> list[Callback]:
        """Those that check the data, record it and notice divergence, unless the trainer has them already."""
        return [cls() for cls in self._missing_callbacks()]

    def setup(self, stage: str) -> None:
        require(not self._missing_callbacks(), "configure_callbacks must also return those of its base class.")

    def _missing_callbacks(self) -> list[type[Callback]]:
        present: list[Callback] = []
        with suppress(RuntimeError):  # It has no trainer.
            present = self.trainer.callbacks  # type: ignore[attr-defined]
        return [cls for cls in CALLBACKS if not any(isinstance(x, cls) for x in present)]

    def on_fit_start(self) -> None:
        if not self.training:  # As `vmr_zoo.load` leaves it. Lightning would train it with no dropout.
            self.train()
        if data := self.datamodule:
            if not self.trainer.ckpt_path:
                self.adapt(data.dataset("train").untransformed())
            self.prepare(data.dataset("train").annotations)
        require(
            all(x.vocabulary for x in self.word_embeddings.values()),
            "The model has no vocabulary. Train on a MomentDataModule, or first call model.prepare(training_records).",
        )

    def on_train_start(self) -> None:
        """A bare data loader shows its data only now."""
        if not (self.datamodule or self.trainer.ckpt_path) and (dataset := dataset_of(self.trainer.train_dataloader)):
            self.adapt(dataset.untransformed())

    def on_train_epoch_start(self) -> None:
        """Seed each epoch, so that a resumed run draws what the whole one would have."""
        if data := self.datamodule:
            seeds = np.random.SeedSequence([data.seed, self.current_epoch, self.global_rank])
            torch.manual_seed(int(seeds.generate_state(1)[0]))

    def training_step(self, batch: Batch, batch_idx: int) -> dict[str, Any] | None:
        return self.log_losses(self.run(self.losses, self.best_chunks(batch)))

    def manual_backward(self, loss: Tensor, *args: Any, **kwargs: Any) -> None:
        """Lightning leaves autocast on, which would lower the backward pass of what is kept in float32."""
        with torch.autocast(self.device.type, enabled=False):
            super().manual_backward(loss, *args, **kwargs)

    def log_losses(self, *updates: dict[str, Tensor]) -> dict[str, Any]:
        """Log the terms of a step's updates. The result is that of `training_step`, with their sum as `loss`."""
        terms = {name: term for update in updates for name, term in update.items()}
        loss = _total(terms)
        if "loss" in terms and len(terms) > 1:
            terms["loss_term"] = terms["loss"]
        for name, term in (terms | {"loss": loss}).items():
            if not log_again(self.trainer, f"train/{name}", term):
                self.log(f"train/{name}", term)
        if is_logging_step(self.trainer):  # With prog_bar=True, it would wait for the device at every step.
            self.trainer.progress_bar_metrics["train/loss"] = loss.item()
        return {"loss": loss, "updates": [{name: x.detach() for name, x in update.items()} for update in updates]}

    # Scoring

    @property
    def results(self) -> list[tuple[Annotation, Answer]]:
        """Each query of the latest validation, test or prediction pass, with its answer, from all processes."""
        return self.evaluator.results

    @property
    def reported_metrics(self) -> tuple[str, ...]:
        """Those of the trainer's data set."""
        return (self.datamodule and self.datamodule.metrics) or HEADLINE

    def validation_step(self, batch: Batch, batch_idx: int, dataloader_idx: int = 0) -> None:
        # A weakly supervised model's loss can choose a checkpoint where there are no windows to score against.
        loss = None if self.supervised else _total(self.run(self.losses, self.best_chunks(batch)))
        for part in self.read(batch):
            self.evaluator.update(*part, loss)

    def test_step(self, batch: Batch, batch_idx: int, dataloader_idx: int = 0) -> None:
        for part in self.read(batch):
            self.evaluator.update(*part)

    def predict_step(self, batch: Batch, batch_idx: int, dataloader_idx: int = 0) -> list[Answer]:
        for part in self.read(batch):
            self.evaluator.update(*part)
        return self.evaluator.latest(len(batch))

    def on_validation_epoch_start(self) -> None:
        self.evaluator.reset()

    on_test_epoch_start = on_predict_epoch_start = on_validation_epoch_start

    def on_validation_epoch_end(self) -> None:
        self._log_scores("val")

    def on_test_epoch_end(self) -> None:
        self._log_scores("test")

    def on_predict_epoch_end(self) -> None:
        self.evaluator.gather(self.trainer.world_size)

    def _log_scores(self, split: str) -> None:
        self.evaluator.gather(self.trainer.world_size)
        self.evaluator.reported, self.evaluator.split = self.reported_metrics, split
        self.evaluator.datasets = self.datamodule.scored_names if self.datamodule else ()
        for name, value in self.evaluator.compute().items():
            self.log(f"{split}/{name}", value, prog_bar=name in ("R1@0.5", "mAP", TVSUM_MAP, YOUTUBE_MAP))

    # Answering one query, with no trainer

    def retrieve(
        self,
        video: ArrayLike | Tensor | None,
        text: str | ArrayLike | Tensor,
        duration: float,
        sentence: str = "",
        long_videos: Literal["pool", "windows"] | Chunking = "windows",
        sentence_vector: ArrayLike | Tensor | None = None,
    ) -> list[Moment]:
        """Find the moments of one video that one sentence describes, best first.

        Args:
            video: (clips, video_dim) features as extracted, with the streams joined in the training order. A
                blind model ignores it.
            text: The sentence, or for a model trained on text features, its (words, text_dim) features.
            duration: The video's length in seconds.
            sentence: The sentence, where `text` is its features and the model reads both, as DDCNet does.
            long_videos: How to read a video that is clearly longer than those of training. "windows" takes
                chunks of their usual length. "pool" reads it in one pass, which misses most moments, and is a control.
            sentence_vector: The sentence in the video's space, such as CLIP's `pooler_output`, for a model that
                compares the two. It is not needed where `text` is that one row.
        """
        sample = self._sample(video, text, duration, sentence, sentence_vector)
        chunking = long_videos if isinstance(long_videos, Chunking) else None
        if not chunking and long_videos != "pool":
            require(long_videos == "windows", f'long_videos is "pool" or "windows", not {long_videos!r}.')
            chunking = self._chunking(sample)
        with self.evaluating():
            return answers(*self._read(sample, chunking, with_saliency=False))[0].moments

    def highlights(
        self,
        video: ArrayLike | Tensor | None,
        text: str | ArrayLike | Tensor,
        duration: float,
        sentence: str = "",
        sentence_vector: ArrayLike | Tensor | None = None,
    ) -> list[Moment]:
        """Each clip's span and its highlight score for one sentence, in order of time.

        The arguments are those of `retrieve()`. Scores rank the clips of one video, on a scale that is the model's own.
        """
        sample = self._sample(video, text, duration, sentence, sentence_vector)
        with self.evaluating():
            batch, prediction = self._read(sample, self._chunking(sample))
        if prediction.saliency is None:
            raise InputError(f"{type(self).__name__} gives no highlight scores.")
        clips = zip(batch.clip_spans[0].tolist(), prediction.saliency[0].tolist(), strict=True)
        return [
            Moment(round(start, 4), min(round(end, 4), duration), x) for (start, end), x in clips if start < duration
        ]

    @contextmanager
    def one_pass(self, *query: Any) -> Iterator[Batch]:
        """The arguments of `highlights()` as a batch, with the model in evaluation mode and no gradients."""
        sample = self._sample(*query)
        require(
            self._chunking(sample) is None,
            f"One pass reads up to {self.whole_up_to:g} s. Give the part of the video around a moment of retrieve().",
        )
        with self.evaluating():
            yield collate([sample]).to(self.device)

    def _sample(
        self,
        video: ArrayLike | Tensor | None,
        text: str | ArrayLike | Tensor,
        duration: float,
        sentence: str,
        sentence_vector: ArrayLike | Tensor | None,
    ) -> Sample:
        video = as_features(video, "video") if self.video_dim else NO_FEATURES
        sentence, text = (text, NO_FEATURES) if isinstance(text, str) else (sentence, as_features(text, "text"))
        self.check_query(sentence, text.numel() > 0)
        self._check_streams()
        self.check_widths(video.shape[1], text.shape[1] or self.text_dim)
        require(
            self.dtype == torch.float32, f"Keep the model in float32, not {self.dtype}. Use torch.autocast for speed."
        )
        pooled = self._pooled(sentence_vector, text)
        sample = self.preprocessing(_query(sentence, duration), video, text, pooled)
        if pooled is not None:
            first, stop = sample.shared_columns or (0, video.shape[1])
            given, wanted = pooled.shape[-1], stop - first
            require(given == wanted, f"The sentence's vector has width {given}, but its video stream has {wanted}.")
        return sample

    def _pooled(self, sentence_vector: ArrayLike | Tensor | None, text: Tensor) -> Tensor | None:
        if sentence_vector is None and not text.numel():
            return None
        if sentence_vector is None:
            require(
                len(text) == 1 or not self.preprocessing.pooled_sentence,
                "The model was trained with each sentence's pooler_output. Give it as sentence_vector.",
            )
            return text if self.preprocessing.pooled_sentence else None
        given = sentence_vector if isinstance(sentence_vector, Tensor) else np.asarray(sentence_vector)
        vector = as_features(given[None], "sentence_vector")
        require(len(vector) == 1, f"sentence_vector must be one vector, but has shape {tuple(given.shape)}.")
        return vector

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Evaluation mode and no gradients, after which each module has its own mode again."""
        training = [module for module in self.modules() if module.training]
        try:
            if training:
                self.eval()
            with torch.no_grad():
                yield
        finally:
            for module in training:
                module.training = True

    def check_query(self, sentence: str, has_features: bool) -> None:
        """Refuse a query that `retrieve()` was given in a form that the model cannot read."""
        if self.text_dim:
            require(has_features, f"The model was trained on text features. Give them as (words, {self.text_dim}).")
        elif self.word_embeddings:
            require(bool(sentence.strip()), "The model reads the words themselves. Give the sentence as a string.")
        self.check_words(sentence, has_features and self.text_dim > 0)

    def check_words(self, sentence: str, has_features: bool) -> None:
        """Refuse a sentence of which no word is known, and warn once of one that is cut short, as in training."""
        words, found = tokenize(sentence), []
        for x in self.word_embeddings.values():
            if len(words) > (x.max_words or len(words)):
                found.append(f'The model reads just {x.max_words} of the {len(words)} words of "{sentence:.40}…".')
            require(
                has_features or not x.vocabulary.keys().isdisjoint(words[: x.max_words]),
                f'The model knows no word of "{sentence:.40}", so it could only guess. Use words of its training.',
            )
        self.warn_once(found)

    def check_widths(self, video_dim: int, text_dim: int) -> None:
        """Refuse features of another width than those that the model reads."""
        require(
            self.video_dim in (0, video_dim) and self.text_dim in (0, text_dim),
            f"The model takes video features of width {self.video_dim} and text features of width "
            f"{self.text_dim}, but got {video_dim} and {text_dim}. Use the features it was trained on.",
        )

    def _check_streams(self) -> None:
        """Refuse joined features that cannot be taken apart to scale each stream."""
        names = [x.name for x in self.trained_on.video] if self.trained_on else []
        require(
            len(names) < 2 or bool(self.preprocessing.stream_dims),
            "The model scales each video stream alone, and its checkpoint did not give their widths. Convert it again "
            f"with --streams {' '.join(f'{name}=WIDTH' for name in names)}.",
        )

    def warn_once(self, messages: Iterable[str]) -> None:
        for message in messages:
            if message not in self._warned and is_first_process():
                log.warning(message)
            self._warned.add(message)

    # To and from disk

    @property
    def preprocessing(self) -> Preprocessing:
        """How the training data was prepared. `retrieve()` and scoring do the same."""
        return self._preprocessing

    @preprocessing.setter
    def preprocessing(self, preprocessing: Preprocessing) -> None:
        self._preprocessing = preprocessing
        for module in self.modules():
            if isinstance(module, TakesCosine):
                module.related = preprocessing.related is not False

    @property
    def metadata(self) -> Metadata:
        """What is stored beside the weights and the settings."""
        cls = type(self)
        return Metadata(
            cls.__name__, self.preprocessing, self.longest_video, self.trained_on, cls.__module__, self.matcher
        )

    @metadata.setter
    def metadata(self, metadata: Metadata) -> None:
        self.preprocessing = metadata.preprocessing
        self.longest_video: float | None = metadata.longest_video
        self.trained_on: TrainingData | None = metadata.trained_on
        self.matcher: Matcher | None = metadata.matcher

    def save_pretrained(self, folder: str | PathLike[str]) -> None:
        """Write `model.safetensors` and `config.json` into a new folder, which `vmr_zoo.load` opens."""
        write_saved(
            Path(folder).expanduser(), self.metadata, dict(self.hparams), self.state_dict(), self.word_embeddings
        )

    @class_only_method
    def load_from_checkpoint(
        cls,
        checkpoint_path: Any,
        map_location: Any = None,
        hparams_file: str | PathLike[str] | None = None,
        strict: bool | None = None,
        weights_only: bool | None = None,
        **settings: Any,
    ) -> Self:
        """As Lightning's, but it only ever unpickles tensors and plain values. `settings` change the stored ones."""
        stored = read_checkpoint(checkpoint_path, map_location or (None if torch.cuda.is_available() else "cpu"))
        held = stored.name
        fits = held in (x.__name__ for x in cls.__mro__)
        require(fits, f"{checkpoint_path} holds a {held}, not a {cls.__name__}. vmr_zoo.load() opens any model.")
        layers = [read_mapping(Path(hparams_file)), settings] if hparams_file else [settings]
        return stored.migrated(cls).build(cls, *layers, strict=strict)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.metadata.write(checkpoint)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """A trainer's `ckpt_path` loads the weights into the model as it was built."""
        stored = StoredModel(checkpoint, "The checkpoint").migrated(type(self), self)
        checkpoint.update(stored.content)
        self.metadata = stored.metadata
        stored.check_known(self)
        message = "The checkpoint was trained with {}. vmr_zoo.load() takes its settings too."
        if changes := differences(stored.settings, dict(self.hparams), self.inference_settings):
            # What a setting of the user's own class does is unknown.
            free = *self.inference_settings, *_OF_TRAINING, *(self.hparams.keys() - self._settings.keys())
            of_network = differences(stored.settings, dict(self.hparams), free)
            require(not of_network, message.format(of_network))
            self.warn_once([message.format(changes)])


@contextmanager
def casting_once() -> Iterator[None]:
    """Turn on autocast's cache, which Lightning turns off because in an older torch `no_grad` spoils it.

    It is emptied afterwards, since the weights may then be updated.
    """
    was_on = torch.is_autocast_cache_enabled()
    torch.set_autocast_cache_enabled(was_on or torch.__version__ >= "2.13")
    try:
        yield
    finally:
        torch.clear_autocast_cache()
        torch.set_autocast_cache_enabled(was_on)


def _total(terms: dict[str, Tensor]) -> Tensor:
    require(bool(terms), "At least one loss needs a weight above 0.")
    return torch.stack(list(terms.values())).sum()


def checked_terms(terms: dict[str, Tensor]) -> dict[str, Tensor]:
    """Name the term of a user's loss that is not one number."""
    require(isinstance(terms, dict), f"A loss must return a dictionary of named terms, not a {type(terms).__name__}.")
    for name, x in terms.items():
        if not isinstance(x, Tensor) or x.numel() != 1:
            what = f"has the shape {tuple(x.shape)}" if isinstance(x, Tensor) else f"is a {type(x).__name__}"
            raise InputError(f"The loss term {name!r} {what}. It must be a tensor of one number, such as a mean.")
    return {name: x.reshape(()) if x.ndim else x for name, x in terms.items()}


def _query(sentence: str, duration: float) -> Annotation:
    require(0 < duration < math.inf, f"duration must be positive, in seconds, but is {duration}.")
    return Annotation(0, "given", sentence, float(duration))
