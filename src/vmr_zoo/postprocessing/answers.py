"""From a prediction's tensors to answers."""

import torch
from torch import Tensor

from vmr_zoo.errors import InputError
from vmr_zoo.types import Answer, Batch, HighlightAnnotation, Moment, Prediction


def answers(batch: Batch, prediction: Prediction) -> list[Answer]:
    """Plain values for each query. Times are rounded to 0.1 ms, which hides float32's noise."""
    check_saliency(batch, prediction)
    rows = torch.cat([prediction.spans, prediction.scores[..., None]], dim=-1).cpu().double()
    masks, clip_ends, clip_mask = prediction.mask.cpu(), batch.clip_spans[..., 1].cpu(), batch.video_mask.cpu()
    clip_scores = None if prediction.saliency is None else prediction.saliency.cpu()
    if not rows[masks].isfinite().all():
        raise InputError("The model predicts NaN, so training has diverged. Try a lower learning rate.")

    results = []
    for index, annotation in enumerate(batch.annotations):
        moments = [
            Moment(round(start, 4), min(round(end, 4), annotation.duration), score)
            for start, end, score in rows[index, masks[index]].tolist()
        ]
        saliency = None
        if clip_scores is not None:
            valid = clip_mask[index]
            saliency = _on_rated_clips(clip_scores[index, valid], clip_ends[index, valid], *annotation.rated_clips)
        results.append(Answer(annotation.qid, moments, saliency, annotation.vid))
    return results


def check_saliency(batch: Batch, prediction: Prediction) -> None:
    if prediction.saliency is None and any(isinstance(x, HighlightAnnotation) for x in batch.annotations):
        raise InputError(
            "These labels rate clips and have no windows, but the model gives no saliency score for a clip. Choose "
            "one that does, such as DRNet."
        )


def _on_rated_clips(scores: Tensor, clip_ends: Tensor, count: int, seconds: float) -> list[float]:
    """Each rated clip takes the score of the clip under its centre."""
    centres = (torch.arange(count) + 0.5) * seconds
    return scores[torch.searchsorted(clip_ends, centres).clamp(max=len(scores) - 1)].tolist()
