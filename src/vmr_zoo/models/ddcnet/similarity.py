"""The zoo's own weakly supervised method: learn the similarity of eq. 14, and let it guide and rank the spans.

None of it is in DDCNet's paper, and none of it reads a timestamp.
"""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vmr_zoo.components.alignment import averaging, evidence, span_means
from vmr_zoo.components.cues import likeness_cues, z_scores
from vmr_zoo.errors import require, require_positive
from vmr_zoo.losses import VideoSentenceContrastiveLoss
from vmr_zoo.models.ddcnet.losses import DDCNetOutput
from vmr_zoo.parts import Part, build_loss, part
from vmr_zoo.postprocessing import Candidates, PostProcessor
from vmr_zoo.spans import length
from vmr_zoo.types import Batch, Prediction

CONTRAST = part(VideoSentenceContrastiveLoss, temperature=0.1)

_SHARPNESS = 30  # From a span's evidence to its logit.
_STUDENT_SCALE = 1 / 4  # Of the evidence under dropout, which is less sure.
_T_SCALE = 1 / 3  # From a t-score to the scale of the evidence.
_LEAST_VARIANCE = 0.01  # A span that is the whole video has no rest to stand out from.
_PRIOR_SLOPE = 2  # The logit that a span loses for being e times as long as usual, or as short.
_STRIDE = 0.05  # Between the windows of the alignment, as a fraction of the video.
_STEPS = 40  # Of the grid, over the video.
_OVERHANG = 0.3  # The fraction of a grid's span that may lie outside the video.


class WindowAlignment(nn.Module):
    """An `alignment`: a sentence must fit some sliding window of its own video better than any of the batch's others.

    Args:
        weight: Of its term.
        window: The fraction of a video that is set against a sentence at a time.
        contrast: The loss between videos and sentences.
    """

    def __init__(self, weight: float = 1.0, window: float = 0.3, contrast: Part = CONTRAST) -> None:
        super().__init__()
        require(0 < window <= 1, f"The alignment's window is a fraction of the video, but is {window}.")
        self.weight, self.window, self.contrast = weight, window, build_loss(contrast, 4)

    def forward(self, output: DDCNetOutput, batch: Batch) -> Tensor:
        """Its weighted term, which joins eq. 18."""
        starts = torch.linspace(0, 1 - self.window, round((1 - self.window) / _STRIDE) + 1, device=batch.video.device)
        windows = averaging(batch, torch.stack([starts, starts + self.window], dim=-1)[None])
        return self.weight * self.contrast(*output.aligned, windows, batch.same_video)


class Guidance(nn.Module):
    """A `guidance`: it pulls the best proposal to where the similarity is high. The generator then reads that too.

    Args:
        weight: Of its term.
        level: As in `SimilarityRanker`.
    """

    def __init__(self, weight: float = 10.0, level: float = 0.0) -> None:
        super().__init__()
        self.weight, self.level = weight, level

    def forward(self, output: DDCNetOutput, batch: Batch) -> Tensor:
        """Its weighted term, which joins eq. 19."""
        found = evidence(batch, output.proposals.relative_spans, output.aligned.cosine.detach(), self.level)
        return -self.weight * found.amax(1).mean()


