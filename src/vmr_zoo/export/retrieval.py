"""`retrieve()` and `highlights()` as one module of tensors, which can be traced."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vmr_zoo.components.masking import pool_to_length
from vmr_zoo.data.samples import CLIP_TOLERANCE, clips_fit
from vmr_zoo.errors import require
from vmr_zoo.models import MomentModel
from vmr_zoo.types import Batch


@torch.library.custom_op("vmr_zoo::checked", mutates_args=())
def checked(value: Tensor, valid: Tensor, message: str) -> Tensor:
    """A check that lives on in an exported graph: `value`, or an error unless the scalar `valid` is true.

    An exporter would drop a check that nothing reads.
    """
    require(bool(valid), f"{message}.")
    return value.clone()


@checked.register_fake
def _(value: Tensor, valid: Tensor, message: str) -> Tensor:
    return torch.empty_like(value)


class Retrieval(nn.Module):
    """Runs the model's own `forward` on one query, between the steps that `retrieve()` takes in Python.

    `Preprocessing` branches on a video's length, and a trace would keep one branch. So the clips are trimmed and pooled
    here, by a mask and a matrix that serve for any length.
    """

    def __init__(self, model: MomentModel) -> None:
        super().__init__()
        self.model, self.prepared = model, model.preprocessing

    def forward(
        self,
        duration: Tensor,
        video: Tensor | None = None,
        text: Tensor | None = None,
        sentence_vector: Tensor | None = None,
        words: Tensor | None = None,
    ) -> dict[str, Tensor]:
        """The inputs are those of a `Probe`. Each output is (n, 3), with a start, an end and a score in each row."""
        duration = checked(duration, (duration > 0) & duration.isfinite(), "duration must be positive, in seconds")
        if (limit := self.model.whole_up_to) < math.inf:
            message = f"The graph reads up to {limit:g} s. Cut a longer video, or use the model's retrieve()"
            duration = checked(duration, duration <= limit, message)
        for name, x in {"video": video, "text": text, "sentence_vector": sentence_vector, "words": words}.items():
            if x is not None:
                # A sum, since the tracer takes it for granted that no length is 0.
                valid = (torch.ones_like(x[..., :1]).sum() > 0) & x.float().isfinite().all()
                duration = checked(duration, valid, f"{name} is empty, or holds NaN or infinity")

        batch = self._batch(duration, video, text, sentence_vector, words)
        prediction = self.model(batch)
        outputs = {"moments": _rows(prediction.spans, prediction.scores, prediction.mask)}
        if prediction.saliency is not None:
            spans, end = batch.clip_spans, batch.duration
            inside = batch.video_mask & (spans[..., 0] < end)
            outputs["highlights"] = _rows(spans.clamp(max=end), prediction.saliency, inside)
        return outputs

    def _batch(
        self, duration: Tensor, video: Tensor | None, text: Tensor | None, vector: Tensor | None, words: Tensor | None
    ) -> Batch:
        video, mask, clip_spans = self._clips(torch.zeros(1, 0) if video is None else video, duration)
        text = torch.zeros(1, 0) if text is None else self.prepared.text(text)
        vector, columns = self.prepared.shared(text, None if vector is None else vector[None])
        return Batch.of_one(
            video,
            text,
            duration.float(),
            clip_spans,
            video_mask=mask[None],
            sentence_vector=None if vector is None else vector[None],
            shared_columns=columns,
            word_keys=torch.ones(1, 1, dtype=torch.long) if words is None else words[None],
        )

    def _clips(self, video: Tensor, duration: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The prepared clips, their mask and their spans. Clips that are trimmed become padding."""
        if not self.model.video_dim:
            return video, torch.ones(1, dtype=torch.bool), F.pad(duration.float()[None, None], (1, 0))
        video, most = self.prepared.scaled(video), self.prepared.max_clips
        count = self._trimmed(torch.ones_like(video[:, 0], dtype=torch.long).sum(), duration)
        covered = self._covered(count, duration)
        if most:
            video, count = _pooled(video, count, most), count.clamp(max=most)
        edges = torch.arange(video.shape[0] + 1) * (covered / count).float()
        mask = torch.arange(video.shape[0]) < count
        return video * mask[:, None], mask, torch.stack([edges[:-1], edges[1:]], dim=-1) * mask[:, None]

    def _trimmed(self, count: Tensor, duration: Tensor) -> Tensor:
        if (limit := self.prepared.clip_limit) is None:
            return count
        trims = count <= limit + CLIP_TOLERANCE
        if self.prepared.clip_seconds:
            trims = trims & self._fits(torch.tensor(limit), duration)
        return torch.where(trims, count.clamp(max=limit), count)

    def _covered(self, count: Tensor, duration: Tensor) -> Tensor:
        if (seconds := self.prepared.clip_seconds) is None:
            return duration
        message = f"The video's clips of {seconds:.3g} s do not cover its duration"
        return checked(count * duration.new_tensor(seconds), self._fits(count, duration), message)

    def _fits(self, count: Tensor, duration: Tensor) -> Tensor:
        return clips_fit(count, duration.new_tensor(self.prepared.clip_seconds), duration)


def _pooled(video: Tensor, count: Tensor, most: int) -> Tensor:
    """Adaptive average pooling of the first `count` clips to at most `most`. Fewer stay as they are."""
    length, mask = min(video.shape[0], most), torch.arange(video.shape[0]) < count
    pooled = pool_to_length(video[None], mask[None], length)[0]
    return torch.where(count > most, pooled, video.index_select(0, torch.arange(length)))


def _rows(spans: Tensor, scores: Tensor, mask: Tensor) -> Tensor:
    return torch.cat([spans[0], scores[0, :, None]], dim=-1).index_select(0, mask[0].nonzero()[:, 0])
