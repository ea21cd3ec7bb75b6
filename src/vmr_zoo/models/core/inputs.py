"""What a model reads, and its checks of that."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import ClassVar

import torch
from lightning import LightningModule, Trainer

from vmr_zoo.components.words import WordEmbedding
from vmr_zoo.data import MomentDataModule, checks
from vmr_zoo.data.dataset import dataset_of
from vmr_zoo.data.provenance import TrainingData
from vmr_zoo.data.samples import Needs, Preprocessing
from vmr_zoo.errors import InputError, require
from vmr_zoo.internals import is_first_process
from vmr_zoo.models.core.cosine_checks import cosine_doubts
from vmr_zoo.tokens import tokenize

log = logging.getLogger(__name__)


def check_trainer(trainer: Trainer) -> None:
    """Refuse settings under which scores would be wrong."""
    require(
        trainer.precision in ("32-true", "bf16-mixed", "16-mixed"),
        f"Times must stay in float32. Use precision 32-true, bf16-mixed or 16-mixed, not {trainer.precision}.",
    )


class InputChecks(LightningModule):
    """The root of `MomentModel`, which explains these attributes."""

    supervised: ClassVar[bool] = True
    needs_checkpoint: ClassVar[bool] = True
    video_dim: int
    text_dim: int
    preprocessing: Preprocessing
    longest_video: float | None
    trained_on: TrainingData | None
    _data_warnings: set[str]

    @property
    def needs(self) -> Needs:
        prepared, is_converted = self.preprocessing, bool(self.trained_on and self.trained_on.is_converted)
        reads = self.video_dim > 0, self.text_dim > 0, self.supervised
        return Needs(
            *reads,
            prepared.scale_text,
            prepared.clip_limit,
            cut=is_converted,
            shared_space=prepared.shared_stream is not None,
        )

    @property
    def compares_features(self) -> bool:
        """Whether the model was asked to take the cosine of its video and text features."""
        return bool(self.hparams.get("similarity_input"))

    @property
    def word_embeddings(self) -> dict[str, WordEmbedding]:
        return {name: x for name, x in self.named_modules() if isinstance(x, WordEmbedding)}

    @property
    def _data(self) -> MomentDataModule | None:
        data = getattr(self.trainer, "datamodule", None)
        return data if isinstance(data, MomentDataModule) else None

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        """Evaluation mode and no gradients, after which each module has its own mode again."""
        modes = {module: module.training for module in self.modules()}
        try:
            self.eval()
            with torch.no_grad():
                yield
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
        elif self.word_embeddings:
            require(bool(sentence.strip()), "The model reads the words themselves. Give the sentence as a string.")
        self.check_words(sentence)

    def check_words(self, sentence: str) -> None:
        """Warn, once, of a sentence that is cut short, or of which no word is known."""
        words, found = tokenize(sentence), []
        for x in self.word_embeddings.values():
            if len(words) > (x.max_words or len(words)):
                found.append(f'The model reads just {x.max_words} of the {len(words)} words of "{sentence:.40}…".')
            if not self.text_dim and x.vocabulary.keys().isdisjoint(words):
                found.append(f'The model knows no word of "{sentence:.40}", so its answer is a guess.')
        self._warn_once(found)

    def check_widths(self, video_dim: int, text_dim: int) -> None:
        """Refuse features of another width than those that the model reads."""
        require(
            self.video_dim in (0, video_dim) and self.text_dim in (0, text_dim),
            f"The model takes video features of width {self.video_dim} and text features of width "
            f"{self.text_dim}, but got {video_dim} and {text_dim}. Use the features it was trained on.",
        )

    def check_streams(self) -> None:
        """Refuse joined features that cannot be taken apart to scale each stream."""
        names = [x.name for x in self.trained_on.video] if self.trained_on else []
        require(
            len(names) < 2 or bool(self.preprocessing.stream_dims),
            "The model scales each video stream alone, and its checkpoint did not give their widths. Convert it again "
            f"with --streams {' '.join(f'{name}=WIDTH' for name in names)}.",
        )

    def check_data(self, data: MomentDataModule, stage: str) -> None:
        """Refuse streams in another order than that of training, and warn once of every other difference.

        Args:
            stage: "validate", "test" or "predict", "fit" to resume, or "fine-tune", which may learn any order.
        """
        trained, prepared = self.trained_on, self.preprocessing
        problem = checks.reordering(trained, prepared, data)
        if problem and stage != "fine-tune":
            raise InputError(problem)
        if trained and trained.is_converted and not problem:
            self._warn_once(checks.converted_differences(trained, prepared, self.longest_video, data, stage))
            return
        found = [problem] if problem else [*checks.feature_differences(trained, data)] if trained else []
        if stage != "fine-tune" and prepared.stream_dims:
            ours = data.preprocessing
            require(
                None in (prepared.fingerprint, ours.fingerprint) or prepared.fingerprint == ours.fingerprint,
                f"The model was trained on features of {prepared.encoder}, but this data has those of {ours.encoder}.",
            )
            found += checks.preprocessing_differences(prepared, ours)
        if trained and stage == "fit":
            found += checks.training_split_differences(trained, data)
        elif trained and stage in ("validate", "test") and self.needs_checkpoint:
            found += checks.seen_queries(trained, data, *data.splits(stage))
        self._warn_once(found)

    def _warn_once(self, messages: Iterable[str]) -> None:
        for message in messages:
            if message not in self._data_warnings and is_first_process():
                log.warning(message)
            self._data_warnings.add(message)

    def on_test_start(self) -> None:
        """Unlike in `setup`, a trainer has restored any checkpoint by now."""
        stage = self.trainer.state.fn.value  # type: ignore[union-attr]
        if data := self._data:
            self.check_data(data, stage)
        elif dataset := dataset_of(getattr(self.trainer, f"{'val' if stage == 'validate' else stage}_dataloaders")):
            names = [store.path.stem for store in dataset.video]
            if self.trained_on and (problem := checks.misplaced(self.trained_on, names, dataset.video)):
                raise InputError(problem)
            if self.preprocessing.stream_dims:
                self._warn_once(checks.preprocessing_differences(self.preprocessing, dataset.preprocessing))

    on_predict_start = on_validation_start = on_test_start

    def setup(self, stage: str) -> None:
        check_trainer(self.trainer)
        if data := self._data:
            self.check_widths(self.video_dim and data.video_dim, self.text_dim and data.text_dim)
            if self.compares_features:
                self._warn_once(cosine_doubts(data, self.video_dim, self.text_dim, self.needs.shared_space))
