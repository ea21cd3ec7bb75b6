"""DRNet as a LightningModule: its settings, its losses (DRNet's eq. 16) and its inference."""

from numpy.typing import ArrayLike
from torch import Tensor

from vmr_zoo.components.alignment import Aligner
from vmr_zoo.components.denoiser import TextConditionedDenoiser
from vmr_zoo.components.encoder import DEFAULT_LAYER, JointEncoder
from vmr_zoo.components.evidence import map_evidence, span_means
from vmr_zoo.components.feedback import SentenceReconstructor
from vmr_zoo.components.heads import BoundaryHead, ForegroundHead, GlobalHead
from vmr_zoo.components.inputs import InputEmbedding
from vmr_zoo.components.parts import Part, build_loss, build_part
from vmr_zoo.components.temporal_map import TemporalMapHead
from vmr_zoo.components.words import WordEmbedding
from vmr_zoo.errors import require
from vmr_zoo.explanations import ClipScores
from vmr_zoo.losses import InterVideoContrastiveLoss, IntraVideoContrastiveLoss
from vmr_zoo.losses.localisation import foreground_loss, global_losses, temporal_map_loss
from vmr_zoo.losses.reconstruction import consistency_loss
from vmr_zoo.losses.targets import clip_targets, padded_windows
from vmr_zoo.models.core.answers import answers
from vmr_zoo.models.core.dense import DenseModel
from vmr_zoo.models.core.optimisation import Schedule
from vmr_zoo.models.drnet.network import DRNetNetwork
from vmr_zoo.postprocessing import NMS, Candidates, PostProcessor, Voting
from vmr_zoo.types import Batch, Prediction


