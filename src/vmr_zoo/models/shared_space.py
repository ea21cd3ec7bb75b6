"""The base of models that compare a sentence with clips in a space that they share."""

import logging

import torch
from torch import Tensor

from vmr_zoo.components.alignment import Aligned
from vmr_zoo.components.freezing import is_frozen
from vmr_zoo.components.span_lattice import SpanLattice
from vmr_zoo.components.zero_shot import EXACTNESS, Centring, best_clips_mean
from vmr_zoo.data.mixed import SplitDataset
from vmr_zoo.data.samples import Needs, collate
from vmr_zoo.errors import require
from vmr_zoo.models.base import MomentModel
from vmr_zoo.parts import part
from vmr_zoo.postprocessing import Candidates, Voting
from vmr_zoo.types import Batch, Prediction

VOTING = part(Voting, exactness=EXACTNESS)

_BANK = 1000  # Queries. More would hardly move a mean.

log = logging.getLogger(__name__)


class SharedSpaceModel(MomentModel):
    """A dual encoder that also scores spans. Clips and sentences are embedded apart, so it can rank many videos."""

    centring: Centring

    @property
    def needs(self) -> Needs:
        return super().needs._replace(shared_space=True)

    def embed(self, batch: Batch) -> Aligned:
        """Clips that depend on the video alone, and a sentence on the query alone. Their dot product is their match."""
        return self.centring(*self._shared_space(batch))

    def clip_fit(self, batch: Batch) -> Tensor:
        return self.embed(batch).products

    def video_scores(self, matches: Tensor, mask: Tensor) -> Tensor:
        """From (..., clips) dot products to (...) scores, which compare across videos and across queries."""
        return best_clips_mean(matches, mask)

    def adapt(self, dataset: SplitDataset) -> None:
        super().adapt(dataset)
        if self.centring.fitted and not is_frozen(self.centring):
            self.fit_bank(dataset)
            log.info("The bank is rebuilt from the training data.")

    def fit_bank(self, dataset: SplitDataset) -> None:
        """Learn the mean sentence and the mean clip from a sample of the queries. It reads no window."""
        videos, sentences, dataset = {}, [], dataset.untransformed()
        for index in range(0, len(dataset), len(dataset) // _BANK + 1):
            clips, sentence = self._shared_space(collate([dataset[index]]))
            videos[dataset.annotations[index].vid] = clips.mean(1)
            sentences.append(sentence)
        self.centring.fit(torch.cat([*videos.values()]), torch.cat(sentences))

    def ranked(self, batch: Batch, lattice: SpanLattice, logits: Tensor, score: Tensor) -> Prediction:
        """The best moment gets its video's (batch,) score, and the others less, in proportion to their own."""
        spans, logits = lattice.flattened(logits)
        ranked = self.postprocessor(Candidates(spans, logits, logits.softmax(1)), batch.duration)
        shortfall = 1 - ranked.scores / ranked.scores[:, :1]
        return Prediction(ranked.spans, score[:, None] - score[:, None].abs() * shortfall, ranked.mask)

    def _shared_space(self, batch: Batch) -> tuple[Tensor, Tensor]:
        clips, sentence = batch.shared_space
        width = sentence.shape[-1]
        require(
            clips.shape[-1] == width,
            f"{type(self).__name__} needs clips and a sentence from one space, but their widths are "
            f"{clips.shape[-1]} and {width}. Use those of CLIP or SigLIP, as `vmr-zoo extract` does.",
        )
        fits = width == len(self.centring.mean_sentence)
        require(fits, f"The sentence's vector is not as wide as a word. Give --model.sentence_dim {width}.")
        return clips, sentence
