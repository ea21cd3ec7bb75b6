"""Lightning's training steps."""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from vmr_zoo import internals
from vmr_zoo.data.checks import after_training, seen_queries
from vmr_zoo.data.dataset import dataset_of
from vmr_zoo.data.provenance import TrainingData
from vmr_zoo.data.samples import collate
from vmr_zoo.errors import require
from vmr_zoo.models.core.answers import check_saliency
from vmr_zoo.models.core.divergence import DivergenceWatch
from vmr_zoo.models.core.inputs import InputChecks
from vmr_zoo.models.core.memory import keep_freed_memory, release_freed_memory
from vmr_zoo.types import Annotation, Batch, HighlightAnnotation


class TrainingSteps(InputChecks):
    _divergence: DivergenceWatch

    @abstractmethod
    def losses(self, batch: Batch) -> dict[str, Tensor]:
        """The weighted terms by name. Their sum is minimised, and each is logged."""

    def optimised_parts(self) -> list[nn.Module]:
        """The modules that each get an optimiser from `--optimizer`."""
        return [self]

    def prepare(self, records: Sequence[Annotation]) -> None:
        """Learn what the training records tell at a glance: here, the vocabulary of each `WordEmbedding`.

        Training on a `MomentDataModule` calls it first. What a checkpoint has restored stays as it is.
        """
        for embedding in self.word_embeddings.values():
            if not embedding.vocabulary:
                embedding.build(record.query for record in records)

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if self.trainer.strategy.root_device.type == "cpu":
            keep_freed_memory()

    def teardown(self, stage: str) -> None:
        if self.trainer.strategy.root_device.type == "cpu":
            release_freed_memory()

    def on_fit_start(self) -> None:
        if data := self._data:
            self.check_data(data, "fit" if self.trainer.ckpt_path else "fine-tune")
            self.preprocessing = after_training(self.trained_on, self.preprocessing, data)
            self.trained_on = TrainingData.of(data, self.trained_on)
            if self.needs_checkpoint and self.trainer.enable_validation:
                self._warn_once(seen_queries(self.trained_on, data, "val"))
            self.longest_video = max(x.duration for x in data.dataset("train").annotations)
            self.prepare(data.dataset("train").annotations)
        require(
            all(x.vocabulary for x in self.word_embeddings.values()),
            "The model has no vocabulary. Train on a MomentDataModule, or first call model.prepare(training_records).",
        )

    def on_train_start(self) -> None:
        if not (dataset := dataset_of(self.trainer.train_dataloader)):
            return
        if isinstance(dataset.annotations[0], HighlightAnnotation):  # Before any loss meets a batch with no windows.
            batch = collate([dataset[0]]).to(self.device)
            with self._evaluating():
                check_saliency(batch, self(batch))
        if not self._data and self.video_dim:  # A bare data loader also tells `retrieve()` how to prepare features.
            self.preprocessing = dataset.preprocessing
            self.longest_video = max(x.duration for x in dataset.annotations)

    def on_train_epoch_start(self) -> None:
        if data := self._data:
            seeds = np.random.SeedSequence([data.seed, self.current_epoch, self.global_rank])
            torch.manual_seed(int(seeds.generate_state(1)[0]))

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
        return internals.is_logging_step(self.trainer)

    def on_train_epoch_end(self) -> None:
        self._divergence.check_weights(self)  # Before anything is saved, however the epoch came to end.

    def on_validation_start(self) -> None:
        if self.trainer.state.fn == "fit":
            self._divergence.check_weights(self)
        else:
            super().on_validation_start()