class DRNet(DenseModel):
    """Denoise-then-Retrieve: mask the clips that the sentence is not about, then find the moment in the rest.

    The defaults are the paper's, for QVHighlights, and so are the equation numbers.

    Args:
        video_dim: The width of a clip's features.
        text_dim: The width of a word's features. With 0 the model embeds the words itself.
        hidden_dim: The width of the network (the paper's D).
        denoiser_layers: The number of layers in text-conditioned denoising (TCD). 0 removes the denoiser, with its mask
            and the global tokens (ablation A1).
        feedback_layers: The number of layers in text-reconstruction feedback (TRF). 0 removes it (ablation A2).
        decoder_layers: The number of layers in the decoder. With 0, only its heads remain (ablation A3).
        layer: The class of all those layers. `vmr_zoo.components.TransformerLayer` gives ablation A5.
        cross_attention: Whether the denoiser's clips attend to the words. False gives ablation B1.
        dynamic_kernels: Whether the denoiser makes its convolution kernels from the words. False gives a plain
            convolution (ablation B2).
        global_tokens: The number of global tokens (L_g). 0 gives ablation B3.
        kernels: The number of dynamic kernels (N_k), which is also the width of the heads.
        pooled_words: The number of vectors that the words are pooled to for the dynamic kernels (L_k).
        noise_threshold: Clips whose score is at most this (the paper's mu) are masked. None removes the mask, and
            nothing else.
        vocabulary_size: The largest number of words in the vocabulary, if there are no text features.
        word_dim: The width of the learned word vectors.
        glove: A GloVe text file from which to initialise the word vectors.
        input_dropout: The dropout rate on the video and text features.
        dropout: The dropout rate within the layers.
        centre_video: Subtract each video's mean clip. Not in the paper.
        similarity_input: Give each clip its cosine with the sentence, if `video_dim` equals `text_dim`. For
            features that share a space. Not in the paper.
        neighbour_input: Tell each clip how much the video changes at its start and its end; with
            `similarity_input`, also how like it is to the clips that fit the sentence best. Not in the paper.
        text_weight: The weight of the loss on the reconstructed sentence (lambda_t, eq. 10).
        global_l1_weight: The weight of the L1 loss on the global tokens' spans (eq. 11).
        global_iou_weight: The weight of the IoU loss on the global tokens' spans (eq. 11).
        boundary_l1_weight: The weight of the L1 loss on each clip's span (eq. 12).
        boundary_iou_weight: The weight of the IoU loss on each clip's span (eq. 12).
        foreground_weight: The weight of the loss on whether a clip lies in the moment (lambda_c, eq. 13).
        background_weight: The weight of a background clip in eq. 13. A foreground clip has the weight 1.
        intra_weight: The weight of the contrastive loss within a video (eq. 14).
        inter_weight: The weight of the contrastive loss between videos (eq. 15).
        temperature: The temperature of both contrastive losses (tau).
        mask_weight: The weight of a cross-entropy between the noise scores and the moment. Not in the paper.
        mask_background_weight: The weight of a background clip in that cross-entropy. The lower it is, the more clips
            the mask keeps.
        intra_loss: A class to use in place of eq. 14.
        inter_loss: A class to use in place of eq. 15.
        noise_loss: A further loss on the noise scores and the moment, such as `vmr_zoo.losses.DMILoss`.
        noise_weight: The weight of `noise_loss`.
        span_map_weight: Above 0, a further head scores every span of clips, as a 2D temporal map, and its spans are
            the answers. Not in the paper.
        alignment_dim: Above 0, the features are also projected to a space of this width, where eqs. 14 and 15 align
            them. The map's ranking then counts the clips' cosine with the sentence there. Not in the paper.
        evidence_weight: The weight of that cosine in the map's ranking.
        voting: Choose among the map's spans by a vote, in place of NMS. Not in the paper.
        nms_threshold: A span is dropped if its IoU with a better one is above this.
        top_k: Spans per query.
        round_to: Round the spans' ends to multiples of this many seconds.
        postprocessor: A `PostProcessor` to use in place of `voting`, `nms_threshold`, `top_k` and `round_to`.
        lr: AdamW's learning rate.
        weight_decay: AdamW's weight decay.
        schedule: What the learning rate does over the run.
        warmup_steps: Steps over which the learning rate first rises.
    """

    inference_settings = ("noise_threshold", "evidence_weight", "voting", *DenseModel.inference_settings)

    def __init__(
        self,
        video_dim: int,
        text_dim: int = 0,
        hidden_dim: int = 1024,
        *,
        denoiser_layers: int = 3,
        feedback_layers: int = 3,
        decoder_layers: int = 3,
        layer: Part = DEFAULT_LAYER,
        cross_attention: bool = True,
        dynamic_kernels: bool = True,
        global_tokens: int = 1,
        kernels: int = 64,
        pooled_words: int = 8,
        noise_threshold: float | None = 0.5,
        vocabulary_size: int = 8000,
        word_dim: int = 300,
        glove: str | None = None,
        input_dropout: float = 0.5,
        dropout: float = 0.1,
        centre_video: bool = False,
        similarity_input: bool = False,
        neighbour_input: bool = False,
        text_weight: float = 2.0,
        global_l1_weight: float = 5.0,
        global_iou_weight: float = 1.0,
        boundary_l1_weight: float = 10.0,
        boundary_iou_weight: float = 1.0,
        foreground_weight: float = 10.0,
        background_weight: float = 0.1,
        intra_weight: float = 2.0,
        inter_weight: float = 2.0,
        temperature: float = 0.07,
        mask_weight: float = 10.0,
        mask_background_weight: float = 0.1,
        intra_loss: Part | None = None,
        inter_loss: Part | None = None,
        noise_loss: Part | None = None,
        noise_weight: float = 1.0,
        span_map_weight: float = 0.0,
        alignment_dim: int = 0,
        evidence_weight: float = 8.0,
        voting: bool = False,
        nms_threshold: float = 0.7,
        top_k: int = 10,
        round_to: float | None = None,
        postprocessor: Part | None = None,
        lr: float = 3e-4,
        weight_decay: float = 1e-4,
        schedule: Schedule = "constant",
        warmup_steps: int = 0,
    ) -> None:
        super().__init__(video_dim, text_dim)
        self.save_hyperparameters()
        self.check_settings(
            positive=("video_dim", "hidden_dim", "kernels", "pooled_words", "vocabulary_size", "word_dim", "top_k")
        )
        require(
            bool(span_map_weight) or not (voting or alignment_dim),
            "voting and alignment_dim need a 2D temporal map. Train with span_map_weight above 0.",
        )

        dim, shared_space = hidden_dim, similarity_input and video_dim == text_dim
        words = None if text_dim else WordEmbedding(vocabulary_size, word_dim, glove)
        denoiser = None
        if denoiser_layers:
            denoiser = TextConditionedDenoiser(
                dim,
                denoiser_layers,
                layer,
                cross_attention=cross_attention,
                dynamic_kernels=dynamic_kernels,
                global_tokens=global_tokens,
                kernels=kernels,
                pooled_words=pooled_words,
                threshold=noise_threshold,
                dropout=dropout,
            )
        self.network = DRNetNetwork(
            embedding=InputEmbedding(
                video_dim, text_dim, words, dim, input_dropout, centre_video, similarity_input, neighbour_input
            ),
            denoiser=denoiser,
            reconstructor=SentenceReconstructor(dim, feedback_layers, layer, dropout) if feedback_layers else None,
            decoder=JointEncoder(dim, decoder_layers, layer, dropout),
            global_head=GlobalHead(dim) if denoiser and global_tokens else None,
            boundary_head=BoundaryHead(dim, kernels),
            foreground_head=ForegroundHead(dim, kernels),
            span_head=TemporalMapHead(dim, kernels) if span_map_weight else None,
            aligner=(
                Aligner(video_dim, text_dim or word_dim, alignment_dim, input_dropout, shared_space)
                if alignment_dim
                else None
            ),
        )
        self.intra_loss = build_loss(intra_loss, 4) if intra_loss else IntraVideoContrastiveLoss(temperature)
        self.inter_loss = build_loss(inter_loss, 5) if inter_loss else InterVideoContrastiveLoss(temperature)
        if alignment_dim:
            self.aligned_intra, self.aligned_inter = IntraVideoContrastiveLoss(0.1), InterVideoContrastiveLoss(0.1)
        self.noise_loss = build_loss(noise_loss, 3) if noise_loss else None
        usual = Voting(top_k, round_to) if voting else NMS(nms_threshold, top_k, round_to)
        self.postprocessor = build_part(postprocessor, PostProcessor) if postprocessor else usual

    def forward(self, batch: Batch) -> Prediction:
        """Each clip proposes a span, and its foreground score ranks it, unless there is a 2D temporal map."""
        output = self.network(batch)
        if output.temporal_map is None:
            return self.clip_prediction(batch, output.dense, output.denoised)
        spans, logits = output.temporal_map
        if output.aligned is not None:
            cosine = output.aligned.cosines(own=True).squeeze(-1)
            logits = logits + self.hparams["evidence_weight"] * map_evidence(batch, cosine)
        ranked = self.postprocessor(Candidates(batch.in_seconds(spans), logits, logits.softmax(1)), batch.duration)
        # Those scores are measured against this video alone. The foreground score can be set beside another video's.
        best = span_means(batch, batch.relative(ranked.spans[:, :1]), output.dense.foreground_logits.sigmoid())
        scores, kept = best * ranked.scores / ranked.scores[:, :1], output.denoised and output.denoised.kept
        return Prediction(ranked.spans, scores, ranked.mask, output.dense.saliency, kept)

    def explain(self, video: ArrayLike | Tensor, text: str | ArrayLike | Tensor, duration: float) -> ClipScores:
        """`retrieve()`, with each clip's scores, for `vmr_zoo.plots.plot_clip_scores`."""
        with self.one_query(video, text, duration, "") as batch:
            output, (answer,) = self.network(batch), answers(batch, self(batch))
        require(output.denoised is not None, "This DRNet has no denoiser, and so no mask to explain.")
        scores = output.denoised.logits.sigmoid(), output.dense.foreground_logits.sigmoid(), output.denoised.kept
        spans, denoiser, decoder, kept = (x[0].cpu() for x in (batch.clip_spans, *scores))
        return ClipScores(answer.moments, spans, denoiser, decoder, kept, self.hparams["noise_threshold"] or 0.0)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        """The terms of DRNet's eq. 16, and the noise mask's."""
        output, settings, mask = self.network(batch, feedback=True), self.hparams, batch.video_mask
        targets = clip_targets(batch)
        terms, foreground = self.clip_terms(batch, output.dense, targets), targets.foreground
        seconds, window_mask = padded_windows(batch)
        windows = batch.relative(seconds), window_mask
        if output.relative_global_spans is not None:
            terms["global_l1"], terms["global_iou"] = global_losses(output.relative_global_spans, *windows)
        if (spans := output.temporal_map) is not None:
            terms["span_map"] = temporal_map_loss(spans.relative_spans, spans.logits, *windows)
        if output.rebuilt_sentence is not None:
            terms["text"] = consistency_loss(output.rebuilt_sentence, output.dense.sentence)
        if output.denoised is not None:
            terms["mask"] = foreground_loss(
                output.denoised.logits, foreground, mask, settings["mask_background_weight"]
            )
            if self.noise_loss is not None:
                terms["noise"] = self.noise_loss(output.denoised.logits.sigmoid(), mask, foreground)
        terms = self.weighted(terms)
        if output.aligned is not None:  # No other loss trains the aligner, so this one needs no factor.
            cosines = output.aligned.cosines()
            within = self.aligned_intra.of_cosines(cosines.diagonal(dim1=0, dim2=2).T, targets.relevance, mask)
            terms["alignment"] = within + self.aligned_inter.of_cosines(cosines, foreground, mask, batch.same_video)
        return terms
