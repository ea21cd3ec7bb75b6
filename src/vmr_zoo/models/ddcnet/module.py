"""DDCNet as a LightningModule: its settings, its two objectives (DDCNet's eqs. 18 and 19) and its inference."""

import warnings
from typing import Literal

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from vmr_zoo.components.alignment import Aligner
from vmr_zoo.components.evidence import evidence, sliding_windows, span_means
from vmr_zoo.components.gaussian import Proposals, gaussian_masks
from vmr_zoo.components.parts import Part, build_loss, build_part
from vmr_zoo.components.reconstructor import MaskConditionedReconstructor
from vmr_zoo.components.self_similarity import with_self_similarity
from vmr_zoo.components.words import UNKNOWN, WordEmbedding
from vmr_zoo.errors import require
from vmr_zoo.explanations import Reconstruction
from vmr_zoo.losses import IntraVideoRankingLoss, RankWeightedContrastiveLoss, VideoSentenceContrastiveLoss
from vmr_zoo.losses.proposals import diversity_loss
from vmr_zoo.models.core.answers import answers
from vmr_zoo.models.core.optimisation import Schedule
from vmr_zoo.models.ddcnet import grid
from vmr_zoo.models.ddcnet.network import DDCNetNetwork, Proposer
from vmr_zoo.models.ddcnet.reconstructor import EncodedInputs, Reconstructor
from vmr_zoo.models.ddcnet.training import AlternatingModel
from vmr_zoo.models.io.migrations import rename_ddcnet_weights
from vmr_zoo.postprocessing import NMS, Candidates, PostProcessor, Voting
from vmr_zoo.spans import iou, to_centre_width
from vmr_zoo.types import Batch, Prediction

_TURNS = ("reconstruction", "denoise", "alignment"), ("intra", "inter", "diversity", "guidance")


