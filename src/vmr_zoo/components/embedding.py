"""From encoder features to a model's width."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vmr_zoo.components.linear import Linear
from vmr_zoo.components.pointwise import Dropout


class FeatureProjection(nn.Module):
    """A two-layer feed-forward network from frozen features to `dim`.

    Args:
        feature_dim: The features' width.
        dim: The output's width.
        dropout: Applied to the features.
        cue_dim: The width of the cues: a few values per step, such as its time, that are appended to the
            features and spared the dropout.
    """

    def __init__(self, feature_dim: int, dim: int, dropout: float, cue_dim: int = 0) -> None:
        super().__init__()
        self.features = nn.Sequential(nn.LayerNorm(feature_dim), Dropout(dropout), Linear(feature_dim, dim))
        self.cues = Linear(cue_dim, dim, bias=False) if cue_dim else None
        self.output = nn.Sequential(nn.ReLU(), Linear(dim, dim), nn.LayerNorm(dim))

    def forward(self, features: Tensor, cues: Tensor | None = None) -> Tensor:
        hidden = self.features(features)
        return self.output(hidden if self.cues is None else hidden + self.cues(cues))


class LearnedPositions(nn.Module):
    """Position and modality embeddings (DRNet's eqs. 2 and 3), interpolated so that no length is too long."""

    def __init__(self, dim: int, size: int = 32) -> None:
        super().__init__()
        self.table = nn.Parameter(0.02 * torch.randn(size, dim))
        self.modality = nn.Parameter(0.02 * torch.randn(dim))

    def forward(self, position: Tensor) -> Tensor:
        """(batch, time) positions in [0, 1] to (batch, time, dim)."""
        rows = torch.arange(len(self.table), device=position.device)
        weights = F.relu(1 - (position.clamp(0, 1)[..., None] * rows[-1] - rows).abs())
        return weights @ self.table + self.modality
