"""What every model shares: Lightning's steps, scoring, checkpoints and `retrieve()`."""

import math
from abc import ABC, abstractmethod
from typing import Any, ClassVar

import torch
from lightning import LightningModule, Trainer
from numpy.typing import ArrayLike
from torch import Tensor

from vmr_zoo.data import MomentDataModule
from vmr_zoo.data.features import as_features
from vmr_zoo.data.samples import Preprocessing, collate
from vmr_zoo.errors import require
from vmr_zoo.losses.targets import clip_targets
from vmr_zoo.metrics.evaluator import HEADLINE, score
from vmr_zoo.models.checkpoint import Stamp
from vmr_zoo.models.decoding import answers
from vmr_zoo.types import Annotation, Answer, Batch, Moment, Prediction

Results = list[tuple[Annotation, Answer]]


def check_trainer(trainer: Trainer) -> None:
    """Refuse settings under which scores would be wrong."""
    require(trainer.num_devices * trainer.num_nodes == 1, "vmr-zoo runs on one device. Set the trainer's devices to 1.")
    require(
        trainer.precision in ("32-true", "bf16-mixed", "16-mixed"),
        f"Times must stay in float32. Use precision 32-true, bf16-mixed or 16-mixed, not {trainer.precision}.",
    )


class MomentModel(LightningModule, ABC):
    """The base of every model. A subclass gives `forward`, `losses` and `configure_optimizers`.

    Its constructor takes plain values only and calls `save_hyperparameters()`, so that a checkpoint loads with
    no other argument.

    Attributes:
        preprocessing: How the training data was prepared. `retrieve()` does the same.
        inference_settings: The constructor arguments that may differ from a checkpoint's.
        results: Each query of the latest validation, test or prediction pass, with its answer.
    """

    inference_settings: ClassVar[tuple[str, ...]] = ()

    def __init__(self, video_dim: int, text_dim: int) -> None:
        super().__init__()
        self.video_dim, self.text_dim = video_dim, text_dim
        self.preprocessing = Preprocessing()
        self.results: Results = []

    @abstractmethod
    def forward(self, batch: Batch) -> Prediction:
        """Ranked spans in seconds. It must not read the batch's labels."""

    @abstractmethod
    def losses(self, batch: Batch) -> dict[str, Tensor]:
        """The weighted terms by name. Their sum is minimised, and each is logged."""

    @torch.no_grad()
    def retrieve(self, video: ArrayLike | Tensor, text: ArrayLike | Tensor, duration: float) -> list[Moment]:
        """Find the moments of one video that one sentence describes, best first.

        Args:
            video: (clips, video_dim) features as extracted, with the streams joined in the training order.
            text: (words, text_dim) features as extracted.
            duration: The video's length in seconds.
        """
        video, text = as_features(video, "video"), as_features(text, "text")
        self.check_widths(video.shape[1], text.shape[1])
        require(
            self.dtype == torch.float32, f"Keep the model in float32, not {self.dtype}. Use torch.autocast for speed."
        )
        require(0 < duration < math.inf, f"duration must be positive, in seconds, but is {duration}.")
        sample = self.preprocessing(Annotation(0, "given", "", float(duration)), video, text)
        batch = collate([sample]).to(self.device)

        modes = {module: module.training for module in self.modules()}
        try:
            return answers(batch, self.eval()(batch))[0].moments
        finally:
            for module, training in modes.items():
                module.training = training

    def check_widths(self, video_dim: int, text_dim: int) -> None:
        require(
            (video_dim, text_dim) == (self.video_dim, self.text_dim),
            f"The model takes video features of width {self.video_dim} and text features of width "
            f"{self.text_dim}, but got {video_dim} and {text_dim}. Use the features it was trained on.",
        )

    def setup(self, stage: str) -> None:
        check_trainer(self.trainer)
        if data := self._data:
            self.check_widths(data.video_dim, data.text_dim)

    def on_fit_start(self) -> None:
        if data := self._data:
            self.preprocessing = data.preprocessing

    @property
    def _data(self) -> MomentDataModule | None:
        data = getattr(self.trainer, "datamodule", None)
        return data if isinstance(data, MomentDataModule) else None

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        Stamp(type(self).__name__, self.preprocessing).write(checkpoint)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.preprocessing = Stamp.read(checkpoint).preprocessing

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        terms = self.losses(batch)
        loss = torch.stack(list(terms.values())).sum()
        self.log("train/loss", loss, prog_bar=True)
        self.log_dict({f"train/{name}": term for name, term in terms.items()})
        return loss

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        self._evaluation_step(batch, "val")

    def test_step(self, batch: Batch, batch_idx: int) -> None:
        self._evaluation_step(batch, "test")

    def predict_step(self, batch: Batch, batch_idx: int) -> list[Answer]:
        return self._record(batch, self(batch))

    def on_validation_epoch_start(self) -> None:
        self.results = []

    on_test_epoch_start = on_predict_epoch_start = on_validation_epoch_start

    def on_validation_epoch_end(self) -> None:
        self._log_scores("val")

    def on_test_epoch_end(self) -> None:
        self._log_scores("test")

    def _record(self, batch: Batch, prediction: Prediction) -> list[Answer]:
        found = answers(batch, prediction)
        self.results += zip(batch.annotations, found, strict=True)
        return found

    def _evaluation_step(self, batch: Batch, split: str) -> None:
        prediction = self(batch)
        self._record(batch, prediction)
        if prediction.kept is not None:
            self._log_share(f"{split}/clips-kept", prediction.kept, batch.video_mask)
            if batch.window_mask.any():
                self._log_share(f"{split}/true-clips-kept", prediction.kept, clip_targets(batch).foreground)

    def _log_share(self, name: str, chosen: Tensor, among: Tensor) -> None:
        # Weighting each batch by its clips makes the epoch's mean a share of all clips.
        self.log(name, 100 * chosen[among].float().mean(), batch_size=int(among.sum()))

    def _log_scores(self, split: str) -> None:
        if all(annotation.windows for annotation, _ in self.results):
            scores = score(self.results)
            for name in HEADLINE:
                if (value := scores.get(name)) is not None:
                    self.log(f"{split}/{name}", value, prog_bar=name in ("R1@0.5", "mAP"))