class DDCNet(AlternatingModel):
    """Learns from (video, sentence) pairs alone: the best span is the one from which hidden words are best guessed.

    The default sizes are those of the paper's DDCNet* on ActivityNet Captions. With the default generator and mask
    the proposals do not learn to move, so start from a recipe. A weight of 0 removes its loss (Table 3).
    Equations and tables are the paper's.

    Args:
        video_dim: The width of a clip's features.
        text_dim: The width of stored text features, which are then read beside the words. 0 for none.
        hidden_dim: The width of every layer.
        proposals: The number of spans proposed for each query (K). The paper's plain DDCNet has 1.
        layers: The depth of the generator, and of the reconstructor's encoder and decoder.
        heads: Attention heads.
        generator: The mask generator's class.
        layer: The class of the generator's video layers, such as `vmr_zoo.components.CIO`. The default is a Transformer
            layer.
        max_width: The longest span, as a fraction of the video.
        sigmas: A span's width, in standard deviations of its mask.
        vocabulary_size: The largest number of words in the vocabulary.
        word_dim: The width of the learned word vectors.
        glove: A GloVe text file from which to initialise the word vectors.
        max_words: Words past this many are ignored.
        input_dropout: The dropout rate on the features.
        dropout: The dropout rate within the layers.
        words_only_rate: The fraction of training queries whose text features are withheld, so that the model also
            answers a bare string.
        reconstruction_weight: The weight of the loss on guessing the hidden words (eq. 8).
        intra_weight: The weight of the ranking loss within a video (eq. 9).
        easy_margin: The margin by which a proposal must beat the rest of the video in eq. 9 (lambda_1).
        hard_margin: The margin by which a proposal must beat the whole video in eq. 9 (lambda_2).
        inter_weight: The weight of the contrastive loss between videos (eq. 13). The paper gives no weights, and at 1
            this loss stops the proposals following the moment.
        inter_positive: Whether that loss pulls similar pairs together (eqs. 11 and 12, Table 4).
        inter_negative: Whether that loss pushes foregrounds away from backgrounds (eq. 10, Table 4).
        denoise_weight: The weight of the denoising loss (eq. 17).
        diversity_weight: The weight of the loss that keeps the proposals from overlapping (eq. 3).
        overlap_allowance: How much overlap the diversity loss allows (b in eq. 3).
        intra_loss: A class to use in place of eq. 9.
        inter_loss: A class to use in place of eq. 13.
        denoise_loss: The class of eq. 17.
        alignment_weight: The weight of a contrastive loss between videos and sentences, which trains the similarity of
            eq. 14. Not in the paper.
        alignment_dim: The width of the space in which eq. 14 compares. By default `hidden_dim`.
        alignment_window: The fraction of a video that the contrast sets against a sentence at a time.
        alignment_loss: A class to use in place of that contrast.
        guidance_weight: The weight of a loss that moves the proposals to where that similarity is high. The generator
            then also reads the similarity. Not in the paper.
        similarity_input: Average that similarity with the cosine of the features themselves, if `video_dim`
            equals `text_dim`. For features that share a space. Not in the paper.
        rank_by: What orders the proposals. "similarity" is not in the paper.
        similarity_level: For guidance and ranking, a clip speaks for a span if its similarity is more than this many
            standard deviations above the video's mean. The higher, the shorter the spans.
        kinship: In that ranking, a clip also counts by its likeness to the most similar clips. Not in the paper.
        voting: Rank a grid of spans that way, in place of the proposals, and answer by a vote. Not in the paper.
        postprocessor: A `PostProcessor` to use in place of that vote, or of sorting the proposals.
        alternate: Update the two halves in turn, each with its own optimiser. False sums all losses (Table 5).
        lr: Adam's learning rate.
        weight_decay: The weight decay, which is decoupled as in AdamW.
        schedule: What the learning rate does over the run.
        warmup_steps: Batches over which the learning rate first rises.
        gradient_clip: The largest gradient norm of an update. Lightning's own setting cannot serve two optimisers.
    """

    supervised = False
    inference_settings = ("rank_by", "similarity_level", "kinship", "voting", "postprocessor")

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
        postprocessor: Part | None = None,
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
        require(alignment_window <= 1, f"alignment_window is a fraction of the video, but is {alignment_window}.")
        require(rank_by in ("reconstruction", "similarity"), f"Rank by reconstruction or similarity, not {rank_by!r}.")
        require(rank_by == "similarity" or not (kinship or voting), "kinship and voting need rank_by=similarity.")
        require(words_only_rate <= 1, f"words_only_rate is a fraction of the queries, but is {words_only_rate}.")
        self.turns = [[name for name in turn if self.hparams[f"{name}_weight"]] for turn in _TURNS]
        require(any(self.turns), "At least one loss needs a weight above 0.")
        self.automatic_optimization = not alternate

        dim, shared_space = hidden_dim, similarity_input and video_dim == text_dim
        reconstructor = Reconstructor(
            WordEmbedding(vocabulary_size, word_dim, glove, max_words),
            MaskConditionedReconstructor(dim, vocabulary_size + 1, layers, heads, dropout),
            Aligner(video_dim, text_dim, alignment_dim or dim, input_dropout, shared_space, word_dim),
            dim,
        )
        shape = {"depth": layers, "heads": heads, "dropout": dropout, "max_width": max_width, "sigmas": sigmas}
        masks: nn.Module = build_part(generator, dim=dim, proposals=proposals, layer=layer, **shape)
        proposer = Proposer(masks, video_dim, word_dim, text_dim, dim, input_dropout, guided=guidance_weight > 0)
        self.network = DDCNetNetwork(reconstructor, proposer, text_dim, words_only_rate)
        self.register_load_state_dict_pre_hook(rename_ddcnet_weights)
        self.intra_loss = build_loss(intra_loss, 3) if intra_loss else IntraVideoRankingLoss(easy_margin, hard_margin)
        self.inter_loss = (
            build_loss(inter_loss, 5) if inter_loss else RankWeightedContrastiveLoss(inter_positive, inter_negative)
        )
        self.denoise_loss = build_loss(denoise_loss, 2)
        self.alignment_loss = build_loss(alignment_loss, 4) if alignment_loss else VideoSentenceContrastiveLoss(0.1)
        usual = Voting(proposals) if voting else NMS(threshold=1, top_k=None)
        self.postprocessor = build_part(postprocessor, PostProcessor) if postprocessor else usual

    def forward(self, batch: Batch) -> Prediction:
        """K spans, best first (DDCNet's eq. 20). A clip's saliency is J of its eq. 14."""
        encoded, proposals = self.network(batch)
        spans, cosine = proposals.relative_spans, encoded.aligned.cosine
        if self.hparams["voting"]:
            spans = grid.overhanging_grid(self.hparams["max_width"]).to(cosine.device)[None]
        scores = self._scores(batch, encoded, Proposals(spans, proposals.masks))
        ranked = self.postprocessor(
            Candidates(batch.in_seconds(spans), grid.SHARPNESS * scores, scores), batch.duration
        )
        scores = ranked.scores
        if self.hparams["rank_by"] == "similarity":
            # Evidence is measured against this video alone. The best span's cosine can be set beside another video's.
            scores = scores - scores[:, :1] + span_means(batch, batch.relative(ranked.spans[:, :1]), cosine)
        proposed = batch.in_seconds(proposals.relative_spans)
        return Prediction(ranked.spans, scores, ranked.mask, (1 + cosine) / 2, proposals=proposed)

    def explain(
        self, video: ArrayLike | Tensor, text: str | ArrayLike | Tensor, duration: float, sentence: str = ""
    ) -> Reconstruction:
        """`retrieve()`, with the masks and the guessed words, for `vmr_zoo.plots.plot_masks` and `plot_attention`."""
        with self.one_query(video, text, duration, sentence) as batch:
            prediction, (encoded, proposals) = self(batch), self.network(batch)
            spans = batch.relative(prediction.spans[prediction.mask][None])
            if self.hparams["voting"]:
                (centres, widths), times = to_centre_width(spans).unbind(-1), batch.relative(batch.clip_spans).mean(-1)
                masks = gaussian_masks(centres, widths, times, batch.video_mask, self.hparams["sigmas"])[0]
            else:
                masks = proposals.masks[0, iou(spans[0, :, None], proposals.relative_spans).argmax(1)]
            return self.network.reconstructor.explain(batch, encoded, masks, answers(batch, prediction)[0].moments)

    def optimised_parts(self) -> list[nn.Module]:
        return [self] if self.automatic_optimization else [self.network.reconstructor, self.network.proposer]

    def terms(self, batch: Batch, names: list[str]) -> dict[str, Tensor]:
        encoded, proposals = self.network(batch)
        settings, mask, aligned, terms = self.hparams, batch.video_mask, encoded.aligned, {}
        if "reconstruction" in names or "intra" in names:
            best = proposals.masks
            if best.shape[1] > 1:
                with torch.no_grad():
                    choice = self._scores(batch, encoded, proposals).argmax(1)
                best = best.take_along_dim(choice[:, None, None], dim=1)
            masks = torch.cat([best, torch.ones_like(best), *([1 - best] if "intra" in names else [])], dim=1)
            positive, hard, *easy = self.network.reconstructor.errors(batch, encoded, masks).unbind(1)
            terms["reconstruction"] = (positive + hard).mean()
            if easy:
                terms["intra"] = self.intra_loss(positive, *easy, hard)
        if "inter" in names:
            average = proposals.masks.mean(1)  # DDCNet's eq. 4
            terms["inter"] = self.inter_loss(*aligned, average, mask, batch.same_video)
        if "denoise" in names:
            terms["denoise"] = self.denoise_loss((1 + aligned.cosine) / 2, mask)  # DDCNet's eq. 14
        if "diversity" in names:
            terms["diversity"] = diversity_loss(proposals.masks, settings["overlap_allowance"])
        if "alignment" in names:
            windows = sliding_windows(batch, settings["alignment_window"])
            terms["alignment"] = self.alignment_loss(*aligned, windows, batch.same_video)
        if "guidance" in names:
            found = evidence(batch, proposals.relative_spans, aligned.cosine.detach(), settings["similarity_level"])
            terms["guidance"] = -found.amax(1).mean()
        return {name: settings[f"{name}_weight"] * terms[name] for name in names}

    def _scores(self, batch: Batch, encoded: EncodedInputs, proposals: Proposals) -> Tensor:
        """(batch, proposals). By reconstruction, a score is the geometric mean of the words' probabilities."""
        if self.hparams["rank_by"] == "similarity":
            fit = encoded.aligned.cosine
            fit = with_self_similarity(batch.video, batch.video_mask, fit) if self.hparams["kinship"] else fit
            return evidence(batch, proposals.relative_spans, fit, self.hparams["similarity_level"])
        asked = (encoded.words.ids != UNKNOWN).any(1, keepdim=True)  # Guessing no word at all is no success.
        return asked * (-self.network.reconstructor.errors(batch, encoded, proposals.masks)).exp()

    def check_query(self, sentence: str, has_features: bool) -> None:
        require(bool(sentence.strip()), "DDCNet reads the words themselves. Give the sentence as a string.")
        self.check_words(sentence)
        if self.text_dim and not has_features:
            warnings.warn(
                "The model was trained with text features, and may do worse on the words alone. "
                "To use both, call retrieve(video, features, duration, sentence).",
                stacklevel=6,
            )
