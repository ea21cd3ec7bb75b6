"""The base of every model: its steps and its inference put together, and its ways to and from disk."""

import logging
from abc import ABC, abstractmethod
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, Self

from vmr_zoo.data.samples import Preprocessing
from vmr_zoo.errors import require
from vmr_zoo.internals import INSTANTIATOR, class_only_method, is_first_process
from vmr_zoo.models.core.accumulator import Accumulator
from vmr_zoo.models.core.divergence import DivergenceWatch
from vmr_zoo.models.core.inference import Inference
from vmr_zoo.models.core.scoring import ScoringSteps
from vmr_zoo.models.io.arguments import changed_arguments, check_arguments
from vmr_zoo.models.io.checkpoint import Metadata, StoredModel, open_for_lightning, read_checkpoint
from vmr_zoo.models.io.saved import write_saved
from vmr_zoo.types import Batch, Prediction

log = logging.getLogger(__name__)


class MomentModel(Inference, ScoringSteps, ABC):
    """The base of every model. A subclass gives `forward`, `losses` and `configure_optimizers`.

    Its constructor takes plain values only and calls `save_hyperparameters()`, so that a checkpoint loads with
    no other argument.

    Args:
        video_dim: The width of a clip's features. With 0 the model is blind, and none are read.
        text_dim: The width of a word's features. With 0 none are read, and the model has the sentence alone.

    Attributes:
        supervised: Whether training reads the ground-truth windows. If not, a training batch has none.
        needs_checkpoint: False if `prepare` is all the training that the model needs.
        preprocessing: How the training data was prepared. `retrieve()` does the same.
        longest_video: The longest training video, in seconds. It is the length of `retrieve()`'s chunks.
        trained_on: The streams, text features and queries of training, against which other data is checked.
        inference_settings: The constructor arguments that may differ from a checkpoint's.
    """

    inference_settings: ClassVar[tuple[str, ...]] = ()

    def __init__(self, video_dim: int = 0, text_dim: int = 0) -> None:
        super().__init__()
        self.video_dim, self.text_dim = video_dim, text_dim
        self.preprocessing, self.longest_video, self.trained_on = Preprocessing(), None, None
        self._data_warnings = set()
        self._accumulator, self._divergence = Accumulator(), DivergenceWatch()

    @abstractmethod
    def forward(self, batch: Batch) -> Prediction:
        """Ranked spans in seconds. It must not read the batch's labels."""

    @class_only_method
    def load_from_checkpoint(cls, checkpoint_path: Any, *args: Any, **kwargs: Any) -> Self:
        """Load as Lightning does, with a clear message if a local file is truncated, newer, or of another model."""
        if len(args) < 4 and kwargs.get("weights_only") is None:
            kwargs["weights_only"] = True  # Lightning would unpickle anything from a URL.
        kwargs[INSTANTIATOR] = None  # With one, jsonargparse would import whatever the arguments name.
        if not isinstance(checkpoint_path, str | PathLike) or "://" in str(checkpoint_path):
            return super().load_from_checkpoint(checkpoint_path, *args, **kwargs)
        stored = read_checkpoint(path := Path(checkpoint_path).expanduser())
        held = stored.metadata.model
        fits = held in (x.__name__ for x in cls.__mro__)
        require(fits, f"{checkpoint_path} holds a {held}, not a {cls.__name__}. vmr_zoo.load() opens any model.")
        with open_for_lightning(path, stored) as file:
            return super().load_from_checkpoint(file, *args, **kwargs)

    def save_pretrained(self, folder: str | PathLike[str]) -> None:
        """Write `model.safetensors` and `config.json` into a new folder, which `vmr_zoo.load` opens."""
        stored = StoredModel(self.stamp, dict(self.hparams), self.state_dict(), checkpoint={})
        write_saved(Path(folder).expanduser(), stored, self.word_embeddings)

    @property
    def stamp(self) -> Metadata:
        """The metadata that is stored beside the weights."""
        return Metadata(type(self).__name__, self.preprocessing, self.longest_video, self.trained_on)

    @stamp.setter
    def stamp(self, metadata: Metadata) -> None:
        self.preprocessing, self.longest_video = metadata.preprocessing, metadata.longest_video
        self.trained_on = metadata.trained_on

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.stamp.write(checkpoint)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.stamp = Metadata.read(checkpoint)
        stored = checkpoint.get(self.CHECKPOINT_HYPER_PARAMS_KEY, {})
        check_arguments(self, stored, "The checkpoint")
        if (changes := changed_arguments(self, stored, self.inference_settings)) and is_first_process():
            log.warning(f"The checkpoint was trained with {', '.join(changes)}. vmr_zoo.load() takes its settings too.")
