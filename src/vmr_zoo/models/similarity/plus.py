"""The best training-free model."""

import logging
from dataclasses import replace
from typing import Any

import torch

from vmr_zoo.components.span_lattice import SpanLattice
from vmr_zoo.components.zero_shot import USUAL_LENGTH, Centring, Variation, span_logits
from vmr_zoo.data.mixed import SplitDataset
from vmr_zoo.data.mixture import Data
from vmr_zoo.data.samples import Needs
from vmr_zoo.errors import InputError, require_positive
from vmr_zoo.models.shared_space import VOTING, SharedSpaceModel
from vmr_zoo.models.training_free import TrainingFreeModel
from vmr_zoo.parts import Part, build
from vmr_zoo.postprocessing import PostProcessor
from vmr_zoo.settings import under
from vmr_zoo.types import Batch, Prediction

log = logging.getLogger(__name__)


class SimilarityPlus(SharedSpaceModel, TrainingFreeModel):
    """Finds moments with no training and no prior on their position, in time and memory linear in the clips.

    A span is likely if its clips fit the sentence better than the rest do, if the video changes at its ends, and if
    it has a usual length. The likely spans then vote. The best moment's score is the mean cosine of the video's four
    best clips, so it can be compared between videos.

    Args:
        video_dim: The width of a clip's features, with all streams joined.
        text_dim: The width of a word's features.
        sentence_dim: The width of the shared space, if it is not `text_dim`.
        length: How long a moment usually is, in seconds. No answer is more than 16 times as long.
        bank: In a run, subtract the mean sentence and the mean clip of the train split, if there is one.
        postprocessor: It ranks the spans.
        short_names: `top_k`, which is a setting of the post-processor.
    """

    short_names = under("postprocessor", "top_k")
    inference_settings = ("length", "postprocessor")

    def __init__(
        self,
        video_dim: int,
        text_dim: int,
        *,
        sentence_dim: int | None = None,
        length: float = USUAL_LENGTH,
        bank: bool = True,
        postprocessor: Part = VOTING,
        **short_names: Any,
    ) -> None:
        super().__init__(video_dim, text_dim)
        settings = self.save_settings()
        require_positive(video_dim=video_dim, sentence_dim=sentence_dim, length=length)
        self.length, self.bank, self.centring = length, bank, Centring(sentence_dim or text_dim)
        self.postprocessor = build(settings.postprocessor, PostProcessor)

    @property
    def needs(self) -> Needs:
        return super().needs._replace(text=True, windows=False)

    def forward(self, batch: Batch) -> Prediction:
        with torch.autocast(self.device.type, enabled=False):
            aligned, mask = self.embed(batch), batch.video_mask
            lattice, varying = SpanLattice(batch, self.length), Variation(aligned.clips, mask)
            found = varying.relevance(products := aligned.products)
            logits = span_logits(lattice, found, varying.boundaries())
            prediction = self.ranked(batch, lattice, logits, self.video_scores(products, mask))
        return replace(prediction, saliency=found.curve)

    def adapt(self, dataset: SplitDataset) -> None:
        if not self.bank:  # A checkpoint may have brought one.
            for mean in self.centring.buffers():
                mean.zero_()
        super().adapt(dataset)

    def on_test_start(self) -> None:
        self.take_bank(self.datamodule)

    on_validation_start = on_predict_start = on_test_start

    def take_bank(self, data: Data | None) -> None:
        """Fit the means to the data's train split, unless a checkpoint has brought them."""
        if self.centring.fitted or not self.bank or data is None:
            return
        if not any(x.layout.labels["train"].search(x.root) for x in data.members):
            log.info("There is no train split to take a bank of sentences and clips from, so none is used.")
            return
        try:
            dataset = data.dataset("train")
        except InputError as error:
            log.warning(f"The train split gives no bank, so none is used, and scores may be lower. {error}")
        else:
            self.fit_bank(dataset)
