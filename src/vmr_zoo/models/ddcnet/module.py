"""DDCNet as a LightningModule: its settings, its two objectives (eqs. 18 and 19) and its inference."""

import warnings
from dataclasses import replace
from typing import Any, Literal, cast

import torch
from lightning.pytorch.core.optimizer import LightningOptimizer
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.utilities.types import OptimizerLRSchedulerConfig
from numpy.typing import ArrayLike
from torch import Tensor
from torch.optim import Optimizer

from vmr_zoo.components.gaussian import Proposals, gaussian_masks
from vmr_zoo.components.masking import full_mask
from vmr_zoo.components.parts import Part, build_loss, build_part
from vmr_zoo.components.reconstructor import MaskConditionedReconstructor
from vmr_zoo.components.similarity import SIMILARITY_CUES, similarity_cues
from vmr_zoo.components.words import UNKNOWN, WordEmbedding
from vmr_zoo.errors import require
from vmr_zoo.explanations import Reconstruction
from vmr_zoo.losses import IntraVideoRankingLoss, RankWeightedContrastiveLoss, VideoSentenceContrastiveLoss
from vmr_zoo.losses.proposals import diversity_loss
from vmr_zoo.models.base import MomentModel
from vmr_zoo.models.coverage import span_means
from vmr_zoo.models.ddcnet.grid import vote_on_grid
from vmr_zoo.models.ddcnet.network import Critic, Proposer, Reading
from vmr_zoo.models.ddcnet.windows import sliding_windows
from vmr_zoo.models.decoding import answers
from vmr_zoo.models.evidence import evidence, with_kinship
from vmr_zoo.models.optimisation import Schedule, adamw
from vmr_zoo.spans import to_centre_width
from vmr_zoo.types import Batch, Prediction

CRITIC_TERMS = ("reconstruction", "denoise", "alignment")
PROPOSER_TERMS = ("intra", "inter", "diversity", "guidance")


