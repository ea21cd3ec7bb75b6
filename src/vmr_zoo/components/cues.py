"""Cues, each with a spread of about 1: a clip's fit to the sentence, and its place among its neighbours."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vmr_zoo.components.masking import masked_softmax, standardised, variation
from vmr_zoo.vectors import cosines, inverse_norm, own_cosines

_REACHES = (1, 2, 4, 8)
_SHARPNESSES = (1, 3)

SIMILARITY_CUES, NEIGHBOUR_CUES, LIKENESS_CUES = 3, 2 * len(_REACHES), len(_SHARPNESSES)


class TakesCosine(nn.Module):
    """A module that may compare the features of clips and sentence. Its model tells it whether they are related."""

    related = True


def z_scores(curve: Tensor, mask: Tensor) -> Tensor:
    """A (batch, clips) curve of cosines, standardised within each video."""
    return standardised(curve, mask, slack=1e-3)[0]


def similarity_cues(video: Tensor, mask: Tensor, sentence: Tensor) -> Tensor:
    """(batch, clips, 3): each clip's cosine with the (batch, width) sentence, its gap to the best, and its z-score."""
    cosine = own_cosines(video, sentence)
    best = cosine.masked_fill(~mask, -1).amax(1, keepdim=True)
    return torch.stack([5 * cosine, 5 * (cosine - best), z_scores(cosine, mask)], dim=-1)


def edge_cosines(centred: Tensor, reaches: Sequence[int], shortest: float = 1e-8) -> Tensor:
    """(batch, clips + 1, reaches): at each edge of a clip, the cosine of so many clips before it and after it.

    It is low at a cut, and 0 at the video's own ends.

    Args:
        centred: The `variation` of the clips.
        reaches: Powers of 2, in rising order.
        shortest: A sum of clips that is shorter than this counts as having no direction.
    """
    clips, margin = centred.shape[1], reaches[-1]
    sums, columns = F.pad(centred, (0, 0, margin, margin)), []
    for reach in (2**n for n in range(margin.bit_length())):
        if half := reach // 2:  # Two of the last sums make one.
            sums = sums[:, :-half] + sums[:, half:]
        if reach in reaches:
            before, after = (slice(first, first + clips + 1) for first in (margin - reach, margin))
            products, scale = (sums[:, before] * sums[:, after]).sum(-1, keepdim=True), inverse_norm(sums, shortest)
            columns.append(products * scale[:, before] * scale[:, after])
    return torch.cat(columns, dim=-1)


def neighbour_cues(centred: Tensor) -> Tensor:
    """(batch, clips, 8): the `edge_cosines` at a clip's start and at its end, over 1, 2, 4 and 8 clips."""
    at_edges = edge_cosines(centred, _REACHES)
    return 2 * torch.cat([at_edges[:, :-1], at_edges[:, 1:]], dim=-1)


def best_clips(clips: Tensor, mask: Tensor, fit: Tensor, sharpnesses: Sequence[float]) -> Tensor:
    """(batch, sharpnesses, width): means of the clips, weighted ever more towards a high (batch, clips) `fit`.

    A moment's clips resemble each other, even where the sentence matches only one of them. So these serve as further
    queries, as in pseudo-relevance feedback.
    """
    return masked_softmax(torch.stack([sharpness * fit for sharpness in sharpnesses], dim=1), mask[:, None]) @ clips


def likeness_cues(video: Tensor, mask: Tensor, fit: Tensor) -> Tensor:
    """(batch, clips, 2): each clip's cosine with the clips whose (batch, clips) `fit` is good, and with the best."""
    centred = variation(video, mask)
    return 2 * cosines(centred, best_clips(centred, mask, z_scores(fit, mask), _SHARPNESSES))
