"""CPL as a LightningModule, with what its loss reads and the vote among its proposals."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from vmr_zoo.components.gaussian import gaussian_masks
from vmr_zoo.components.hiding import word_errors, word_likelihoods
from vmr_zoo.components.post_norm import BlockShape
from vmr_zoo.errors import require, require_positive
from vmr_zoo.models import names
from vmr_zoo.models.base import MomentModel
from vmr_zoo.models.cpl.losses import CPLLoss
from vmr_zoo.models.cpl.network import STRIDE, CPLInputs, CPLNetwork, Embedded
from vmr_zoo.models.optimizers import ScheduledAdamW, run_progress
from vmr_zoo.parts import Part, build, part
from vmr_zoo.postprocessing import Candidates, PostProcessor, Sorting
from vmr_zoo.settings import ShortNames, under
from vmr_zoo.spans import from_centre_width, iou, select
from vmr_zoo.types import Batch, Prediction

OPTIMIZER = part(ScheduledAdamW, lr=4e-4, weight_decay=0.0, schedule="inverse_sqrt", warmup_steps=400)
SHORT_NAMES: ShortNames = {
    **under("inputs", "vocabulary_size", "word_dim", "glove", "max_words"),
    **under("loss", "reconstruction_weight", "intra_weight", "diversity_weight"),
    **names.POSTPROCESSOR_NAMES,
    **names.OPTIMIZER_NAMES,
}

_LEAST_WIDTH = 0.01  # Of a mask.
_TIE = 1e-5  # In a still video all proposals have one error. Their order then decides, and not the rounding.


@dataclass
class CPLOutput:
    """What CPL's loss is given. Guessing words is the costly part, so it runs only when it is asked for.

    Attributes:
        proposals: (batch, proposals, 2), centres and widths in normalised coordinates.
        progress: The share of the training that is done by the end of this epoch. It is 1 outside training.
    """

    embedded: Embedded
    proposals: Tensor
    progress: Tensor | float
    network: CPLNetwork
    sigmas: float
    smoothing: float

    @property
    def masks(self) -> Tensor:
        """(batch, proposals, steps), in [0, 1]."""
        return self.gaussians(self.proposals[..., 0], self.proposals[..., 1])

    def gaussians(self, centres: Tensor, widths: Tensor, spread: float = 1) -> Tensor:
        """The (batch, n, steps) masks of (batch, n) centres, and of `spread` times those widths."""
        times = torch.linspace(0, 1, len(self.network.kept), device=centres.device)[None]
        return gaussian_masks(centres, spread * widths.clamp(min=_LEAST_WIDTH), times, times >= 0, self.sigmas)

    def errors(self, masks: Tensor) -> Tensor:
        """(batch, n): the error of guessing the sentence's words under each of (batch, n, steps) masks."""
        return self._errors(self.network.complete(self.embedded, masks))

    def best(self) -> tuple[Tensor, Tensor]:
        """The (batch, 1, 2) proposal with the least error, and that (batch, 1) error."""
        states = self.network.complete(self.embedded, self.masks)
        with torch.no_grad():  # The logits are the step's largest tensor, and only the winner's get a gradient.
            choice = self._errors(states).argmin(1, keepdim=True)
        return select(self.proposals, choice), self._errors(states.take_along_dim(choice[..., None, None], dim=1))

    def _errors(self, states: Tensor) -> Tensor:
        return word_errors(self.network.word_head(states), self.embedded.ids, self.smoothing)


class Consensus(Sorting):
    """The `postprocessor` of CPL*: the span that overlaps the others most goes first, with the best one's score.

    Args:
        weighted: Count each span's vote by its IoU with the best span, as the authors do on Charades-STA. On
            ActivityNet Captions they count all alike.
    """

    def __init__(self, top_k: int | None = None, round_to: float | None = None, weighted: bool = True) -> None:
        super().__init__(top_k, round_to)
        self.weighted = weighted

    def rank(self, candidates: Candidates, top_k: int) -> Prediction:
        ranked = super().rank(candidates, candidates.spans.shape[1])  # So that a tie goes to the better span.
        spans, real = ranked.spans, ranked.mask
        overlaps = iou(spans[:, :, None], spans[:, None]) * real[:, None] * real[..., None]
        winner = (overlaps * overlaps[:, :1] if self.weighted else overlaps).sum(-1).argmax(1, keepdim=True)
        places = torch.arange(spans.shape[1], device=spans.device)
        order = torch.where(places == 0, winner, places - (places <= winner).long())
        return Prediction(select(spans, order)[:, :top_k], ranked.scores[:, :top_k], real[:, :top_k])