class DDCNet(MomentModel):
    """Learns from (video, sentence) pairs alone: the best span is the one from which hidden words are best guessed.

    The defaults are for the paper's DDCNet* on ActivityNet Captions. A weight of 0 removes its loss (Table 3).

    Args:
        video_dim: The width of a clip's features.
        text_dim: The width of stored text features, which are then read beside the words. 0 for none.
        hidden_dim: The width of every layer.
        proposals: K. The paper's plain DDCNet has 1.
        layers: The depth of the generator, and of the reconstructor's encoder and decoder.
        heads: Attention heads.
        generator: The mask generator's class.
        layer: The class of its video layers, such as `vmr_zoo.components.CIO`. By default a Transformer's.
        max_width: The longest span, as a share of the video.
        sigmas: A span's width, in standard deviations of its mask.
        vocabulary_size: The most words to know.
        word_dim: The width of their vectors.
        glove: A GloVe text file to start those vectors from.
        max_words: Words past this many are ignored.
        input_dropout: On the features.
        dropout: Within the layers.
        words_only_rate: The share of training queries whose text features are withheld, so that the model also
            answers a bare string.
        reconstruction_weight: Eq. 8.
        intra_weight: Eq. 9.
        easy_margin: Lambda_1.
        hard_margin: Lambda_2.
        inter_weight: Eq. 13. The paper gives no weights, and at 1 this loss shrinks every proposal to a clip.
        inter_positive: False removes eqs. 11 and 12 (Table 4).
        inter_negative: False removes eq. 10 (Table 4).
        denoise_weight: Eq. 17.
        diversity_weight: Eq. 3.
        overlap_allowance: Its b.
        intra_loss: A class to use in place of eq. 9.
        inter_loss: A class to use in place of eq. 13.
        denoise_loss: The class of eq. 17.
        alignment_weight: Of a video-sentence contrast, which teaches eq. 14 its similarity. Not in the paper.
        alignment_dim: The width of the space in which eq. 14 compares. By default `hidden_dim`.
        alignment_window: The share of a video that the contrast sets against a sentence at a time.
        alignment_loss: A class to use in place of that contrast.
        guidance_weight: Of a loss that moves the proposals to where that similarity is high. The generator then
            also reads it. Not in the paper.
        similarity_input: Average that similarity with the cosine of the features themselves, if `video_dim`
            equals `text_dim`. For features that share a space. Not in the paper.
        rank_by: What orders the proposals. "similarity" is not in the paper.
        similarity_level: For guidance and ranking, a clip speaks for a span if its similarity is more than this many
            standard deviations above the video's mean. The higher, the shorter the spans.
        kinship: In that ranking, a clip also counts by its likeness to the most similar clips. Not in the paper.
        voting: Rank a grid of spans that way, in place of the proposals, and answer by a vote. Not in the paper.
        alternate: Update the two halves in turn, each with its own optimiser. False sums all losses (Table 5).
        lr: Adam's learning rate.
        weight_decay: Decoupled, as in AdamW.
        schedule: What the learning rate does over the run.
        warmup_steps: Batches over which the learning rate first rises.
        gradient_clip: The largest gradient norm of an update. Lightning's own setting cannot serve two optimisers.
    """

    supervised = False
    inference_settings = ("rank_by", "similarity_level", "kinship", "voting")

    def __init__(
        self,
        video_dim: int,
        text_dim: int = 0,
        hidden_dim: int = 256,
        *,
        proposals: int = 5,
        layers: int = 3,
        heads: int = 4,
        generator: Part = "vmr_zoo.components.GaussianMaskGenerator",
        layer: Part | None = None,
        max_width: float = 1.0,
        sigmas: float = 9.0,
        vocabulary_size: int = 8000,
        word_dim: int = 300,
        glove: str | None = None,
        max_words: int = 20,
        input_dropout: float = 0.1,
        dropout: float = 0.1,
        words_only_rate: float = 0.1,
        reconstruction_weight: float = 1.0,
        intra_weight: float = 1.0,
        easy_margin: float = 0.1,
        hard_margin: float = 0.15,
        inter_weight: float = 0.01,
        inter_positive: bool = True,
        inter_negative: bool = True,
        denoise_weight: float = 1.0,
        diversity_weight: float = 1.0,
        overlap_allowance: float = 0.0,
        intra_loss: Part | None = None,
        inter_loss: Part | None = None,
        denoise_loss: Part = "vmr_zoo.losses.DMILoss",
        alignment_weight: float = 0.0,
        alignment_dim: int | None = None,
        alignment_window: float = 0.3,
        alignment_loss: Part | None = None,
        guidance_weight: float = 0.0,
        similarity_input: bool = False,
        rank_by: Literal["reconstruction", "similarity"] = "reconstruction",
        similarity_level: float = 0.0,
        kinship: bool = False,
        voting: bool = False,
        alternate: bool = True,
        lr: float = 4e-4,
        weight_decay: float = 0.0,
        schedule: Schedule = "constant",
        warmup_steps: int = 0,
        gradient_clip: float = 10.0,
    ) -> None:
        super().__init__(video_dim, text_dim)
        self.save_hyperparameters()
        sizes = ("video_dim", "hidden_dim", "proposals", "layers", "heads", "vocabulary_size", "word_dim", "max_words")
        self.check_settings(positive=(*sizes, "sigmas", "gradient_clip", "alignment_dim", "alignment_window"))
        require(alignment_window <= 1, f"alignment_window is a share of the video, but is {alignment_window}.")
        require(rank_by in ("reconstruction", "similarity"), f"Rank by reconstruction or similarity, not {rank_by!r}.")
        require(rank_by == "similarity" or not (kinship or voting), "kinship and voting need rank_by=similarity.")
        require(bool(self._weighted(*CRITIC_TERMS, *PROPOSER_TERMS)), "At least one loss needs a weight above 0.")
        require(words_only_rate <= 1, f"words_only_rate is a share of the queries, but is {words_only_rate}.")
        self.automatic_optimization = not alternate

        dim, shape = hidden_dim, {"depth": layers, "heads": heads, "dropout": dropout}
        self.critic = Critic(
            WordEmbedding(vocabulary_size, word_dim, glove, max_words),
            MaskConditionedReconstructor(dim, vocabulary_size + 1, layers, heads, dropout),
            *(video_dim, text_dim, dim, input_dropout, similarity_input, alignment_dim or dim),
        )
        self.proposer = Proposer(
            build_part(
                generator, dim=dim, proposals=proposals, layer=layer, max_width=max_width, sigmas=sigmas, **shape
            ),
            *(video_dim, word_dim, text_dim, dim, input_dropout, SIMILARITY_CUES if guidance_weight else 0),
        )
        self.intra_loss = build_loss(intra_loss, 3) if intra_loss else IntraVideoRankingLoss(easy_margin, hard_margin)
        self.inter_loss = (
            build_loss(inter_loss, 5) if inter_loss else RankWeightedContrastiveLoss(inter_positive, inter_negative)
        )
        self.denoise_loss = build_loss(denoise_loss, 2)
        self.alignment_loss = build_loss(alignment_loss, 4) if alignment_loss else VideoSentenceContrastiveLoss(0.1)

    def forward(self, batch: Batch) -> Prediction:
        """K spans, best first (eq. 20). A clip's saliency is J of eq. 14."""
        batch, reading, proposals = self._propose(batch)
        (spans, _), scores, mask = self._ranked(batch, reading, proposals)
        cosine = reading.aligned.cosine
        if self.hparams["rank_by"] == "similarity":
            # Evidence is measured against this video alone. The best span's cosine can be set beside another video's.
            scores = scores - scores[:, :1] + span_means(batch, spans[:, :1], cosine)
        return Prediction(spans * batch.duration[:, None, None], scores, mask, (1 + cosine) / 2)

    def explain(
        self, video: ArrayLike | Tensor, text: str | ArrayLike | Tensor, duration: float, sentence: str = ""
    ) -> Reconstruction:
        """`retrieve()`, with the masks and the guessed words, for `vmr_zoo.plots.plot_masks` and `plot_attention`."""
        with self.one_query(video, text, duration, sentence) as batch:
            (answer,), (batch, reading, proposals) = answers(batch, self(batch)), self._propose(batch)
            (_, masks), _, found = self._ranked(batch, reading, proposals)
            return self.critic.explain(batch, reading, masks[found], answer.moments)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        """The terms of both halves."""
        return self._terms(batch, self._weighted(*CRITIC_TERMS, *PROPOSER_TERMS))

    def _terms(self, batch: Batch, names: list[str]) -> dict[str, Tensor]:
        batch, reading, proposals = self._propose(batch)
        settings, mask, terms = self.hparams, batch.video_mask, {}
        if "reconstruction" in names or "intra" in names:
            best = proposals.masks
            if best.shape[1] > 1:
                with torch.no_grad():
                    choice = self._scores(batch, reading, proposals).argmax(1)
                best = best.take_along_dim(choice[:, None, None], dim=1)
            masks = [best, torch.ones_like(best), *([1 - best] if "intra" in names else [])]
            positive, hard, *easy = self.critic.errors(batch, reading, torch.cat(masks, dim=1)).unbind(1)
            terms["reconstruction"] = (positive + hard).mean()
            if easy:
                terms["intra"] = self.intra_loss(positive, *easy, hard)
        if "inter" in names:
            average = proposals.masks.mean(1)  # eq. 4
            terms["inter"] = self.inter_loss(*reading.aligned, average, mask, batch.same_video)
        if "denoise" in names:
            terms["denoise"] = self.denoise_loss((1 + reading.aligned.cosine) / 2, mask)  # eq. 14
        if "diversity" in names:
            terms["diversity"] = diversity_loss(proposals.masks, settings["overlap_allowance"])
        if "alignment" in names:
            windows = sliding_windows(batch, settings["alignment_window"])
            terms["alignment"] = self.alignment_loss(*reading.aligned, windows, batch.same_video)
        if "guidance" in names:
            found = evidence(
                batch, proposals.relative_spans, reading.aligned.cosine.detach(), settings["similarity_level"]
            )
            terms["guidance"] = -found.amax(1).mean()
        return {name: settings[f"{name}_weight"] * terms[name] for name in names}

    def _weighted(self, *names: str) -> list[str]:
        return [name for name in names if self.hparams[f"{name}_weight"]]

    def _propose(self, batch: Batch) -> tuple[Batch, Reading, Proposals]:
        batch = self._with_text_features(batch)
        reading, cues = self.critic(batch), None
        if self.hparams["guidance_weight"]:
            clips, sentence = (x.detach().float() for x in reading.aligned)
            cues = similarity_cues(clips, batch.video_mask, sentence[:, None], full_mask(sentence[:, None]))
        return batch, reading, self.proposer(batch, reading.words, cues)

    def _with_text_features(self, batch: Batch) -> Batch:
        """Text features that are withheld, or were not given, are masked out."""
        if self.text_dim and not batch.text.numel():
            text = batch.text.new_zeros(len(batch), 1, self.text_dim)
            return replace(batch, text=text, text_mask=~full_mask(text))
        if self.text_dim and self.training:
            given = torch.rand_like(batch.duration)[:, None] >= self.hparams["words_only_rate"]
            return replace(batch, text_mask=batch.text_mask & given)
        return batch

    def _ranked(self, batch: Batch, reading: Reading, proposals: Proposals) -> tuple[Proposals, Tensor, Tensor]:
        """The answers, best first, with their (batch, proposals) scores and mask."""
        if self.hparams["voting"]:
            settings = (self.hparams[name] for name in ("similarity_level", "max_width", "proposals"))
            spans, votes, found = vote_on_grid(batch, self._fit(batch, reading), *settings)
            (centres, widths), times = to_centre_width(spans).unbind(-1), batch.relative(batch.clip_spans).mean(-1)
            masks = gaussian_masks(centres, widths, times, batch.video_mask, self.hparams["sigmas"])
            return Proposals(spans, masks), votes, found
        scores, order = self._scores(batch, reading, proposals).sort(dim=1, descending=True, stable=True)
        return Proposals(*(x.take_along_dim(order[..., None], dim=1) for x in proposals)), scores, full_mask(scores)

    def _fit(self, batch: Batch, reading: Reading) -> Tensor:
        return with_kinship(batch, reading.aligned.cosine) if self.hparams["kinship"] else reading.aligned.cosine

    def _scores(self, batch: Batch, reading: Reading, proposals: Proposals) -> Tensor:
        """(batch, proposals). By reconstruction, a score is the geometric mean of the words' probabilities."""
        if self.hparams["rank_by"] == "similarity":
            return evidence(
                batch, proposals.relative_spans, self._fit(batch, reading), self.hparams["similarity_level"]
            )
        asked = (reading.words.ids != UNKNOWN).any(1, keepdim=True)  # Guessing no word at all is no success.
        return asked * (-self.critic.errors(batch, reading, proposals.masks)).exp()

    def check_query(self, sentence: str, has_features: bool) -> None:
        require(bool(sentence.strip()), "DDCNet reads the words themselves. Give the sentence as a string.")
        if self.text_dim and not has_features:
            warnings.warn(
                "The model was trained with text features, and may do worse on the words alone. "
                "To use both, call retrieve(video, features, duration, sentence).",
                stacklevel=6,
            )

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if isinstance(strategy := self.trainer.strategy, DDPStrategy):
            # Each update leaves the other half without gradients, for which DDP would otherwise wait.
            strategy._ddp_kwargs["find_unused_parameters"] = True

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor | None:
        if self.automatic_optimization:
            return super().training_step(batch, batch_idx)
        terms: dict[str, Tensor] = {}
        optimizers, schedules = cast(list[LightningOptimizer], self.optimizers()), cast(Any, self.lr_schedulers())
        for optimizer, schedule, half in zip(optimizers, schedules, (CRITIC_TERMS, PROPOSER_TERMS), strict=True):
            if names := self._weighted(*half):
                with self.toggled_optimizer(optimizer):  # Freezes the other half.
                    own = self._terms(batch, names)
                    optimizer.zero_grad()
                    self.manual_backward(torch.stack(list(own.values())).sum())
                    optimizer.step()
                schedule.step()
                self.watch(own)
                terms |= own
        self.log_losses(terms)
        return None

    def on_before_optimizer_step(self, optimizer: Optimizer) -> None:
        """Here, unlike in `training_step`, 16-mixed has unscaled the gradients."""
        parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        torch.nn.utils.clip_grad_norm_(parameters, self.hparams["gradient_clip"])

    def configure_optimizers(self) -> list[OptimizerLRSchedulerConfig]:
        settings = {name: self.hparams[name] for name in ("lr", "weight_decay", "schedule", "warmup_steps")}
        parts = (self.critic, self.proposer) if self.hparams["alternate"] else (self,)
        return [adamw(self, **settings, part=part, turns=len(parts)) for part in parts]
