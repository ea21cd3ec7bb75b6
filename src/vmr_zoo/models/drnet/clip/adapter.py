"""What DRNetCLIP learns beside its network: a correction to the sentence's vector, and a calibration of its scores."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vmr_zoo.components.freezing import is_frozen
from vmr_zoo.types import Batch

FOLDS = 3
_SCALE, _BIAS_SCALE, _DROPOUT = 0.1, 0.3, 0.2  # The scales slow it down beside the network that shares its optimiser.

_MEMORY = 0.98  # Per batch.
_SLOPES = 1, 25  # A steeper sigmoid would round the best videos to one value.


class CrossFittedAdapter(nn.Module):
    """A residual linear map for each fold of the training videos, which learns from the other folds alone.

    A single map soon knows its training pairs by heart, and a network that reads its cosines would learn to trust
    them too far. So a training sample is served by the map that has not seen its video, and a new one by their mean.
    All start as the identity.
    """

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.zeros(FOLDS, dim, dim)), nn.Parameter(torch.zeros(FOLDS, 1, dim))

    def forward(self, sentence: Tensor) -> Tensor:
        """From (batch, dim) to (folds, batch, dim) unit vectors."""
        correction = F.dropout(sentence, _DROPOUT, self.training) @ self.weight + _BIAS_SCALE * self.bias
        return F.normalize(sentence + _SCALE * correction, dim=-1)


def held_out(batch: Batch) -> Tensor:
    """(folds, batch): True for the one map that must not learn from each video."""
    assert batch.video_keys is not None
    return batch.video_keys % FOLDS == torch.arange(FOLDS, device=batch.video_keys.device)[:, None]


class Presence(nn.Module):
    """Linear discriminant analysis of a sentence's own video against others, at even odds.

    Like batch normalisation it keeps running moments, so it is calibrated after a few batches, where a gradient
    would take hundreds.
    """

    sums: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("sums", torch.zeros(2, 3))  # For own and other videos: of 1, the score, and its square.

    def forget(self) -> None:
        if not is_frozen(self):
            self.sums.zero_()

    @torch.no_grad()
    def observe(self, scores: Tensor, same_video: Tensor) -> None:
        """From the (sentences, videos) scores of a batch."""
        if is_frozen(self):
            return
        kinds = torch.stack([torch.eye(len(scores), device=scores.device), (~same_video).float()]).flatten(1)
        powers = torch.stack([torch.ones_like(scores), scores, scores.square()], dim=-1).flatten(0, 1)
        self.sums.mul_(_MEMORY).add_(kinds @ powers)

    def forward(self, scores: Tensor) -> Tensor:
        means, squares = (self.sums[:, 1:] / self.sums[:, :1].clamp(min=1e-6)).T
        variance = (squares - means.square()).mean().clamp(min=1e-6)
        slope = ((means[0] - means[1]) / variance).clamp(*_SLOPES)
        return (slope * (scores - means.mean())).sigmoid()
