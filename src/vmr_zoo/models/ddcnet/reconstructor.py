"""DDCNet's semantic completion: it judges a mask by filling in hidden words from the clips under it."""

from typing import TYPE_CHECKING, NamedTuple, cast

import torch
from torch import Tensor, nn

from vmr_zoo.components.attention import MultiHeadAttention
from vmr_zoo.components.hiding import hidden_words, word_errors, word_likelihoods
from vmr_zoo.components.inputs import LearnedPositions
from vmr_zoo.components.masking import pooling_weights
from vmr_zoo.errors import require, require_positive
from vmr_zoo.models.ddcnet.network import Encoded
from vmr_zoo.postprocessing import Candidates, PostProcessor
from vmr_zoo.types import Batch, Prediction

if TYPE_CHECKING:
    from vmr_zoo.models.ddcnet.losses import DDCNetOutput

_LEAST_WEIGHT = 1e-6
_SHARPNESS = 30  # From a proposal's score to its logit, which only a vote among the proposals reads.


class Cloze(NamedTuple):
    """A video, and its sentence with some words hidden."""

    video: Tensor  # (batch, clips, dim)
    video_mask: Tensor
    prompt: Tensor  # (batch, words, dim): a start token, then all words but the last
    ids: Tensor  # (batch, words), of the words to guess
    hidden: Tensor  # (batch, words)


class Reconstructor(nn.Module):
    """The `reconstructor`: a Transformer whose attention to each clip is multiplied by a mask (eqs. 6 and 7).

    The arguments before `segments` come from the model.

    Args:
        input_dim: The width of the projected clips and words.
        words: How many words there are to choose from.
        depth: Layers of the encoder, and of the decoder.
        segments: It reads each video resampled to this many, since it runs a dozen times in a step. With None it
            reads every clip.
        label_smoothing: In training, the share of each word's label that is spread over the vocabulary.
    """

    def __init__(
        self,
        dim: int,
        input_dim: int,
        words: int,
        depth: int,
        heads: int,
        dropout: float,
        *,
        segments: int | None = 50,
        label_smoothing: float = 0.1,
    ) -> None:
        super().__init__()
        require_positive(segments=segments)
        require(0 <= label_smoothing < 1, f"label_smoothing must lie in [0, 1), but is {label_smoothing}.")
        self.segments, self.label_smoothing = segments, label_smoothing
        self.start, self.hidden = nn.Parameter(0.5 * torch.randn(dim)), nn.Parameter(0.5 * torch.randn(dim))
        self.resize = nn.Identity() if input_dim == dim else nn.Linear(input_dim, dim)
        self.video_positions, self.word_positions = LearnedPositions(dim), LearnedPositions(dim)
        self.encoder = nn.ModuleList(_Layer(dim, heads, dropout, reads_video=False) for _ in range(depth))
        self.norm = nn.LayerNorm(dim)
        self.decoder = nn.ModuleList(_Layer(dim, heads, dropout, reads_video=True) for _ in range(depth))
        self.output = nn.Sequential(nn.LayerNorm(dim), nn.Linear(dim, words))

    def cloze(self, batch: Batch, encoded: Encoded) -> Cloze:
        """Hide words: at random in training, and otherwise always the same ones."""
        video = self.resize(encoded.clips) + self.video_positions(batch.relative(batch.clip_spans).mean(-1))
        hidden = hidden_words(encoded.words, at_random=self.training)
        shown = torch.where(hidden[..., None], self.hidden, self.resize(encoded.text))
        prompt = torch.cat([self.start.expand(len(batch), 1, -1), shown[:, :-1]], dim=1)
        # Not relative to the sentence's length, which would hint at the words to come.
        prompt = prompt + self.word_positions(torch.arange(prompt.shape[1], device=prompt.device) / 31)
        return Cloze(video, batch.video_mask, prompt, encoded.words.ids, hidden)

    def forward(self, cloze: Cloze, masks: Tensor) -> Tensor:
        """(batch, n, words, vocabulary) logits of each word, under each of (batch, n, clips) masks in [0, 1]."""
        count, video, masks = masks.shape[1], cloze.video, masks + _LEAST_WEIGHT
        # Adding the log to the logits is multiplying the attention and renormalising it.
        if self.segments:
            pooling = pooling_weights(cloze.video_mask, self.segments)
            video, log_weights = pooling @ video, (masks @ pooling.mT).log()
        else:
            log_weights = masks.log().masked_fill(~cloze.video_mask[:, None], -torch.inf)
        log_weights = log_weights.flatten(0, 1)
        video, text = (x[:, None].expand(-1, count, -1, -1).flatten(0, 1) for x in (video, cloze.prompt))
        for layer in self.encoder:
            video = layer(video, log_weights)
        video = self.norm(video)
        for layer in self.decoder:
            text = layer(text, log_weights, video)
        return self.output(text).unflatten(0, (-1, count))

    def errors(self, cloze: Cloze, masks: Tensor) -> Tensor:
        """Eq. 7 under each mask, as (batch, n). Unknown words are not asked for."""
        return word_errors(self(cloze, masks), cloze.ids, self.label_smoothing * self.training)

    def attention(self, cloze: Cloze) -> Tensor:
        """(batch, words, clips): where the last layer looks to guess each word, when it is shown the whole video."""
        calls: list[tuple[Tensor, ...]] = []
        to_video = cast(_Layer, self.decoder[-1]).to_video
        with to_video.register_forward_pre_hook(lambda _, arguments: calls.append(arguments)):
            self(cloze, cloze.video_mask.float()[:, None])
        weights = to_video.weights(*calls[0])
        return weights @ pooling_weights(cloze.video_mask, self.segments) if self.segments else weights


class ReconstructionRanker(nn.Module):
    """The paper's `ranker` (eq. 20). A proposal's score is the geometric mean of the words' probabilities under it."""

    def scores(self, output: "DDCNetOutput", batch: Batch) -> Tensor:
        """(batch, proposals). Training takes the best proposal by these too."""
        return word_likelihoods(output.errors(output.proposals.masks), output.encoded.words.ids)

    def forward(self, output: "DDCNetOutput", batch: Batch, postprocessor: PostProcessor) -> Prediction:
        """The moments."""
        spans, scores = batch.in_seconds(output.proposals.relative_spans), self.scores(output, batch)
        return postprocessor(Candidates(spans, _SHARPNESS * scores, scores), batch.duration)


class _Layer(nn.Module):
    def __init__(self, dim: int, heads: int, dropout: float, reads_video: bool) -> None:
        super().__init__()
        self.causal = MultiHeadAttention(dim, heads, dropout) if reads_video else None
        self.to_video = MultiHeadAttention(dim, heads, dropout)
        self.mlp = nn.Sequential(
            nn.LayerNorm(dim), nn.Linear(dim, 2 * dim), nn.ReLU(), nn.Linear(2 * dim, dim), nn.Dropout(dropout)
        )

    def forward(self, x: Tensor, log_weights: Tensor, video: Tensor | None = None) -> Tensor:
        """The words' attention is causal, so padding at their end needs no mask."""
        x = self.to_video(self.causal(x, None) if self.causal else x, log_weights, video)
        return x + self.mlp(x)