class SimilarityRanker(nn.Module):
    """A `ranker` by the clips' similarity. The best moment's score is its mean cosine, which compares between videos.

    Args:
        level: A clip speaks for a span if its similarity is more than this many standard deviations above the video's
            mean. The higher, the shorter the spans.
        self_similarity: A clip counts in equal measure by its likeness to the most similar clips.
        t_scores: Divide a span's evidence by its standard error, so that a short, clear span can beat a long one.
        usual_length: How long a moment usually is, in seconds. Much longer or shorter spans then need more evidence.
    """

    def __init__(
        self,
        level: float = 0.0,
        self_similarity: bool = False,
        t_scores: bool = False,
        usual_length: float | None = None,
    ) -> None:
        super().__init__()
        require_positive(usual_length=usual_length)
        self.level, self.self_similarity = level, self_similarity
        self.t_scores, self.usual_length = t_scores, usual_length

    def scores(self, output: DDCNetOutput, batch: Batch) -> Tensor:
        """(batch, proposals). Training takes the best proposal by these too."""
        return self._scores(output.proposals.relative_spans, output.aligned.cosine, batch)

    def candidates(self, output: DDCNetOutput) -> Tensor:
        """(batch or 1, spans, 2), in normalised coordinates."""
        return output.proposals.relative_spans

    def forward(self, output: DDCNetOutput, batch: Batch, postprocessor: PostProcessor) -> Prediction:
        """The moments."""
        spans, cosine = self.candidates(output), output.aligned.cosine
        found = self._scores(spans, cosine, batch)
        ranked = postprocessor(Candidates(batch.in_seconds(spans), _SHARPNESS * found, found), batch.duration)
        best = span_means(batch, batch.relative(ranked.spans[:, :1]), cosine)
        return replace(ranked, scores=ranked.scores - ranked.scores[:, :1] + best)

    def evidence(self, relative_spans: Tensor, fit: Tensor, batch: Batch) -> Tensor:
        """(batch, spans): what a (batch, clips) similarity says for each span. It adds up over a span's parts."""
        if self.self_similarity:
            mask = batch.video_mask
            fit = z_scores(fit, mask) + z_scores(likeness_cues(batch.video, mask, fit)[..., -1], mask)
        return evidence(batch, relative_spans, fit, self.level)

    def weighed(self, found: Tensor, relative_spans: Tensor, batch: Batch) -> Tensor:
        """From the spans' (batch, spans) `evidence` to their scores, by their lengths."""
        if self.t_scores:
            widths = length(relative_spans)
            found = _T_SCALE * found / (widths * (1 - widths)).clamp(min=_LEAST_VARIANCE).sqrt()
        if self.usual_length:  # The tails are heavy, so that clear evidence overrules a wrong usual length.
            surprise = (length(batch.in_seconds(relative_spans)) / self.usual_length).log().abs()
            found = found - _PRIOR_SLOPE * surprise / _SHARPNESS
        return found

    def _scores(self, relative_spans: Tensor, fit: Tensor, batch: Batch) -> Tensor:
        return self.weighed(self.evidence(relative_spans, fit, batch), relative_spans, batch)


class GridRanker(SimilarityRanker):
    """A `ranker` that needs no generator: it scores all spans up to the model's `max_width`, in fortieths of the video.

    A moment may begin before its video, or go on after it. So spans may reach past either end, and are cut there. Give
    `Voting` as the post-processor, since the best spans overlap.
    """

    grid: Tensor

    def __init__(
        self,
        max_width: float,
        level: float = 0.0,
        self_similarity: bool = False,
        t_scores: bool = False,
        usual_length: float | None = None,
    ) -> None:
        super().__init__(level, self_similarity, t_scores, usual_length)
        widths = torch.arange(1, max(1, int(max_width * _STEPS + 1e-6)) + 1)
        starts, widths = torch.cartesian_prod(torch.arange(-_STEPS, _STEPS), widths).unbind(-1)
        near = torch.maximum(-starts, starts + widths - _STEPS) <= _OVERHANG * widths
        grid = (torch.stack([starts, starts + widths], dim=-1)[near] / _STEPS).clamp(0, 1)
        self.register_buffer("grid", grid, persistent=False)

    def candidates(self, output: DDCNetOutput) -> Tensor:
        """(1, spans, 2), in normalised coordinates."""
        return self.grid[None]


class SelfTraining(nn.Module):
    """A `self_training`: under dropout, the similarity must favour the spans that the ranker chooses without it.

    The alignment only tells one video from another. This term tells a moment from the rest of its own video.

    Args:
        weight: Of its term at the end of the run. It grows from 0 with the square of the run's progress, because a
            model that trusts its first answers keeps their mistakes.

    Attributes:
        progress: The share of the run that is done. The model sets it before each batch.
    """

    progress: Tensor  # A compiled graph would be tied to a float's value.

    def __init__(self, weight: float = 3.0) -> None:
        super().__init__()
        self.weight = weight
        self.register_buffer("progress", torch.zeros(()), persistent=False)

    def forward(self, output: DDCNetOutput, batch: Batch, ranker: GridRanker, clean_fit: Tensor) -> Tensor:
        """Its weighted term, which joins eq. 18. `clean_fit` is the (batch, clips) similarity without dropout."""
        # A span's evidence is that up to its end less that up to its start, and the grid has few distinct edges.
        beginnings = F.pad(torch.linspace(0, 1, _STEPS + 1, device=clean_fit.device)[None, :, None], (1, 0))
        starts, ends = (_STEPS * ranker.grid).round().long().unbind(-1)
        teacher, student = (
            _SHARPNESS * ranker.weighed(running[:, ends] - running[:, starts], ranker.grid[None], batch)
            for running in (
                ranker.evidence(beginnings, clean_fit, batch),
                _STUDENT_SCALE * evidence(batch, beginnings, output.aligned.cosine, ranker.level),
            )
        )
        return self.weight * self.progress**2 * F.cross_entropy(student, teacher.softmax(1))
