"""CPL's network: two causal Transformers, which propose spans in one order and guess hidden words in the other."""

import math
from dataclasses import replace
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vmr_zoo.components.attention import attention_weights
from vmr_zoo.components.hiding import hidden_words
from vmr_zoo.components.post_norm import Attention, BlockShape, FeedForward, Residual, prepend, xavier
from vmr_zoo.components.words import UNKNOWN, WordEmbedding
from vmr_zoo.errors import require, require_positive
from vmr_zoo.types import Batch

STRIDE = 4
"""The words are guessed from one frame in so many."""

_LEAST_WEIGHT = 1e-10


class Embedded(NamedTuple):
    frames: Tensor  # (batch, frames + 1, dim). The last is a learned token, from which the proposals are read.
    sentence: Tensor  # (batch, 1 + words, dim): a start token, then the words
    prompt: Tensor  # (batch, words, dim): the same with some words hidden, and without the last
    ids: Tensor  # (batch, words). Padding is `UNKNOWN`, and no word is.


class CPLInputs(nn.Module):
    """The `inputs` of CPL: each video at one length, and the known words of each sentence, a third of them hidden.

    The arguments before `vocabulary_size` come from the model.

    Args:
        vocabulary_size: The largest number of words in the vocabulary. All others are left out of a sentence.
        word_dim: The width of the word vectors.
        glove: A GloVe text file from which to take them.
        freeze_words: Keep those vectors as they are. By default they are frozen if they come from GloVe.
        max_words: Words past this many are ignored.
        feature_scale: The root mean square that a clip of unit length is given. The default is about that of GloVe's
            vectors, since the projections have no norm before them. None leaves the clips as they are.
    """

    positions: Tensor

    def __init__(
        self,
        video_dim: int,
        dim: int,
        frames: int,
        input_dropout: float = 0.1,
        *,
        vocabulary_size: int = 8000,
        word_dim: int = 300,
        glove: str | None = None,
        freeze_words: bool | None = None,
        max_words: int = 20,
        feature_scale: float | None = 0.4,
    ) -> None:
        super().__init__()
        require_positive(feature_scale=feature_scale)
        require(dim % 2 == 0 and dim > 2, f"Sine positions need an even width above 2, not {dim}.")
        self.frames, self.gain = frames, feature_scale * math.sqrt(video_dim) if feature_scale else 1.0
        self.embedding = WordEmbedding(vocabulary_size, word_dim, glove, max_words)
        self.embedding.requires_grad_(not (bool(glove) if freeze_words is None else freeze_words))
        self.video, self.words = nn.Linear(video_dim, dim), nn.Linear(word_dim, dim)
        self.summary, self.start, self.hidden = (nn.Parameter(torch.zeros(x)) for x in (video_dim, word_dim, word_dim))
        self.dropout = nn.Dropout(input_dropout)
        angles = torch.arange(1, max_words + 1)[:, None] * torch.logspace(0, -4, dim // 2)
        positions = F.pad(torch.cat([angles.sin(), angles.cos()], dim=1), (0, 0, 1, 0))  # The start token has none.
        self.register_buffer("positions", positions, persistent=False)

    def forward(self, batch: Batch) -> Embedded:
        frames = self.gain * resampled(batch.video, batch.video_mask, self.frames)
        frames = self.video(self.dropout(torch.cat([frames, self.summary.expand(len(batch), 1, -1)], dim=1)))

        words = self.embedding.read(batch)
        known, places = words.ids != UNKNOWN, torch.arange(words.ids.shape[1], device=frames.device)
        hidden = hidden_words(words._replace(mask=known), at_random=self.training, content_odds=math.e)
        known_first = torch.where(known, places, places + self.positions.shape[0]).argsort(1)
        ids, hidden = words.ids.gather(1, known_first), hidden.gather(1, known_first)

        sentence = self.words(self.dropout(prepend(self.start[None], self.embedding.table(ids))))
        prompt = torch.where(F.pad(hidden, (1, 0))[..., None], self.words(self.hidden), sentence)
        positions = F.embedding(F.pad(places + 1, (1, 0)), self.positions)
        return Embedded(frames, sentence + positions, (prompt + positions)[:, :-1], ids)


def resampled(video: Tensor, mask: Tensor, frames: int) -> Tensor:
    """(batch, frames, width). A frame is the mean of the clips between its rounded edges, or else the next clip."""
    count, clips = mask.sum(1, keepdim=True), torch.arange(video.shape[1], device=video.device)
    edges = (torch.arange(frames + 1, device=video.device) * count / frames).round().minimum(count - 1)[..., None]
    firsts, stops = edges[:, :-1], edges[:, 1:]
    inside = (clips >= firsts) & (clips < stops.maximum(firsts + 1))
    return (inside / inside.sum(-1, keepdim=True)).to(video.dtype) @ video


class CPLNetwork(nn.Module):
    """Proposing and guessing share both Transformers, so each is an encoder for one and a decoder for the other."""

    kept: Tensor

    def __init__(
        self, inputs: nn.Module, shape: BlockShape, layers: tuple[int, int], proposals: int, frames: int
    ) -> None:
        super().__init__()
        self.inputs = inputs
        self.video, self.text = (_Transformer(shape, depth) for depth in layers)
        self.span_head = nn.Linear(shape.dim, 2 * proposals)
        self.word_head = nn.Linear(shape.dim, inputs.embedding.size + 1)  # type: ignore[operator,arg-type]
        self.register_buffer("kept", torch.linspace(0, frames - 1, frames // STRIDE).long(), persistent=False)

    def forward(self, batch: Batch) -> tuple[Embedded, Tensor]:
        """With the proposals' (batch, proposals, 2) centres and widths, in normalised coordinates."""
        embedded = self.inputs(batch)
        words, real = self.text(embedded.sentence[:, None]), F.pad(embedded.ids != UNKNOWN, (1, 0), value=True)
        summary = self.video.last(embedded.frames[:, None], words, real[:, None])[:, 0]
        with torch.autocast(summary.device.type, enabled=False):
            return embedded, self.span_head(summary.float()).sigmoid().unflatten(1, (-1, 2))

    def complete(self, embedded: Embedded, masks: Tensor) -> Tensor:
        """(batch, n, words, dim), from which `word_head` guesses each word, under each of (batch, n, steps) masks."""
        # Adding the log to the logits is multiplying the attention and renormalising it.
        log_weights = (masks + _LEAST_WEIGHT).log()
        seen = self.video(embedded.frames.index_select(1, self.kept)[:, None], own_weights=log_weights)
        return self.text(embedded.prompt[:, None], seen, log_weights)


class _Transformer(nn.Module):
    """Each step attends to those up to itself, so padding at the end needs no mask, and then to any `source`.

    Sequences are (batch, n, steps, dim), for n masks. Where n is 1 they broadcast, so that what comes before the first
    mask is computed once.
    """

    def __init__(self, shape: BlockShape, depth: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(_Layer(shape) for _ in range(depth))

    def forward(
        self, x: Tensor, source: Tensor | None = None, keys: Tensor | None = None, own_weights: Tensor | None = None
    ) -> Tensor:
        """`keys` masks or weighs the source's steps, and `own_weights` those of `x`. A weight is given as its log."""
        visible = _causal(x)
        if own_weights is not None:
            visible = torch.where(visible, own_weights[:, :, None], -torch.inf)
        for layer in self.layers:
            x = layer(x, x, visible, source, keys)
        return x

    def last(self, x: Tensor, source: Tensor, keys: Tensor) -> Tensor:
        """(batch, n, dim) of the last step, which spares the last layer all others. It never attends to itself."""
        visible = _causal(x)[:, :-1]
        for depth, layer in enumerate(self.layers, start=1):
            first = -1 if depth == len(self.layers) else 0
            x = layer(x[:, :, first:], x[:, :, :-1], visible[first:], source, keys)
        return x[:, :, 0]


def _causal(x: Tensor) -> Tensor:
    steps = torch.arange(x.shape[2], device=x.device)
    return steps[:, None] >= steps


class _Layer(nn.Module):
    def __init__(self, shape: BlockShape) -> None:
        super().__init__()
        inner = replace(shape, dropout=0.0)  # Only a whole branch's output is dropped.
        self.to_self, self.after_self = xavier(_BroadcastAttention(inner)), Residual(shape)
        self.to_source, self.after_source = xavier(_BroadcastAttention(inner)), Residual(shape)
        self.feedforward, self.after_feedforward = FeedForward(inner), Residual(shape)

    def forward(self, x: Tensor, own: Tensor, visible: Tensor, source: Tensor | None, keys: Tensor | None) -> Tensor:
        x = self.after_self(x, self.to_self(x, own, own, visible))
        if source is not None and keys is not None:
            x = self.after_source(x, self.to_source(x, source, source, keys[:, :, None]))
        return self.after_feedforward(x, self.feedforward(x))


class _BroadcastAttention(Attention):
    """Over (batch, n, steps, dim). The fused kernel would not help, since a mask that needs a gradient rules it out."""

    def forward(self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None) -> Tensor:
        projected = map(F.linear, (query, key, value), self.inputs.weight.chunk(3), self.inputs.bias.chunk(3))
        query, key, value = (x.unflatten(-1, (self.heads, -1)).transpose(2, 3) for x in projected)
        attended = attention_weights(query, key, None if mask is None else mask.unsqueeze(-3)) @ value
        return self.output(attended.transpose(2, 3).flatten(3))
