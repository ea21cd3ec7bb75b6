"""Corpus moment retrieval: each of a split's queries against all of its videos."""

import logging
from dataclasses import replace

import torch
from torch import Tensor

from vmr_zoo.data import MomentDataModule
from vmr_zoo.data.mixed import SplitDataset
from vmr_zoo.errors import InputError
from vmr_zoo.metrics.corpus import RANKS
from vmr_zoo.models import MomentModel
from vmr_zoo.models.shared_space import SharedSpaceModel
from vmr_zoo.training.baselines import answered, batches, training_free
from vmr_zoo.types import CorpusMoment

_MOMENTS_PER_VIDEO = 3
_QUERIES_AT_ONCE = 256

log = logging.getLogger(__name__)


class CorpusSearch:
    """A dual encoder shortlists videos for each query, and the model is asked about those alone.

    The dual encoder is the model itself if it is one, or else `SimilarityPlus`.

    Args:
        shortlist: Videos per query. If the split has no more than these, any model and any features will do.
    """

    def __init__(self, model: MomentModel, data: MomentDataModule, split: str, shortlist: int) -> None:
        self.model, self.dataset, self.batch_size = model, data.dataset(split), data.batch_size
        self.shortlist, self.videos = shortlist, [*{x.vid: n for n, x in enumerate(self.dataset.videos)}.values()]
        self.encoder: tuple[SharedSpaceModel, SplitDataset] | None = None
        if shortlist < min(len(self.videos), RANKS[-1]):
            log.warning(f"Each query gets a shortlist of {shortlist} videos, so no recall counts more than those.")
        if shortlist < len(self.videos):
            self.encoder = (model, self.dataset) if isinstance(model, SharedSpaceModel) else self._other(data, split)

    def _other(self, data: MomentDataModule, split: str) -> tuple[SharedSpaceModel, SplitDataset]:
        """The dual encoder for a model that is none."""
        remedy = f"--corpus {len(self.videos)} needs no shortlist, and has the model read every video for every query."
        try:
            encoder = training_free(data, split)
        except InputError as error:
            reason = str(error).partition(". ")[0].rstrip(".")
            raise InputError(f"similarity_plus cannot make the shortlist. {reason}. {remedy}") from None
        log.info(f"similarity_plus makes the shortlist, in the space that video and text share. {remedy}")
        return encoder

    def __call__(self) -> dict[int | str, list[CorpusMoment]]:
        """By qid, the best moments of the shortlisted videos, in order of the model's scores."""
        dataset = self.dataset
        pairs = [(query, video) for query, videos in enumerate(self.shortlists()) for video in videos]
        videos = [dataset.videos[video] for _, video in pairs]
        asked = replace(dataset, annotations=videos, videos=videos, queries=[dataset.queries[x] for x, _ in pairs])
        found: dict[int | str, list[CorpusMoment]] = {x.qid: [] for x in dataset.annotations}
        for (query, _), answer in zip(pairs, answered(self.model, asked, self.batch_size), strict=True):
            moments = answer.moments[:_MOMENTS_PER_VIDEO]
            found[dataset.annotations[query].qid] += [CorpusMoment(str(answer.vid), *x) for x in moments]
        return {qid: sorted(moments, key=lambda x: -x.score) for qid, moments in found.items()}

    def shortlists(self) -> list[list[int]]:
        """For each query, the places in the split of a record of each shortlisted video."""
        if self.encoder is None:
            return [self.videos] * len(self.dataset)
        best = self._scores(*self.encoder).topk(self.shortlist).indices
        return torch.tensor(self.videos)[best].tolist()

    @torch.no_grad()
    def _scores(self, encoder: SharedSpaceModel, dataset: SplitDataset) -> Tensor:
        """(queries, videos)."""
        size, device, columns = self.batch_size, encoder.device, []
        sentences = torch.cat([encoder.embed(batch).sentence for batch in batches(dataset, size, device)])
        for batch in batches(dataset.subset(self.videos), size, device):
            clips, mask = encoder.embed(batch).clips, batch.video_mask
            matches = (torch.einsum("qd,vtd->qvt", x, clips) for x in sentences.split(_QUERIES_AT_ONCE))
            columns.append(torch.cat([encoder.video_scores(x, mask) for x in matches]).cpu())
        return torch.cat(columns, dim=1)