class CPL(MomentModel):
    """CPL (Zheng et al., 2022): of several Gaussian proposals, the best is that from which hidden words are guessed.

    It learns from (video, sentence) pairs alone. The defaults are the authors' for Charades-STA, but for the size of
    the vocabulary.

    Args:
        video_dim: The width of a clip's features.
        text_dim: It has no effect, since CPL reads the words themselves and never any stored text features.
        hidden_dim: The width of every layer.
        proposals: The number of spans proposed for each query.
        layers: The depth of the Transformer over the frames.
        text_layers: The depth of the one over the words. By default the same.
        heads: Attention heads.
        frames: Every video is resampled to this length. The words are guessed from a quarter of them.
        sigmas: A span's width, in standard deviations of its mask.
        label_smoothing: Of the words' error, both in training and in ranking.
        input_dropout: The dropout rate on the features and the word vectors.
        dropout: The dropout rate within the layers.
        inputs: It embeds the frames and the words, and hides some words.
        loss: It gives the paper's terms.
        postprocessor: By default it only sorts the spans. `Consensus` makes CPL*.
        optimizer: `ScheduledAdamW`, or a class of `torch.optim`.
        short_names: Settings of those parts by a flat name, such as `lr` or `glove`.
    """

    supervised = False
    short_names = SHORT_NAMES
    _progress: Tensor  # A compiled graph would be tied to a float's value.

    def __init__(
        self,
        video_dim: int,
        text_dim: int = 0,
        hidden_dim: int = 256,
        *,
        proposals: int = 8,
        layers: int = 3,
        text_layers: int | None = None,
        heads: int = 4,
        frames: int = 200,
        sigmas: float = 9.0,
        label_smoothing: float = 0.1,
        input_dropout: float = 0.1,
        dropout: float = 0.1,
        inputs: Part = CPLInputs,
        loss: Part = CPLLoss,
        postprocessor: Part = Sorting,
        optimizer: Part = OPTIMIZER,
        **short_names: Any,
    ) -> None:
        text_dim = 0  # It is stored so too, and a checkpoint then fits a data folder with or without such features.
        super().__init__(video_dim, text_dim)
        settings = self.save_settings()
        require_positive(video_dim=video_dim, hidden_dim=hidden_dim, proposals=proposals, heads=heads, sigmas=sigmas)
        require_positive(layers=layers, text_layers=text_layers)
        require(frames >= 2 * STRIDE, f"frames must be at least {2 * STRIDE}, but is {frames}.")
        require(0 <= label_smoothing < 1, f"label_smoothing must lie in [0, 1), but is {label_smoothing}.")
        self.sigmas, self.label_smoothing = sigmas, label_smoothing
        sizes = {"video_dim": video_dim, "dim": hidden_dim, "frames": frames}
        embedder = build(settings.inputs, nn.Module, {"input_dropout": input_dropout}, **sizes)
        shape = BlockShape(hidden_dim, heads, 2 * hidden_dim, dropout)
        self.network = CPLNetwork(embedder, shape, (layers, text_layers or layers), proposals, frames)
        self.loss = build(settings.loss, dim=hidden_dim)
        self.postprocessor = build(settings.postprocessor, PostProcessor)
        self.register_buffer("_progress", torch.ones(()), persistent=False)

    def outputs(self, batch: Batch, for_loss: bool = False) -> CPLOutput:
        progress = self._progress if self.training else 1.0  # Validation losses then compare between epochs.
        embedded, proposals = self.network(batch)
        return CPLOutput(embedded, proposals, progress, self.network, self.sigmas, self.label_smoothing)

    def predict_from(self, output: CPLOutput, batch: Batch) -> Prediction:
        """A moment's score is `exp(-error)`, about the geometric mean of the words' probabilities under it."""
        errors = output.errors(output.masks)
        errors = errors + _TIE * torch.arange(errors.shape[1], device=errors.device)
        scores = word_likelihoods(errors, output.embedded.ids)
        spans = batch.in_seconds(from_centre_width(output.proposals).clamp(0, 1))
        ranked = self.postprocessor(Candidates(spans, -errors, scores), batch.duration)
        return replace(ranked, proposals=spans)

    def on_train_batch_start(self, batch: Batch, batch_idx: int) -> None:
        self._progress.fill_(run_progress(self.trainer, batch_idx, to_epoch_end=True))
