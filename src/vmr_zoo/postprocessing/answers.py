"""From a prediction's tensors to answers."""

from itertools import compress

import torch
from torch import Tensor

from vmr_zoo.errors import InputError
from vmr_zoo.types import Answer, Batch, HighlightAnnotation, Moment, Prediction


def answers(batch: Batch, prediction: Prediction) -> list[Answer]:
    """Plain values for each query. Times are rounded to 0.1 ms, which hides float32's noise."""
    check_saliency(batch, prediction)
    rows = torch.cat([prediction.spans, prediction.scores[..., None]], dim=-1).cpu().double()
    masks = prediction.mask.cpu()
    if not rows[masks].isfinite().all():
        raise InputError("The model predicts NaN, so training has diverged. Try a lower learning rate.")

    rows[..., :2].round_(decimals=4)
    saliency = [None] * len(batch) if prediction.saliency is None else _on_rated_clips(batch, prediction.saliency)
    results = []
    for label, own, mask, scores in zip(batch.annotations, rows.tolist(), masks.tolist(), saliency, strict=True):
        moments = [Moment(start, min(end, label.duration), score) for start, end, score in compress(own, mask)]
        results.append(Answer(label.qid, moments, scores, label.vid))
    return results


def check_saliency(batch: Batch, prediction: Prediction) -> None:
    if prediction.saliency is None and any(isinstance(x, HighlightAnnotation) for x in batch.annotations):
        raise InputError(
            "These labels rate clips and have no windows, but the model gives no saliency score for a clip. Choose "
            "one that does, such as DRNet."
        )


def _on_rated_clips(batch: Batch, saliency: Tensor) -> list[list[float]]:
    """Each rated clip takes the score of the clip under its centre. A video's padding comes last."""
    counts, seconds = zip(*(x.rated_clips for x in batch.annotations), strict=True)
    mask, centres = batch.video_mask.cpu(), (torch.arange(max(counts)) + 0.5) * torch.tensor(seconds)[:, None]
    under = torch.searchsorted(torch.where(mask, batch.clip_spans[..., 1].cpu(), torch.inf), centres)
    scores = saliency.cpu().gather(1, under.clamp(max=mask.sum(1, keepdim=True) - 1))
    return [row[:count] for row, count in zip(scores.tolist(), counts, strict=True)]
