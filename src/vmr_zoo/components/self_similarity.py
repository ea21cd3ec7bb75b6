"""Clip-clip similarity: where a video changes, and which of its clips belong together."""

import torch
import torch.nn.functional as F
from torch import Tensor

from vmr_zoo.components.masking import variation
from vmr_zoo.components.similarity import z_scores
from vmr_zoo.vectors import cosines, inverse_norm

_REACHES = (1, 2, 4, 8)
_SHARPNESSES = (1, 3)

NEIGHBOUR_CUES, LIKENESS_CUES = 2 * len(_REACHES), len(_SHARPNESSES)


def neighbour_cues(video: Tensor, mask: Tensor) -> Tensor:
    """(batch, clips, 8): at a clip's start and at its end, the cosine of the 1, 2, 4 and 8 clips on either side.

    It is low at a cut, and 0 at the video's own ends.
    """
    return centred_neighbour_cues(variation(video, mask))


def centred_neighbour_cues(centred: Tensor) -> Tensor:
    """The same, for a caller that has the video's `variation` already."""
    clips, margin = centred.shape[1], max(_REACHES)
    sums, columns = F.pad(centred, (0, 0, margin, margin)), []
    for reach in _REACHES:
        if half := reach // 2:  # Each reach is twice the last, so two of the last sums make one.
            sums = sums[:, :-half] + sums[:, half:]
        before, after = (slice(first, first + clips + 1) for first in (margin - reach, margin))
        scale = inverse_norm(sums)
        columns.append((sums[:, before] * sums[:, after]).sum(-1, keepdim=True) * scale[:, before] * scale[:, after])
    at_edges = torch.cat(columns, dim=-1)
    return 2 * torch.cat([at_edges[:, :-1], at_edges[:, 1:]], dim=-1)


def likeness_cues(video: Tensor, mask: Tensor, fit: Tensor) -> Tensor:
    """(batch, clips, 2): each clip's cosine with the clips whose (batch, clips) `fit` is good, and with the best.

    A moment's clips resemble each other, even where the sentence matches only one of them.
    """
    centred, z = variation(video, mask), z_scores(fit[..., None], mask).mT
    logits = torch.cat([sharpness * z for sharpness in _SHARPNESSES], dim=1).masked_fill(~mask[:, None], -torch.inf)
    return 2 * cosines(centred, logits.softmax(-1) @ centred)


def with_self_similarity(video: Tensor, mask: Tensor, cosine: Tensor) -> Tensor:
    """(batch, clips): the cosine, and in equal measure each clip's likeness to the clips where it is highest."""
    likeness = likeness_cues(video, mask, cosine)[..., -1]
    return z_scores(torch.stack([cosine, likeness.float()], dim=-1), mask).sum(-1)
