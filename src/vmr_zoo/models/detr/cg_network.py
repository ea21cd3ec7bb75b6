"""CG-DETR's network. Against QD-DETR's: dummy tokens draw attention off the words, and prompts make the token."""

from dataclasses import replace
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vmr_zoo.components.anchor_decoder import AnchorDecoder
from vmr_zoo.components.masking import masked_mean
from vmr_zoo.components.post_norm import BareAttention, BlockShape, Encoder, prepend, xavier
from vmr_zoo.components.query_decoder import SpanSet
from vmr_zoo.models.detr.inputs import Inputs
from vmr_zoo.models.detr.query_dependent import CrossEncoder, TokenSaliency


def text_shape(shape: BlockShape) -> BlockShape:
    """The original gives its encoders of text these, whatever the other blocks have."""
    return replace(shape, heads=8, dropout=0.1)


class Tokens(nn.Module):
    """Learned tokens with learned positions, and an encoder in which they read a sequence."""

    def __init__(self, count: int, dim: int, encoder: Encoder) -> None:
        super().__init__()
        self.tokens, self.positions = (nn.Parameter(torch.randn(count, dim)) for _ in range(2))
        self.encoder = encoder

    def forward(self, x: Tensor, mask: Tensor, positions: Tensor | None = None, alone: bool = False) -> Tensor:
        """The encoded tokens, and unless they are wanted `alone`, the sequence after them."""
        count = len(self.tokens)
        positions = prepend(self.positions, torch.zeros_like(x) if positions is None else positions)
        mask = F.pad(mask, (count, 0), value=True)
        return self.encoder(prepend(self.tokens, x), mask, positions, count if alone else None)


class AdaptiveCrossEncoder(CrossEncoder):
    """The dummies are keys with no value, so a clip need take nothing of the words."""

    attention = BareAttention

    def attend(self, x: Inputs, dummy_positions: Tensor) -> tuple[Tensor, Tensor]:
        """The clips, and their (batch, clips, dummies + words) attention as a mean over layers and heads."""
        dummies, video, attentions = len(dummy_positions), x.video, []
        keys = x.text + F.pad(dummy_positions, (0, 0, 0, x.text.shape[1] - dummies))
        for layer in self:
            attention = layer.attention
            weights = attention.weights(video + x.positions, keys, x.text_mask)
            attended = attention.dropout(weights[..., dummies:]) @ attention.split(x.text[:, dummies:])
            video = layer(video, attention.merge(attended), x.video_mask)
            attentions.append(weights.float().mean(1))
        return video, torch.stack(attentions).mean(0)

    def without_words(self, token: Tensor) -> Tensor:
        """With nothing to attend to, the attention gives its bias."""
        for layer in self:
            token = layer(token, layer.attention.output.bias.expand_as(token))
        return token


class Correlated(NamedTuple):
    memory: Tensor  # (batch, clips, dim)
    saliency: Tensor  # (batch, clips)
    attention: Tensor  # (batch, clips, dummies + words), the mean over layers and heads
    correlation: Tensor  # (batch, clips), how much of that goes to the words


class CGNetwork(nn.Module):
    def __init__(
        self,
        shape: BlockShape,
        decoder: AnchorDecoder,
        *,
        encoder_layers: int,
        cross_layers: int,
        dummy_layers: int,
        dummies: int,
        prompts: int,
        chosen_prompts: int,
    ) -> None:
        super().__init__()
        self.modalities = nn.Parameter(0.02 * torch.randn(2, shape.dim))
        self.dummies = Tokens(dummies, shape.dim, Encoder(text_shape(shape), dummy_layers))
        self.cross_encoder = AdaptiveCrossEncoder(shape, cross_layers)
        self.prompts, self.chosen_prompts = nn.Parameter(torch.randn(prompts, shape.dim)), chosen_prompts
        self.token_position = nn.Parameter(torch.randn(1, shape.dim))
        self.encoder = xavier(Encoder(shape, encoder_layers))
        self.saliency_head, self.decoder = TokenSaliency(shape.dim), decoder

    def forward(self, x: Inputs) -> tuple[SpanSet, Tensor]:
        encoded = self.encode(self.with_dummies(x))
        return self.decoder(encoded.memory, x.video_mask, x.positions), encoded.saliency

    def with_dummies(self, x: Inputs) -> Inputs:
        """Mark the two modalities, and put before the words the dummy tokens that have read them."""
        text, video = x.text + self.modalities[0], x.video + self.modalities[1]
        dummies = self.dummies(text, x.text_mask, alone=True)
        mask = F.pad(x.text_mask, (dummies.shape[1], 0), value=True)
        return x._replace(video=video, text=prepend(dummies, text), text_mask=mask)

    def encode(self, x: Inputs) -> Correlated:
        """`x` is that of `with_dummies`."""
        video, attention = self.cross_encoder.attend(x, self.dummies.positions)
        correlation = attention[..., len(self.dummies.tokens) :].sum(-1).clamp(max=1)
        token = self._token(x, correlation.detach())
        mask = F.pad(x.video_mask, (1, 0), value=True)
        memory = self.encoder(prepend(token, video), mask, prepend(self.token_position, x.positions))
        token, memory = memory[:, :1], memory[:, 1:] + memory[:, :1]
        return Correlated(memory, self.saliency_head(memory, token), attention, correlation)

    def _token(self, x: Inputs, correlation: Tensor) -> Tensor:
        """(batch, 1, dim): the video's mean, plus the prompts that are most like its correlated clips."""
        context = masked_mean(x.video.detach(), x.video_mask)[:, None]
        likeness = (F.normalize(x.video - context, dim=-1) @ F.normalize(self.prompts, dim=-1).T).softmax(-1)
        votes = F.normalize(correlation * x.video_mask, p=1, dim=1, eps=1e-30)[:, None] @ likeness
        # In a video of one clip all prompts tie. Unlike `topk`, this takes the same ones on every device and in ONNX.
        values, indices = (each[..., : self.chosen_prompts] for each in votes.sort(stable=True, descending=True))
        chosen = torch.zeros_like(votes).scatter(-1, indices, values)
        return self.cross_encoder.without_words(context + chosen @ self.prompts)
