"""DRNetCLIP as a LightningModule: its settings, its losses and its inference."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import torch
from lightning.pytorch.utilities.types import OptimizerLRSchedulerConfig
from torch import Tensor, nn

from vmr_zoo.components.adapter import CrossFittedAdapter, held_out
from vmr_zoo.components.alignment import Aligned
from vmr_zoo.components.centring import Centring
from vmr_zoo.components.denoiser import TextConditionedDenoiser
from vmr_zoo.components.embedding import FeatureProjection
from vmr_zoo.components.encoder import DEFAULT_LAYER, JointEncoder
from vmr_zoo.components.parts import Part, build_part
from vmr_zoo.components.presence import Presence
from vmr_zoo.components.span_lattice import LONGEST
from vmr_zoo.components.zero_shot import EXACTNESS, USUAL_LENGTH
from vmr_zoo.data.dataset import dataset_of
from vmr_zoo.losses.adaptation import adaptation_losses
from vmr_zoo.losses.localisation import foreground_loss, temporal_map_loss
from vmr_zoo.losses.targets import clip_targets, padded_windows
from vmr_zoo.models.core.optimisation import Schedule, adamw
from vmr_zoo.models.core.shared_space import SharedSpaceModel
from vmr_zoo.models.drnet.clip_network import DRNetCLIPNetwork, training_free_cues
from vmr_zoo.postprocessing import PostProcessor, Voting
from vmr_zoo.types import Annotation, Batch, Prediction

log = logging.getLogger(__name__)


class DRNetCLIP(SharedSpaceModel):
    """DRNet for features that share a space. It starts with `SimilarityPlus`'s answers, and learns a correction.

    An adapter moves the sentence towards its moment and away from the batch's other videos. DRNet's denoiser and
    decoder read the words and the training-free cues, and correct each span's logit. The best moment's score is the
    chance, at even odds, that the video shows the sentence at all. None of this is in DRNet's paper, and the denoiser
    masks no clip, which gained nothing here.

    Args:
        video_dim: The width of a clip's features, with all streams joined.
        text_dim: The width of a word's features.
        hidden_dim: The network's width.
        sentence_dim: The width of the shared space, if it is not `text_dim`.
        length: How long a moment usually is, in seconds. No answer is more than 16 times as long.
        denoiser_layers: Layers in text-conditioned denoising.
        decoder_layers: Layers in the decoder.
        layer: The class of the denoiser's and the decoder's layers.
        kernels: The denoiser's dynamic kernels, and the head's width.
        feature_input: Let the network read the features of all streams too, as a second stream needs.
        cue_noise: The standard deviation of the noise on the cues in training.
        input_dropout: The dropout rate on the video and text features.
        dropout: The dropout rate within the layers.
        inter_weight: The weight of the adapter's contrastive loss between videos. The one within a video has the weight
            1.
        top_k: Spans per query.
        round_to: Round the spans' ends to multiples of this many seconds.
        postprocessor: A `PostProcessor` to use in place of the vote.
        lr: AdamW's learning rate.
        weight_decay: AdamW's weight decay.
        schedule: What the learning rate does over the run.
        warmup_steps: Steps over which the learning rate first rises. They also keep a run on few labels cautious.
    """

    inference_settings = ("top_k", "round_to", "postprocessor")

    def __init__(
        self,
        video_dim: int,
        text_dim: int,
        hidden_dim: int = 64,
        *,
        sentence_dim: int | None = None,
        length: float = USUAL_LENGTH,
        denoiser_layers: int = 1,
        decoder_layers: int = 1,
        layer: Part = DEFAULT_LAYER,
        kernels: int = 32,
        feature_input: bool = False,
        cue_noise: float = 0.3,
        input_dropout: float = 0.8,
        dropout: float = 0.1,
        inter_weight: float = 0.5,
        top_k: int = 10,
        round_to: float | None = None,
        postprocessor: Part | None = None,
        lr: float = 2e-3,
        weight_decay: float = 0.05,
        schedule: Schedule = "cosine",
        warmup_steps: int = 40,
    ) -> None:
        super().__init__(video_dim, text_dim)
        self.save_hyperparameters()
        self.check_settings(
            positive=("video_dim", "text_dim", "hidden_dim", "sentence_dim", "length", "kernels", "top_k")
        )
        dim, shared_dim = hidden_dim, sentence_dim or text_dim
        self.centring, self.adapter, self.presence = Centring(shared_dim), CrossFittedAdapter(shared_dim), Presence()
        self.network = DRNetCLIPNetwork(
            features=FeatureProjection(video_dim, dim, input_dropout) if feature_input else None,
            words=nn.Sequential(nn.LayerNorm(text_dim), nn.Dropout(input_dropout), nn.Linear(text_dim, dim)),
            denoiser=TextConditionedDenoiser(
                dim,
                denoiser_layers,
                layer,
                global_tokens=0,
                kernels=kernels,
                threshold=None,
                dropout=dropout,
            ),
            decoder=JointEncoder(dim, decoder_layers, layer, dropout),
            dim=dim,
            width=kernels,
            cue_noise=cue_noise,
        )
        usual = Voting(top_k, round_to, exactness=EXACTNESS)
        self.postprocessor = build_part(postprocessor, PostProcessor) if postprocessor else usual

    def embed(self, batch: Batch) -> Aligned:
        return self._adapted(super().embed(batch))

    def video_scores(self, matches: Tensor, mask: Tensor) -> Tensor:
        return self.presence(super().video_scores(matches, mask))

    def forward(self, batch: Batch) -> Prediction:
        with torch.autocast(self.device.type, enabled=False):
            centred = super().embed(batch)
            adapted = self._adapted(centred)
            cues = training_free_cues(batch, adapted, centred.sentence, self.hparams["length"])
            score = self.video_scores(adapted.products, batch.video_mask)
        output = self.network(batch, cues)
        with torch.autocast(self.device.type, enabled=False):
            prediction = self.ranked(batch, cues.lattice, output.logits, score)
        return replace(prediction, saliency=output.foreground_logits)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        mask, foreground = batch.video_mask, clip_targets(batch).foreground
        with torch.autocast(self.device.type, enabled=False):
            clips, sentence = super().embed(batch)
            adapted, unseen = self.adapter(sentence), held_out([x.vid for x in batch.annotations], self.device)
            intra, inter = adaptation_losses(clips, adapted, foreground, mask, batch.same_video, learns=~unseen)
            fair = (adapted.detach() * unseen[..., None]).sum(0)
            cues = training_free_cues(batch, Aligned(clips, fair), sentence, self.hparams["length"])
            if self.training:
                scores = super().video_scores(torch.einsum("qd,vtd->qvt", fair, clips), mask)
                self.presence.observe(scores, batch.same_video)
        output = self.network(batch, cues)
        return {
            "span": temporal_map_loss(*cues.lattice.flattened(output.logits), *padded_windows(batch)),
            "foreground": foreground_loss(output.foreground_logits, foreground, mask, 1),
            "mask": foreground_loss(output.denoiser_logits, foreground, mask, 0.15),
            "intra": intra,
            "inter": self.hparams["inter_weight"] * inter,
        }

    def prepare(self, records: Sequence[Annotation]) -> None:
        """Warn of windows that are longer than any span it can give."""
        longest, windows = LONGEST * self.hparams["length"], [end - start for x in records for start, end in x.windows]
        if count := sum(x > longest for x in windows):
            log.warning(
                f"{count} of {len(windows)} training windows last over {longest:g} s, which no answer can. Set "
                "--model.length to the usual length of a moment."
            )

    def on_train_start(self) -> None:
        super().on_train_start()
        if not (dataset := dataset_of(loader := self.trainer.train_dataloader)):
            return
        if not self.centring.fitted:
            self.fit_bank(dataset)
        if len({x.vid for x in dataset.annotations}) == 1 or getattr(loader, "batch_size", None) == 1:
            log.warning(
                "No training batch has a second video, so the model cannot learn to say that a video does not show a "
                "sentence. Its scores will not be calibrated."
            )

    def configure_optimizers(self) -> OptimizerLRSchedulerConfig:
        return adamw(self, *(self.hparams[name] for name in ("lr", "weight_decay", "schedule", "warmup_steps")))

    def _adapted(self, centred: Aligned) -> Aligned:
        return centred._replace(sentence=self.adapter(centred.sentence).mean(0))
