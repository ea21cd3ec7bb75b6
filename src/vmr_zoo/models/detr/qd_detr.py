"""QD-DETR. Against Moment-DETR: the clips read the words first, a token scores them, and the queries are anchors."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vmr_zoo.components.anchor_decoder import AnchorDecoder
from vmr_zoo.components.post_norm import BlockShape, Encoder, prepend, xavier
from vmr_zoo.components.query_decoder import SpanSet
from vmr_zoo.losses.saliency import SaliencyTargets
from vmr_zoo.models.detr.inputs import Inputs
from vmr_zoo.models.detr.query_dependent import CrossEncoder, QueryDependentModel, TokenSaliency, grouped
from vmr_zoo.types import Batch


class QDNetwork(nn.Module):
    def __init__(self, shape: BlockShape, layers: int, decoder: AnchorDecoder) -> None:
        super().__init__()
        self.cross_encoder, self.encoder = CrossEncoder(shape, layers), xavier(Encoder(shape, layers))
        self.token, self.token_position = (nn.Parameter(torch.randn(shape.dim)) for _ in range(2))
        self.saliency_head, self.decoder = TokenSaliency(shape.dim), decoder

    def encode(self, x: Inputs) -> tuple[Tensor, Tensor]:
        """The (batch, clips, dim) clips, and their saliency."""
        video, mask = prepend(self.token[None], self.cross_encoder(x)), F.pad(x.video_mask, (1, 0), value=True)
        memory = self.encoder(video, mask, prepend(self.token_position[None], x.positions))
        return memory[:, 1:], self.saliency_head(memory[:, 1:], memory[:, :1])

    def forward(self, x: Inputs) -> tuple[SpanSet, Tensor]:
        memory, saliency = self.encode(x)
        return self.decoder(memory, x.video_mask, x.positions), saliency


class QDDETR(QueryDependentModel):
    """QD-DETR (Moon et al., 2023). It also learns that no clip is salient under another video's sentence.

    Args:
        negative_weight: The weight, within the saliency losses, of the loss under another video's sentence.
    """

    def __init__(
        self, video_dim: int, text_dim: int = 0, hidden_dim: int = 256, *, negative_weight: float = 1.0, **kwargs: Any
    ) -> None:
        super().__init__(video_dim, text_dim, hidden_dim, **kwargs)
        self.network = QDNetwork(self.shape, self.hparams["encoder_layers"], self.anchor_decoder())

    def terms(self, batch: Batch, inputs: Inputs, targets: SaliencyTargets) -> dict[str, Tensor]:
        spans, saliency = self.network(inputs)
        negatives = self.network.encode(inputs.mismatched())[1], batch.video_mask
        terms = self.ranking_terms(saliency, batch.video_mask, targets, negatives)
        return self.set_terms(batch, spans) | grouped("saliency", terms | {"negative": self.negative_loss(*negatives)})
