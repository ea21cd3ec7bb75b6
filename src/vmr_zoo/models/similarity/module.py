"""The simplest training-free model: the spans in which the cosine stays high."""

from typing import Any

import torch
from torch import Tensor

from vmr_zoo.components.masking import running_sums
from vmr_zoo.data.samples import Needs
from vmr_zoo.errors import require, require_positive
from vmr_zoo.models.training_free import TrainingFreeModel
from vmr_zoo.parts import Part, build
from vmr_zoo.postprocessing import NMS, Candidates, PostProcessor
from vmr_zoo.spans import length
from vmr_zoo.types import Batch, Prediction
from vmr_zoo.vectors import own_cosines

_LEVELS = (0, 0.5, 1, 1.5, 2)  # Multiples of `level`, each of which proposes spans.
SHORT_NAMES = {"nms_threshold": "postprocessor.threshold", "top_k": "postprocessor.top_k"}

_FLAT = 1e-6  # Float32's noise on a cosine. In a video that varies less, all is the answer.


class Similarity(TrainingFreeModel):
    """Finds the spans where the clip-sentence cosine stands above the video's own level. It needs no training.

    Video and text features must share a space, as those of CLIP and SigLIP do. Spans are ranked by their summed
    cosine above the level. The best one's score is its mean cosine, so it can be compared between videos.

    Args:
        video_dim: The width of a clip's features.
        text_dim: The width of a word's features, which must be the same. The sentence is their `pooler_output`,
            or else their mean.
        level: The cosine above which a clip counts for a span, on a scale from the video's mean cosine (0) to its best
            (1). The higher it is, the shorter the spans.
        smoothing: The fraction of a clip's cosine that is taken from each of its two neighbours.
        spans_per_level: The candidates from each of five levels around that one. By default, as many as are answered.
        postprocessor: It ranks those candidates.
        short_names: `top_k` and `nms_threshold`, which are settings of the post-processor.
    """

    short_names = SHORT_NAMES
    inference_settings = ("level", "smoothing", "spans_per_level", "postprocessor")

    def __init__(
        self,
        video_dim: int,
        text_dim: int,
        *,
        level: float = 0.25,
        smoothing: float = 0.15,
        spans_per_level: int | None = None,
        postprocessor: Part = NMS,
        **short_names: Any,
    ) -> None:
        super().__init__(video_dim, text_dim)
        settings = self.save_settings()
        require_positive(video_dim=video_dim, spans_per_level=spans_per_level)
        require(
            video_dim == text_dim,
            f"Similarity needs video and text features from one space, but their widths are {video_dim} and "
            f"{text_dim}. Use those of CLIP or SigLIP, as `vmr-zoo extract` does.",
        )
        require(level <= 1 and smoothing <= 0.5, "level must be at most 1, and smoothing at most 0.5.")
        self.postprocessor = build(settings.postprocessor, PostProcessor)
        self.level, self.smoothing = level, smoothing
        self.spans_per_level = spans_per_level or self.postprocessor.top_k or 10

    @property
    def needs(self) -> Needs:
        return super().needs._replace(shared_space=True)

    def forward(self, batch: Batch) -> Prediction:
        clips, sentence = batch.shared_space
        cosine = own_cosines(clips, sentence)
        clip_spans = batch.clip_spans.clamp(max=batch.duration[:, None, None])
        # The search needs float64, which MPS lacks, so it runs on the host.
        found = self._search(cosine.cpu().double(), batch.video_mask.cpu(), clip_spans.cpu())
        spans, scores = (x.float().to(cosine.device) for x in found)
        ranked = self.postprocessor(Candidates(spans, scores, scores), batch.duration)
        return Prediction(ranked.spans, ranked.scores, ranked.mask, saliency=cosine)

    def _search(self, cosine: Tensor, mask: Tensor, clip_spans: Tensor) -> tuple[Tensor, Tensor]:
        """(batch, candidates, 2) spans and their (batch, candidates) scores, which are -inf for padding."""
        curve = _smoothed(cosine, mask, self.smoothing)
        mean = (curve * mask).sum(1, keepdim=True) / mask.sum(1, keepdim=True)
        rise = self.level * (curve.masked_fill(~mask, -1).amax(1, keepdim=True) - mean)

        gains = torch.stack([curve - (mean + x * rise) + _FLAT for x in _LEVELS], dim=1).flatten(0, 1)
        found = best_spans(gains, mask.repeat_interleave(len(_LEVELS), dim=0), self.spans_per_level)
        first, last, real = (x.view(len(mask), -1) for x in found)
        starts, ends = clip_spans.unbind(-1)
        spans = torch.stack([starts.gather(1, first), ends.gather(1, last)], dim=-1)
        real = real & (length(spans) > 0)

        sums = running_sums(curve - (mean + rise) + _FLAT)
        excess = (sums.gather(1, last + 1) - sums.gather(1, first)).masked_fill(~real, -torch.inf)
        return spans, mean + rise + excess / (last + 1 - first).gather(1, excess.argmax(1, keepdim=True))


def _smoothed(x: Tensor, mask: Tensor, share: float) -> Tensor:
    """A video's first and last clip stand in for their own missing neighbours."""
    clips, last = torch.arange(x.shape[1], device=x.device), mask.sum(1, keepdim=True) - 1
    before, after = (x.gather(1, torch.minimum((clips + step).clamp(min=0), last)) for step in (-1, 1))
    return share * (before + after) + (1 - 2 * share) * x


def best_spans(gains: Tensor, mask: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """The span of clips with the greatest sum, then the greatest in what is left, and so on.

    Args:
        gains: (batch, clips), in float64, because long sums are subtracted from each other.
        mask: (batch, clips).

    Returns:
        (batch, count) each: the first clip, the last clip, and whether the sum is positive.
    """
    clips = torch.arange(gains.shape[1], device=gains.device)
    wall = -1 - (gains * mask).relu().sum(1, keepdim=True)  # No span gains by crossing it.
    found = []
    for _ in range(count):
        sums = running_sums(torch.where(mask, gains, wall))
        lowest, firsts = sums[:, :-1].cummin(1)
        total, last = (sums[:, 1:] - lowest).max(1, keepdim=True)
        first = firsts.gather(1, last)
        found.append((first, last, total > 0))
        mask = mask & ((clips < first) | (clips > last))
    first, last, positive = (torch.cat(x, dim=1) for x in zip(*found, strict=True))
    return first, last, positive
