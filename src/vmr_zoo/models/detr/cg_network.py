"""CG-DETR's network. Against QD-DETR's: dummy tokens draw attention off the words, and prompts make the token."""

from dataclasses import replace
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vmr_zoo.components import AnchorDecoder
from vmr_zoo.components.masking import masked_mean
from vmr_zoo.components.post_norm import BareAttention, BlockShape, PostNormEncoder, prepend, xavier
from vmr_zoo.components.projection import Projected
from vmr_zoo.errors import require, require_positive
from vmr_zoo.models.detr.base import DETROutput
from vmr_zoo.models.detr.qd_detr import CrossEncoder, TokenSaliency


def text_shape(shape: BlockShape) -> BlockShape:
    """The original gives its encoders of text these, whatever the other blocks have."""
    return replace(shape, heads=8, dropout=0.1)


class Tokens(nn.Module):
    """Learned tokens with learned positions, and an encoder in which they read a sequence."""

    def __init__(self, count: int, dim: int, encoder: PostNormEncoder) -> None:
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

    def attend(self, x: Projected, dummy_positions: Tensor) -> tuple[Tensor, Tensor]:
        """The clips, and their (batch, clips, dummies + words) attention as a mean over layers and heads."""
        dummies, video, attentions = len(dummy_positions), x.video, []
        keys = x.text + F.pad(dummy_positions, (0, 0, 0, x.text.shape[1] - dummies))
        for layer in self:
            attention = layer.attention
            weights = attention.weights(video + x.positions, keys, x.text_mask)
            attended = attention.dropout(weights[..., dummies:]) @ attention.split(x.text[:, dummies:])
            video = layer(video, attention.merge(attended))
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


class Calibration(NamedTuple):
    """What CG-DETR's loss needs beyond any DETR's output."""

    inputs: Projected  # With the dummy tokens before the words
    own: Correlated
    mismatched: Correlated  # Under the next sample's sentence
    dummy_positions: Tensor  # (dummies, dim)
    prompts: Tensor  # (prompts, dim)


class CGNetwork(nn.Module):
    """The `network` of CG-DETR. The arguments before `cross_layers` come from the model.

    Args:
        cross_layers: The depth of the adaptive cross-attention.
        dummy_layers: The depth of the encoder in which the dummy tokens read the words.
        dummies: How many dummy tokens compete with the words for a clip's attention.
        prompts: How many learned candidates there are for the saliency token.
        chosen_prompts: How many of those candidates are combined into the saliency token.
    """

    def __init__(
        self,
        shape: BlockShape,
        encoder_layers: int,
        decoder_layers: int,
        queries: int,
        *,
        cross_layers: int = 2,
        dummy_layers: int = 2,
        dummies: int = 45,
        prompts: int = 10,
        chosen_prompts: int = 2,
    ) -> None:
        super().__init__()
        require_positive(
            cross_layers=cross_layers, dummy_layers=dummy_layers, dummies=dummies, chosen_prompts=chosen_prompts
        )
        require(chosen_prompts <= prompts, f"chosen_prompts, {chosen_prompts}, must not exceed prompts, {prompts}.")
        self.modalities = nn.Parameter(0.02 * torch.randn(2, shape.dim))
        self.dummies = Tokens(dummies, shape.dim, PostNormEncoder(text_shape(shape), dummy_layers))
        self.cross_encoder = AdaptiveCrossEncoder(shape, cross_layers)
        self.prompts, self.chosen_prompts = nn.Parameter(torch.randn(prompts, shape.dim)), chosen_prompts
        self.token_position = nn.Parameter(torch.randn(1, shape.dim))
        self.encoder = xavier(PostNormEncoder(shape, encoder_layers))
        self.saliency_head, self.decoder = TokenSaliency(shape.dim), AnchorDecoder(shape, decoder_layers, queries)

    def forward(self, inputs: Projected, for_loss: bool = False) -> DETROutput:
        x = self.with_dummies(inputs)
        own = self.encode(x)
        output = DETROutput(inputs, own.memory, self.decoder(own.memory, x.video_mask, x.positions), own.saliency)
        if not for_loss:
            return output
        return output._replace(
            own=Calibration(x, own, self.encode(x.mismatched()), self.dummies.positions, self.prompts)
        )

    def with_dummies(self, x: Projected) -> Projected:
        """Mark the two modalities, and put before the words the dummy tokens that have read them."""
        text, video = x.text + self.modalities[0], x.video + self.modalities[1]
        dummies = self.dummies(text, x.text_mask, alone=True)
        mask = F.pad(x.text_mask, (dummies.shape[1], 0), value=True)
        return x._replace(video=video, text=prepend(dummies, text), text_mask=mask)

    def encode(self, x: Projected) -> Correlated:
        """`x` is that of `with_dummies`."""
        video, attention = self.cross_encoder.attend(x, self.dummies.positions)
        correlation = attention[..., len(self.dummies.tokens) :].sum(-1).clamp(max=1)
        token = self._token(x, correlation.detach())
        mask = F.pad(x.video_mask, (1, 0), value=True)
        memory = self.encoder(prepend(token, video), mask, prepend(self.token_position, x.positions))
        token, memory = memory[:, :1], memory[:, 1:] + memory[:, :1]
        return Correlated(memory, self.saliency_head(memory, token), attention, correlation)

    def _token(self, x: Projected, correlation: Tensor) -> Tensor:
        """(batch, 1, dim): the video's mean, plus the prompts that are most like its correlated clips."""
        context = masked_mean(x.video.detach(), x.video_mask)[:, None]
        likeness = (F.normalize(x.video - context, dim=-1) @ F.normalize(self.prompts, dim=-1).T).softmax(-1)
        votes = F.normalize(correlation * x.video_mask, p=1, dim=1, eps=1e-30)[:, None] @ likeness
        # In a video of one clip all prompts tie. Unlike `topk`, this takes the same ones on every device and in ONNX.
        values, indices = (each[..., : self.chosen_prompts] for each in votes.sort(stable=True, descending=True))
        chosen = torch.zeros_like(votes).scatter(-1, indices, values)
        return self.cross_encoder.without_words(context + chosen @ self.prompts)
