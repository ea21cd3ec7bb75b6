"""Moment-DETR: one encoder over the clips and the words, and DETR's decoder."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from vmr_zoo.components import BlockShape, QueryDecoder
from vmr_zoo.components.post_norm import PostNormEncoder, xavier
from vmr_zoo.components.projection import Projected
from vmr_zoo.models.detr.base import DETRModel, DETROutput
from vmr_zoo.models.detr.losses import MomentDETRLoss
from vmr_zoo.parts import Part


class MomentNetwork(nn.Module):
    """The `network` of Moment-DETR. All its arguments come from the model."""

    def __init__(self, shape: BlockShape, encoder_layers: int, decoder_layers: int, queries: int) -> None:
        super().__init__()
        self.encoder = xavier(PostNormEncoder(shape, encoder_layers))
        self.decoder = QueryDecoder(shape, decoder_layers, queries)
        self.saliency_head = nn.Linear(shape.dim, 1)

    def forward(self, x: Projected, for_loss: bool = False) -> DETROutput:
        mask = torch.cat([x.video_mask, x.text_mask], dim=1)
        positions = F.pad(x.positions, (0, 0, 0, x.text.shape[1]))
        memory = self.encoder(torch.cat([x.video, x.text], dim=1), mask, positions)
        clips = memory[:, : x.video.shape[1]]
        return DETROutput(x, clips, self.decoder(memory, mask, positions), self.saliency_head(clips).squeeze(-1))


class MomentDETR(DETRModel):
    """Moment-DETR (Lei et al., 2021): moment retrieval as the prediction of a set of spans."""

    def __init__(
        self,
        video_dim: int,
        text_dim: int = 0,
        hidden_dim: int = 256,
        *,
        network: Part = MomentNetwork,
        loss: Part = MomentDETRLoss,
        **kwargs: Any,
    ) -> None:
        super().__init__(video_dim, text_dim, hidden_dim, network=network, loss=loss, **kwargs)
