"""Clip-sentence similarity, for video and text features that share a space."""

import torch
from torch import Tensor

from vmr_zoo.components.masking import masked_mean
from vmr_zoo.vectors import cosines

SIMILARITY_CUES = 3


def similarity_cues(video: Tensor, video_mask: Tensor, sentence: Tensor) -> Tensor:
    """(batch, clips, 3): each clip's cosine with the (batch, width) sentence, as it is and against its video's.

    The three are the cosine, its distance below the video's best, and its z-score within the video. The first
    two are scaled to a spread of about 1.
    """
    cosine = cosines(video, sentence[:, None])
    best = cosine.masked_fill(~video_mask[..., None], -1).amax(1, keepdim=True)
    return torch.cat([5 * cosine, 5 * (cosine - best), z_scores(cosine, video_mask)], dim=-1)


def z_scores(x: Tensor, mask: Tensor) -> Tensor:
    """(batch, clips, channels), standardised within each video."""
    centred = x - masked_mean(x, mask)[:, None]
    return centred / (masked_mean(centred.square(), mask).sqrt()[:, None] + 1e-3)
