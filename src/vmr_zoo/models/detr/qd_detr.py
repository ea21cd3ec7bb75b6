"""QD-DETR. Against Moment-DETR: the clips read the words first, a token scores them, and the queries are anchors."""

from collections.abc import Iterator
from typing import Any, ClassVar, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vmr_zoo.components import AnchorDecoder, BlockShape
from vmr_zoo.components.post_norm import (
    Attention,
    BareAttention,
    FeedForward,
    PostNormEncoder,
    Residual,
    prepend,
    xavier,
)
from vmr_zoo.components.projection import Projected
from vmr_zoo.models.detr.base import SHORT_NAMES, DETRModel, DETROutput
from vmr_zoo.models.detr.losses import QDDETRLoss
from vmr_zoo.parts import Part
from vmr_zoo.settings import under


class CrossLayer(nn.Module):
    """Adds to the clips what their `attention` has found. The first norm lies on the feed-forward branch alone."""

    def __init__(self, shape: BlockShape, attention: type[BareAttention]) -> None:
        super().__init__()
        self.attention, self.after_attention = attention(shape), Residual(shape)
        self.feedforward, self.after_feedforward = FeedForward(shape), Residual(shape)

    def forward(self, video: Tensor, attended: Tensor) -> Tensor:
        video = self.after_attention.add(video, attended)
        return self.after_feedforward(video, self.feedforward(self.after_attention.norm(video)))


class CrossEncoder(nn.ModuleList):
    """Each clip attends to the words."""

    attention: ClassVar[type[BareAttention]] = Attention

    def __init__(self, shape: BlockShape, layers: int) -> None:
        super().__init__(CrossLayer(shape, self.attention) for _ in range(layers))
        xavier(self)

    def __iter__(self) -> Iterator[CrossLayer]:
        return cast(Iterator[CrossLayer], super().__iter__())

    def forward(self, x: Projected) -> Tensor:
        """(batch, clips, dim): the clips, made to depend on the sentence."""
        video = x.video
        for layer in self:
            video = layer(video, layer.attention(video + x.positions, x.text, x.text, x.text_mask))
        return video


class TokenSaliency(nn.Module):
    """A clip's score is its scaled dot product with a token that has read the whole video."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.clips, self.token = nn.Linear(dim, dim), nn.Linear(dim, dim)

    def forward(self, clips: Tensor, token: Tensor) -> Tensor:
        """(batch, clips, dim) and (batch, 1, dim) to (batch, clips)."""
        token = self.token(token) * token.shape[-1] ** -0.5
        # Carrying the one token back through the clips' projection spares projecting every clip.
        return (clips * (token @ self.clips.weight)).sum(-1) + token @ self.clips.bias


class QDNetwork(nn.Module):
    """The `network` of QD-DETR. For the loss, `own` holds the highlight scores under the next sample's sentence."""

    def __init__(self, shape: BlockShape, encoder_layers: int, decoder_layers: int, queries: int) -> None:
        super().__init__()
        self.cross_encoder = CrossEncoder(shape, encoder_layers)
        self.encoder = xavier(PostNormEncoder(shape, encoder_layers))
        self.token, self.token_position = (nn.Parameter(torch.randn(shape.dim)) for _ in range(2))
        self.saliency_head, self.decoder = TokenSaliency(shape.dim), AnchorDecoder(shape, decoder_layers, queries)

    def forward(self, x: Projected, for_loss: bool = False) -> DETROutput:
        clips, saliency = self.encode(x)
        mismatched = self.encode(x.mismatched())[1] if for_loss else None
        return DETROutput(x, clips, self.decoder(clips, x.video_mask, x.positions), saliency, mismatched)

    def encode(self, x: Projected) -> tuple[Tensor, Tensor]:
        """The (batch, clips, dim) clips, and their saliency."""
        video, mask = prepend(self.token[None], self.cross_encoder(x)), F.pad(x.video_mask, (1, 0), value=True)
        memory = self.encoder(video, mask, prepend(self.token_position[None], x.positions))
        return memory[:, 1:], self.saliency_head(memory[:, 1:], memory[:, :1])


class QDDETR(DETRModel):
    """QD-DETR (Moon et al., 2023). It also learns that no clip is salient under another video's sentence."""

    short_names = SHORT_NAMES | under("loss", "negative_weight")
    blocks = {"activation": "prelu"}  # noqa: RUF012

    def __init__(
        self,
        video_dim: int,
        text_dim: int = 0,
        hidden_dim: int = 256,
        *,
        network: Part = QDNetwork,
        loss: Part = QDDETRLoss,
        **kwargs: Any,
    ) -> None:
        super().__init__(video_dim, text_dim, hidden_dim, network=network, loss=loss, **kwargs)
