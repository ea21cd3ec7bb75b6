"""Reading a video that is longer than those of training, in time and memory linear in its length."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from vmr_zoo.data.samples import collate
from vmr_zoo.postprocessing.chunks import Chunking, first_clips
from vmr_zoo.types import Batch, Prediction, Sample

if TYPE_CHECKING:
    from vmr_zoo.models.base import MomentModel

_CLIPS_AT_ONCE = 4096  # In one batch of chunks.


class ChunkedVideo:
    """One query on a long video. The model must be in evaluation mode. All results are on the host, in float64."""

    def __init__(self, model: "MomentModel", sample: Sample, chunking: Chunking) -> None:
        self.model, self.sample, self.chunking = model, sample, chunking
        self.clips, self.seconds = len(sample.all_clips), sample.clip_seconds
        self.size = min(chunking.size(self.seconds), self.clips)
        self._tiles = first_clips(self.clips, self.size)

    def answer(self, with_saliency: bool) -> tuple[Batch, Prediction]:
        """The prediction, with a batch that gives its clips' times. A cheap fit spares reading every chunk for it."""
        cheap = self._cheap_fit()
        own, is_saliency = self._own_scores() if with_saliency or cheap is None else (cheap, False)
        fit = own if cheap is None else cheap
        chunk_fit, firsts = self.chunking.shortlisted(fit, self.size)
        bounds = torch.stack([firsts, firsts + self.size], dim=1)
        merged = self.chunking.merged(self._moments(firsts), bounds, chunk_fit, fit, self.seconds)
        spans = (torch.arange(self.clips + 1, dtype=torch.float64) * self.seconds).unfold(0, 2, 1)
        batch = collate([self.sample._replace(video=torch.zeros(self.clips, 0), clip_spans=spans, unpooled=None)])
        return batch, replace(merged, saliency=((own + fit) / 2)[None] if is_saliency else None)

    def best_chunk(self) -> Sample:
        """The chunk that fits the sentence best, with its part of the labels."""
        fit = self._cheap_fit()
        _, firsts = self.chunking.shortlisted(self._own_scores()[0] if fit is None else fit, self.size)
        return self.sample.cropped(int(firsts[0]), self.size, self.model.preprocessing.max_clips)

    def _cheap_fit(self) -> Tensor | None:
        """The model's own and its matcher's, as (clips,) z-scores."""
        model, matcher, own, matched = self.model, self.model.matcher, [], []
        for batch in self._batches(self._tiles):
            if (fit := model.clip_fit(batch)) is not None:
                own.append(fit)
            if matcher and (fit := matcher(batch, model.text_dim > 0)) is not None:
                matched.append(fit)
        terms = [self._stitched(own)] if own else []
        if matcher and matched:
            terms.append(float(matcher.weight) * self._stitched(matched))
        return _z_scores(torch.stack(terms).sum(0)) if terms else None

    def _own_scores(self) -> tuple[Tensor, bool]:
        """Each clip's highlight score, and whether it is one. Without any, that of the best moment which it lies in."""
        rows, is_saliency = [], False
        for batch in self._batches(self._tiles):
            prediction = self.model(batch)
            is_saliency = prediction.saliency is not None
            rows.append(prediction.saliency if is_saliency else _moment_scores(batch, prediction))
        return self._stitched(rows), is_saliency

    def _moments(self, firsts: Tensor) -> Prediction:
        found = [self.model(batch) for batch in self._batches(firsts.tolist())]
        spans, scores, mask = (
            pad_sequence([row for x in found for row in getattr(x, name).cpu()], batch_first=True)
            for name in ("spans", "scores", "mask")
        )
        return Prediction(spans.double() + self.seconds * firsts.double()[:, None, None], scores.double(), mask)

    def _batches(self, firsts: Sequence[int]) -> Iterator[Batch]:
        max_clips, sample = self.model.preprocessing.max_clips, self.sample
        sample = sample._replace(annotation=sample.annotation.without_labels())
        count = max(_CLIPS_AT_ONCE // min(self.size, max_clips or self.size), 1)
        for start in range(0, len(firsts), count):
            chunks = [sample.cropped(first, self.size, max_clips) for first in firsts[start : start + count]]
            yield collate(chunks).to(self.model.device)

    def _stitched(self, rows: list[Tensor]) -> Tensor:
        """From each batch's (tiles, pooled clips) values to (clips,) z-scores over the whole video."""
        tiles = torch.cat(rows).cpu().double()
        tiles = tiles[:, (2 * torch.arange(self.size) + 1) * tiles.shape[1] // (2 * self.size)]
        values = torch.cat([tiles[:-1].flatten()[: self._tiles[-1]], tiles[-1]])
        scored = values[~values.isneginf()]  # The others count as the lowest.
        return _z_scores(values.clamp(min=scored.min()) if len(scored) else torch.zeros_like(values))


def _z_scores(values: Tensor) -> Tensor:
    return (values - values.mean()) / values.std(correction=0).clamp(min=1e-6)


def _moment_scores(batch: Batch, prediction: Prediction) -> Tensor:
    """(batch, clips), and -inf for a clip in no moment."""
    starts, ends = prediction.spans[:, :, None].unbind(-1)
    inside = (starts < batch.clip_spans[:, None, :, 1]) & (batch.clip_spans[:, None, :, 0] < ends)
    return prediction.scores[..., None].where(inside & prediction.mask[..., None], -torch.inf).amax(1)
